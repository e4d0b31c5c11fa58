/* What cuBLASLt's opaque descriptors hold. */
#pragma once
#include <cublasLt.h>

#include "tests/shim/shim.h"

#define VALID(condition, ...) REQUIRE(condition, CUBLAS_STATUS_INVALID_VALUE, __VA_ARGS__)
#define SUPPORTED(condition, ...) REQUIRE(condition, CUBLAS_STATUS_NOT_SUPPORTED, __VA_ARGS__)

enum { A, B, C, D, OPERANDS };
enum { UNSET = -1, DEFAULT_ALIGNMENT = 256 };

/* Each field has the type that cublasLt.h gives its attribute. */
typedef struct {
    int32_t transpose[2], bias_type, aux_type;
    uint32_t epilogue;
    void *bias, *aux;
    const float *scale[2];
    int64_t aux_leading;
    int8_t fast_accumulate;
    bool whole; /* sums, alpha and beta are int32 */
} Operation;

typedef struct {
    cudaDataType_t type;
    int32_t batches;
    int64_t rows, columns, leading, batch_step;
} Layout;

typedef struct {
    uint64_t workspace_bytes;
    uint32_t alignment[OPERANDS], reductions;
} Preference;
