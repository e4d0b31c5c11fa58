#include "data/readers/json_values.h"

#include "base/text.h"
#include "data/readers/record.h"

/* Where the value at the start of `text` ends, or NULL if the text ends first. No string can hold a line break, so
 * one ends the value: a missing quote then spoils its own record and not the rest of the file. */
static const char *value_end(Excerpt text) {
    int64_t depth = 0;
    for (const char *at = text.start; at < text.end; at++) {
        if (*at == '"') {
            const char *close = record_closing_quote(at, text.end);
            const char *newline = memchr(at, '\n', (close ? close : text.end) - at);
            if (newline || !close) return newline;
            at = close;
            if (depth == 0) return at + 1;
        } else if (*at == '{' || *at == '[') {
            depth++;
        } else if (depth == 0) {
            if (at > text.start && (*at == ',' || *at == ']' || is_white_space(*at))) return at;
        } else if (*at == '}' || *at == ']') {
            depth--;
            if (depth == 0) return at + 1;
        }
    }
    return NULL;
}

/* Takes white space, and the brackets and commas of the outermost array, off `text`. */
static void skip_punctuation(JsonScan *scan, Excerpt *text) {
    while (excerpt_size(*text)) {
        char c = *text->start;
        size_t mark = text_mark_bytes(text->start, excerpt_size(*text)); /* files joined by cat keep their marks */
        if (c == '[' && scan->place == OUTSIDE_ARRAY)
            scan->place = BEFORE_FIRST_ITEM;
        else if (c == ']' && (scan->place == BEFORE_FIRST_ITEM || scan->place == AFTER_ITEM))
            scan->place = OUTSIDE_ARRAY;
        else if (c == ',' && scan->place == AFTER_ITEM)
            scan->place = AFTER_COMMA;
        else if (!mark && !is_white_space(c))
            return;
        text->start += mark ? mark : 1;
    }
}

Status json_values_next(JsonScan *scan, Excerpt *text, Excerpt *value) {
    skip_punctuation(scan, text);
    *value = excerpt_before(*text, text->start);
    bool in_array = scan->place != OUTSIDE_ARRAY;
    if (!excerpt_size(*text))
        return in_array && text->ends_file ? fail("the JSON array is cut short: it has no closing ]") : OK;
    char c = *text->start;
    if (scan->place == AFTER_ITEM) return fail("not valid JSON: a comma or ] must follow an item of the array");
    if (!in_array && c != '{') return fail("not valid JSON: only an object or an array can start here");
    if (c == ',' || c == ']') return fail("not valid JSON: the array has a comma too many");

    const char *end = value_end(*text);
    if (!end && !text->ends_file) return OK;
    *value = excerpt_before(*text, end ? end : text->end);
    text->start = value->end;
    scan->values++;
    if (in_array) scan->place = AFTER_ITEM;
    return OK;
}

Excerpt json_values_cut(JsonScan *scan, Excerpt text) {
    if (text.ends_file) return text;
    /* One character is held back, so that the file's last excerpt is never empty and a missing ] is noticed there. */
    text.end = text.start + text_whole_prefix(text.start, excerpt_size(text) - 1);
    Excerpt rest = text;
    Excerpt value;
    do {
        if (json_values_next(scan, &rest, &value)) return text; /* whoever reads it meets the same fault */
    } while (excerpt_size(value));
    return excerpt_before(text, rest.start);
}

/* What follows the bracket that a text starts with. It is empty if the text starts otherwise. */
static Excerpt after_bracket(Excerpt text, char bracket) {
    text = excerpt_trim_start(text);
    return excerpt_trim_start(excerpt_from(text, excerpt_starts_with(text, bracket) ? text.start + 1 : text.end));
}

bool json_values_start_with_object(Excerpt start) { return excerpt_starts_with(after_bracket(start, '{'), '"'); }

bool json_values_start_with_array(Excerpt start) {
    Excerpt items = after_bracket(start, '[');
    if (json_values_start_with_object(items)) return true;
    if (!excerpt_starts_with(items, '"') && !excerpt_starts_with(items, ']')) return false;
    JsonScan scan = {0};
    Excerpt value;
    int64_t strings = 0;
    while (json_values_next(&scan, &start, &value) == OK) {
        if (!excerpt_size(value)) return true;
        strings += excerpt_starts_with(value, '"');
    }
    /* A list that breaks off after two strings is damaged JSON. One that breaks sooner, or before text, is prose. */
    return strings >= 2 && scan.place != OUTSIDE_ARRAY;
}

bool json_values_ignore_lines(Excerpt start) {
    start = excerpt_trim_start(start);
    if (!excerpt_starts_with(start, '{')) return excerpt_starts_with(start, '[');
    Excerpt line = excerpt_first_line(start);
    const char *end = value_end(line);
    if (!end) return line.end < start.end;
    return excerpt_starts_with(excerpt_trim_start(excerpt_from(line, end)), '{');
}
