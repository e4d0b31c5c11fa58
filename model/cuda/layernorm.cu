/* Layer norms and maps. A block takes a tile of rows, TOGETHER at a time, and a thread keeps its eight columns
 * throughout, so that column sums and fp8 copies come out of the same pass. */
#include "model/cuda/fp8.cuh"

enum { TOGETHER = 4, NORM_THREADS = MAX_WIDTH / PACK, MAP_THREADS = 128 };

/* ---- Column sums: each tile leaves (vectors, cols) partial sums in the scratch, and a second kernel adds them ---- */

struct Totals {
    float *vectors[3];
};

static size_t partials_bytes(const View &in, int vectors) {
    return divide_up(in.rows, TILE_ROWS) * vectors * round_up(in.cols, PACK) * sizeof(float);
}

DEVICE void write_partials(const Op &op, int64_t line, int64_t col, int64_t cols, const Pack &sums) {
    if (col >= cols) return;
    float4 *to = (float4 *)((float *)op.scratch.data + line * round_up(cols, PACK) + col);
    UNROLLED (i, 2) to[i] = float4{sums.at[4 * i], sums.at[4 * i + 1], sums.at[4 * i + 2], sums.at[4 * i + 3]};
}

/* A block has 32 columns of one vector, and its warps share out the tiles. */
__global__ static void __launch_bounds__(1024)
    add_partials(const float *partials, int64_t tiles, int vectors, int64_t cols, Totals totals) {
    __shared__ float of_warp[WARP][WARP];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP, vector = blockIdx.x % vectors;
    int64_t col = (int64_t)(blockIdx.x / vectors) * WARP + lane;
    float sum = 0, *total = vector == 0 ? totals.vectors[0] : vector == 1 ? totals.vectors[1] : totals.vectors[2];
#pragma unroll 8
    for (int64_t tile = warp; tile < (col < cols ? tiles : 0); tile += warps)
        sum += partials[(tile * vectors + vector) * round_up(cols, PACK) + col];
    of_warp[warp][lane] = sum;
    __syncthreads();
    if (warp || col >= cols || !total) return;
    for (int other = 1; other < warps; other++) sum += of_warp[other][lane];
    total[col] += sum;
}

static cudaError_t finish_sums(const Op *op, const View &in, int vectors, Totals totals, cudaStream_t stream) {
    int64_t tiles = divide_up(in.rows, TILE_ROWS);
    Grid grid = {divide_up(in.cols, WARP) * vectors, WARP * (int)smaller(divide_up(tiles, 8), WARP), 0};
    return launch(add_partials, grid, stream, (const float *)op->scratch.data, tiles, vectors, in.cols, totals);
}

/* ---- Layer norm ---- */

template <class Format>
__global__ static void __launch_bounds__(NORM_THREADS) norm(const Op op) {
    const int tile_rows = CASTS_TO_FP8<Format> ? (int)TILE_ROWS : (int)TOGETHER;
    const View &in = op.norm.in;
    int64_t first = (int64_t)blockIdx.x * tile_rows, col = threadIdx.x * PACK;
    Pack gain = load<Format>(op.norm.gain, 0, col), bias = load<Format>(op.norm.bias, 0, col);
    Fp8Caster caster = caster_open(op.norm.fp8);
    float inverse_width = 1 / (float)in.cols;
    for (int64_t row = first; row < first + tile_rows; row += TOGETHER) {
        typename Format::Raw raw[TOGETHER];
        float sums[TOGETHER] = {}, squares[TOGETHER] = {};
        UNROLLED (r, TOGETHER) raw[r] = load_raw<Format>(in, row + r, col);
        UNROLLED (r, TOGETHER)
            UNROLLED (i, PACK) sums[r] += Format::widen(raw[r]).at[i];
        block_reduce_each<SUM>(sums);
        UNROLLED (r, TOGETHER)
            UNROLLED (i, PACK) {
                float centred =
                    Format::inside(col, i, in.cols) ? Format::widen(raw[r]).at[i] - sums[r] * inverse_width : 0;
                squares[r] += centred * centred;
            }
        block_reduce_each<SUM>(squares);
        UNROLLED (r, TOGETHER) {
            float mean = sums[r] * inverse_width, inverse = rsqrtf(squares[r] * inverse_width + op.norm.epsilon);
            Pack out = Format::widen(raw[r]);
            UNROLLED (i, PACK) out.at[i] = (out.at[i] - mean) * inverse * gain.at[i] + bias.at[i];
            emit<Format>(op.out, op.norm.fp8, caster, row + r, col, out);
            if (threadIdx.x == 0 && row + r < op.norm.stats.rows)
                ((float2 *)op.norm.stats.data)[row + r] = float2{mean, inverse};
        }
    }
    caster_close_tile<Format>(op.norm.fp8, caster, first, col);
}

