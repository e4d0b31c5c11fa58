#include <omp.h>
#include <zstd.h>

#include "tests/data_support.h"

static Tokenizer *bytes;

static Status open_data(const char *argument, Split split, Dataset **dataset) {
    dataset_close(dataset);
    return dataset_open(ARGUMENTS(argument), split, "text", bytes, 257, dataset);
}

/* Compares byte tokens with a text in which ^ stands for end-of-text. */
static void assert_holds(const Dataset *dataset, const char *expected) {
    AUTO_ARRAY Token *tokens = data_tokens(dataset);
    AUTO_FREE char *text = memory_zeroed(arrlen(tokens) + 1, 1);
    for (int i = 0; i < arrlen(tokens); i++) text[i] = (char)(tokens[i] == 256 ? '^' : tokens[i]);
    assert_string_equal(text, expected);
    assert_int_equal(arrlen(tokens), strlen(expected));
}

static void assert_reads(const char *argument, const char *expected) {
    AUTO(dataset_close) Dataset *dataset = NULL;
    assert_ok(open_data(argument, SPLIT_TRAIN, &dataset));
    assert_holds(dataset, expected);
}

static void assert_unreadable(const char *argument, const char *message_part) {
    AUTO(dataset_close) Dataset *dataset = NULL;
    assert_refused(open_data(argument, SPLIT_TRAIN, &dataset), message_part);
    assert_contains(status_message(), argument);
}

static void write_zstd(const char *path, const char *text, size_t size) {
    AUTO_FREE char *packed = memory_zeroed(ZSTD_compressBound(size), 1);
    assert_ok(file_write(path, packed, ZSTD_compress(packed, ZSTD_compressBound(size), text, size, 1)));
}

static void write_npy(const char *path, int version, const char *header, const char *letters) {
    FILE *file;
    assert_ok(file_create(path, &file));
    fprintf(file, "\x93NUMPY%c%c", version, 0);
    fwrite(&(size_t){strlen(header)}, version == 1 ? 2 : 4, 1, file);
    fputs(header, file);
    for (; *letters; letters++) fwrite(&(Token){*letters}, sizeof(Token), 1, file);
    assert_ok(file_finish(path, &file));
}

static void each_document_follows_one_separator(void **state) {
    (void)state;
    write_text("a.jsonl",
               "{\"text\": \"one <|endoftext|> two\"}\n{\"id\": 123456789012345678901, \"text\": \"\\u00e9\"}\n");
    assert_reads("a.jsonl", "^one <|endoftext|> two^é");
    write_text("b.txt", "{\"text\": 1}\n\nstill one\n");
    write_text("c.txt", "");
    assert_reads("{b,c,b}.txt", "^{\"text\": 1}\n\nstill one\n^{\"text\": 1}\n\nstill one\n");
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
    assert_unreadable("absent*.txt", "no file matches");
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
        AUTO(dataset_close) Dataset *dataset = NULL;
        assert_ok(dataset_open(ARGUMENTS("large.txt.zst"), SPLIT_TRAIN, "text", small, 277, &dataset));
        AUTO_ARRAY Token *tokens = data_tokens(dataset);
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
    assert_reads("{lines,lines}.txt", twice);
}

static void three_shard_formats_give_the_same_tokens(void **state) {
    (void)state;
    data_write_shard("llmc.bin", 4, 'a', 1);
    assert_ok(file_write("bare.BIN", "a\0b\0c\0d\0", 8));
    write_npy("one.npy", 1, "{'descr': '<u2', 'fortran_order': False, 'shape': (4,), }\n", "abcd");
    write_npy("odd.npy", 3, "{'shape': (4,), 'fortran_order': False, 'descr': '<u2'} \n", "abcd");
    write_text("text.txt", "e");
    const char *const names[] = {"llmc.bin", "bare.BIN", "one.npy", "odd.npy"};
    AUTO(dataset_close) Dataset *first = NULL, *other = NULL;
    assert_ok(open_data(names[0], SPLIT_TRAIN, &first));
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_ok(open_data(names[i], SPLIT_TRAIN, &other));
        assert_holds(other, "abcd");
        assert_int_equal(dataset_fingerprint(other), dataset_fingerprint(first));
    }
    assert_ok(file_write("bare.BIN", "a\0b\0c\0e\0", 8));
    assert_ok(open_data("bare.BIN", SPLIT_TRAIN, &other));
    assert_int_not_equal(dataset_fingerprint(other), dataset_fingerprint(first));
    assert_ok(open_data(".", SPLIT_TRAIN, &other));
    assert_holds(other, "abceabcdabcdabcd^e");
    assert_string_equal(dataset_name(other), "./bare.BIN and 4 more files");
}

