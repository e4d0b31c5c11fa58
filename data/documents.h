/* Tokenizes files on all threads, in bounded memory. The ids are the same at any number of threads. */
#pragma once
#include <stdio.h>

#include "data/reader.h"

typedef struct {
    char *const *files;
    int64_t file_count;
    ReadMode mode;     /* unless it is READ_EXACT, end-of-text goes before each text file and each JSONL record */
    const char *field; /* of a JSONL record */
    const Tokenizer *tokenizer;
    bool quiet; /* no progress bar */
} Documents;

typedef Status TokenSink(void *context, const Token *tokens, size_t count);

/* Hands the ids to `sink` in order, on the calling thread. */
Status documents_encode(const Documents *documents, TokenSink *sink, void *context);

/* A file of bare tokens that has no name, so that it goes when it is closed or the process dies. */
typedef struct {
    FILE *file;
    const char *folder;
    int64_t tokens, documents;
    Token end_of_text;
} Spool;

Status spool_open(const char *folder, Spool *spool);
void spool_close(Spool *spool);
/* Appends the documents' ids, and flushes them. */
Status spool_append(Spool *spool, const Documents *documents);
