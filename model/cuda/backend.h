/* What libingot-cuda.so exports. */
#pragma once
#include "model/device.h"

typedef struct {
    Status (*open)(Device **device, bool *present); /* sets *present if there is a GPU, even one that fails to start */
    const char *(*versions)(void);
} CudaLibrary;

extern const CudaLibrary cuda_library;
