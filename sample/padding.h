/* What a sampling round computed, against what its text needed. */
#pragma once
#include <jansson.h>

#include "model/model.h"
#include "sample/settings.h"

/* Sums over a round's forwards. A pair is a query and a key that attention scores. */
typedef struct {
    int64_t rows, positions, pairs;
} Work;

typedef struct {
    SamplerKind sampler;
    int64_t forwards;
    Work useful, computed;
    double seconds;
} Padding;

/* A row of `length` tokens that a forward continues. */
void padding_count_useful(Padding *padding, int length);
/* A forward over (rows, seq). */
void padding_count_grid(Padding *padding, int rows, int seq);

double padding_computed_flops(const Padding *padding, const Config *config);

/* The `padding` record. `wall_share` is sampling's share of the run so far. */
json_t *padding_record(const Padding *padding, const Config *config, double wall_share);
/* The same in words, as indented lines; allocated. */
char *padding_explain(const Padding *padding, const Config *config, double wall_share);
