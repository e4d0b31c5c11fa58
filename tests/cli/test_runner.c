/* tests/run itself, on scripts that print what a cmocka program would. */
#include "tests/support/support.h"

#define RUN "\"$REPO/tests/run\" . "

static void write_skipping_program(const char *name, const char *line) {
    AUTO_FREE char *script = memory_format(
        "#!/bin/sh\necho '[ RUN      ] one\n%s\n[  SKIPPED ] one\n[==========]\n[  SKIPPED ] one'\n", line);
    write_text(name, script);
    assert_shell(0, "chmod +x %s", name);
}

static void a_skip_is_named_and_fails_unless_it_is_allowed(void **state) {
    (void)state;
    write_skipping_program("gpu", "This test lacks a GPU");
    write_skipping_program("oracle", "This test lacks an oracle");
    write_skipping_program("silent", "");
    assert_shell(0, "TEST_MAY_LACK= " RUN "gpu oracle silent");
    assert_contains(shell_output(), "skipped: oracle: one lacks an oracle\n");
    assert_contains(shell_output(), "0 passed, 0 failed, 3 skipped");
    assert_shell(1, "TEST_MAY_LACK=GPU " RUN "gpu oracle silent");
    assert_contains(shell_output(), "skipped: gpu: one lacks a GPU\n");
    assert_contains(shell_output(), "0 passed, 2 failed, 1 skipped");
}

static void a_shim_that_does_not_load_is_a_failure(void **state) {
    (void)state;
    write_skipping_program("test_cuda", "This test lacks a GPU");
    assert_shell(1, "mkdir shim && touch shim/libingot-cuda.so && TEST_MAY_LACK= " RUN "test_cuda");
    assert_contains(shell_output(), "FAILED: test_cuda on the host shim");
    assert_contains(shell_output(), "0 passed, 1 failed, 1 skipped");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_skip_is_named_and_fails_unless_it_is_allowed),
        scratch_test(a_shim_that_does_not_load_is_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
