/* Decides where the blocks of a model that does not fit are kept. */
#pragma once
#include "model/model.h"

/* What the plans so far would need with no block resident. */
size_t offload_least_bytes(const Model *model);

/* Before model_allocate, for plans that do not train: if they do not fit, places the blocks and says where. */
Status offload_place(Model *model);
