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

static void write_npy(const char *path, int version, const char *header, const char *letters) {
    FILE *file;
    assert_ok(file_create(path, &file));
    fprintf(file, "\x93NUMPY%c%c", version, 0);
    fwrite(&(size_t){strlen(header)}, version == 1 ? 2 : 4, 1, file);
    fputs(header, file);
    for (; *letters; letters++) fwrite(&(Token){*letters}, sizeof(Token), 1, file);
    assert_ok(file_finish(path, &file));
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
    assert_unreadable("absent*.txt", "no file matches");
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
