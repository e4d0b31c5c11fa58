#include "base/text.h"
#include "tests/support/support.h"

static void characters_arriving_a_byte_at_a_time_come_out_whole(void **state) {
    (void)state;
    const char text[] = "é日本語😀";
    const size_t whole[] = {0, 0, 2, 2, 2, 5, 5, 5, 8, 8, 8, 11, 11, 11, 11, 15};
    for (size_t size = 0; size < sizeof text; size++) assert_int_equal(text_whole_prefix(text, size), whole[size]);
    assert_int_equal(text_whole_prefix("a\xFF", 2), 2); /* a byte that starts nothing is not waited for */
}

static void controls_are_spelled_out_and_broken_bytes_replaced(void **state) {
    (void)state;
    const char bytes[] = "a\0\033[2J\r\n\t\xC2\x9B\xFFé";
    AUTO_FREE char *shown = text_printable(bytes, sizeof bytes - 1);
    assert_string_equal(shown, "a\\x00\\x1b[2J\\x0d\n\t\\x9b\uFFFDé");

    json_auto_t *string = text_json("\0\xE6\x97", 3);
    AUTO_FREE char *dumped = json_dumps(string, JSON_ENCODE_ANY);
    assert_string_equal(dumped, "\"\\u0000\uFFFD\"");
}

static void numbers_read_well(void **state) {
    (void)state;
    assert_string_equal(text_count(1572864).text, "1,572,864");
    assert_string_equal(text_count(-123).text, "-123");
    assert_string_equal(text_bytes(300 << 20).text, "300.0 MiB");
    assert_string_equal(text_duration(0.894).text, "894 ms");
    assert_string_equal(text_duration(7800).text, "2h 10m");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(characters_arriving_a_byte_at_a_time_come_out_whole),
        cmocka_unit_test(controls_are_spelled_out_and_broken_bytes_replaced),
        cmocka_unit_test(numbers_read_well),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
