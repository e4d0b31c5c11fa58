/* One function for each kind of op. Work is cut up by shape and by `pieces`, never by the number of threads, and
 * partial sums are added in order, so results repeat to the bit. */
#pragma once
#include "model/ops.h"

/* Compiles a function for each vector width; the loader picks this CPU's. It must hold no OpenMP region. */
#if defined(__x86_64__) && !defined(__clang__)
#define VECTORISED static __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTORISED static
#endif

typedef void CpuKernel(const Op *op, int pieces);
typedef size_t CpuScratch(const Op *op);

CpuKernel cpu_embed, cpu_embed_backward, cpu_gather, cpu_map, cpu_norm, cpu_norm_backward; /* rows.c */
CpuKernel cpu_product;                                                                     /* int8's too */
CpuKernel cpu_smooth;                                                                      /* int8.c */
CpuKernel cpu_attention, cpu_attention_backward, cpu_cached_attention;
CpuKernel cpu_cross_entropy, cpu_add_loss, cpu_pick; /* logits.c */
CpuKernel cpu_measure, cpu_momentum, cpu_update;     /* optimizer.c */

CpuScratch cpu_map_scratch, cpu_norm_backward_scratch, cpu_attention_scratch, cpu_pick_scratch;
CpuScratch cpu_product_int8_scratch;

static inline float *floats(View view, int64_t row) {
    return view.data ? (float *)view.data + row * view.row_stride : NULL;
}
static inline int32_t *integers(View view) { return view.data; }

/* With few rows, as in decoding, a product is one read of b, and oneDNN's packing of b would double that. */
enum { FEW_ROWS = 8, TILE_ROWS = 512 };

/* A part of a product's output. */
typedef struct {
    int64_t batch, row, col, rows, cols;
} Tile;

void cpu_add_int8_tile(const Op *op, Tile tile);

/* out (m, n) = alpha a b + beta out, on this thread. */
typedef struct {
    const float *values;
    int64_t leading;
    bool transposed;
} Operand;
void cpu_multiply(int64_t m, int64_t n, int64_t k, float alpha, Operand a, Operand b, float beta, float *out,
                  int64_t out_leading);

EVERYWHERE float largest_of(const float *values, int64_t count) {
    float most = -INFINITY;
#pragma omp simd reduction(max : most)
    for (int64_t i = 0; i < count; i++) most = values[i] > most ? values[i] : most;
    return most;
}

/* values = exp(values - shift); returns their sum. */
EVERYWHERE float exponentiate(float *values, int64_t count, float shift) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) {
        values[i] = exponential(values[i] - shift);
        sum += values[i];
    }
    return sum;
}

EVERYWHERE float dot(const float *a, const float *b, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

EVERYWHERE void add_scaled(float *restrict to, float factor, const float *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] += factor * from[i];
}

EVERYWHERE void scale_by(float *values, float factor, int64_t count) {
    for (int64_t i = 0; i < count; i++) values[i] *= factor;
}
