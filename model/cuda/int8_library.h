/* int8 products of many rows, which cuBLASLt multiplies between two small kernels of ours. */
#pragma once
#include "model/cuda/matmul.h"

bool int8_uses_library(const Op *op);
size_t int8_library_scratch(const Op *op);
/* As products_choose and products_run, for an op that uses the library. */
Status int8_library_choose(Products *products, const Op *op);
Status int8_library_run(Products *products, const Op *op);
