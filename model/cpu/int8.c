/* Matmuls with int8 weights, which lie an output channel to a row. */
#include <dnnl.h>
#include <omp.h>
#include <string.h>

#include "model/cpu/kernels.h"

enum { STRIP = 128 /* output channels */, CHANNELS = 4 /* taken together */ };
enum { RUN = 4 * LANES /* the weights in one vector */, PREFETCH_BYTES = 8192 };

typedef uint32_t FourWeights __attribute__((aligned(1), may_alias));

VECTORISED void smooth_row(const Op *op, int64_t row) {
    View matrix = op->smooth.in;
    const float *in = floats(matrix, row);
    const float *scales = op->smooth.scales.data, *offsets = op->smooth.offsets.data;
    int64_t cols = op->out.cols, stride = matrix.col_stride;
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
    int64_t depth = round_up(op->matmul.a.cols, RUN);
    return op->out.rows <= FEW_ROWS ? FEW_ROWS * depth : STRIP * larger(depth, TILE_ROWS);
}

size_t cpu_matmul_int8_scratch(const Op *op) { return omp_get_max_threads() * scratch_floats(op) * sizeof(float); }

static inline const int8_t *channel_at(const Op *op, int64_t col) {
    return (const int8_t *)op->matmul.b.data + col * op->matmul.b.col_stride;
}

/* Shifts take a run of weights apart faster than widening does, and give every fourth one. So the inputs are dealt out
 * in that order, as (runs, rows, RUN); a last run that is not whole keeps its order. */
EVERYWHERE void deal_inputs(const Op *op, Tile tile, float *restrict dealt) {
    int64_t depth = op->matmul.a.cols;
    bool is_int8 = op->matmul.a.dtype == I8;
    for (int64_t at = 0; at < depth; at += RUN)
        for (int64_t row = tile.row; row < tile.row + tile.rows; row++, dealt += RUN) {
            float widened[RUN];
            for (int64_t i = 0; is_int8 && i < smaller(RUN, depth - at); i++)
                widened[i] = ((const int8_t *)op->matmul.a.data)[row * depth + at + i];
            const float *in = is_int8 ? widened : floats(op->matmul.a, row) + at;
            if (at + RUN > depth)
                memcpy(dealt, in, (depth - at) * sizeof *in);
            else
                EACH_LANE (lane, LANES)
                    UNROLLED (byte, 4) dealt[byte * LANES + lane] = in[4 * lane + byte];
        }
}

/* sums (rows, CHANNELS) = `rows` of `all_rows` dealt rows times the channels, each weight converted once. */
EVERYWHERE void multiply_block(const float *dealt, int rows, int64_t all_rows, const int8_t *const *channels,
                               int64_t depth, float sums[][CHANNELS]) {
    float lanes[ROW_BLOCK][CHANNELS][LANES];
    UNROLLED (row, rows)
        UNROLLED (i, CHANNELS)
            EACH_LANE (lane, LANES) lanes[row][i][lane] = 0;
    int64_t at = 0;
    for (; at + RUN <= depth; at += RUN, dealt += all_rows * RUN) {
        UNROLLED (i, CHANNELS) __builtin_prefetch(channels[i] + PREFETCH_BYTES + at, 0, 2);
        UNROLLED (byte, 4)
            UNROLLED (i, CHANNELS)
                EACH_LANE (lane, LANES) {
                    uint32_t four = ((const FourWeights *)(channels[i] + at))[lane];
                    float weight = (float)(int32_t)(four << (24 - 8 * byte) & 0xFF000000); /* times 2^24 */
                    UNROLLED (row, rows) lanes[row][i][lane] += weight * dealt[row * RUN + byte * LANES + lane];
                }
    }
    UNROLLED (row, rows)
        UNROLLED (i, CHANNELS) sums[row][i] = fold_sum(lanes[row][i]) * 0x1p-24F;
    for (int64_t rest = 0; at + rest < depth; rest++)
        UNROLLED (row, rows)
            UNROLLED (i, CHANNELS) sums[row][i] += dealt[row * RUN + rest] * (float)channels[i][at + rest];
}

