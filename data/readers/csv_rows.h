/* The rows of CSV or TSV text, split into cells by libcsv. */
#pragma once
#include <csv.h>

#include "base/status.h"
#include "data/readers/excerpt.h"

typedef enum {
    QUOTES_ENCLOSE,  /* as in RFC 4180, except that a quote mark inside an unquoted cell is text */
    QUOTES_ARE_TEXT, /* no cell holds a delimiter or a line break */
    QUOTES_UNSEEN    /* either, until the first quote mark comes */
} Quoting;

typedef struct {
    char delimiter;
    Quoting quoting;
    bool is_padded; /* spaces around a cell are no part of it */
} Dialect;

typedef struct {
    struct csv_parser parser;
    Excerpt rest;         /* not read yet */
    Excerpt row;          /* the one last read, as the file spells it */
    char *bytes;          /* growable: its cells, end to end */
    size_t *cell_ends;    /* growable: where each ends in `bytes` */
    bool has_stray_quote; /* inside an unquoted cell, which no program that quotes cells would write */
    bool is_complete;
} Rows;

Rows csv_rows_open(Dialect dialect, Excerpt text);
void csv_rows_close(Rows *rows);

/* Reads a row off `rest`, which must not be empty. After a failure, `row` starts where the bad row does. */
Status csv_rows_next(Rows *rows);
/* Returns the number of cells in the row last read. An empty line has none. */
int64_t csv_rows_cell_count(const Rows *rows);
Excerpt csv_rows_cell(const Rows *rows, int64_t index);

/* Returns the start of `text` that holds whole rows, which may be empty. */
Excerpt csv_rows_cut(Dialect dialect, Excerpt text);
