/* Cuts a dataset into rows of seq inputs and their next-token targets. A loader has no position of its own: row r of
 * a run depends on the seed and r alone, which is what makes a resume exact. */
#pragma once
#include "data/dataset.h"

enum { NO_TARGET = -1 };

typedef enum {
    ROWS_SHUFFLED,  /* every whole window once an epoch, in a new order each epoch */
    ROWS_IN_ORDER,  /* every whole window, from the first shard to the last, again and again */
    ROWS_WITH_TAILS /* in order, and each shard's last short window too, its rest filled with NO_TARGET */
} RowOrder;

typedef struct Loader Loader;

/* Fails, naming the data and the tokens present and needed, if there is not one row. */
Status loader_open(const Dataset *dataset, int seq, RowOrder order, uint64_t seed, Loader **loader);
void loader_close(Loader **loader);

int64_t loader_epoch_rows(const Loader *loader);
/* Returns how many tokens at the ends of shards are dropped for not filling a row. */
int64_t loader_dropped_tokens(const Loader *loader);

/* Fills seq inputs and seq targets with row `row`, counted from 0 over all epochs. Fails on an id out of range. */
Status loader_read(const Loader *loader, int64_t row, int32_t *inputs, int32_t *targets);
