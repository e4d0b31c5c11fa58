/* Products with int8 weights, which lie an output channel to a row. */
#include <dnnl.h>
#include <omp.h>

#include "model/cpu/kernels.h"

enum { STRIP = 128 /* output channels */, PREFETCH_BYTES = 8192, RUN = 4 * LANES /* the weights in one vector */ };

VECTORISED void smooth_row(const Op *op, int64_t row) {
    const float *in = floats(op->smooth.in, row), *scales = op->smooth.scales.data, *offsets = op->smooth.offsets.data;
    int64_t cols = op->out.cols, stride = op->smooth.in.col_stride;
    if (op->smooth.step.data) {
        int8_t *restrict out = (int8_t *)op->out.data + row * cols;
        float inverse = 1 / *(const float *)op->smooth.step.data;
        for (int64_t i = 0; i < cols; i++) out[i] = to_int8(in[i * stride] * scales[i] * inverse);
    } else {
        float *restrict out = (float *)op->out.data + row * cols;
        for (int64_t i = 0; i < cols; i++) out[i] = in[i * stride] * scales[i];
    }
    float sum = 0;
    for (int64_t i = 0; offsets && i < cols; i++) sum += in[i * stride] * offsets[i];
    if (offsets) ((float *)op->smooth.row_offsets.data)[row] = sum;
}

void cpu_smooth(const Op *op, int pieces) {
    (void)pieces;
#pragma omp parallel for if (op->out.rows > FEW_ROWS)
    for (int64_t row = 0; row < op->out.rows; row++) smooth_row(op, row);
}

static int64_t scratch_floats(const Op *op) {
    return op->out.rows <= FEW_ROWS ? 1 : STRIP * larger(op->product.a.cols, TILE_ROWS);
}

size_t cpu_product_int8_scratch(const Op *op) { return omp_get_max_threads() * scratch_floats(op) * sizeof(float); }

EVERYWHERE float dot_floats(const float *in, const int8_t *channel, int64_t depth) {
    float lanes[RUN] = {0}, rest = 0;
    int64_t at = 0;
    for (; at + RUN <= depth; at += RUN)
        EACH_LANE (i, RUN) lanes[i] += in[at + i] * (float)channel[at + i];
    for (; at < depth; at++) rest += in[at] * (float)channel[at];
    EACH_LANE (i, LANES) lanes[i] = (lanes[i] + lanes[i + LANES]) + (lanes[i + 2 * LANES] + lanes[i + 3 * LANES]);
    return fold_sum(lanes) + rest;
}

EVERYWHERE float dot_integers(const int8_t *in, const int8_t *channel, int64_t depth) {
    int32_t sum = 0;
    for (int64_t at = 0; at < depth; at++) sum += in[at] * channel[at];
    return (float)sum;
}

/* One read of the weights, a channel at a time. */
VECTORISED void add_directly(const Op *op, Tile tile, float step) {
    int64_t depth = op->product.a.cols;
    const float *scales = op->product.b_scale.data;
    for (int64_t col = tile.col; col < tile.col + tile.cols; col++) {
        const int8_t *channel = (const int8_t *)op->product.b.data + col * depth;
        for (int64_t at = 0; at < depth; at += RUN) __builtin_prefetch(channel + PREFETCH_BYTES + at, 0, 2);
        for (int64_t row = tile.row; row < tile.row + tile.rows; row++) {
            float sum = op->product.a.dtype == I8
                            ? dot_integers((const int8_t *)op->product.a.data + row * depth, channel, depth)
                            : dot_floats((const float *)op->product.a.data + row * depth, channel, depth);
            ((float *)op->out.data)[row * op->out.row_stride + col] += sum * scales[col] * step;
        }
    }
}

VECTORISED void add_strip_as_floats(const Op *op, Tile strip, float *restrict widened) {
    int64_t depth = op->product.a.cols;
    const int8_t *channels = (const int8_t *)op->product.b.data + strip.col * depth;
    const float *scales = (const float *)op->product.b_scale.data + strip.col;
    for (int64_t i = 0; i < strip.cols; i++)
        for (int64_t k = 0; k < depth; k++) widened[i * depth + k] = (float)channels[i * depth + k] * scales[i];
    cpu_multiply(strip.rows, strip.cols, depth, 1, (Operand){floats(op->product.a, strip.row), depth, false},
                 (Operand){widened, depth, true}, 1, (float *)op->out.data + strip.row * op->out.row_stride + strip.col,
                 op->out.row_stride);
}

VECTORISED void add_strip_as_integers(const Op *op, Tile strip, float step, int32_t *sums) {
    int64_t depth = op->product.a.cols;
    const float *scales = (const float *)op->product.b_scale.data + strip.col;
    dnnl_gemm_s8s8s32('N', 'T', 'F', strip.rows, strip.cols, depth, 1,
                      (const int8_t *)op->product.a.data + strip.row * depth, depth, 0,
                      (const int8_t *)op->product.b.data + strip.col * depth, depth, 0, 0, sums, STRIP, &(int32_t){0});
    for (int64_t row = 0; row < strip.rows; row++) {
        float *restrict out = (float *)op->out.data + (strip.row + row) * op->out.row_stride + strip.col;
        for (int64_t i = 0; i < strip.cols; i++) out[i] += (float)sums[row * STRIP + i] * scales[i] * step;
    }
}

/* Without VNNI, oneDNN's int8 products saturate in 16 bits. */
static bool library_is_exact(void) {
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_vnni) == dnnl_cpu_isa_avx512_core_vnni;
}

void cpu_add_int8_tile(const Op *op, Tile tile) {
    const float *row_offsets = op->product.row_offsets.data, *step = op->product.a_scale.data;
    float *scratch = (float *)op->scratch.data + omp_get_thread_num() * scratch_floats(op);
    bool directly = op->out.rows <= FEW_ROWS || (step && !library_is_exact());
    for (int64_t col = tile.col; col < tile.col + tile.cols; col += STRIP) {
        Tile strip = {0, tile.row, col, tile.rows, smaller(STRIP, tile.col + tile.cols - col)};
        if (directly)
            add_directly(op, strip, step ? *step : 1);
        else if (step)
            add_strip_as_integers(op, strip, *step, (int32_t *)scratch);
        else
            add_strip_as_floats(op, strip, scratch);
    }
    for (int64_t row = tile.row; row_offsets && row < tile.row + tile.rows; row++)
        for (int64_t col = tile.col; col < tile.col + tile.cols; col++)
            ((float *)op->out.data)[row * op->out.row_stride + col] += row_offsets[row];
}
