/* Ops that pass once over each row: layer norms, maps and sums. */
#include <string.h>

#include "model/cpu/kernels.h"

/* Columns are summed within stripes of rows, and then over the stripes. */
enum { STRIPE = 64, FINISH_COLS = 256 };

VECTORISED void norm_row(const Op *op, int64_t row) {
    int64_t width = op->out.cols;
    const float *in = floats(op->norm.in, row), *gain = op->norm.gain.data, *bias = op->norm.bias.data;
    float *out = floats(op->out, row), *stats = floats(op->norm.stats, row), sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < width; i++) sum += in[i];
    float mean = sum / (float)width;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < width; i++) squares += (in[i] - mean) * (in[i] - mean);
    float inverse = 1 / sqrtf(squares / (float)width + op->norm.epsilon);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) out[i] = (in[i] - mean) * inverse * gain[i] + bias[i];
    if (stats) {
        stats[0] = mean;
        stats[1] = inverse;
    }
}

void cpu_norm(const Op *op, int pieces) {
    (void)pieces;
#pragma omp parallel for if (op->out.rows > 8)
    for (int64_t row = 0; row < op->out.rows; row++) norm_row(op, row);
}

static size_t partials_bytes(View in, int vectors) {
    return divide_up(in.rows, STRIPE) * vectors * in.cols * sizeof(float);
}

/* Runs `work` on each stripe with zeroed partial sums, (vectors, cols), then adds them to the totals that are present.
 */
static void sum_in_stripes(const Op *op, View in, void (*work)(const Op *, int64_t row, float *partials),
                           const View *totals, int vectors) {
    int64_t stripes = divide_up(in.rows, STRIPE), stride = vectors * in.cols;
    float *partials = op->scratch.data;
#pragma omp parallel
    {
#pragma omp for
        for (int64_t stripe = 0; stripe < stripes; stripe++) {
            memset(partials + stripe * stride, 0, stride * sizeof *partials);
            for (int64_t row = stripe * STRIPE; row < smaller((stripe + 1) * STRIPE, in.rows); row++)
                work(op, row, partials + stripe * stride);
        }
#pragma omp for collapse(2)
        for (int vector = 0; vector < vectors; vector++)
            for (int64_t col = 0; col < in.cols; col += FINISH_COLS)
                for (int64_t stripe = 0; stripe < stripes && totals[vector].data; stripe++)
                    add_scaled(floats(totals[vector], 0) + col, 1, partials + stripe * stride + vector * in.cols + col,
                               smaller(FINISH_COLS, in.cols - col));
    }
}

VECTORISED void norm_backward_row(const Op *op, int64_t row, float *partials) {
    int64_t width = op->out.cols;
    const float *in = floats(op->norm_backward.in, row), *d_out = floats(op->norm_backward.d_out, row);
    const float *gain = op->norm_backward.gain.data, *d_residual = floats(op->norm_backward.d_residual, row);
    float mean = floats(op->norm_backward.stats, row)[0], inverse = floats(op->norm_backward.stats, row)[1];
    float *d_in = floats(op->out, row), *d_gain = partials, *d_bias = partials + width, along_mean = 0,
          along_normed = 0;
#pragma omp simd reduction(+ : along_mean, along_normed)
    for (int64_t i = 0; i < width; i++) {
        float normed = (in[i] - mean) * inverse;
        along_mean += d_out[i] * gain[i];
        along_normed += d_out[i] * gain[i] * normed;
        d_gain[i] += d_out[i] * normed;
        d_bias[i] += d_out[i];
    }
    along_mean /= (float)width;
    along_normed /= (float)width;
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        d_in[i] = inverse * (d_out[i] * gain[i] - along_mean - (in[i] - mean) * inverse * along_normed);
    if (d_residual) add_scaled(d_in, 1, d_residual, width);
    add_scaled(partials + 2 * width, 1, d_in, width);
}

size_t cpu_norm_backward_scratch(const Op *op) { return partials_bytes(op->out, 3); }

void cpu_norm_backward(const Op *op, int pieces) {
    (void)pieces;
    const View totals[] = {op->norm_backward.d_gain, op->norm_backward.d_bias, op->norm_backward.column_sums};
    sum_in_stripes(op, op->out, norm_backward_row, totals, COUNT_OF(totals));
}

/* The row is transformed into `out`, or where there is none, into the second vector of the partial sums. */
VECTORISED void map_row(const Op *op, int64_t row, float *partials) {
    int64_t cols = op->map.in.cols;
    const float *in = floats(op->map.in, row), *before_gelu = floats(op->map.before_gelu, row);
    float *out = op->out.data ? floats(op->out, row) : partials + cols;
    if (op->map.transform == MAP_GELU_BACKWARD) {
#pragma omp simd
        for (int64_t i = 0; i < cols; i++) out[i] = in[i] * gelu_slope(before_gelu[i]);
    } else if (op->map.transform == MAP_GELU) {
#pragma omp simd
        for (int64_t i = 0; i < cols; i++) out[i] = gelu(in[i]);
    } else if (op->out.data) {
        memmove(out, in, cols * sizeof *out);
    }
    add_scaled(partials, 1, op->map.transform == MAP_COPY ? in : out, cols);
}

static int map_vectors(const Op *op) { return op->out.buffer || op->map.transform == MAP_COPY ? 1 : 2; }

size_t cpu_map_scratch(const Op *op) { return partials_bytes(op->map.in, map_vectors(op)); }

void cpu_map(const Op *op, int pieces) {
    (void)pieces;
    const View totals[] = {op->map.column_sums, {0}};
    sum_in_stripes(op, op->map.in, map_row, totals, map_vectors(op));
}

void cpu_add(const Op *op, int pieces) {
    (void)pieces;
    const float *base = op->add.base.data, *in = op->add.in.data;
    float *out = op->out.data;
#pragma omp parallel for
    for (int64_t i = 0; i < op->out.rows * op->out.cols; i++) out[i] = (base ? base[i] : 0) + op->add.factor * in[i];
}
