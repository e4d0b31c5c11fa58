/* From a request to a finished plan: GPT-2's description, then each pass that applies. It needs no device. */
#pragma once
#include "model/passes/offload.h"

static inline DType precision_compute_type(Precision precision) { return precision == PRECISION_FP32 ? F32 : BF16; }

/* `offload` may be NULL. Close the plan even if this fails. */
Status plan_build(const Config *config, const Params *params, Precision precision, const Offload *offload,
                  const Request *request, Plan *plan);
