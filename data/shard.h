/* A mapped run of 16-bit tokens: llm.c's .bin, NumPy's .npy, or nanoGPT's .bin with no header. */
#pragma once
#include "base/files.h"
#include "data/tokenizer.h"

typedef struct {
    char *name; /* for messages */
    Mapping file;
    size_t offset; /* of the first token, in bytes */
    int64_t count;
    int vocab; /* ids must be below it */
} Shard;

/* Close the shard after a failure too. */
Status shard_open(const char *path, int vocab, Shard *shard);
void shard_close(Shard *shard);

/* Copies tokens out. Fails on an id out of range, giving its offset. */
Status shard_read(const Shard *shard, int64_t start, int64_t count, int32_t *ids);
/* Lets go of the pages around tokens that were read, so that resident memory stays flat. The page cache keeps them. */
void shard_release(const Shard *shard, int64_t start, int64_t count);
/* Read-ahead only wastes the disk when reads are short and far apart, so a shard opens with it off. */
void shard_expect_jumps(const Shard *shard, bool jumps);

/* Writes the next `count` tokens of a stream, fewer than 2^31, as an llm.c shard. */
Status shard_write(const char *path, FILE *tokens, int64_t count);
