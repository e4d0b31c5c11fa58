/* Errors. Library code returns a Status and leaves a message for its caller; main prints it. */
#pragma once
#include <errno.h>
#include <string.h>

#include "base/attributes.h"

/* The values are the exit statuses. */
typedef enum { OK = 0, FAILED = 1, BAD_USAGE = 2 } Status;

/* Sets this thread's message to the formatted text, followed by ": cause" if there is one. */
PRINTF_LIKE(2) void status_set(const char *cause, const char *format, ...);
const char *status_message(void);

#define fail(...) (status_set(NULL, __VA_ARGS__), FAILED)
#define fail_usage(...) (status_set(NULL, __VA_ARGS__), BAD_USAGE)
#define fail_errno(...) (status_set(strerror(errno), __VA_ARGS__), FAILED)
/* Puts context in front of the message that a callee left. */
#define fail_within(...) (status_set(status_message(), __VA_ARGS__), FAILED)

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        Status tried_ = (call);                                                                                        \
        if (tried_ != OK) return tried_;                                                                               \
    } while (0)

/* Tells the user something that is not an error. It goes to the listener, or to stderr while there is none. */
PRINTF_LIKE(1) void notice(const char *format, ...);
void notice_listen(void (*listener)(void *context, const char *line), void *context);

/* From now on `rewrite`, unless it is NULL, may edit each message and notice in its buffer of `size` bytes. */
void status_rewrite_with(void (*rewrite)(char *message, size_t size));