/* One read of the weights for up to FEW_ROWS rows. */
VECTORISED void add_directly(const Op *op, Tile tile, float step, float *dealt) {
    int64_t depth = op->matmul.a.cols, end = tile.col + tile.cols;
    const float *scales = op->matmul.b_scale.data;
    deal_inputs(op, tile, dealt);
    for (int64_t col = tile.col; col < end; col += CHANNELS) {
        const int8_t *channels[CHANNELS];
        float sums[FEW_ROWS][CHANNELS];
        for (int i = 0; i < CHANNELS; i++) channels[i] = channel_at(op, smaller(col + i, end - 1));
        IN_ROW_BLOCKS(row, rows, tile.rows,
                      multiply_block(dealt + row * RUN, rows, tile.rows, channels, depth, sums + row));
        for (int64_t row = 0; row < tile.rows; row++)
            for (int i = 0; i < smaller(CHANNELS, end - col); i++)
                floats(op->out, tile.row + row)[col + i] += sums[row][i] * scales[col + i] * step;
    }
}

VECTORISED void add_strip_as_floats(const Op *op, Tile strip, float *restrict widened) {
    int64_t depth = op->matmul.a.cols;
    const float *scales = (const float *)op->matmul.b_scale.data + strip.col;
    for (int64_t i = 0; i < strip.cols; i++) {
        const int8_t *channel = channel_at(op, strip.col + i);
        for (int64_t k = 0; k < depth; k++) widened[i * depth + k] = (float)channel[k] * scales[i];
    }
    cpu_multiply(strip.rows, strip.cols, depth, 1,
                 (Operand){.values = floats(op->matmul.a, strip.row), .leading = depth, .transposed = false},
                 (Operand){.values = widened, .leading = depth, .transposed = true}, 1,
                 floats(op->out, strip.row) + strip.col, op->out.row_stride);
}

VECTORISED void add_strip_as_integers(const Op *op, Tile strip, float step, int32_t *sums) {
    int64_t depth = op->matmul.a.cols;
    const float *scales = (const float *)op->matmul.b_scale.data + strip.col;
    cpu_note_library_status(dnnl_gemm_s8s8s32(
        'N', 'T', 'F', strip.rows, strip.cols, depth, 1, (const int8_t *)op->matmul.a.data + strip.row * depth, depth,
        0, channel_at(op, strip.col), op->matmul.b.col_stride, 0, 0, sums, STRIP, &(int32_t){0}));
    for (int64_t row = 0; row < strip.rows; row++) {
        float *restrict out = floats(op->out, strip.row + row) + strip.col;
        for (int64_t i = 0; i < strip.cols; i++) out[i] += (float)sums[row * STRIP + i] * scales[i] * step;
    }
}

/* Without VNNI, oneDNN's int8 matmuls saturate in 16 bits. */
static bool library_is_exact(void) {
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_vnni) == dnnl_cpu_isa_avx512_core_vnni;
}

void cpu_add_int8_tile(const Op *op, Tile tile) {
    const float *row_offsets = op->matmul.row_offsets.data, *step = op->matmul.a_scale.data;
    float *scratch = (float *)op->scratch.data + omp_get_thread_num() * scratch_floats(op);
    bool directly = op->out.rows <= FEW_ROWS || (step && !library_is_exact());
    for (int64_t row = 0; directly && row < tile.rows; row += FEW_ROWS)
        add_directly(op,
                     (Tile){.batch = 0,
                            .row = tile.row + row,
                            .col = tile.col,
                            .rows = smaller(FEW_ROWS, tile.rows - row),
                            .cols = tile.cols},
                     step ? *step : 1, scratch);
    for (int64_t col = 0; !directly && col < tile.cols; col += STRIP) {
        Tile strip = {.batch = 0,
                      .row = tile.row,
                      .col = tile.col + col,
                      .rows = tile.rows,
                      .cols = smaller(STRIP, tile.cols - col)};
        step ? add_strip_as_integers(op, strip, *step, (int32_t *)scratch) : add_strip_as_floats(op, strip, scratch);
    }
    for (int64_t row = tile.row; row_offsets && row < tile.row + tile.rows; row++)
        for (int64_t col = tile.col; col < tile.col + tile.cols; col++) floats(op->out, row)[col] += row_offsets[row];
}
