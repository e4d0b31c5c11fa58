/* Bytes to text that is safe to show, and numbers as people read them. */
#pragma once
#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

/* A JSON string of any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *text_json(const char *bytes, size_t size);

/* The same for a terminal or a log, allocated: controls other than newline and tab are spelled out, as \x1b. */
char *text_printable(const char *bytes, size_t size);

/* How many of the first bytes are a UTF-8 byte-order mark: 3 or 0. */
size_t text_mark_bytes(const char *bytes, size_t size);

/* How many of the bytes come before a character that is still arriving. */
size_t text_whole_prefix(const char *bytes, size_t size);

typedef struct {
    char text[32];
} Words;

Words text_count(int64_t count);     /* 1,572,864 */
Words text_bytes(size_t bytes);      /* 22.4 GiB */
Words text_duration(double seconds); /* 894 ms, 12.3 s, 4m 05s, 2h 10m */
