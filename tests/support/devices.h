/* For tests of the back ends. */
#pragma once
#include "model/model.h"
#include "model/op_table.h"
#include "tests/support/support.h"

/* Skips the test where there is no GPU, nor the host shim in its place. Returns whether it is the shim. */
bool require_gpu(void);

/* |actual - expected| / |expected|, in the 2-norm. Elements that are NaN in both are left out. */
double relative_error(const float *actual, const float *expected, int64_t count);

#define assert_below(value, limit, what)                                                                               \
    do {                                                                                                               \
        double value_ = (value);                                                                                       \
        if (!(value_ <= (limit))) fail_msg("%s: %g is past %g", what, value_, (double)(limit));                        \
    } while (0)

View host_view(void *data, DType dtype, int64_t rows, int64_t cols);

/* Runs an op whose views point into host memory. Each operand gets device memory of its own between guard bytes,
 * which must come back untouched, and is copied back afterwards. */
void run_op(Device *device, Op op);

/* A model with one plan, bound, on random weights. */
typedef struct {
    Model model;
    Plan plan;
} Compiled;

void compiled_open(Compiled *compiled, Config config, Machine machine, Request request);
void compiled_close(Compiled *compiled);
/* A whole fp32 space; allocated. */
float *compiled_export(Compiled *compiled, Space space);
/* An update at one rate, with weight decay on the matrices and clipping at 1. */
UpdateState compiled_update(Compiled *compiled, float rate, float decay);
/* Allocated. */
int32_t *random_tokens(int64_t count, int vocab, uint64_t seed);