static void what_is_no_shard_is_refused_with_path_and_reason(void **state) {
    (void)state;
    const char *const cases[][3] = {
        {"page.bin", "echo '<!DOCTYPE html><title>404 – Not Found</title>'", "an HTML page"},
        {"cut.bin", "head -c 1124 whole.bin", "cut short: its header promises 5,000 tokens, and 100 bytes"},
        {"head.bin", "head -c 100 whole.bin", "cut short inside its header"},
        {"long.bin", "cat whole.bin whole.bin", "too long"},
        {"odd.bin", "printf 'a\\0b'", "size is odd"},
        {"gpt2.bin", "printf '\\306\\327\\64\\1\\3\\0\\0\\0'", "an llm.c model"},
        {"torch.bin", "printf 'PK\\3\\4\\0\\0'", "PyTorch"},
        {"model.safetensors", "printf '\\20\\0\\0\\0\\0\\0\\0\\0{\"a\":1}'", "a safetensors model"},
        {"whole.bin.gz", "gzip <whole.bin", "an llm.c shard"},
        {"wide.bin", "for i in $(seq 300); do printf 'a\\0\\0\\0'; done", "32-bit"},
        {"id.bin", "head -c 9024 whole.bin; printf '\\377\\377'; tail -c 1998 whole.bin",
         "id 65535 at token offset 4000"}};
    data_write_shard("whole.bin", 5000, 1, 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_shell(0, "(%s) >%s", cases[i][1], cases[i][0]);
        assert_unreadable(cases[i][0], cases[i][2]);
    }
    const char *const headers[][2] = {{"{'descr': '<i8', 'shape': (1,)}", "type '<i8'"},
                                      {"{'descr': '<u2', 'shape': (2, 2)}", "shape (2, 2)"},
                                      {"{'descr': '<u2', 'shape': (99999999999999999999,)}", "cut short"}};
    for (int i = 0; i < COUNT_OF(headers); i++) {
        write_npy("bad.npy", 1, headers[i][0], "abcd");
        assert_unreadable("bad.npy", headers[i][1]);
    }
}

static void folders_yield_their_data_in_byte_order(void **state) {
    (void)state;
    assert_shell(0, "mkdir -p books/sub books/.git none && cd books && printf 1 >B.txt && printf 2 >a.MD && "
                    "printf 3 >sub/interval.txt && printf 4 >train.txt && ln -s .. sub/loop && "
                    "printf x | tee .git/x.txt README.md cover.jpg info.json");
    assert_reads("books", "^1^2^3^4");
    assert_contains(notices_collected(), "skipped books/README.md and 2 more files");
    assert_unreadable("none", "has no .txt");
}

static void folders_split_by_name(void **state) {
    (void)state;
    assert_shell(0, "mkdir -p val/shards text && printf source >val/shards/input.txt && cd text && "
                    "printf T >wiki.train.txt && printf V >wiki.valid.txt && printf X >wiki.test.txt");
    data_write_shard("val/shards/fineweb_val_000000.bin", 2, 'v', 0);
    data_write_shard("val/shards/fineweb_train_000001.bin", 2, 'a', 0);
    data_write_shard("val/shards/fineweb_train_000002.bin", 2, 'b', 0);
    const char *const cases[][3] = {{"val/shards", "aabb", "vv"}, {"text/", "^T", "^V"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        AUTO(dataset_close) Dataset *train = NULL, *val = NULL;
        assert_ok(open_data(cases[i][0], SPLIT_TRAIN, &train));
        assert_ok(dataset_split_validation(train, 1, &val));
        assert_holds(train, cases[i][1]);
        assert_holds(val, cases[i][2]);
        assert_ok(open_data(cases[i][0], SPLIT_VAL, &val));
        assert_holds(val, cases[i][2]);
    }
}

static void validation_is_the_end_of_text_and_never_of_shards(void **state) {
    (void)state;
    assert_shell(0, "printf '%%094dabcde' 0 >a.txt");
    data_write_shard("a.bin", 5000, 1, 0);
    AUTO(dataset_close) Dataset *train = NULL, *val = NULL;
    assert_ok(open_data("a.*", SPLIT_TRAIN, &train));
    assert_ok(dataset_split_validation(train, 4, &val));
    assert_null(val);
    assert_ok(open_data("a.txt", SPLIT_TRAIN, &train));
    assert_ok(dataset_split_validation(train, 5, &val));
    assert_null(val);
    assert_ok(dataset_split_validation(train, 4, &val));
    assert_holds(val, "abcde");
    assert_int_equal(dataset_tokens(train), 95);
    assert_int_equal(dataset_fingerprint(train), 0x970BE24F5E97F1B0U); /* stored runs depend on it */
}

static void more_shards_than_can_be_mapped_are_refused_before_any_is(void **state) {
    (void)state;
    assert_shell(0, "cat /proc/sys/vm/max_map_count");
    long most = strtol(shell_output(), NULL, 10);
    if (most > 1 << 20) skip();
    data_write_shard("a.bin", 4, 'a', 1);
    AUTO_ARRAY char **arguments = NULL;
    while (arrlen(arguments) < most) arrput(arguments, "a.bin");
    Dataset *dataset = NULL;
    assert_refused(dataset_open(arguments, SPLIT_TRAIN, "text", bytes, 257, &dataset), "vm.max_map_count");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_document_follows_one_separator),
        scratch_test(the_field_is_found_in_any_record),
        scratch_test(files_as_people_save_them_read_clean),
        scratch_test(bad_text_is_refused_with_file_line_and_cause),
        scratch_test(a_large_text_gives_the_ids_of_the_whole_on_any_threads),
        scratch_test(order_and_line_ends_survive_batches_and_blocks),
        scratch_test(three_shard_formats_give_the_same_tokens),
        scratch_test(what_is_no_shard_is_refused_with_path_and_reason),
        scratch_test(folders_yield_their_data_in_byte_order),
        scratch_test(folders_split_by_name),
        scratch_test(validation_is_the_end_of_text_and_never_of_shards),
        scratch_test(more_shards_than_can_be_mapped_are_refused_before_any_is),
    };
    bytes = tokenizer_open_bytes();
    notices_collect();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tokenizer_close(&bytes);
    return failures;
}
