/* Inference with a model that does not fit. The first blocks stay on the device. The others pass through two staging
 * buffers, the next one arriving while this one computes, from host memory or straight from the model's files. */
#pragma once
#include "model/model.h"

/* What the plans so far would need with no block resident. */
size_t offload_least_bytes(const Model *model);

/* Before model_allocate, for plans that do not train: if they do not fit, places the blocks and says where. */
Status offload_place(Model *model);

/* The rest is for model/ itself, when model->offload is set. */
void offload_close(Model *model);
/* Points the plan at the staging buffers, and adds the fetches. */
void offload_rewrite(const Model *model, Plan *plan);
/* Where an element of the flat vector lies in SPACE_WEIGHTS; -1 if its block is not resident. */
int64_t offload_resident_offset(const Model *model, int64_t offset);
/* Loads the blocks that stay in host memory, and keeps the reader for those that do not. */
Status offload_fill(Model *model, ParamReader read, void *context);
/* Reports a fetch that failed. Call it after waiting for the device. */
Status offload_check(const Model *model);
