/* What kernels compiled for the host need from the shim: launches, coordinates, barriers and shuffles. */
#pragma once
#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
extern __thread uint4 (*shim_dynamic_shared)[];

/* Queues a grid whose threads each run `call` on a copy, taken now, of the `size` bytes at `closure`.
 * `pointers` are the kernel's pointer arguments, which must be null or reachable from the device. */
cudaError_t shim_launch(const cudaLaunchConfig_t *config, const void *kernel, void (*call)(const void *),
                        const void *closure, size_t size, const void *const *pointers, int pointer_count);

/* Both suspend the calling thread. `line` tells one call from another, and locates it in messages. */
void shim_barrier(int line);
uint64_t shim_shuffle(unsigned mask, uint64_t value, int lane_mask, int line);

#ifdef __cplusplus
}
#endif