cudaError_t cuda_norm(const Op *op, cudaStream_t stream) {
    const View &in = op->norm.in;
    int tile_rows = op->norm.fp8.scale.data ? (int)TILE_ROWS : (int)TOGETHER,
        threads = threads_for(in.cols, NORM_THREADS);
    Grid grid = {divide_up(in.rows, tile_rows), threads, tile_bytes(op->norm.fp8.transposed, threads)};
    return launch(FOR_OUTPUT(norm, op->norm.fp8, in), grid, stream, *op);
}

template <class Format>
__global__ static void __launch_bounds__(NORM_THREADS) norm_backward(const Op op) {
    enum { ROWS = TOGETHER / 2 }; /* each has three loads in flight */
    const View &in = op.norm_backward.in;
    int64_t first = (int64_t)blockIdx.x * TILE_ROWS, col = threadIdx.x * PACK;
    Pack gain = load<Format>(op.norm_backward.gain, 0, col), d_gain = {}, d_bias = {}, column_sums = {};
    Fp8Caster caster = caster_open(op.norm_backward.fp8);
    float inverse_width = 1 / (float)in.cols;
    for (int64_t row = first; row < smaller(first + TILE_ROWS, in.rows); row += ROWS) {
        typename Format::Raw x[ROWS], d_out[ROWS], d_residual[ROWS];
        float2 stats[ROWS];         /* mean, 1 / deviation */
        float along[2 * ROWS] = {}; /* the gradient's parts along the mean and along the normed row */
        UNROLLED (r, ROWS) {
            x[r] = load_raw<Format>(in, row + r, col);
            d_out[r] = load_raw<Format>(op.norm_backward.d_out, row + r, col);
            d_residual[r] = load_raw<Format>(op.norm_backward.d_residual, row + r, col);
            stats[r] = row + r < in.rows ? ((const float2 *)op.norm_backward.stats.data)[row + r] : float2{0, 0};
        }
        UNROLLED (r, ROWS)
            UNROLLED (i, PACK) {
                float normed = (Format::widen(x[r]).at[i] - stats[r].x) * stats[r].y,
                      gradient = Format::widen(d_out[r]).at[i];
                along[2 * r] += gradient * gain.at[i];
                along[2 * r + 1] += gradient * gain.at[i] * normed;
                d_gain.at[i] += gradient * normed;
                d_bias.at[i] += gradient;
            }
        block_reduce_each<SUM>(along);
        UNROLLED (r, ROWS) {
            Pack d_in = Format::widen(d_residual[r]);
            UNROLLED (i, PACK) {
                float normed = (Format::widen(x[r]).at[i] - stats[r].x) * stats[r].y;
                d_in.at[i] += stats[r].y * (Format::widen(d_out[r]).at[i] * gain.at[i] -
                                            inverse_width * (along[2 * r] + normed * along[2 * r + 1]));
                column_sums.at[i] += d_in.at[i];
            }
            emit<Format>(op.out, op.norm_backward.fp8, caster, row + r, col, d_in);
        }
    }
    write_partials(op, 3 * (int64_t)blockIdx.x, col, in.cols, d_gain);
    write_partials(op, 3 * (int64_t)blockIdx.x + 1, col, in.cols, d_bias);
    write_partials(op, 3 * (int64_t)blockIdx.x + 2, col, in.cols, column_sums);
    caster_close_tile<Format>(op.norm_backward.fp8, caster, first, col);
}

size_t cuda_norm_backward_scratch(const Op *op) { return partials_bytes(op->norm_backward.in, 3); }

cudaError_t cuda_norm_backward(const Op *op, cudaStream_t stream) {
    const View &in = op->norm_backward.in;
    int threads = threads_for(in.cols, NORM_THREADS);
    Grid grid = {divide_up(in.rows, TILE_ROWS), threads, tile_bytes(op->norm_backward.fp8.transposed, threads)};
    Totals totals = {{(float *)op->norm_backward.d_gain.data, (float *)op->norm_backward.d_bias.data,
                      (float *)op->norm_backward.column_sums.data}};
    cudaError_t error = launch(FOR_OUTPUT(norm_backward, op->norm_backward.fp8, in), grid, stream, *op);
    return error ? error : finish_sums(op, in, 3, totals, stream);
}

