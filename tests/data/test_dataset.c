#include "tests/support/data.h"

static Tokenizer *bytes;

static Status open_data(const char *argument, Dataset **dataset) {
    return data_open(ARGUMENTS(argument), bytes, 257, dataset);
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
    assert_ok(open_data(argument, &dataset));
    assert_holds(dataset, expected);
}

static void assert_unreadable(const char *argument, const char *message_part) {
    AUTO(dataset_close) Dataset *dataset = NULL;
    assert_refused(open_data(argument, &dataset), message_part);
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
    assert_ok(open_data(names[0], &first));
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_ok(open_data(names[i], &other));
        assert_holds(other, "abcd");
        assert_int_equal(dataset_fingerprint(other), dataset_fingerprint(first));
    }
    assert_ok(file_write("bare.BIN", "a\0b\0c\0e\0", 8));
    assert_ok(open_data("bare.BIN", &other));
    assert_int_not_equal(dataset_fingerprint(other), dataset_fingerprint(first));
    assert_ok(open_data(".", &other));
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
    const char *const headers[][2] = {{"{'descr': '<f8', 'shape': (1,)}", "type '<f8'"},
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

static void npy_files_of_any_integer_type_are_read_if_their_ids_fit(void **state) {
    (void)state;
    const char *const cases[][2] = {{"|u1", "ab"},
                                    {"<i2", "a\\0b\\0"},
                                    {">u2", "\\0a\\0b"},
                                    {"<i4", "a\\0\\0\\0b\\0\\0\\0"},
                                    {">u4", "\\0\\0\\0a\\0\\0\\0b"},
                                    {"<i8", "a\\0\\0\\0\\0\\0\\0\\0b\\0\\0\\0\\0\\0\\0\\0"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_npy("a.npy", 1, path_format("{'descr': '%s', 'shape': (2,), }\n", cases[i][0]).text, "");
        assert_shell(0, "printf '%s' >>a.npy", cases[i][1]);
        assert_reads("a.npy", "ab");
    }
    const char *const wrong[][2] = {{"\\234\\377\\377\\377", "id -100 at token offset 1"},
                                    {"a\\0\\1\\0", "id 65633 at token offset 1"}};
    for (int i = 0; i < COUNT_OF(wrong); i++) {
        write_npy("a.npy", 1, "{'descr': '<i4', 'shape': (2,), }\n", "");
        assert_shell(0, "printf 'a\\0\\0\\0%s' >>a.npy", wrong[i][0]);
        assert_unreadable("a.npy", wrong[i][1]);
    }
}

static void a_folders_tables_are_data_if_they_have_the_field(void **state) {
    (void)state;
    assert_shell(0, "mkdir mixed wrong tables && cd mixed && printf 'id,Text\\n1,a\\n' >a.csv && printf b >b.txt && "
                    "echo '[{\"text\": \"c\"}]' >c.json && printf 'file,year\\nb.txt,1851\\n' | tee index.csv "
                    ">../wrong/a.csv && echo '[\"x\"]' >labels.json && printf 'PAR1\\25' >../tables/a.parquet && "
                    "echo '{}' >../tables/info.json");
    assert_reads("mixed", "^a^b^c");
    assert_unreadable("wrong", "--field");
    assert_unreadable("tables", "Parquet");
}

static void a_change_to_an_open_shard_is_an_error_and_a_touch_or_a_move_is_not(void **state) {
    (void)state;
    const char *const changes[] = {"cp other.bin a.bin", "cp short.bin a.bin", ": >a.bin"};
    data_write_shard("other.bin", 5000, 2, 0);
    data_write_shard("short.bin", 10, 1, 0);
    for (int i = 0; i < COUNT_OF(changes); i++) {
        data_write_shard("a.bin", 5000, 1, 0);
        AUTO(dataset_close) Dataset *dataset = NULL;
        int32_t id;
        assert_ok(open_data("a.bin", &dataset));
        assert_shell(0, "touch -d yesterday a.bin && mv a.bin b.bin");
        assert_ok(shard_read(dataset_shards(dataset), 4000, 1, &id));
        assert_shell(0, "mv b.bin a.bin && %s", changes[i]);
        assert_refused(shard_read(dataset_shards(dataset), 4000, 1, &id), "a.bin was changed");
    }
}

static void there_may_be_more_shards_than_descriptors(void **state) {
    (void)state;
    assert_ok(folder_create("many"));
    for (int i = 0; i < 600; i++) assert_ok(file_write(path_format("many/%03d.bin", i).text, "a\0b\0c\0", 6));
    for (int limit = 400; limit < 3000; limit += 2000) {
        assert_shell(0,
                     "ulimit -n %d; ingot train --data many --out run%d --tokenizer bytes --model tiny --seq 2 "
                     "--steps 10 --sample-every 0 --device cpu",
                     limit, limit);
        assert_contains(shell_output(), "599 more files: 1,800 tokens");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(three_shard_formats_give_the_same_tokens),
        scratch_test(what_is_no_shard_is_refused_with_path_and_reason),
        scratch_test(folders_yield_their_data_in_byte_order),
        scratch_test(npy_files_of_any_integer_type_are_read_if_their_ids_fit),
        scratch_test(a_folders_tables_are_data_if_they_have_the_field),
        scratch_test(a_change_to_an_open_shard_is_an_error_and_a_touch_or_a_move_is_not),
        scratch_test(there_may_be_more_shards_than_descriptors),
    };
    bytes = tokenizer_open_bytes();
    notices_collect();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tokenizer_close(&bytes);
    return failures;
}
