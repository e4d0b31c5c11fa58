#include "data/readers/csv_rows.h"

#include "base/memory.h"

enum { STRICT_OPTIONS = CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL };

static int is_padding(unsigned char c) { return c == ' '; }

static int is_never_padding(unsigned char c) {
    (void)c;
    return false;
}

Rows csv_rows_open(Dialect dialect, Excerpt text) {
    Rows rows = {.rest = text};
    arrsetcap(rows.bytes, 1); /* an empty cell points into it too */
    csv_init(&rows.parser, STRICT_OPTIONS);
    csv_set_delim(&rows.parser, dialect.delimiter);
    csv_set_quote(&rows.parser, dialect.quoting == QUOTES_ARE_TEXT ? '\0' : '"'); /* text has no NUL */
    csv_set_space_func(&rows.parser, dialect.is_padded ? is_padding : is_never_padding);
    csv_set_realloc_func(&rows.parser, memory_resized);
    csv_set_blk_size(&rows.parser, excerpt_size(text) + 1); /* its buffer would grow by 128 bytes at a time */
    return rows;
}

void csv_rows_close(Rows *rows) {
    csv_free(&rows->parser);
    arrfree(rows->bytes);
    arrfree(rows->cell_ends);
}

static void add_cell(void *cell, size_t size, void *context) {
    Rows *rows = context;
    memory_append(&rows->bytes, cell, size);
    arrput(rows->cell_ends, arrlen(rows->bytes));
}

static void end_row(int terminator, void *context) {
    (void)terminator;
    Rows *rows = context;
    rows->is_complete = true;
}

static Status refuse_text_after_quote(const Rows *rows, const char *fault) {
    long long lines = excerpt_line_breaks(excerpt_before(rows->row, fault));
    if (lines == 0) return fail("text follows a cell's closing quote; a quote mark inside quotes must be doubled");
    return fail("text follows a cell's closing quote, %lld line%s down; a quote is not closed, or one inside quotes "
                "is not doubled",
                lines, lines == 1 ? "" : "s");
}

/* libcsv stops at anything that RFC 4180 forbids. Two such things are unambiguous, so parsing goes on after them:
 * spaces after a closing quote, and a quote mark inside an unquoted cell. */
static Status parse_line(Rows *rows, Excerpt line) {
    struct csv_parser *parser = &rows->parser;
    for (;;) {
        line.start += csv_parse(parser, line.start, excerpt_size(line), add_cell, end_row, rows);
        if (!excerpt_size(line)) return OK;
        if (parser->quoted) { /* only spaces may come between a closing quote and the cell's end */
            while (excerpt_starts_with(line, ' ')) line.start++;
            bool ends_cell = excerpt_starts_with(line, csv_get_delim(parser)) || excerpt_starts_with(line, '\n');
            if (excerpt_size(line) && !ends_cell) return refuse_text_after_quote(rows, line.start);
        } else {
            rows->has_stray_quote = true;
            csv_set_opts(parser, STRICT_OPTIONS & ~CSV_STRICT);
            line.start += csv_parse(parser, line.start, 1, add_cell, end_row, rows);
            csv_set_opts(parser, STRICT_OPTIONS);
        }
    }
}

Status csv_rows_next(Rows *rows) {
    if (rows->cell_ends) arrdeln(rows->cell_ends, 0, arrlen(rows->cell_ends));
    arrdeln(rows->bytes, 0, arrlen(rows->bytes));
    rows->has_stray_quote = false;
    rows->is_complete = false;
    rows->row = rows->rest;
    while (!rows->is_complete && excerpt_size(rows->rest)) {
        Excerpt line = excerpt_first_line(rows->rest);
        TRY(parse_line(rows, line));
        rows->rest.start = line.end;
    }
    rows->row = excerpt_before(rows->row, rows->rest.start);
    if (rows->is_complete || !csv_fini(&rows->parser, add_cell, end_row, rows)) return OK;
    return fail("a quote opens a cell and is never closed");
}

int64_t csv_rows_cell_count(const Rows *rows) { return arrlen(rows->cell_ends); }

Excerpt csv_rows_cell(const Rows *rows, int64_t index) {
    return (Excerpt){.start = rows->bytes + (index ? rows->cell_ends[index - 1] : 0),
                     .end = rows->bytes + rows->cell_ends[index]};
}

static bool starts_cell(Dialect dialect, const char *row, const char *at) {
    while (dialect.is_padded && at > row && at[-1] == ' ') at--;
    return at == row || at[-1] == dialect.delimiter || at[-1] == '\n';
}

/* The end of the quoted cell that opens at `quote`, or NULL if the text ends first. */
static const char *quoted_cell_end(const char *quote, const char *end) {
    for (const char *at = quote + 1; (at = memchr(at, '"', end - at)) && at + 1 < end; at += 2)
        if (at[1] != '"') return at + 1;
    return NULL;
}

/* One thread cuts the text for all the others, so this jumps from quote to quote, many times as fast
 * as libcsv parses. */
Excerpt csv_rows_cut(Dialect dialect, Excerpt text) {
    if (text.ends_file || dialect.quoting != QUOTES_ENCLOSE) return excerpt_whole_lines(text);
    const char *cut = text.start;
    for (const char *at = text.start; at;) { /* `at` is outside quotes */
        const char *quote = memchr(at, '"', text.end - at);
        const char *newline = memrchr(at, '\n', (quote ? quote : text.end) - at);
        if (newline) cut = newline + 1;
        if (!quote) break;
        at = starts_cell(dialect, cut, quote) ? quoted_cell_end(quote, text.end) : quote + 1;
    }
    return excerpt_before(text, cut);
}
