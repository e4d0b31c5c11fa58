#include "report/tensorboard.h"
#include "tests/support/support.h"

#define READ_EVENTS "python3 \"$REPO/tests/reference/read_events.py\" ."

PRINTF_LIKE(2) static void record(Tensorboard *board, const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *quote = line; (quote = strchr(quote, '\''));) *quote = '"';
    json_auto_t *json = json_loads(line, JSON_ALLOW_NUL, NULL);
    assert_non_null(json);
    assert_ok(tensorboard_record(board, json));
}

static Mapping map_only_file(void) {
    AUTO_STRINGS char **names = NULL;
    assert_ok(folder_list(".", &names));
    assert_int_equal(arrlen(names), 1);
    Mapping file = {.bytes = (const unsigned char *)""};
    EACH (name, names) assert_ok(file_map(*name, &file));
    return file;
}

#define assert_holds(file, part) assert_non_null(memmem((file).bytes, (file).size, part, sizeof(part) - 1))

static void records_reach_the_file_before_it_is_closed(void **state) {
    (void)state;
    Tensorboard *board;
    assert_ok(tensorboard_open(".", 1, &board));
    record(board, "{'event': 'train', 'step': 300, 'loss': 2.5, 'mfu': null}");
    record(board, "{'event': 'sample', 'step': 300, 'prompt': '<b>', 'text': '\\u0000\\n&'}");

    AUTO(file_unmap) Mapping file = map_only_file();
    assert_holds(file, "brain.Event:2");
    /* step 300, then a summary of one value: the tag and the float 2.5 */
    assert_holds(file, "\x10\xAC\x02\x2A\x13\x0A\x11\x0A\x0Atrain/loss\x15\x00\x00\x20\x40");
    assert_holds(file, "<pre><strong>&#60;b&#62;</strong>\\x00&#10;&#38;</pre>");
    assert_ok(tensorboard_close(&board));
    assert_null(board);
    assert_ok(tensorboard_close(&board));
}

static void a_new_file_sorts_after_one_from_a_faster_clock(void **state) {
    (void)state;
    write_text("events.out.tfevents.9000000000.node7", "");
    Tensorboard *board;
    assert_ok(tensorboard_open(".", 1, &board));
    assert_ok(tensorboard_close(&board));
    assert_true(path_exists("events.out.tfevents.9000000001.ingot"));

    assert_refused(tensorboard_open("absent", 1, &board), "absent: No such file");
    assert_null(board);
}

static void tensorboard_shows_every_number_and_each_step_once_after_a_resume(void **state) {
    (void)state;
    require_python("tensorboard");
    Tensorboard *board;
    assert_ok(tensorboard_open(".", 1, &board));
    for (int step = 1; step <= 4; step++) record(board, "{'event': 'train', 'step': %d, 'loss': %d.5}", step, step);
    record(board, "{'event': 'sample', 'step': 3, 'prompt': 'lost', 'text': 'lost'}");
    assert_ok(tensorboard_close(&board));
    assert_shell(0, "truncate -s -5 events.*"); /* killed in the middle of a record */

    assert_ok(tensorboard_open(".", 2, &board));
    record(board, "{'event': 'train', 'step': 2, 'loss': null, 'lr': 0.25, 'skipped': true}");
    record(board, "{'event': 'train', 'step': 3, 'loss': 7, 'mfu': null}");
    record(board, "{'event': 'val', 'step': 3, 'tokens': 4096}");
    record(board, "{'event': 'hellaswag', 'step': 3, 'acc': 0.5}");
    record(board, "{'event': 'padding', 'step': 3, 'sampler': 'padded', 'overhead': 840.25}");
    record(board, "{'event': 'unknown', 'step': 3, 'loss': 1}");
    record(board, "{'event': 'train', 'loss': 1}");
    record(board, "[]");
    assert_ok(tensorboard_close(&board));

    assert_shell(0, READ_EVENTS);
    assert_string_equal(shell_output(), "[\"hellaswag/acc\", 3, 0.5]\n"
                                        "[\"padding/overhead\", 3, 840.25]\n"
                                        "[\"train/loss\", 1, 1.5]\n"
                                        "[\"train/loss\", 3, 7.0]\n"
                                        "[\"train/lr\", 2, 0.25]\n"
                                        "[\"val/tokens\", 3, 4096.0]\n");
}

static void tensorboard_shows_every_sample_as_plain_text(void **state) {
    (void)state;
    require_python("tensorboard");
    static const struct {
        const char *written, *shown; /* as in JSON; NULL where they are the same */
    } samples[] = {
        {"`a` ``b``\\n```\\n# title\\n```\\n~~~\\n*c* __d__", NULL},
        {"</strong></pre><script>x</script><img src=x><!-- &amp; &#60; <?p", NULL},
        {"[a](b) ![c](d) <e:f>\\n\\n[g]: h\\n\\na | b\\n--- | ---\\n\\\\*", NULL},
        {"\\n\\n    code\\n \\n\\ttab  \\n> quote\\n\\n", NULL},
        {"\\u00e9\\u65e5\\ud83d\\ude00 %s", NULL},
        {"", NULL},
        {"a\\u0000\\u0002\\u001b[2J\\r\\u202e", "a\\\\x00\\\\x02\\\\x1b[2J\\\\x0d\\\\u202e"},
    };
    Tensorboard *board;
    assert_ok(tensorboard_open(".", 1, &board));
    for (int step = 1; step <= 2; step++)
        for (int i = 0; i < COUNT_OF(samples); i++)
            record(board, "{'event': 'sample', 'step': %d, 'prompt': '%s', 'text': '%s', 'tokens': [1]}", step,
                   samples[i].written, samples[i].written);
    assert_ok(tensorboard_close(&board));

    assert_shell(0, READ_EVENTS);
    for (int step = 1; step <= 2; step++)
        for (int i = 0; i < COUNT_OF(samples); i++) {
            const char *shown = samples[i].shown ? samples[i].shown : samples[i].written;
            AUTO_FREE char *line =
                memory_format("[\"sample/%d\", %d, \"pre strong\", \"%s%s\"]\n", i + 1, step, shown, shown);
            assert_contains(shell_output(), line);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(records_reach_the_file_before_it_is_closed),
        scratch_test(a_new_file_sorts_after_one_from_a_faster_clock),
        scratch_test(tensorboard_shows_every_number_and_each_step_once_after_a_resume),
        scratch_test(tensorboard_shows_every_sample_as_plain_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
