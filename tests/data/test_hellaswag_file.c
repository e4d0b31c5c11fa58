#include "data/hellaswag.h"
#include "tests/support/data.h"

#define ENDINGS "\"endings\": [\"a\", \"b\", \"c\", \"dé\"]"

static Status open_items(const char *path, int vocab, HellaswagItem **items) {
    AUTO(tokenizer_close) Tokenizer *bytes = tokenizer_open_bytes();
    return hellaswag_open(path, bytes, vocab, items);
}

static void endings_gain_a_space_and_labels_may_be_strings(void **state) {
    (void)state;
    write_text("items", "\uFEFF{\"activity_label\": \"x\", \"ctx\": \"[h] \", " ENDINGS ", \"label\": 3}\r\n\r\n"
                        "{\"ctx\": \"Q\", " ENDINGS ", \"label\": \"2\"}");
    AUTO(hellaswag_close) HellaswagItem *items = NULL;
    assert_ok(open_items("items", 257, &items));
    assert_tokens(items[0].context, '[', 'h', ']', ' ');
    assert_tokens(items[0].endings[0], ' ', 'a');
    assert_tokens(items[1].endings[3], ' ', 'd', 0xC3, 0xA9);
    assert_int_equal(items[0].label, 3);
    assert_int_equal(items[1].label, 2);
    assert_int_equal(arrlen(items), 2);
}

static void bad_items_are_refused_by_line(void **state) {
    (void)state;
    const char *const cases[][2] = {{"{\"ctx\": \"Q\", " ENDINGS ", \"label\": \"\"}", "line 2: the label"},
                                    {"{\"ctx\": \"Q\", " ENDINGS ", \"label\": 4}", "line 2: the label"},
                                    {"{\"ctx\": \"Q\", " ENDINGS ", \"label\": 1.5}", "line 2: the label"},
                                    {"{\"ctx\": \"Q\", " ENDINGS "}", "line 2: the label"},
                                    {"{\"ctx\": \"\", " ENDINGS ", \"label\": 0}", "line 2: the context is empty"},
                                    {"{\"ctx\": \"Q\", \"endings\": [\"a\"], \"label\": 0}", "a list of 4 strings"},
                                    {"{\"text\": \"Q\"}", "\"ctx\""},
                                    {"404: Not Found", "items.jsonl, line 2: not valid JSONL"},
                                    {"", "items.jsonl has no HellaSwag items"}};
    HellaswagItem *items = NULL;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *text = memory_format("\n%s", cases[i][0]);
        write_text("items.jsonl", text);
        assert_refused(open_items("items.jsonl", 257, &items), cases[i][1]);
    }
}

static void llmc_files_are_read_and_checked(void **state) {
    (void)state;
    struct {
        int32_t header[256];
        uint16_t body[18];
    } file = {{20240522, 1, 1, 36}, {65535, 36, 0, 2, 4, 2, 500, 501, 1, 10, 1, 11, 3, 12, 13, 14, 1, 15}};
    AUTO(hellaswag_close) HellaswagItem *items = NULL, *refused = NULL;
    assert_ok(file_write("items.bin", &file, sizeof file));
    assert_ok(open_items("items.bin", 502, &items));
    assert_int_equal(arrlen(items), 1);
    assert_int_equal(items[0].label, 2);
    assert_tokens(items[0].context, 500, 501);
    assert_tokens(items[0].endings[2], 12, 13, 14);
    assert_refused(open_items("items.bin", 501, &refused), "items.bin, item 1 of 1: id 501 is outside");
    AUTO(tokenizer_close) Tokenizer *other = data_small_tokenizer();
    assert_refused(hellaswag_open("items.bin", other, 502, &refused), "with another tokenizer");

    for (size_t size = 1024; size < sizeof file; size += 5) {
        assert_ok(file_write("items.bin", &file, size));
        assert_refused(open_items("items.bin", 502, &refused), "cut short");
    }
    data_write_shard("tokens.bin", 100, 0, 1);
    assert_refused(open_items("tokens.bin", 502, &refused), "header of llm.c's HellaSwag file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(endings_gain_a_space_and_labels_may_be_strings),
        scratch_test(bad_items_are_refused_by_line),
        scratch_test(llmc_files_are_read_and_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
