/* Sums and copies across ranks through NCCL, which is loaded only when there are several. */
#pragma once
#include "model/cuda/check.h"
#include "model/ops.h"

typedef struct Collective Collective;

/* Every rank calls this together. */
Status collective_open(Collective **collective, cudaStream_t stream);
void collective_close(Collective **collective);

/* Queues `count` OP_COLLECTIVEs as one group. */
Status collective_run(Collective *collective, const Op *ops, int count, cudaStream_t stream);
