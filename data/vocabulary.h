/* What defines a byte-level BPE tokenizer, and the Hugging Face files that hold it. */
#pragma once
#include "data/tokenizer.h"

typedef struct {
    char *name;   /* as the files spell it; NULL where they skip an id */
    bool special; /* never the result of encoding; its name is its text */
} VocabularyEntry;

typedef struct {
    Token left, right, result;
} Merge;

/* All arrays are growable. Close one after a failure too. */
typedef struct {
    VocabularyEntry *entries; /* by id */
    Merge *merges;            /* the first applies first; at most UINT16_MAX */
    Token byte_ids[256], end_of_text;
} Vocabulary;

void vocabulary_open_bytes(Vocabulary *vocabulary);
Status vocabulary_open_folder(const char *folder, Vocabulary *vocabulary);
void vocabulary_close(Vocabulary *vocabulary);
Status vocabulary_save(const Vocabulary *vocabulary, const char *folder);

/* Appends the bytes that an entry stands for to a growable array. */
void vocabulary_spell(const VocabularyEntry *entry, char **bytes);
