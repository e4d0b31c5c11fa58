/* The update: the gradient's norm, Muon's momentum, one pass for clip, AdamW and the weights' cast, and fp8's scales.
 */
#include "model/cuda/common.cuh"

enum { THREADS = 256, QUAD = 4, MOST_PARTS = 1024, MATRIX_PARTS = 64 };

struct alignas(16) Quad {
    float at[QUAD];
};

static int grad_norm_parts(const Op *op) {
    return (int)smaller(divide_up(larger(op->grad_norm.gradients.cols, 1), 16 * THREADS * QUAD), MOST_PARTS);
}

__global__ static void __launch_bounds__(THREADS) sum_squares(const Quad *values, int64_t quads, float *parts) {
    float sum = 0;
#pragma unroll 4
    for (int64_t at = (int64_t)blockIdx.x * THREADS + threadIdx.x; at < quads; at += (int64_t)gridDim.x * THREADS) {
        Quad quad = values[at];
        UNROLLED (i, QUAD) sum += quad.at[i] * quad.at[i];
    }
    sum = block_reduce<SUM>(sum);
    if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

DEVICE float sum_of_parts(const float *parts, int count) {
    float sum = 0;
    for (int i = threadIdx.x; i < count; i += THREADS) sum += parts[i];
    return block_reduce<SUM>(sum);
}

__global__ static void __launch_bounds__(THREADS) add_squares(const float *parts, int count, UpdateState *state) {
    float sum = sum_of_parts(parts, count);
    if (threadIdx.x == 0) state->squared_norm = sum;
}

size_t cuda_grad_norm_scratch(const Op *op) { return grad_norm_parts(op) * sizeof(float); }

cudaError_t cuda_grad_norm(const Op *op, cudaStream_t stream) {
    const View &gradients = op->grad_norm.gradients;
    cudaError_t error = launch(sum_squares, {grad_norm_parts(op), THREADS, 0}, stream, (const Quad *)gradients.data,
                               gradients.cols / QUAD, (float *)op->scratch.data);
    return error ? error
                 : launch(add_squares, {1, THREADS, 0}, stream, (const float *)op->scratch.data, grad_norm_parts(op),
                          (UpdateState *)op->grad_norm.state.data);
}

__global__ static void clip(UpdateState *state, const UpdateSettings *settings) { update_clip(state, settings); }

cudaError_t cuda_clip(const Op *op, cudaStream_t stream) {
    return launch(clip, {1, 1, 0}, stream, (UpdateState *)op->clip.state.data,
                  (const UpdateSettings *)op->clip.settings.data);
}

/* In both kernels `parts` blocks share out a matrix's rows. */
template <typename T>
__global__ static void __launch_bounds__(THREADS) move_momentum(const Op op, int parts) {
    const UpdateState *state = (const UpdateState *)op.momentum.state.data;
    float momentum = ((const UpdateSettings *)op.momentum.settings.data)->muon_momentum, scale = state->gradient_scale,
          sum = 0;
    int64_t batch = blockIdx.x / parts, rows = state->skipped ? 0 : op.out.rows;
    for (int64_t row = blockIdx.x % parts; row < rows; row += parts) {
        const float *gradient = line_of<float>(op.momentum.gradient, row) + batch * op.momentum.gradient.batch_stride;
        float *mean = line_of<float>(op.momentum.mean, row) + batch * op.momentum.mean.batch_stride;
        T *out = line_of<T>(op.out, row) + batch * op.out.batch_stride;
        for (int64_t col = threadIdx.x; col < op.out.cols; col += THREADS) {
            float clipped = gradient[col] * scale, moved = momentum_blend(clipped, mean[col], momentum),
                  ahead = momentum_blend(clipped, moved, momentum);
            mean[col] = moved;
            out[col] = (T)ahead;
            sum += ahead * ahead;
        }
    }
    sum = block_reduce<SUM>(sum);
    if (threadIdx.x == 0) ((float *)op.scratch.data)[blockIdx.x] = sum;
}

template <typename T>
__global__ static void __launch_bounds__(THREADS) normalise(const Op op, int parts) {
    int64_t batch = blockIdx.x / parts;
    float factor = to_unit_norm(sum_of_parts((const float *)op.scratch.data + batch * parts, parts));
    for (int64_t row = blockIdx.x % parts; row < op.out.rows; row += parts) {
        T *out = line_of<T>(op.out, row) + batch * op.out.batch_stride;
        for (int64_t col = threadIdx.x; col < op.out.cols; col += THREADS) out[col] = (T)((float)out[col] * factor);
    }
}

size_t cuda_momentum_scratch(const Op *op) { return (size_t)op->momentum.batch * MATRIX_PARTS * sizeof(float); }

cudaError_t cuda_momentum(const Op *op, cudaStream_t stream) {
    int parts = (int)smaller(divide_up(op->out.rows, 12), MATRIX_PARTS);
    Grid grid = {(int64_t)op->momentum.batch * parts, THREADS, 0};
    bool wide = op->out.dtype == F32;
    cudaError_t error = launch(wide ? move_momentum<float> : move_momentum<__nv_bfloat16>, grid, stream, *op, parts);
    return error ? error : launch(wide ? normalise<float> : normalise<__nv_bfloat16>, grid, stream, *op, parts);
}

/* A warp has one span, and so one role. */
__global__ static void __launch_bounds__(THREADS) update(const Op op) {
    int64_t at = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    if (at >= op.out.cols / QUAD) return;
    const UpdateState state = *(const UpdateState *)op.update.state.data;
    const UpdateSettings *settings = (const UpdateSettings *)op.update.settings.data;
    const View &directions = op.update.directions;
    int role = ((const uint8_t *)op.update.roles.data)[at * QUAD / ROLE_SPAN];
    Quad *weights = (Quad *)op.out.data + at, *gradients = (Quad *)op.update.gradients.data + at;
    Quad weight = *weights, gradient = *gradients, direction;
    *gradients = Quad{};
    if (state.skipped) return;

    if (directions.data && role_is_block_matrix(role)) {
        UNROLLED (i, QUAD)
            direction.at[i] = directions.dtype == F32 ? ((const float *)directions.data)[at * QUAD + i]
                                                      : (float)((const __nv_bfloat16 *)directions.data)[at * QUAD + i];
    } else {
        Quad *means = (Quad *)op.update.mean.data + at, *squares = (Quad *)op.update.square.data + at, mean = *means,
             square = *squares;
        UNROLLED (i, QUAD) direction.at[i] = adam_direction(gradient.at[i], &mean.at[i], &square.at[i], &state);
        *means = mean;
        *squares = square;
    }
    UNROLLED (i, QUAD)
        weight.at[i] = weight_after_step(weight.at[i], direction.at[i], settings->rates[role], settings->decays[role]);
    *weights = weight;
    if (op.update.rounded.data)
        ((uint2 *)op.update.rounded.data)[at] =
            uint2{Bf16Vectors::pair(weight.at[0], weight.at[1]), Bf16Vectors::pair(weight.at[2], weight.at[3])};
}

cudaError_t cuda_update(const Op *op, cudaStream_t stream) {
    return launch(update, {divide_up(op->out.cols, THREADS * QUAD), THREADS, 0}, stream, *op);
}

/* A scale follows a rise at once and a fall slowly. It is a power of two, so that scaling itself rounds nothing.
 * A tensor that was all zeros, or not finite, says nothing about the next one. */
DEVICE void renew(Fp8Scale *scale) {
    float peak = __uint_as_float(scale->peak);
    scale->peak = 0;
    if (!(peak > 0 && peak < INFINITY)) return;
    scale->remembered = fmaxf(peak, 0.9F * scale->remembered);
    scale->inverse =
        __uint_as_float((__float_as_uint(fmaxf(scale->remembered / scale->limit, 1e-18F)) + 0x7FFFFF) & 0x7F800000);
}

__global__ static void __launch_bounds__(THREADS) move_scales(Fp8Scale *scales, int64_t count, ScalesAction action) {
    for (Fp8Scale *scale = scales + threadIdx.x; scale < scales + count; scale += THREADS) {
        if (action == SCALES_FORGET) scale->seen = 0;
        if (action == SCALES_KEEP) scale->peak = (uint32_t)larger(scale->peak, scale->seen);
        if (action == SCALES_RENEW) renew(scale);
    }
}

cudaError_t cuda_scales(const Op *op, cudaStream_t stream) {
    return launch(move_scales, {1, THREADS, 0}, stream, (Fp8Scale *)op->out.data, op->out.rows, op->scales.action);
}