/* ---- Maps, whose tiles are also cut across ---- */

static int tiles_across(const View &in) { return (int)divide_up(in.cols, MAP_THREADS * PACK); }

static Grid map_grid(const View &in, const View &transposed) {
    int threads = threads_for(divide_up(in.cols, tiles_across(in)), MAP_THREADS);
    return {divide_up(in.rows, TILE_ROWS) * tiles_across(in), threads, tile_bytes(transposed, threads)};
}

DEVICE int64_t tile_first_row(int across) { return (int64_t)(blockIdx.x / across) * TILE_ROWS; }
DEVICE int64_t tile_col(int across) { return ((int64_t)(blockIdx.x % across) * blockDim.x + threadIdx.x) * PACK; }

template <class Format>
__global__ static void __launch_bounds__(MAP_THREADS) map(const Op op, int across) {
    const View &in = op.map.in;
    int64_t first = tile_first_row(across), col = tile_col(across);
    Fp8Caster caster = caster_open(op.map.fp8);
    Pack sums = {};
    for (int64_t row = first; row < smaller(first + TILE_ROWS, in.rows); row += TOGETHER) {
        typename Format::Raw raw[TOGETHER], before_gelu[TOGETHER];
        UNROLLED (r, TOGETHER) {
            raw[r] = load_raw<Format>(in, row + r, col);
            before_gelu[r] = load_raw<Format>(op.map.before_gelu, row + r, col);
        }
        UNROLLED (r, TOGETHER) {
            Pack out = Format::widen(raw[r]);
            if (op.map.transform == MAP_GELU)
                UNROLLED (i, PACK) out.at[i] = gelu(out.at[i]);
            if (op.map.transform == MAP_GELU_BACKWARD)
                UNROLLED (i, PACK) out.at[i] *= gelu_slope(Format::widen(before_gelu[r]).at[i]);
            UNROLLED (i, PACK) sums.at[i] += out.at[i];
            emit<Format>(op.out, op.map.fp8, caster, row + r, col, out);
        }
    }
    if (op.map.column_sums.data) write_partials(op, first / TILE_ROWS, col, in.cols, sums);
    caster_close_tile<Format>(op.map.fp8, caster, first, col);
}

size_t cuda_map_scratch(const Op *op) { return op->map.column_sums.buffer ? partials_bytes(op->map.in, 1) : 0; }

cudaError_t cuda_map(const Op *op, cudaStream_t stream) {
    const View &in = op->map.in;
    float *total = (float *)op->map.column_sums.data;
    cudaError_t error =
        launch(FOR_OUTPUT(map, op->map.fp8, in), map_grid(in, op->map.fp8.transposed), stream, *op, tiles_across(in));
    return error || !total ? error : finish_sums(op, in, 1, Totals{{total}}, stream);
}

template <class Format>
__global__ static void __launch_bounds__(MAP_THREADS) add(const View out, const AddOp op, int across) {
    int64_t first = tile_first_row(across), col = tile_col(across);
    for (int64_t row = first; row < smaller(first + TILE_ROWS, out.rows); row++) {
        Pack sum = load<Format>(op.base, row, col), in = load<Format>(op.in, row, col);
        UNROLLED (i, PACK) sum.at[i] += op.factor * in.at[i];
        store<Format>(out, row, col, sum);
    }
}

cudaError_t cuda_add(const Op *op, cudaStream_t stream) {
    const View &out = op->out;
    return launch(FOR_FORMAT(add, out.dtype, out.cols), map_grid(out, View{}), stream, out, op->add, tiles_across(out));
}

__global__ static void __launch_bounds__(MAP_THREADS) transpose(const View in, const View out, int across) {
    int64_t first = tile_first_row(across), col = tile_col(across);
    if (col >= in.cols) return;
    UNROLLED (r, TILE_ROWS) tile_put(r, *(const uint2 *)(line_of<uint8_t>(in, first + r) + col));
    tile_write(out, first, col);
}

cudaError_t cuda_transpose(const Op *op, cudaStream_t stream) {
    return launch(transpose, map_grid(op->transpose.in, op->out), stream, op->transpose.in, op->out,
                  tiles_across(op->transpose.in));
}
