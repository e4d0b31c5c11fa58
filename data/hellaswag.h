/* Reads HellaSwag items from JSONL or from llm.c's .bin. */
#pragma once
#include "data/tokenizer/tokenizer.h"

enum { HELLASWAG_ENDINGS = 4 };

typedef struct {
    Token *context, *endings[HELLASWAG_ENDINGS]; /* growable arrays, none empty */
    int label;
} HellaswagItem;

/* Fills a growable array with at least one item. Ids must be below `vocab`. */
Status hellaswag_open(const char *path, const Tokenizer *tokenizer, int vocab, HellaswagItem **items);
void hellaswag_close(HellaswagItem **items);
