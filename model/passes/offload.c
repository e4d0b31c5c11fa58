#include "model/passes/offload.h"

#include "base/host_memory.h"
#include "base/memory.h"
#include "model/op_table.h"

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

/* The first element of a layer, from 0. One past the last layer gives the blocks' end. */
static int64_t layer_start(const Placement *placement, int layer) {
    return placement->first_block.first + layer * param_shard_size(placement->first_block);
}

static int64_t block_elements(const Placement *placement) { return param_shard_size(placement->first_block); }

size_t placement_block_bytes(const Placement *placement) {
    return block_elements(placement) * dtype_bytes(placement->dtype);
}

/* Reads a block in the compute type. It runs beside the computation, so a failure waits for offload_check. */
static void read_block(const Fetch *fetch, void *to) {
    const Streamed *streamed = (const Streamed *)fetch;
    Offload *offload = streamed->offload;
    const Placement *placement = &offload->placement;
    EACH (param, placement->params->list) {
        if (param->block != streamed->layer + 1 || offload->failure) continue;
        void *place =
            (char *)to + (param->offset - layer_start(placement, streamed->layer)) * dtype_bytes(placement->dtype);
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
    int64_t start = layer_start(placement, placement->resident), block = block_elements(placement);
    int64_t end = layer_start(placement, placement->layers);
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
    View block = view_dense(SPACE_WEIGHTS, layer_start(placement, layer) * dtype_bytes(plan->dtype), plan->dtype, 1,
                            block_elements(placement));
    const Fetch *source = &offload->streamed[layer - placement->resident].fetch;
    plan_append(plan, (Op){.kind = OP_FETCH, .out = moved(placement, block), .fetch = {.source = source}});
}

void offload_rewrite(const Offload *offload, Plan *plan) {
    const Placement *placement = &offload->placement;
    AUTO_ARRAY Op *whole = plan_restart(plan);
    int resident = placement->resident;
    append_fetch(offload, plan, resident);
    EACH (op, whole) {
        bool enters_streamed_block = op->block > resident && op->block != plan->block;
        plan_move_to(plan, op);
        if (enters_streamed_block) plan_append(plan, (Op){.kind = OP_AWAIT});
        /* The block before is done with the other buffer. Blocks count from 1, so `block` is the next layer. */
        if (enters_streamed_block && op->block < placement->layers) append_fetch(offload, plan, op->block);
        for (int i = 0; i < op_operand_count(op); i++) *op_operand(op, i) = moved(placement, *op_operand(op, i));
        plan_append(plan, *op);
    }
}

Status offload_fill(Offload *offload, ParamReader read, void *context) {
    const Placement *placement = &offload->placement;
    offload->read = read;
    offload->context = context;
    for (int i = 0; i < placement->in_host; i++)
        read_block(&offload->streamed[i].fetch, offload->streamed[i].fetch.host);
    return offload_check(offload);
}

Status offload_check(const Offload *offload) { return offload->failure ? fail("%s", offload->failure) : OK; }
