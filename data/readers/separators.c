#include "data/readers/separators.h"

#include "base/memory.h"

static const char USUAL_SEPARATOR[] = "<|endoftext|>";

typedef struct {
    const char *text;
    size_t size;       /* 0 for one that is not looked for */
    const char *found; /* its next place, or the text's end; kept so that no byte is searched twice */
} Spelling;

typedef struct {
    Excerpt text;
    char *own_spelling; /* growable */
    Spelling spellings[2];
} Search;

static Search search_open(const Tokenizer *tokenizer, Excerpt text) {
    Search search = {.text = text, .spellings = {{.text = USUAL_SEPARATOR, .size = strlen(USUAL_SEPARATOR)}}};
    tokenizer_decode(tokenizer, tokenizer_end_of_text(tokenizer), &search.own_spelling);
    const char *own = search.own_spelling;
    size_t size = arrlen(own);
    bool is_usual = size == strlen(USUAL_SEPARATOR) && !memcmp(own, USUAL_SEPARATOR, size);
    if (size && !is_usual && !is_white_space(*own)) search.spellings[1] = (Spelling){.text = own, .size = size};
    return search;
}

static void search_close(Search *search) { arrfree(search->own_spelling); }

/* Returns `end` if it is not there. Its first byte is rare in text, which makes this faster than memmem. */
static const char *find_spelling(const Spelling *spelling, const char *at, const char *end) {
    for (; (at = memchr(at, *spelling->text, end - at)); at++)
        if ((size_t)(end - at) >= spelling->size && !memcmp(at, spelling->text, spelling->size)) return at;
    return end;
}

/* The first separator from `at` on, which must not go back between calls. With none, it is empty, at the text's end. */
static Excerpt next_separator(Search *search, const char *at) {
    const char *end = search->text.end;
    Excerpt first = {.start = end, .end = end};
    for (int i = 0; i < COUNT_OF(search->spellings); i++) {
        Spelling *spelling = &search->spellings[i];
        if (!spelling->size) continue;
        if (!spelling->found || spelling->found < at) spelling->found = find_spelling(spelling, at, end);
        if (spelling->found < first.start)
            first = (Excerpt){.start = spelling->found, .end = spelling->found + spelling->size};
    }
    return first;
}

static bool is_indent(char c) { return c == ' ' || c == '\t'; }

/* Widens a gap that has its lines to itself by those lines' breaks. `text` starts where the last gap ended. */
static Excerpt with_line_breaks(Excerpt gap, Excerpt text, bool text_starts_line) {
    const char *before = gap.start;
    const char *after = gap.end;
    while (before > text.start && is_indent(before[-1])) before--;
    while (after < text.end && is_indent(*after)) after++;
    bool starts_line = before > text.start ? before[-1] == '\n' : text_starts_line;
    bool ends_line = after < text.end ? *after == '\n' : text.ends_file;
    if (!starts_line || !ends_line) return gap;
    return (Excerpt){.start = before - (before > text.start), .end = after + (after < text.end)};
}

/* Returns the gap between the document at `at` and the next one: separators, and the white space that goes with them.
 * With no separator, the gap is empty and at the text's end. */
static Excerpt next_gap(Search *search, const char *at, bool starts_document) {
    Excerpt rest = excerpt_from(search->text, at);
    Excerpt gap = next_separator(search, at);
    if (!excerpt_size(gap)) return gap;
    for (;;) {
        Excerpt next = next_separator(search, gap.end);
        if (!excerpt_size(next) || !excerpt_is_blank((Excerpt){.start = gap.end, .end = next.start})) break;
        gap.end = next.end;
    }
    return with_line_breaks(gap, rest, starts_document);
}

Excerpt separators_cut(const Tokenizer *tokenizer, Excerpt text, bool *starts_document) {
    if (text.ends_file) return text;
    AUTO(search_close) Search search = search_open(tokenizer, text);
    size_t longest = larger(search.spellings[0].size, search.spellings[1].size);
    if (excerpt_size(text) <= longest) return excerpt_before(text, text.start);
    const char *horizon = text.end - longest; /* a separator that starts past here may not have arrived whole */

    const char *cut = text.start;
    Excerpt gap = next_gap(&search, cut, *starts_document);
    while (excerpt_trim_start(excerpt_from(text, gap.end)).start <= horizon) {
        cut = gap.end;
        gap = next_gap(&search, cut, true);
    }
    if (cut > text.start) {
        *starts_document = true;
        return excerpt_before(text, cut);
    }
    /* The cut falls inside a document, and before any white space that a separator could take. */
    Excerpt document = excerpt_trim_end(excerpt_before(text, gap.start < horizon ? gap.start : horizon));
    cut += tokenizer_settled_size(tokenizer, document.start, excerpt_size(document));
    if (cut > text.start) *starts_document = false;
    return excerpt_before(text, cut);
}

void separators_visit(const Tokenizer *tokenizer, Excerpt text, bool starts_document, PieceVisitor *visit,
                      void *context) {
    AUTO(search_close) Search search = search_open(tokenizer, text);
    for (const char *at = text.start; at < text.end; starts_document = true) {
        Excerpt gap = next_gap(&search, at, starts_document);
        Piece piece = {.text = {.start = at, .end = gap.start}, .starts_document = starts_document};
        bool touches_gap = at > text.start || excerpt_size(gap);
        if (!starts_document || !touches_gap || !excerpt_is_blank(piece.text)) visit(context, piece);
        at = gap.end;
    }
}
