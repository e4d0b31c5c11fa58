/* Matmuls through cuBLASLt. */
#pragma once
#include <cublasLt.h>

#include "model/cuda/check.h"
#include "model/ops.h"

typedef struct Chosen Chosen;

typedef struct {
    cublasLtHandle_t handle;
    cudaStream_t stream;
    void *workspace;
    double tuned_flops; /* smaller matmuls take cuBLASLt's first pick untimed */
    Chosen *chosen;     /* growable array: an algorithm for each distinct matmul */
} Matmuls;

Status matmuls_open(Matmuls *matmuls, cudaStream_t stream, int multiprocessors);
void matmuls_close(Matmuls *matmuls);

/* Settles a matmul's algorithm, which may take timing, and so comes before a capture. */
Status matmuls_choose(Matmuls *matmuls, const Op *op);
/* Queues a matmul that has been settled. */
Status matmuls_run(Matmuls *matmuls, const Op *op);

/* For tuning.c: queues the matmul with one algorithm, and finds the fastest that gives the first one's very bits. */
Status matmuls_run_with(Matmuls *matmuls, const Op *op, const cublasLtMatmulAlgo_t *algorithm);
Status matmuls_tune(Matmuls *matmuls, const Op *op, const cublasLtMatmulHeuristicResult_t *candidates, int count,
                    int *best);
