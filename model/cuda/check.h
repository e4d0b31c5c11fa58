/* Turns the libraries' error codes into a Status. */
#pragma once
#include <cuda_runtime_api.h>

#include "base/status.h"

static inline Status cuda_status(cudaError_t error, const char *call) {
    return error ? fail("CUDA failed in %.*s: %s", (int)strcspn(call, "("), call, cudaGetErrorString(error)) : OK;
}

#define TRY_CUDA(call) TRY(cuda_status(call, #call))
