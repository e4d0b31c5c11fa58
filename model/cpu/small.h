/* Dense matrices that fit the first cache. oneDNN spends too much of such a matmul on packing its operands. */
#pragma once
#include <stdint.h>

typedef struct {
    const float *values;
    int64_t row_stride, col_stride;
} Strided;

/* out (m, n) = or += a (m, k) b (k, n). m is rounded up to a multiple of 8, and n is one of LANES. */
typedef void SmallMatmul(int64_t m, int64_t n, int64_t k, Strided a, const float *b, float *out);
SmallMatmul small_multiply, small_multiply_add;

/* out (cols, rows) = in's transpose. Both sizes are multiples of 8. */
void small_transpose(int64_t rows, int64_t cols, const float *in, float *out);
