/* Text and records, from their files to tokens. */
#include <omp.h>
#include <zstd.h>

#include "data/documents.h"
#include "tests/data_support.h"

#define FILES ARGUMENTS

static Tokenizer *bytes;

static Documents documents_of(char **files) {
    return (Documents){
        .files = files, .file_count = arrlen(files), .mode = READ_DOCUMENTS, .field = "text", .tokenizer = bytes};
}

static Status collect_tokens(void *context, int64_t file, const Token *tokens, size_t count) {
    (void)file;
    Token **collected = context;
    memcpy(arraddnptr(*collected, count), tokens, count * sizeof *tokens);
    return OK;
}

/* Compares byte tokens with a text in which ^ stands for end-of-text. */
static void assert_documents(Documents documents, const char *expected) {
    AUTO_ARRAY Token *tokens = NULL;
    assert_ok(documents_encode(&documents, collect_tokens, &tokens));
    AUTO_FREE char *text = memory_zeroed(arrlen(tokens) + 1, 1);
    for (int i = 0; i < arrlen(tokens); i++) text[i] = (char)(tokens[i] == 256 ? '^' : tokens[i]);
    assert_string_equal(text, expected);
    assert_int_equal(arrlen(tokens), strlen(expected));
}

static void assert_reads(const char *path, const char *expected) {
    assert_documents(documents_of(FILES(path)), expected);
}

static void assert_unreadable(const char *path, const char *message_part) {
    Documents documents = documents_of(FILES(path));
    AUTO_ARRAY Token *tokens = NULL;
    assert_refused(documents_encode(&documents, collect_tokens, &tokens), message_part);
    assert_contains(status_message(), path);
}

static void write_zstd(const char *path, const char *text, size_t size) {
    AUTO_FREE char *packed = memory_zeroed(ZSTD_compressBound(size), 1);
    assert_ok(file_write(path, packed, ZSTD_compress(packed, ZSTD_compressBound(size), text, size, 1)));
}

static void each_document_follows_one_separator(void **state) {
    (void)state;
    write_text("a.jsonl",
               "{\"text\": \"one <|endoftext|> two\"}\n{\"id\": 123456789012345678901, \"text\": \"\\u00e9\"}\n");
    assert_reads("a.jsonl", "^one <|endoftext|> two^é");
    write_text("b.txt", "{\"text\": 1}\n\nstill one\n");
    write_text("c.txt", "");
    assert_documents(documents_of(FILES("b.txt", "c.txt", "b.txt")),
                     "^{\"text\": 1}\n\nstill one\n^{\"text\": 1}\n\nstill one\n");
}

static void the_field_is_found_in_any_record(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"{'text':'\\\"\\\\\\/\\b\\f\\n\\t\\u00E9\\ud83d\\ude00\\\\'}", "^\"\\/\b\f\n\té😀\\"},
        {"{'text':'\\ud83d \\ude00\\ud83d\\u0041'}", "^\uFFFD \uFFFD\uFFFDA"},
        {"{'a':{'text':'no'},'b':['text','no'],'c':'text','d':'no','text'\t: 'yes','e':{'text':'no'}}", "^yes"},
        {"{'text':'no','text':'text','texts':'no'}", "^text"},
        {"{'t\\u0065xt':'yes'}", "^yes"},
        {"{'a':NaN,'text':'NaN {','b':[-Infinity]}", "^NaN {"},
        {"{'text':''}", "^"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE char *line = memory_format("%s", cases[i][0]);
        for (char *quote; (quote = strchr(line, '\''));) *quote = '"';
        write_text("a.jsonl", line);
        assert_reads("a.jsonl", cases[i][1]);
    }
    write_text("a.jsonl", "{\"text\": \"C:\\users\"}");
    assert_unreadable("a.jsonl", "line 1: not valid JSONL: a string has the bad escape \\users");
}

static void files_as_people_save_them_read_clean(void **state) {
    (void)state;
    write_text("Café notes [1].TXT", "\uFEFFone\r\n\r\ntwo\rthree");
    assert_reads("Café notes [1].TXT", "^one\n\ntwo\nthree");
    const char lines[] = "\uFEFF\r\n{\"text\": \"a\\r\"}\r\n \t\r\n\uFEFF {\"text\":\"b\"}";
    write_text("x.JSONL", lines);
    write_text("unnamed", lines);
    write_zstd("x.jsonl.zst", lines, strlen(lines));
    assert_shell(0, "gzip -k x.JSONL && (head -c 9 unnamed | gzip; tail -c +10 unnamed | gzip) >joined.json.gz");
    const char *const names[] = {"x.JSONL", "unnamed", "x.jsonl.zst", "x.JSONL.gz", "joined.json.gz"};
    for (int i = 0; i < COUNT_OF(names); i++) assert_reads(names[i], "^a\r^b");
    assert_non_null(freopen("x.jsonl.zst", "r", stdin));
    assert_reads("-", "^a\r^b");
}

