/* Inference with a model that does not fit. The first blocks stay on the device. The others pass through two staging
 * buffers, the next one arriving while this one computes, from host memory or straight from the model's files. */
#pragma once
#include "model/device.h"
#include "model/plan.h"

enum { STAGING_BUFFERS = 2 };

typedef struct {
    const Params *params;
    ParamShard first_block;
    DType dtype; /* the compute type */
    int layers;
    int resident, in_host; /* blocks on the device and in host memory, in that order; the rest are on disk */
} Placement;

size_t placement_block_bytes(const Placement *placement);

typedef struct Offload Offload;

/* Takes the host memory that the placement needs. Close *offload even if this fails. */
Status offload_open(const Placement *placement, Device *device, Offload **offload);
void offload_close(Offload *offload);

/* Points the plan at the staging buffers, and adds the fetches. */
void offload_rewrite(const Offload *offload, Plan *plan);
/* Where an element of the flat vector lies in SPACE_WEIGHTS; -1 if its block is not resident. */
int64_t offload_resident_offset(const Offload *offload, int64_t offset);
/* Loads the blocks that stay in host memory, and keeps the reader for those that do not. */
Status offload_fill(Offload *offload, ParamReader read, void *context);
/* Reports a fetch that failed. Call it after waiting for the device. */
Status offload_check(const Offload *offload);
