/* Loss on held-out data, through a plan's forward. */
#pragma once
#include <jansson.h>

#include "data/loader.h"
#include "model/model.h"

/* One pass's tokens on the host, (rows, seq) each. */
typedef struct {
    int32_t *inputs, *targets;
    float *losses;
} Batch;

Batch batch_open(int64_t tokens);
void batch_close(Batch *batch);
/* Fills the batch with a plan's worth of the loader's rows from *row, and moves that on. */
Status batch_read(Batch *batch, const Plan *plan, const Loader *loader, int64_t *row);

/* The `val` record for the loader's first `most_tokens` targets, or all if that is 0. Rows past them are masked. */
Status evaluate_loss(Model *model, const Plan *plan, const Loader *loader, int64_t most_tokens, json_t **record);
/* A `val` or `hellaswag` record in words; allocated. */
char *evaluation_words(const json_t *record);
