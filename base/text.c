#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistr.h>

#include "base/memory.h"

/* Controls, and the marks that reorder or break the text around them. */
static bool disturbs_a_terminal(ucs4_t c) {
    return (c < 0x20 && c != '\n' && c != '\t') || (c >= 0x7F && c <= 0x9F) || (c >= 0x2028 && c <= 0x202E) ||
           (c >= 0x2066 && c <= 0x2069);
}

static char *repair(const char *bytes, size_t size, bool spell_controls, size_t *length) {
    char *text = memory_zeroed(4 * size + 1, 1), *end = text; /* a byte grows to at most \xNN */
    for (size_t at = 0; at < size;) {
        ucs4_t c;
        at += u8_mbtouc(&c, (const uint8_t *)bytes + at, size - at);
        if (spell_controls && disturbs_a_terminal(c))
            end += sprintf(end, c < 0x100 ? "\\x%02x" : "\\u%04x", c);
        else
            end += u8_uctomb((uint8_t *)end, c, 4);
    }
    *length = end - text;
    return text;
}

json_t *text_json(const char *bytes, size_t size) {
    AUTO_FREE char *text = repair(bytes, size, false, &size);
    return json_stringn(text, size);
}

char *text_printable(const char *bytes, size_t size) { return repair(bytes, size, true, &size); }

size_t text_mark_bytes(const char *bytes, size_t size) {
    return size >= 3 && !memcmp(bytes, "\xEF\xBB\xBF", 3) ? 3 : 0;
}

size_t text_whole_prefix(const char *bytes, size_t size) {
    enum { INCOMPLETE = -2 };
    ucs4_t c;
    for (size_t at = size > 3 ? size - 3 : 0; at < size; at++)
        if (u8_mbtoucr(&c, (const uint8_t *)bytes + at, size - at) == INCOMPLETE) return at;
    return size;
}

static int by_bytes(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

void text_sort(char **strings, size_t count) {
    if (count) qsort(strings, count, sizeof *strings, by_bytes);
}

Words text_count(int64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, count), used = 0;
    Words words = {""};
    for (int i = 0; i < length; i++) {
        if (i > (count < 0) && (length - i) % 3 == 0) words.text[used++] = ',';
        words.text[used++] = digits[i];
    }
    return words;
}

Words text_bytes(size_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    int unit = 0;
    for (; value >= 1024; unit++) value /= 1024;
    Words words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, value, units[unit]);
    return words;
}

Words text_duration(double seconds) {
    Words words;
    int whole = seconds < INT32_MAX ? (int)seconds : INT32_MAX;
    if (seconds < 1)
        snprintf(words.text, sizeof words.text, "%.*f ms", seconds < 0.1, seconds * 1e3);
    else if (seconds < 60)
        snprintf(words.text, sizeof words.text, "%.1f s", seconds);
    else if (seconds < 3600)
        snprintf(words.text, sizeof words.text, "%dm %02ds", whole / 60, whole % 60);
    else
        snprintf(words.text, sizeof words.text, "%dh %02dm", whole / 3600, whole / 60 % 60);
    return words;
}
