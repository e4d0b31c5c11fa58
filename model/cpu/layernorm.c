/* Ops that pass once over each row: embeddings, layer norms and maps. */
#include <string.h>

#include "model/cpu/kernels.h"

/* Columns are summed within stripes of rows, and then over the stripes. */
enum { STRIPE = 64, FINISH_COLS = 256 };

void cpu_embed(const Op *op, int pieces) {
    (void)pieces;
#pragma omp parallel for
    for (int64_t row = 0; row < op->out.rows; row++) {
        int64_t place = op->embed.places.data ? larger(integers(op->embed.places)[row], 0) : row;
        int64_t id = integers(op->embed.tokens)[place];
        const float *position = floats(op->embed.position_table, place % op->seq);
        float *out = floats(op->out, row);
        if (op->embed.token_table.dtype == F32)
            memcpy(out, floats(op->embed.token_table, id), op->out.cols * sizeof *out);
        for (int64_t i = 0; op->embed.token_table.dtype == I8 && i < op->out.cols; i++) {
            float value = ((const int8_t *)op->embed.token_table.data)[id * op->out.cols + i];
            out[i] = value * floats(op->embed.token_scales, 0)[id] * floats(op->embed.channel_scales, 0)[i] +
                     floats(op->embed.channel_offsets, 0)[i];
        }
        add_scaled(out, 1, position, op->out.cols);
    }
}

void cpu_embed_backward(const Op *op, int pieces) {
    (void)pieces;
    const int32_t *order = integers(op->embed_backward.order), *starts = integers(op->embed_backward.starts);
#pragma omp parallel for schedule(dynamic, 32)
    for (int64_t id = 0; id < op->out.rows; id++)
        for (int32_t i = starts[id]; i < starts[id + 1]; i++)
            add_scaled(floats(op->out, id), 1, floats(op->embed_backward.d_out, order[i]), op->out.cols);
}

void cpu_gather(const Op *op, int pieces) {
    (void)pieces;
    for (int64_t row = 0; row < op->out.rows; row++)
        memcpy(floats(op->out, row), floats(op->gather.in, larger(integers(op->gather.places)[row], 0)),
               op->out.cols * sizeof(float));
}

VECTORISED void norm_row(const Op *op, int64_t row) {
    int64_t width = op->out.cols;
    const float *in = floats(op->norm.in, row), *gain = op->norm.gain.data, *bias = op->norm.bias.data;
    float *out = floats(op->out, row), *stats = floats(op->norm.stats, row), sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < width; i++) sum += in[i];
    float mean = sum / (float)width;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < width; i++) squares += (in[i] - mean) * (in[i] - mean);
    float inverse = 1 / sqrtf(squares / (float)width + op->epsilon);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) out[i] = (in[i] - mean) * inverse * gain[i] + bias[i];
    if (stats) stats[0] = mean, stats[1] = inverse;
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
    along_mean /= (float)width, along_normed /= (float)width;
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

/* An fp32 plan has only the maps of backward: column sums, of the gradient before GELU or of `in` as it is. */
VECTORISED void map_row(const Op *op, int64_t row, float *partials) {
    const float *in = floats(op->map.in, row), *before_gelu = floats(op->map.before_gelu, row);
    float *out = floats(op->out, row);
    int64_t cols = op->map.in.cols;
    if (op->transform == MAP_GELU_BACKWARD) {
#pragma omp simd
        for (int64_t i = 0; i < cols; i++) out[i] = in[i] * gelu_slope(before_gelu[i]);
        in = out;
    }
    add_scaled(partials, 1, in, cols);
}

size_t cpu_map_scratch(const Op *op) { return partials_bytes(op->map.in, 1); }

void cpu_map(const Op *op, int pieces) {
    (void)pieces;
    sum_in_stripes(op, op->map.in, map_row, &op->map.column_sums, 1);
}
