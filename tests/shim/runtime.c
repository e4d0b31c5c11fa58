/* Errors, and the one device. */
#include <stdarg.h>
#include <stdio.h>

#include "tests/shim/shim.h"

static char complaint[512];
static cudaError_t last_error;

void shim_complain(const char *function, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    fprintf(stderr, "shim: %s: %s\n", function, complaint);
}

const char *shim_last_complaint(void) { return complaint; }

cudaError_t shim_remember(cudaError_t error) { return last_error = error; }

void *shim_zeroed(size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (memory) return memory;
    shim_complain(__func__, "the host has no room for %zu bytes", bytes);
    abort();
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    if (error == cudaErrorMemoryAllocation) return "out of memory";
    return error ? complaint : "no error";
}

cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }
cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }

cudaError_t cudaSetDevice(int device) {
    CUDA_REQUIRE(device == 0, cudaErrorInvalidDevice, "there is no device %d", device);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    PASS(cudaSetDevice(device));
    *properties = (struct cudaDeviceProp){
        .name = "host shim",
        .major = 9,
        .multiProcessorCount = 4,
        .warpSize = 32,
        .maxThreadsPerBlock = MAX_THREADS,
        .maxThreadsDim = {MAX_THREADS, MAX_THREADS, 64},
        .maxGridSize = {INT32_MAX, 65535, 65535},
        .maxThreadsPerMultiProcessor = 2048,
        .maxBlocksPerMultiProcessor = 32,
        .regsPerBlock = 65536,
        .regsPerMultiprocessor = 65536,
        .sharedMemPerBlock = DEFAULT_SHARED_BYTES,
        .sharedMemPerBlockOptin = MAX_SHARED_BYTES,
        .sharedMemPerMultiprocessor = MAX_SHARED_BYTES + 1024,
        .reservedSharedMemPerBlock = 1024,
        .l2CacheSize = 50 << 20,
        .unifiedAddressing = 1,
    };
    size_t free_bytes;
    return cudaMemGetInfo(&free_bytes, &properties->totalGlobalMem);
}
