#include <math.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/random.h"
#include "checkpoints/formats/safetensors.h"
#include "tests/support/models.h"

static Status try_file(const char *path) {
    AUTO(safetensors_close) Safetensors set = {0};
    return safetensors_add_file(&set, path);
}

/* Reads the tensor "x" of the file "file" as a vector. */
static Status read_x(int64_t count, float *values) {
    AUTO(safetensors_close) Safetensors set = {0};
    Param param = {.name = "x", .role = ROLE_BIAS, .rows = 1, .cols = count};
    Stored stored;
    TRY(safetensors_add_file(&set, "file"));
    TRY(safetensors_locate(safetensors_find(&set, "", "x"), &param, &stored));
    return stored_read(&stored, &param, values);
}

static void write_x(const char *dtype, int count, const void *data, int size, int spaces) {
    Path header = path_format("{\"x\":{\"dtype\":\"%s\",\"shape\":[%d],\"data_offsets\":[0,%d]}}%*s", dtype, count,
                              size, spaces, "");
    write_safetensors("file", header.text, data, size);
}

static void floats_are_read_at_every_alignment(void **state) {
    (void)state;
    const float wanted[] = {1.5F, -0.0F, 0x1p-149F, 3e38F};
    for (int spaces = 0; spaces < 8; spaces++) {
        float values[4];
        write_x("F32", 4, wanted, sizeof wanted, spaces);
        assert_ok(read_x(4, values));
        assert_memory_equal(values, wanted, sizeof wanted);
    }
}

static void check_every_finite_value(const char *dtype, int fraction_bits, int bias) {
    AUTO_ARRAY uint16_t *patterns = NULL;
    AUTO_ARRAY float *wanted = NULL;
    for (int repeated = 0; repeated < 2 << 16; repeated++) { /* twice, to pass the end of a chunk */
        int bits = repeated & 0xFFFF, exponent = (bits & 0x7FFF) >> fraction_bits;
        if (exponent > 2 * bias) continue;
        int significand = bits % (1 << fraction_bits) + (exponent ? 1 << fraction_bits : 0);
        double magnitude = ldexp(significand, (int)larger(exponent, 1) - bias - fraction_bits);
        arrput(patterns, bits);
        arrput(wanted, bits >> 15 ? -magnitude : magnitude);
    }
    int count = arrlen(wanted);
    write_x(dtype, count, patterns, 2 * count, 0);
    AUTO_FREE float *values = memory_zeroed(count, sizeof *values);
    assert_ok(read_x(count, values));
    assert_memory_equal(values, wanted, count * sizeof *values);
}

static void every_finite_half_is_exact(void **state) {
    (void)state;
    check_every_finite_value("F16", 10, 15);
    check_every_finite_value("BF16", 7, 127);
}

static void other_values_types_and_shapes_are_refused(void **state) {
    (void)state;
    float values[2];
    write_x("F16", 1, &(uint16_t){0xFC00}, 2, 0);
    assert_refused(read_x(1, values), "file: x has values that are not finite");
    write_x("BF16", 1, &(uint16_t){0x7FC1}, 2, 0);
    assert_refused(read_x(1, values), "not finite");
    write_x("F32", 1, &(float){NAN}, 4, 0);
    assert_refused(read_x(1, values), "not finite");
    assert_refused(read_x(2, values), "x has the shape [1], and config.json implies [2]");
    write_x("I8", 2, "ab", 2, 0);
    assert_refused(read_x(2, values), "x is I8");
}

#define TENSOR(name, dtype, shape, span)                                                                               \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" span "}"

/* Out of order, with a scalar, an empty tensor and a packed type. */
static const char legal_header[] = "{\"__metadata__\":{\"format\":\"pt\"}," TENSOR(
    "c", "F4", "[2,4]", "[4,8]") "," TENSOR("b", "I64", "[0,7]", "[4,4]") "," TENSOR("a", "F32", "[]", "[0,4]") "}  ";

