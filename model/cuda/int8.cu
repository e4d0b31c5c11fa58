/* Matmuls with int8 weights, which lie an output channel to a row. With few rows a kernel of ours reads the weights
 * once. With many, cuBLASLt multiplies, after the weights are widened or before its integer sums are finished. */
#include "model/cuda/common.cuh"

enum { THREADS = 128, ROWS_TOGETHER = 4 };

DEVICE float number_at(const View &view, int64_t row, int64_t col) {
    int64_t at = row * view.row_stride + col * view.col_stride;
    return !view.data          ? 0
           : view.dtype == F32 ? ((const float *)view.data)[at]
                               : (float)((const __nv_bfloat16 *)view.data)[at];
}

DEVICE void set_number(const View &view, int64_t row, int64_t col, float value) {
    if (view.dtype == I8) line_of<int8_t>(view, row)[col] = to_int8(value);
    if (view.dtype == F32) line_of<float>(view, row)[col] = value;
    if (view.dtype == BF16) line_of<__nv_bfloat16>(view, row)[col] = (__nv_bfloat16)value;
}

__global__ static void __launch_bounds__(THREADS) smooth(const Op op) {
    const View &in = op.smooth.in;
    float inverse = op.smooth.step.data ? 1 / number_at(op.smooth.step, 0, 0) : 1, sum = 0;
    for (int64_t col = threadIdx.x; col < op.out.cols; col += THREADS) {
        float value = number_at(in, blockIdx.x, col);
        set_number(op.out, blockIdx.x, col, value * number_at(op.smooth.scales, 0, col) * inverse);
        sum += value * number_at(op.smooth.offsets, 0, col);
    }
    if (!op.smooth.offsets.data) return;
    sum = block_reduce<SUM>(sum);
    if (threadIdx.x == 0) set_number(op.smooth.row_offsets, blockIdx.x, 0, sum);
}

cudaError_t cuda_smooth(const Op *op, cudaStream_t stream) {
    return launch(smooth, {op->out.rows, THREADS, 0}, stream, *op);
}

DEVICE void finish(const Op &op, int64_t row, int64_t col, float sum) {
    float scale =
        number_at(op.matmul.b_scale, 0, col) * (op.matmul.a_scale.data ? number_at(op.matmul.a_scale, 0, 0) : 1);
    float value = sum * scale + number_at(op.matmul.row_offsets, row, 0) + number_at(op.matmul.bias, 0, col) +
                  number_at(op.matmul.addend, row, col);
    set_number(op.out, row, col, op.matmul.gelu ? gelu(value) : value);
}

/* A warp has one output channel of a few rows. */
template <class Format>
__global__ static void __launch_bounds__(THREADS) multiply(const Op op, const View channels) {
    int64_t task = ((int64_t)blockIdx.x * THREADS + threadIdx.x) / WARP, col = task % op.out.cols,
            first = task / op.out.cols * ROWS_TOGETHER;
    float sums[ROWS_TOGETHER] = {};
#pragma unroll 4
    for (int64_t at = threadIdx.x % WARP * PACK; at < channels.cols; at += WARP * PACK) {
        Pack weights = load<Int8s>(channels, col, at);
        UNROLLED (r, ROWS_TOGETHER) {
            Pack in = load<Format>(op.matmul.a, first + r, at);
            UNROLLED (i, PACK) sums[r] += in.at[i] * weights.at[i];
        }
    }
    UNROLLED (r, ROWS_TOGETHER) {
        float sum = warp_reduce<SUM>(sums[r]);
        if (threadIdx.x % WARP == 0 && first + r < op.out.rows) finish(op, first + r, col, sum);
    }
}

cudaError_t cuda_matmul_int8(const Op *op, cudaStream_t stream) {
    const View &a = op->matmul.a;
    Grid grid = {divide_up(divide_up(a.rows, ROWS_TOGETHER) * op->out.cols * WARP, THREADS), THREADS, 0};
    return launch(a.dtype == I8 ? multiply<Int8s> : FOR_FORMAT(multiply, a.dtype, a.cols), grid, stream, *op,
                  view_transposed(op->matmul.b));
}

template <class Format>
__global__ static void __launch_bounds__(THREADS) widen(const View channels, const View scales, const View out) {
    for (int64_t col = threadIdx.x * PACK; col < out.cols; col += THREADS * PACK) {
        Pack weights = load<Int8s>(channels, blockIdx.x, col);
        UNROLLED (i, PACK) weights.at[i] *= number_at(scales, 0, blockIdx.x);
        store<Format>(out, blockIdx.x, col, weights);
    }
}

cudaError_t cuda_widen_int8(const Op *op, View widened, cudaStream_t stream) {
    return launch(FOR_FORMAT(widen, widened.dtype, widened.cols), {widened.rows, THREADS, 0}, stream,
                  view_transposed(op->matmul.b), op->matmul.b_scale, widened);
}

__global__ static void __launch_bounds__(THREADS) finish_sums(const Op op, const View sums) {
    for (int64_t col = threadIdx.x; col < sums.cols; col += THREADS)
        finish(op, blockIdx.x, col, (float)line_of<int32_t>(sums, blockIdx.x)[col]);
}

cudaError_t cuda_finish_int8(const Op *op, View sums, cudaStream_t stream) {
    return launch(finish_sums, {sums.rows, THREADS, 0}, stream, *op, sums);
}
