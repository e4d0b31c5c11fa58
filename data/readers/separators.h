/* The documents of a text file, which <|endoftext|> or the tokenizer's own end-of-text token separates.
 *
 * Separators with only white space between them count as one, and so does white space between a separator and either
 * end of the file. A separator on a line of its own takes the line and both of its line breaks. */
#pragma once
#include "data/readers/excerpt.h"
#include "data/tokenizer/tokenizer.h"

/* A document, or a part of one. It lasts only for the call. */
typedef struct {
    Excerpt text;
    bool starts_document;
    bool is_field; /* of a record or a row */
} Piece;

typedef void PieceVisitor(void *context, Piece piece);

/* Returns the start of `text` that gives the same tokens alone as it would in the whole file, which may be empty.
 * `starts_document` says whether the text does, and is changed to say whether the rest does. */
Excerpt separators_cut(const Tokenizer *tokenizer, Excerpt text, bool *starts_document);

/* Visits what lies between the separators of an excerpt that was cut so. */
void separators_visit(const Tokenizer *tokenizer, Excerpt text, bool starts_document, PieceVisitor *visit,
                      void *context);
