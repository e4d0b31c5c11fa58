/* Ops that look rows up: the embeddings both ways, and gathering. */
#include "model/cuda/common.cuh"

enum { ROW_THREADS = 256, SUMMING_WARPS = 8 };

template <class Format>
DEVICE Pack token_pack(const Op &op, int32_t token, int64_t col) {
    if (op.embed.token_table.dtype != I8) return load<Format>(op.embed.token_table, token, col);
    Pack pack = load<Int8s>(op.embed.token_table, token, col),
         scales = load<Scalars<float>>(op.embed.channel_scales, 0, col),
         offsets = load<Scalars<float>>(op.embed.channel_offsets, 0, col);
    UNROLLED (i, PACK)
        pack.at[i] = pack.at[i] * ((const float *)op.embed.token_scales.data)[token] * scales.at[i] + offsets.at[i];
    return pack;
}

template <class Format>
__global__ static void __launch_bounds__(ROW_THREADS) embed(const Op op) {
    int64_t row = blockIdx.x,
            place = op.embed.places.data ? larger(((const int32_t *)op.embed.places.data)[row], 0) : row;
    int32_t token = ((const int32_t *)op.embed.tokens.data)[place];
    for (int64_t col = threadIdx.x * PACK; col < op.out.cols; col += blockDim.x * PACK) {
        Pack sum = token_pack<Format>(op, token, col),
             position = load<Format>(op.embed.position_table, (int)place % op.embed.seq, col);
        UNROLLED (i, PACK) sum.at[i] += position.at[i];
        store<Format>(op.out, row, col, sum);
    }
}

template <class Format>
__global__ static void __launch_bounds__(ROW_THREADS) gather(const Op op) {
    int64_t place = larger(((const int32_t *)op.gather.places.data)[blockIdx.x], 0);
    for (int64_t col = threadIdx.x * PACK; col < op.out.cols; col += blockDim.x * PACK)
        store<Format>(op.out, blockIdx.x, col, load<Format>(op.gather.in, place, col));
}

static Grid block_a_row(const View &out) { return {out.rows, threads_for(out.cols, ROW_THREADS), 0}; }

cudaError_t cuda_embed(const Op *op, cudaStream_t stream) {
    return launch(FOR_FORMAT(embed, op->out.dtype, op->out.cols), block_a_row(op->out), stream, *op);
}

cudaError_t cuda_gather(const Op *op, cudaStream_t stream) {
    return launch(FOR_FORMAT(gather, op->out.dtype, op->out.cols), block_a_row(op->out), stream, *op);
}

/* A block has 256 columns of one id. Its warps share out that id's tokens, of which a common one has thousands. */
template <class Format>
__global__ static void __launch_bounds__(SUMMING_WARPS *WARP) embed_backward(const Op op, int across) {
    __shared__ float of_warp[SUMMING_WARPS][WARP * PACK];
    const int32_t *order = (const int32_t *)op.embed_backward.order.data,
                  *starts = (const int32_t *)op.embed_backward.starts.data;
    int id = blockIdx.x / across, first_col = blockIdx.x % across * WARP * PACK, lane = threadIdx.x % WARP,
        warp = threadIdx.x / WARP;
    int start = starts[id], end = starts[id + 1];
    if (start == end) return;
    Pack sum = {};
#pragma unroll 4
    for (int at = start + warp; at < end; at += SUMMING_WARPS) {
        Pack gradient = load<Format>(op.embed_backward.d_out, order[at], first_col + lane * PACK);
        UNROLLED (i, PACK) sum.at[i] += gradient.at[i];
    }
    UNROLLED (i, PACK) of_warp[warp][lane * PACK + i] = sum.at[i];
    __syncthreads();
    static_assert((int)SUMMING_WARPS == PACK, "the block has one thread for each of its columns");
    float total = 0;
    UNROLLED (other, SUMMING_WARPS) total += of_warp[other][threadIdx.x];
    if (first_col + threadIdx.x < op.out.cols) line_of<float>(op.out, id)[first_col + threadIdx.x] += total;
}

cudaError_t cuda_embed_backward(const Op *op, cudaStream_t stream) {
    const View &d_out = op->embed_backward.d_out;
    int across = (int)divide_up(d_out.cols, WARP * PACK);
    return launch(FOR_FORMAT(embed_backward, d_out.dtype, d_out.cols), {op->out.rows * across, SUMMING_WARPS * WARP, 0},
                  stream, *op, across);
}
