/* Products through cuBLASLt. */
#pragma once
#include <cublasLt.h>

#include "model/cuda/check.h"
#include "model/ops.h"

typedef struct Chosen Chosen;

typedef struct {
    cublasLtHandle_t handle;
    cudaStream_t stream;
    void *workspace;
    double tuned_flops; /* smaller products take cuBLASLt's first pick untimed */
    Chosen *chosen;     /* growable array: an algorithm for each distinct product */
} Products;

Status products_open(Products *products, cudaStream_t stream, int multiprocessors);
void products_close(Products *products);

/* Settles a product's algorithm, which may take timing, and so comes before a capture. */
Status products_choose(Products *products, const Op *op);
/* Queues a product that has been settled. */
Status products_run(Products *products, const Op *op);

/* For tuning.c: queues the product with one algorithm, and finds the fastest that gives the first one's very bits. */
Status products_run_with(Products *products, const Op *op, const cublasLtMatmulAlgo_t *algorithm);
Status products_tune(Products *products, const Op *op, const cublasLtMatmulHeuristicResult_t *candidates, int count,
                     int *best);
