/* What the tests share: cmocka, scratch folders, and running ingot as a user does. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/files.h"
#include "base/memory.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        if ((call) != OK) fail_msg("%s: %s", #call, status_message());                                                 \
    } while (0)

#define assert_contains(text, part)                                                                                    \
    do {                                                                                                               \
        if (!strstr(text, part)) fail_msg("no \"%s\" in: %s", part, text);                                             \
    } while (0)

#define assert_refused(call, message_part)                                                                             \
    do {                                                                                                               \
        assert_int_not_equal(call, OK);                                                                                \
        assert_contains(status_message(), message_part);                                                               \
    } while (0)

/* A test that runs in an empty folder of its own, removed afterwards. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);

/* A path inside the checkout, such as "tests/fixtures/tiny". */
Path repository_path(const char *relative);

/* Runs a shell command, with the ingot under test first on PATH and $REPO naming the checkout. Returns its status. */
PRINTF_LIKE(1) int shell(const char *format, ...);
/* What the last command wrote to stdout and to stderr. */
const char *shell_output(void);
const char *shell_errors(void);

#define assert_shell(expected_status, ...)                                                                             \
    do {                                                                                                               \
        int status_ = shell(__VA_ARGS__);                                                                              \
        if (status_ != (expected_status)) fail_msg("status %d:\n%s%s", status_, shell_output(), shell_errors());       \
    } while (0)

/* Skips the test after a line that says what it lacks, from which tests/run decides whether it may skip. */
PRINTF_LIKE(1) void skip_without(const char *format, ...);
/* These skip a scratch test unless the program is on PATH, or python3 has the packages, given with spaces between. */
void require_program(const char *program);
void require_python(const char *packages);
/* Skips the test unless the Hugging Face cache has this file of a model. Returns the folder that holds it. */
Path require_hub_file(const char *model, const char *file);

/* A file's bytes and a NUL after them, allocated. */
char *read_text(const char *path);
void write_text(const char *path, const char *text);
/* Inverts the lowest bit of one byte. A negative offset counts from the end. */
void flip_bit(const char *path, long offset);
/* Asserts a folder's entries, given in byte order with spaces between. */
void assert_entries(const char *folder, const char *expected);

/* Starts to collect notices, dropping those so far. */
void notices_collect(void);
const char *notices_collected(void);
