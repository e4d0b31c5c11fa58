/* For trying out a matmul's algorithms. */
#include "model/cuda/common.cuh"

enum { THREADS = 256, WORDS_A_THREAD = 64 };

static Grid grid_for(size_t words) { return {divide_up((int64_t)words, THREADS * WORDS_A_THREAD), THREADS, 0}; }

__global__ static void __launch_bounds__(THREADS)
    fill(uint32_t *words, size_t count, uint32_t random_mask, uint32_t fixed_bits, uint64_t key) {
    for (size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x; i < count; i += (size_t)gridDim.x * THREADS)
        words[i] = ((uint32_t)random_bits(key, i) & random_mask) | fixed_bits;
}

/* The values are finite and span many binades, so that sums are inexact and another order of adding shows. */
cudaError_t cuda_fill_random(void *memory, size_t words, DType dtype, uint64_t stream_key, cudaStream_t stream) {
    uint32_t random_mask = dtype == F32    ? 0x87FFFFFFU
                           : dtype == BF16 ? 0x87FF87FFU
                           : dtype == E4M3 ? 0xF7F7F7F7U
                                           : 0xFBFBFBFBU;
    uint32_t fixed_bits = dtype == F32 ? 0x38000000U : dtype == BF16 ? 0x38003800U : 0;
    return launch(fill, grid_for(words), stream, (uint32_t *)memory, words, random_mask, fixed_bits, stream_key);
}

__global__ static void __launch_bounds__(THREADS)
    checksum(const uint32_t *words, size_t count, unsigned long long *total) {
    __shared__ unsigned long long of_thread[THREADS];
    unsigned long long sum = 0;
    for (size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x; i < count; i += (size_t)gridDim.x * THREADS)
        sum += random_bits(words[i], i);
    of_thread[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x) return;
    for (int other = 1; other < THREADS; other++) sum += of_thread[other];
    atomicAdd(total, sum);
}

cudaError_t cuda_checksum(const void *memory, size_t words, unsigned long long *sum, cudaStream_t stream) {
    return launch(checksum, grid_for(words), stream, (const uint32_t *)memory, words, sum);
}
