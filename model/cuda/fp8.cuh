/* Lets a kernel write its output as fp8 in the same pass: plain, transposed, or both, noting the largest
 * magnitude. For the transposed copy a thread keeps its own eight columns of TILE_ROWS rows in shared memory, so it
 * needs no barrier, and then writes each column as one whole 32-byte sector. */
#pragma once
#include <cuda_fp8.h>

#include "model/cuda/common.cuh"

enum { TILE_ROWS = FP8_MULTIPLE };

/* The format of kernels that write fp8. The others then spend no registers on it. */
struct Bf16ToFp8 : Bf16Vectors {};

template <class Format>
constexpr bool CASTS_TO_FP8 = false;
template <>
constexpr bool CASTS_TO_FP8<Bf16ToFp8> = true;

#define FOR_OUTPUT(kernel, copies, in)                                                                                 \
    ((copies).scale.data ? kernel<Bf16ToFp8> : FOR_FORMAT(kernel, (in).dtype, (in).cols))

struct Fp8Caster {
    float multiplier, largest;
};

static inline size_t tile_bytes(const View &transposed, int threads) {
    return transposed.buffer ? (size_t)TILE_ROWS * threads * PACK : 0;
}

DEVICE void tile_put(int64_t row, uint2 bytes) {
    ((uint2 *)dynamic_shared)[row % TILE_ROWS * blockDim.x + threadIdx.x] = bytes;
}

DEVICE unsigned bytes_at(const unsigned *words, int byte) {
    unsigned gathered = 0;
    UNROLLED (i, 4) gathered |= (words[i] >> 8 * byte & 0xFF) << 8 * i;
    return gathered;
}

DEVICE void tile_write(const View &transposed, int64_t first_row, int64_t col) {
    if (col >= transposed.rows) return;
    UNROLLED (half, 2) {
        unsigned words[TILE_ROWS];
        UNROLLED (row, TILE_ROWS)
            words[row] = ((const unsigned *)dynamic_shared)[2 * (row * blockDim.x + threadIdx.x) + half];
        UNROLLED (byte, 4)
            UNROLLED (part, TILE_ROWS / 16) {
                const unsigned *from = words + 16 * part;
                uint4 *to = (uint4 *)(line_of<uint8_t>(transposed, col + 4 * half + byte) + first_row);
                to[part] = uint4{bytes_at(from, byte), bytes_at(from + 4, byte), bytes_at(from + 8, byte),
                                 bytes_at(from + 12, byte)};
            }
    }
}

template <__nv_fp8_interpretation_t format>
DEVICE uint2 to_fp8(const Pack &pack, float multiplier) {
    unsigned pairs[PACK / 2];
    UNROLLED (i, PACK / 2)
        pairs[i] = __nv_cvt_float2_to_fp8x2(float2{pack.at[2 * i] * multiplier, pack.at[2 * i + 1] * multiplier},
                                            __NV_SATFINITE, format);
    return uint2{pairs[0] | pairs[1] << 16, pairs[2] | pairs[3] << 16};
}

DEVICE Fp8Caster caster_open(const Fp8Copies &copies) {
    return {copies.scale.data ? 1 / ((const Fp8Scale *)copies.scale.data)->inverse : 0, 0};
}

DEVICE void cast_to_fp8(const Fp8Copies &copies, Fp8Caster &caster, int64_t row, int64_t col, const Pack &pack) {
    if (col >= larger(copies.plain.cols, copies.transposed.rows)) return;
    UNROLLED (i, PACK) caster.largest = fmaxf(caster.largest, fabsf(pack.at[i]));
    bool gradient = copies.plain.dtype == E5M2 || copies.transposed.dtype == E5M2;
    uint2 bytes = gradient ? to_fp8<__NV_E5M2>(pack, caster.multiplier) : to_fp8<__NV_E4M3>(pack, caster.multiplier);
    if (copies.plain.data) *(uint2 *)(line_of<uint8_t>(copies.plain, row) + col) = bytes;
    if (copies.transposed.data) tile_put(row, bytes);
}

/* Writes a pack to each form of the output that the op has. */
template <class Format>
DEVICE void emit(const View &out, const Fp8Copies &copies, Fp8Caster &caster, int64_t row, int64_t col,
                 const Pack &pack) {
    store<Format>(out, row, col, pack);
    if (CASTS_TO_FP8<Format>) cast_to_fp8(copies, caster, row, col, pack);
}

/* Every thread of the block calls one of these last. */
template <class Format>
DEVICE void caster_close(const Fp8Copies &copies, const Fp8Caster &caster) {
    if (!CASTS_TO_FP8<Format>) return;
    unsigned largest = __float_as_uint(warp_reduce<MAXIMUM>(caster.largest));
    unsigned *seen = &((Fp8Scale *)copies.scale.data)->seen;
    if (threadIdx.x % WARP == 0 && largest > *seen) atomicMax(seen, largest); /* a maximum has no order */
}

template <class Format>
DEVICE void caster_close_tile(const Fp8Copies &copies, const Fp8Caster &caster, int64_t first_row, int64_t col) {
    if (CASTS_TO_FP8<Format>) tile_write(copies.transposed, first_row, col);
    caster_close<Format>(copies, caster);
}
