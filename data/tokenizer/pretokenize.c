#include "data/tokenizer/pretokenize.h"

#include <string.h>
#include <unictype.h>
#include <unistr.h>

#include "base/numbers.h"

typedef enum { OTHER, LETTER, NUMBER, SPACE } Kind;

typedef struct {
    Kind kind;
    int size;
} Character;

/* The letters and numbers of Unicode 15 and 16, which tiktoken knows and older builds of libunistring don't.
 * tools/unicode_tables.py prints both tables, and says how to run it. */
static const ucs4_t new_letters[][2] = {
    {0x01C89, 0x01C8A}, {0x0A7CB, 0x0A7CD}, {0x0A7DA, 0x0A7DC}, {0x105C0, 0x105F3}, {0x10D4A, 0x10D65},
    {0x10D6F, 0x10D85}, {0x10EC2, 0x10EC4}, {0x1123F, 0x11240}, {0x11380, 0x11389}, {0x1138B, 0x1138B},
    {0x1138E, 0x1138E}, {0x11390, 0x113B5}, {0x113B7, 0x113B7}, {0x113D1, 0x113D1}, {0x113D3, 0x113D3},
    {0x11BC0, 0x11BE0}, {0x11F02, 0x11F02}, {0x11F04, 0x11F10}, {0x11F12, 0x11F33}, {0x1342F, 0x1342F},
    {0x13441, 0x13446}, {0x13460, 0x143FA}, {0x16100, 0x1611D}, {0x16D40, 0x16D6C}, {0x18CFF, 0x18CFF},
    {0x1B132, 0x1B132}, {0x1B155, 0x1B155}, {0x1DF25, 0x1DF2A}, {0x1E030, 0x1E06D}, {0x1E4D0, 0x1E4EB},
    {0x1E5D0, 0x1E5ED}, {0x1E5F0, 0x1E5F0}, {0x2B739, 0x2B739}, {0x2EBF0, 0x2EE5D}, {0x31350, 0x323AF}};
static const ucs4_t new_numbers[][2] = {{0x10D40, 0x10D49}, {0x116D0, 0x116E3}, {0x11BF0, 0x11BF9}, {0x11F50, 0x11F59},
                                        {0x16130, 0x16139}, {0x16D70, 0x16D79}, {0x1CCF0, 0x1CCF9}, {0x1D2C0, 0x1D2D3},
                                        {0x1E4F0, 0x1E4F9}, {0x1E5F1, 0x1E5FA}};

static const uint8_t ascii_kinds[128] = {
    ['\t' ... '\r'] = SPACE, [' '] = SPACE, ['0' ... '9'] = NUMBER, ['A' ... 'Z'] = LETTER, ['a' ... 'z'] = LETTER};

static bool is_within(ucs4_t c, const ucs4_t ranges[][2], int count) {
    for (int i = 0; i < count && c >= ranges[i][0]; i++)
        if (c <= ranges[i][1]) return true;
    return false;
}

static Kind kind_of(ucs4_t c) {
    if (uc_is_general_category_withtable(c, UC_CATEGORY_MASK_L)) return LETTER;
    if (uc_is_general_category_withtable(c, UC_CATEGORY_MASK_N)) return NUMBER;
    if (uc_is_property_white_space(c)) return SPACE;
    if (is_within(c, new_letters, COUNT_OF(new_letters))) return LETTER;
    return is_within(c, new_numbers, COUNT_OF(new_numbers)) ? NUMBER : OTHER;
}

static inline Character character_at(const uint8_t *at, const uint8_t *end) {
    if (*at < 0x80) return (Character){.kind = ascii_kinds[*at], .size = 1};
    ucs4_t c;
    int size = u8_mbtoucr(&c, at, end - at);
    return size > 0 ? (Character){.kind = kind_of(c), .size = size} : (Character){.kind = OTHER, .size = 1};
}

/* The size of the 's, 'd, 'm, 't, 'll, 've or 're at an apostrophe, or 0. */
static int contraction_size(const uint8_t *at, const uint8_t *end) {
    uint8_t first = end - at > 1 ? at[1] : 0;
    uint8_t second = end - at > 2 ? at[2] : 0;
    if (first == 's' || first == 'd' || first == 'm' || first == 't') return 2;
    return (first == 'l' && second == 'l') || ((first == 'v' || first == 'r') && second == 'e') ? 3 : 0;
}

/* How many of the next 8 bytes are ASCII letters before one that is not. It has no branch to mispredict. */
static int count_letters(const uint8_t *at) {
    const uint64_t ones = UINT64_MAX / 255;
    const uint64_t tops = 0x80 * ones;
    uint64_t bytes;
    memcpy(&bytes, at, sizeof bytes);
    uint64_t lower = (bytes & ~tops) | ' ' * ones; /* each sum below sets a byte's top bit from a threshold up */
    uint64_t others = (~(lower + (0x80 - 'a') * ones) | (lower + (0x80 - 'z' - 1) * ones) | bytes) & tops;
    return others ? __builtin_ctzll(others) / 8 : 8;
}

const uint8_t *word_end(const uint8_t *start, const uint8_t *end) {
    int contraction = *start == '\'' ? contraction_size(start, end) : 0;
    if (contraction) return start + contraction;

    const uint8_t *last = start + (*start == ' ' && start + 1 < end); /* a leading space joins whatever follows */
    Character first = character_at(last, end);
    const uint8_t *at = last + first.size;
    if (first.kind == LETTER && end - at >= 8) at += count_letters(at);
    for (Character next; at < end && (next = character_at(at, end)).kind == first.kind; at += next.size) last = at;
    /* A run of white space leaves its last character to the next word. */
    return first.kind == SPACE && at < end && last > start ? last : at;
}

const uint8_t *words_last_cut(const uint8_t *start, const uint8_t *end) {
    for (int64_t offset = end - start - WORDS_LOOKAHEAD; offset > 0; offset--) {
        const uint8_t *at = start + offset;
        if ((*at & 0xC0) == 0x80) continue; /* inside a character */
        ucs4_t c;
        Kind before = u8_prev(&c, at, start) ? kind_of(c) : OTHER;
        /* Only white space and apostrophes look at what follows them. */
        if (before != SPACE && at[-1] != '\'' && before != character_at(at, end).kind) return at;
    }
    return start;
}
