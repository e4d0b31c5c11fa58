#include "model/passes/offload.h"

#include "base/host_memory.h"
#include "base/memory.h"

typedef struct {
    Fetch fetch;
    Offload *offload;
    int layer;
} Streamed;

struct Offload {
    Placement placement;
    Device *device;
    Streamed *streamed; /* one for each block that is not resident */
    char *pinned;       /* on a GPU: the blocks in host memory, then one that those on disk pass through */
    float *unrounded;   /* room for one parameter, where the compute type is not fp32 */
    ParamReader read;
    void *context;
    char *failure;
};

static const Param *block_params(const Placement *placement, int layer) {
    return &placement->params->list[PARAM_FIRST_BLOCK + layer * BLOCK_PARAMS];
}

static int64_t block_elements(const Placement *placement) {
    return block_params(placement, 1)->offset - block_params(placement, 0)->offset;
}

size_t placement_block_bytes(const Placement *placement) {
    return block_elements(placement) * dtype_bytes(placement->dtype);
}

/* Reads a block in the compute type. It runs beside the computation, so a failure waits for offload_check. */
static void read_block(const Fetch *fetch, void *to) {
    const Streamed *streamed = (const Streamed *)fetch;
    Offload *offload = streamed->offload;
    const Placement *placement = &offload->placement;
    const Param *first = block_params(placement, streamed->layer);
    for (const Param *param = first; param < first + BLOCK_PARAMS && !offload->failure; param++) {
        void *place = (char *)to + (param->offset - first->offset) * dtype_bytes(placement->dtype);
        bool rounds = offload->unrounded && !param->record_bytes;
        if (offload->read(offload->context, param, rounds ? offload->unrounded : place) != OK)
            offload->failure = memory_format("%s", status_message());
        if (rounds) bf16_from_floats(offload->unrounded, param->rows * param->cols, place);
    }
}

Status offload_open(const Placement *placement, Device *device, Offload **opened) {
    Offload *offload = *opened = memory_zeroed(1, sizeof *offload);
    *offload = (Offload){.placement = *placement, .device = device};
    int streamed = placement->layers - placement->resident;
    if (device->backend->pin)
        TRY(device->backend->pin(smaller(placement->in_host + 1, streamed) * placement_block_bytes(placement),
                                 (void **)&offload->pinned));
    if (placement->dtype != F32)
        TRY(memory_map(block_elements(placement) * sizeof(float), (void **)&offload->unrounded));
    offload->streamed = memory_zeroed(streamed, sizeof *offload->streamed);
    for (int i = 0; i < streamed; i++) {
        char *host = offload->pinned
                         ? offload->pinned + smaller(i, placement->in_host) * placement_block_bytes(placement)
                         : NULL;
        offload->streamed[i] =
            (Streamed){{i < placement->in_host ? NULL : read_block, host}, offload, placement->resident + i};
    }
    return OK;
}

void offload_close(Offload *offload) {
    const Placement *placement = &offload->placement;
    if (offload->pinned) offload->device->backend->unpin(offload->pinned);
    memory_unmap(offload->unrounded, block_elements(placement) * sizeof(float));
    free(offload->streamed);
    free(offload->failure);
    free(offload);
}

/* SPACE_WEIGHTS is laid out as a model with the staging buffers for its last two blocks. */
static int64_t offset_on_device(const Placement *placement, int64_t offset, bool *staged) {
    int64_t start = block_params(placement, placement->resident)->offset, block = block_elements(placement);
    int64_t end = block_params(placement, placement->layers)->offset;
    *staged = offset >= start && offset < end;
    if (*staged) return start + (offset - start) % (STAGING_BUFFERS * block);
    return offset < start ? offset : offset - end + start + STAGING_BUFFERS * block;
}

int64_t offload_resident_offset(const Offload *offload, int64_t offset) {
    const Placement *placement = &offload->placement;
    bool staged;
    offset = offset_on_device(placement, offset, &staged);
    return staged ? -1 : offset;
}

static View moved(const Placement *placement, View view) {
    bool staged;
    int element = dtype_bytes(placement->dtype);
    if (view.buffer == SPACE_WEIGHTS)
        view.offset = offset_on_device(placement, view.offset / element, &staged) * element;
    return view;
}

static void append_fetch(const Offload *offload, Plan *plan, int layer) {
    const Placement *placement = &offload->placement;
    View block = view_dense(SPACE_WEIGHTS, block_params(placement, layer)->offset * dtype_bytes(plan->dtype),
                            plan->dtype, 1, block_elements(placement));
    plan_append(plan, (Op){OP_FETCH, .out = moved(placement, block),
                           .fetch = &offload->streamed[layer - placement->resident].fetch});
}

void offload_rewrite(const Offload *offload, Plan *plan) {
    const Placement *placement = &offload->placement;
    AUTO_ARRAY Op *whole = plan->ops;
    int resident = placement->resident;
    plan->ops = NULL, plan->stage = STAGE_FORWARD, plan->block = 0;
    append_fetch(offload, plan, resident);
    EACH (op, whole) {
        bool enters_streamed_block = op->block > resident && op->block != plan->block;
        plan->stage = op->stage, plan->block = op->block;
        if (enters_streamed_block) plan_append(plan, (Op){.kind = OP_AWAIT});
        /* The block before is done with the other buffer. Blocks count from 1, so `block` is the next layer. */
        if (enters_streamed_block && op->block < placement->layers) append_fetch(offload, plan, op->block);
        for (View *view = op->views; view < op->views + OP_VIEWS; view++) *view = moved(placement, *view);
        plan_append(plan, *op);
    }
}

Status offload_fill(Offload *offload, ParamReader read, void *context) {
    const Placement *placement = &offload->placement;
    offload->read = read, offload->context = context;
    for (int i = 0; i < placement->in_host; i++)
        read_block(&offload->streamed[i].fetch, offload->streamed[i].fetch.host);
    return offload_check(offload);
}

Status offload_check(const Offload *offload) { return offload->failure ? fail("%s", offload->failure) : OK; }
