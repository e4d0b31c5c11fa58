/* Lets a host compiler build .cu files: g++ -x c++ -std=c++17 -include tests/shim/device.h */
#pragma once

/* Thread-local is the one storage class that is static inside a function and also combines with `extern`.
 * All fibers run on one host thread, so they share it. */
#define __shared__ thread_local
#define dynamic_shared (*shim_dynamic_shared)
#define __launch_bounds__(...)

#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <math.h>
#include <string.h>
#include <type_traits>
#include <utility>
#include <vector_functions.h>

#include "fibers.h"

template <typename To, typename From>
static inline To shim_bits(From from) {
    To to{};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

#define __expf expf /* glibc declares these two names and exports neither */
#define __logf logf
static inline float rsqrtf(float x) { return 1 / sqrtf(x); }
static inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y; }
static inline unsigned __float_as_uint(float x) { return shim_bits<unsigned>(x); }
static inline float __uint_as_float(unsigned x) { return shim_bits<float>(x); }

static inline void __syncthreads(int line = __builtin_LINE()) { shim_barrier(line); }

#define __shfl_xor_sync(mask, value, lane_mask) shim_shuffle_as(mask, value, lane_mask, __LINE__)
template <typename T>
static inline T shim_shuffle_as(unsigned mask, T value, int lane_mask, int line) {
    static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
    return shim_bits<T>(shim_shuffle(mask, shim_bits<uint64_t>(value), lane_mask, line));
}

/* A fiber is never preempted, so plain updates are atomic. Floats are left out: their sums would not repeat. */
template <typename T>
using ShimAtomic = std::enable_if_t<std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long>, T>;

template <typename T>
static inline T atomicAdd(T *address, ShimAtomic<T> value) {
    T old = *address;
    *address = old + value;
    return old;
}

template <typename T>
static inline T atomicMax(T *address, ShimAtomic<T> value) {
    T old = *address;
    *address = old > value ? old : value;
    return old;
}

template <typename T>
static inline const void *shim_pointer_or_null(const T &argument) {
    if constexpr (std::is_pointer_v<T>) return argument;
    return nullptr;
}

template <typename... Parameters, typename... Arguments>
static inline cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                                             Arguments &&...arguments) {
    static_assert((std::is_trivially_copyable_v<Parameters> && ...), "kernel arguments are copied as bytes");
    static_assert((sizeof(Parameters) + ... + 0) <= 4096, "kernel arguments are limited to 4 KB");
    return [&](Parameters... values) {
        auto closure = [=] { kernel(values...); };
        auto call = [](const void *copy) { (*static_cast<const decltype(closure) *>(copy))(); };
        const void *pointers[] = {shim_pointer_or_null(values)..., nullptr};
        return shim_launch(config, (const void *)kernel, call, &closure, sizeof closure, pointers, sizeof...(values));
    }(std::forward<Arguments>(arguments)...);
}
