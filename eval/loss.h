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

/* Which of a loader's targets a validation takes. */
typedef struct {
    int64_t most_tokens; /* 0: all */
    bool is_spread;      /* in rows at even distances through the data, and not from its start */
} ValExtent;

/* How many targets that is at most. */
int64_t val_extent_tokens(ValExtent extent, const Loader *loader, int seq);

/* The `val` record. Rows that a batch has to spare are masked. */
Status evaluate_loss(Model *model, const Plan *plan, const Loader *loader, ValExtent extent, json_t **record);
/* A `val` or `hellaswag` record in words; allocated. */
char *evaluation_words(const json_t *record);
