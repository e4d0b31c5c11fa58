/* Integer helpers for C and CUDA alike. */
#pragma once
#include <stdint.h>

#ifdef __CUDACC__
#define EVERYWHERE static inline __host__ __device__
#else
#define EVERYWHERE static inline __attribute__((always_inline))
#endif

/* Compiles a host function for each vector width; the loader picks this CPU's. It must hold no OpenMP region. */
#if !defined(__x86_64__) || defined(__clang__)
#define VECTORISED_EXPORT
#elif __GNUC__ >= 12
#define VECTORISED_EXPORT __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else /* Older GCC cannot pick by x86-64 level, so it gets no fused multiply-add below AVX-512. */
#define VECTORISED_EXPORT __attribute__((target_clones("avx512f", "avx2", "default")))
#endif
#define VECTORISED static VECTORISED_EXPORT

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

EVERYWHERE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
EVERYWHERE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
EVERYWHERE int64_t divide_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
EVERYWHERE int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }
