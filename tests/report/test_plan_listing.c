#include "tests/support/runs.h"

/* Running it would need a GPU and 20 GB. */
static void the_main_jobs_plan_is_listed_without_being_run(void **state) {
    (void)state;
    assert_shell(0, "ingot bench --plan --precision bf16 --json");
    const json_t *ops = runs_printed("op");
    assert_string_equal(json_string_value(runs_field(ops, 2, "what")), "matmul");
    assert_near(runs_number(ops, 2, "flops"), 2.0 * 65536 * 768 * 2304, 0);
    assert_near(runs_number(ops, 2, "bytes"), 2.0 * (65536 * 768 + 768 * 2304 + 2304 + 65536 * 2304), 0);
    assert_shell(0, "ingot bench --plan --precision fp8");
    assert_contains(shell_output(), "backward, block 12\n");
    assert_contains(shell_output(), "a e4m3(65536, 768) b e4m3(768, 2304)");
}

int main(void) {
    const struct CMUnitTest tests[] = {runs_test(the_main_jobs_plan_is_listed_without_being_run)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
