/* int8 matmuls of many rows, which cuBLASLt multiplies between two small kernels of ours. */
#pragma once
#include "model/cuda/matmul.h"

bool int8_uses_library(const Op *op);
size_t int8_library_scratch(const Op *op);
/* As matmuls_choose and matmuls_run, for an op that uses the library. */
Status int8_library_choose(Matmuls *matmuls, const Op *op);
Status int8_library_run(Matmuls *matmuls, const Op *op);