static void each_rule_of_the_header_is_checked(void **state) {
    (void)state;
    const struct {
        const char *header, *message;
    } cases[] = {
        {"", "does not start with {"},
        {" {}", "does not start with {"},
        {"{", "bad header"},
        {"{\"\xFF\":1}", "bad header"},
        {"{}", "stray bytes from offset 10"},
        {"{\"a\":1}", "a: it needs a shape"},
        {"{\"__metadata__\":{\"n\":1}}", "strings to strings"},
        {"{" TENSOR("a", "U8", "[8]", "[0,8]") "," TENSOR("a", "U8", "[8]", "[0,8]") "}", "duplicate"},
        {"{" TENSOR("a", "U8", "[5]", "[0,5]") "," TENSOR("b", "U8", "[4]", "[4,8]") "}", "b overlaps"},
        {"{" TENSOR("a", "U8", "[7]", "[1,8]") "}", "a starts after a gap"},
        {"{" TENSOR("a", "U8", "[9]", "[0,9]") "}", "cut short"},
        {"{" TENSOR("a", "U8", "[8]", "[8,0]") "}", "data_offsets [begin, end]"},
        {"{" TENSOR("a", "U8", "[8]", "[-4,4]") "}", "data_offsets [begin, end]"},
        {"{" TENSOR("a", "U8", "[8]", "[0,8,8]") "}", "data_offsets [begin, end]"},
        {"{" TENSOR("a", "F32", "[3]", "[0,8]") "}", "do not match"},
        {"{" TENSOR("a", "F4", "[17]", "[0,8]") "}", "do not match"},
        {"{" TENSOR("a", "F128", "[1]", "[0,8]") "}", "unknown dtype"},
        {"{" TENSOR("a", "U8", "[-2,-4]", "[0,8]") "}", "impossible shape"},
        {"{" TENSOR("a", "U8", "[8.0]", "[0,8]") "}", "impossible shape"},
        {"{" TENSOR("a", "U8", "[2305843009213693953,8]", "[0,8]") "}", "impossible shape"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_safetensors("file", cases[i].header, "12345678", 8);
        assert_refused(try_file("file"), cases[i].message);
    }
    write_safetensors("file", legal_header, "12345678", 8);
    assert_ok(try_file("file"));
}

static void other_files_are_named_for_what_they_are(void **state) {
    (void)state;
    write_text("file", "<!DOCTYPE html>");
    assert_refused(try_file("file"), "file is not a safetensors file");
    write_text("file", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(try_file("file"), "git lfs pull");
    write_text("file", "");
    assert_refused(try_file("file"), "file is cut short");
    assert_ok(file_write("file", &(uint64_t){100000000}, 8));
    assert_refused(try_file("file"), "cut short inside its header");
    assert_refused(try_file("."), "not a regular file");
}

static void cut_and_mutated_files_are_survived(void **state) {
    (void)state;
    write_safetensors("file", legal_header, "12345678", 8);
    enum { SIZE = 8 + sizeof legal_header - 1 + 8 };
    AUTO_FREE char *original = read_text("file");
    const char letters[] = "0123456789-[]{},:\"e.";
    for (int round = 0; round < 4000; round++) {
        char bytes[SIZE];
        memcpy(bytes, original, SIZE);
        uint64_t bits = random_bits(1, round);
        if (round >= SIZE) bytes[bits % SIZE] = letters[(bits >> 32) % sizeof letters];
        AUTO(file_close_at) FILE *file = fopen("file", "r+e");
        fwrite(bytes, 1, SIZE, file);
        fflush(file);
        assert_int_equal(ftruncate(fileno(file), smaller(round, SIZE)), 0);
        Status status = try_file("file");
        if (round < SIZE) assert_int_equal(status, FAILED);
        if (status != OK) assert_contains(status_message(), "file");
    }
}

static void an_index_cannot_leave_its_folder(void **state) {
    (void)state;
    const char *names[] = {"\"../x\"", "\"/x\"", "\"a/b\"", "\"..\"", "\"\"", "7"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        AUTO_STRINGS char **shards = NULL;
        write_text("index", path_format("{\"weight_map\": {\"wte.weight\": %s}}", names[i]).text);
        assert_refused(safetensors_list_shards("index", &shards), "the file of wte.weight must be a plain name");
    }
}

static void the_writer_aligns_drops_padding_and_hashes(void **state) {
    (void)state;
    AUTO(toy_close) Toy toy;
    toy_open(&toy, 1);
    uint64_t checksum, length;
    assert_ok(safetensors_write("file", &toy.params, &(NamedVector){"", toy.snapshot.weights}, 1, &checksum));
    assert_ok(try_file("file"));
    AUTO(file_unmap) Mapping file = {0};
    assert_ok(file_map("file", &file));
    memcpy(&length, file.bytes, sizeof length);
    assert_int_equal(length % 8, 0);
    assert_int_equal(file.size, 8 + length + toy.params.learned * sizeof(float));
    assert_int_equal(checksum, XXH3_64bits(file.bytes, file.size));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(floats_are_read_at_every_alignment),
        scratch_test(every_finite_half_is_exact),
        scratch_test(other_values_types_and_shapes_are_refused),
        scratch_test(each_rule_of_the_header_is_checked),
        scratch_test(other_files_are_named_for_what_they_are),
        scratch_test(cut_and_mutated_files_are_survived),
        scratch_test(an_index_cannot_leave_its_folder),
        scratch_test(the_writer_aligns_drops_padding_and_hashes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
