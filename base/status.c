#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

enum { MESSAGE_BYTES = 8192 };

static _Thread_local char message[MESSAGE_BYTES];
static void (*notice_listener)(void *context, const char *line);
static void *notice_context;
static void (*rewriter)(char *message, size_t size);

void status_set(const char *cause, const char *format, ...) {
    char text[MESSAGE_BYTES]; /* the arguments may point into the old message */
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (cause && length < MESSAGE_BYTES) snprintf(text + length, sizeof text - length, ": %s", cause);
    if (rewriter) rewriter(text, sizeof text);
    memcpy(message, text, sizeof message);
}

const char *status_message(void) { return message; }

void notice(const char *format, ...) {
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (rewriter) rewriter(text, sizeof text);
    AUTO_FREE char *line = text_printable(text, strlen(text));
    if (notice_listener) notice_listener(notice_context, line);
    if (!notice_listener) fprintf(stderr, "ingot: %s\n", line);
}

void notice_listen(void (*listener)(void *context, const char *line), void *context) {
    notice_listener = listener;
    notice_context = context;
}

void status_rewrite_with(void (*rewrite)(char *message, size_t size)) { rewriter = rewrite; }
