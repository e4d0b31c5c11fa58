/* Bytes to text that is safe to show, and numbers as people read them. */
#pragma once
#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

/* Makes a JSON string of any bytes. Invalid UTF-8 becomes U+FFFD. */
json_t *text_json(const char *bytes, size_t size);

/* Returns a copy of the bytes that is safe for a terminal or a log, which the caller frees. Invalid UTF-8 becomes
 * U+FFFD, and control characters other than newline and tab are spelled out, as in \x1b. */
char *text_printable(const char *bytes, size_t size);

/* Returns the length of the UTF-8 byte-order mark that the bytes start with: 3, or 0 if there is none. */
size_t text_mark_bytes(const char *bytes, size_t size);

/* Returns `size`, less the bytes of an incomplete UTF-8 character at the end. */
size_t text_whole_prefix(const char *bytes, size_t size);

/* Sorts strings in byte order, whatever the locale. */
void text_sort(char **strings, size_t count);

typedef struct {
    char text[32];
} Words;

Words text_count(int64_t count);     /* 1,572,864 */
Words text_bytes(size_t bytes);      /* 22.4 GiB */
Words text_duration(double seconds); /* 894 ms, 12.3 s, 4m 05s, 2h 10m */
