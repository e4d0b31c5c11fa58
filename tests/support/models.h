/* A small model with known values, and ways to write the files that hold one. */
#pragma once
#include "checkpoints/run.h"
#include "checkpoints/source.h"
#include "tests/support/support.h"

/* Odd sizes, the bytes vocabulary, and an MLP of the usual width so that llm.c's format can hold it. */
extern const Config toy_config;

/* Value `index` of a parameter, exact in F16 and BF16 too. Vector 0 is the weights, and 1 and 2 are the moments. */
float toy_value(int64_t step, int vector, const Param *param, int64_t index);

typedef struct {
    Params params;
    Tokenizer *tokenizer;
    Generation generation;
    float *vectors; /* (1 + MOMENTS, params.elements), with NaN as padding */
    Snapshot snapshot;
} Toy;

void toy_open(Toy *toy, int64_t step);
void toy_close(Toy *toy);
Status toy_save(const char *run, int64_t step, int keep);

/* Asserts that MODEL opens and has the weights of that step. */
void assert_toy_model(const char *model, int64_t step);
/* Opens and closes. */
Status try_model(const char *model);

/* Writes a safetensors file from its two parts, checking nothing. */
void write_safetensors(const char *path, const char *header, const void *data, size_t size);
