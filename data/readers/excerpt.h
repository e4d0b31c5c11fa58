/* A stretch of a file that is being read, whose line ends are all \n. It owns nothing and has no NUL after it. */
#pragma once
#include <string.h>

#include "base/memory.h"

typedef struct {
    const char *start, *end;
    bool ends_file; /* nothing more will follow */
} Excerpt;

/* All of a growable array, which may be NULL. */
static inline Excerpt excerpt_of_array(const char *array, bool ends_file) {
    const char *start = array ? array : "";
    return (Excerpt){.start = start, .end = start + arrlen(array), .ends_file = ends_file};
}

static inline size_t excerpt_size(Excerpt text) { return text.end - text.start; }

static inline bool excerpt_starts_with(Excerpt text, char c) { return text.start < text.end && *text.start == c; }

static inline bool excerpt_has(Excerpt text, char c) { return memchr(text.start, c, excerpt_size(text)); }

/* What comes before `place`, and what is left from there on. */
static inline Excerpt excerpt_before(Excerpt text, const char *place) {
    return (Excerpt){.start = text.start, .end = place, .ends_file = text.ends_file && place == text.end};
}

static inline Excerpt excerpt_from(Excerpt text, const char *place) {
    text.start = place;
    return text;
}

static inline bool is_white_space(char c) { return c == ' ' || c == '\t' || c == '\n'; }

static inline Excerpt excerpt_trim_start(Excerpt text) {
    while (text.start != text.end && is_white_space(*text.start)) text.start++;
    return text;
}

static inline Excerpt excerpt_trim_end(Excerpt text) {
    while (text.start < text.end && is_white_space(text.end[-1])) text = excerpt_before(text, text.end - 1);
    return text;
}

static inline bool excerpt_is_blank(Excerpt text) { return excerpt_trim_start(text).start == text.end; }

/* The first line with its line break, or all of a text that has none. */
static inline Excerpt excerpt_first_line(Excerpt text) {
    const char *newline = memchr(text.start, '\n', excerpt_size(text));
    return newline ? excerpt_before(text, newline + 1) : text;
}

/* All but a last line that is still arriving. */
static inline Excerpt excerpt_whole_lines(Excerpt text) {
    if (text.ends_file) return text;
    const char *newline = memrchr(text.start, '\n', excerpt_size(text));
    return excerpt_before(text, newline ? newline + 1 : text.start);
}

static inline int64_t excerpt_line_breaks(Excerpt text) {
    int64_t breaks = 0;
    for (const char *at = text.start; at < text.end; at++) breaks += *at == '\n';
    return breaks;
}