static void bad_text_is_refused_with_file_line_and_cause(void **state) {
    (void)state;
    const char *const cases[][3] = {
        {"latin.txt", "printf 'ok\\r\\ncaf\\351\\n'", "line 2: byte 0xE9 is not valid UTF-8"},
        {"far.txt", "seq 100000; printf '\\377'", "line 100001: byte 0xFF"},
        {"wide.txt", "printf '\\377\\376a\\0'", "line 1: the text is UTF-16"},
        {"bare.txt", "printf 'a\\0b\\0'", "line 1: not UTF-8 text"},
        {"cut.jsonl", "printf '{\"text\":\"a\"}\\n\\n{\"text\":\"b'", "line 3: not valid JSONL"},
        {"list.json", "echo '[{\"text\":\"a\"}]'", "line 1: a JSON array"},
        {"indented.json", "printf '[\\n  {\"text\":\"a\"}\\n]'", "line 1: a JSON array"},
        {"strings.jsonl", "echo '\"a\"'", "line 1: not a JSON object"},
        {"ids.jsonl", "echo '{\"id\":1}'", "no field \"text\", nor any other"},
        {"window.txt.zst", "printf '\\50\\265\\57\\375\\0\\250\\1\\0\\0'", "zstd -dc --long=31"},
        {"null.jsonl", "echo '{\"text\":null}'", "line 1: the field \"text\" is null"},
        {"body.jsonl", "echo '{\"id\":1,\"body\":\"a\"}'", "no field \"text\"; the text fields here are [\"body\"]"},
        {"cut.txt.gz", "seq 1000 | gzip | head -c 500", "gzip data is cut short"},
        {"flip.txt.gz", "seq 1000 | gzip | tr 0-9 1-90", "gzip data is"},
        {"cut.txt.zst", "head -c 20 whole.zst", "zstd data is cut short"},
        {"rows.parquet", "printf 'PAR1\\25\\4'", "Parquet"},
        {"long.jsonl", "head -c 68000000 /dev/zero", "line 1: a line is longer than the limit of 64.0 MiB"}};
    write_zstd("whole.zst", "some text that is long enough", 29);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_shell(0, "(%s) >%s", cases[i][1], cases[i][0]);
        assert_unreadable(cases[i][0], cases[i][2]);
    }
    assert_unreadable("absent.txt", "No such file");
}

static void a_large_text_gives_the_ids_of_the_whole_on_any_threads(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *small = data_small_tokenizer();
    AUTO_ARRAY char *text = data_random_text(3, 1 << 20), *saved = NULL;
    memset(arraddnptr(text, 200000), 'a', 200000); /* a word longer than a passage */
    EACH (c, text) {
        if (*c == '\n') arrput(saved, '\r');
        arrput(saved, *c);
    }
    write_zstd("large.txt.zst", saved, arrlen(saved));
    AUTO_ARRAY Token *expected = NULL;
    arrput(expected, tokenizer_end_of_text(small));
    tokenizer_encode(small, text, arrlen(text), SPECIALS_AS_TEXT, &expected);
    for (int threads = 1; threads <= 3; threads += 2) {
        omp_set_num_threads(threads);
        Documents documents = documents_of(FILES("large.txt.zst"));
        documents.tokenizer = small;
        AUTO_ARRAY Token *tokens = NULL;
        assert_ok(documents_encode(&documents, collect_tokens, &tokens));
        assert_same_array(tokens, expected);
    }
}

static void order_and_line_ends_survive_batches_and_blocks(void **state) {
    (void)state;
    enum { LINES = 3 << 20 }; /* lines of 3 bytes put a \r at the end of some block */
    AUTO_FREE char *saved = memory_zeroed(LINES + 1, 3), *expected = memory_zeroed(LINES + 1, 2);
    expected[0] = '^';
    for (int i = 0; i < LINES; i++) {
        saved[3 * i] = expected[1 + 2 * i] = (char)('a' + i % 23);
        saved[3 * i + 1] = '\r';
        saved[3 * i + 2] = expected[2 + 2 * i] = '\n';
    }
    write_text("lines.txt", saved);
    AUTO_FREE char *twice = memory_format("%s%s", expected, expected);
    assert_documents(documents_of(FILES("lines.txt", "lines.txt")), twice);
}

static Status count_by_file(void *context, int64_t file, const Token *tokens, size_t count) {
    (void)tokens;
    size_t *counts = context;
    counts[file] += count;
    return OK;
}

static void the_caller_learns_each_files_tokens_and_whether_the_field_was_used(void **state) {
    (void)state;
    assert_shell(0, "printf %%0200000d 0 >long.txt && : >empty.txt && echo '{\"text\": \"ab\"}' >a.jsonl");
    bool found_records = false;
    Documents documents = documents_of(FILES("long.txt", "empty.txt", "a.jsonl"));
    documents.found_records = &found_records;
    size_t counts[3] = {0};
    assert_ok(documents_encode(&documents, count_by_file, counts));
    assert_memory_equal(counts, ((size_t[]){200001, 0, 3}), sizeof counts);
    assert_true(found_records);
    found_records = false;
    documents.file_count = 2;
    assert_ok(documents_encode(&documents, count_by_file, counts));
    assert_false(found_records);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_document_follows_one_separator),
        scratch_test(the_field_is_found_in_any_record),
        scratch_test(files_as_people_save_them_read_clean),
        scratch_test(bad_text_is_refused_with_file_line_and_cause),
        scratch_test(a_large_text_gives_the_ids_of_the_whole_on_any_threads),
        scratch_test(order_and_line_ends_survive_batches_and_blocks),
        scratch_test(the_caller_learns_each_files_tokens_and_whether_the_field_was_used),
    };
    bytes = tokenizer_open_bytes();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tokenizer_close(&bytes);
    return failures;
}
