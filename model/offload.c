#include "model/offload.h"

#include "base/memory.h"
#include "base/text.h"

enum { STAGING_BUFFERS = 2 };

typedef struct {
    Fetch fetch;
    Model *model;
    int layer;
} Streamed;

struct Offload {
    int resident, in_host; /* blocks, in that order; the rest are on disk */
    Streamed *streamed;    /* one for each block that is not resident */
    char *pinned;          /* on a GPU: the blocks in host memory, then one that those on disk pass through */
    float *unrounded;      /* room for one parameter, where the compute type is not fp32 */
    ParamReader read;
    void *context;
    char *failure;
};

static const Param *block_params(const Model *model, int layer) {
    return &model->params.list[PARAM_FIRST_BLOCK + layer * BLOCK_PARAMS];
}
static int64_t block_elements(const Model *model) {
    return block_params(model, 1)->offset - block_params(model, 0)->offset;
}
static size_t block_bytes(const Model *model) { return block_elements(model) * dtype_bytes(model_compute_type(model)); }

size_t offload_least_bytes(const Model *model) {
    return model_bytes(model) - larger(model->config.layers - STAGING_BUFFERS, 0) * block_bytes(model);
}

/* Reads a block in the compute type. It runs beside the computation, so a failure waits for offload_check. */
static void read_block(const Fetch *fetch, void *to) {
    const Streamed *streamed = (const Streamed *)fetch;
    Offload *offload = streamed->model->offload;
    const Param *first = block_params(streamed->model, streamed->layer);
    for (const Param *param = first; param < first + BLOCK_PARAMS && !offload->failure; param++) {
        void *place = (char *)to + (param->offset - first->offset) * dtype_bytes(model_compute_type(streamed->model));
        bool rounds = offload->unrounded && !param->record_bytes;
        if (offload->read(offload->context, param, rounds ? offload->unrounded : place) != OK)
            offload->failure = memory_format("%s", status_message());
        if (rounds) bf16_from_floats(offload->unrounded, param->rows * param->cols, place);
    }
}

static Status open_lanes(Model *model, Offload *offload) {
    int streamed = model->config.layers - offload->resident;
    Device *device = model->device;
    if (device->backend->pin)
        TRY(device->backend->pin(smaller(offload->in_host + 1, streamed) * block_bytes(model),
                                 (void **)&offload->pinned));
    if (model_compute_type(model) != F32)
        TRY(memory_map(block_elements(model) * sizeof(float), (void **)&offload->unrounded));
    offload->streamed = memory_zeroed(streamed, sizeof *offload->streamed);
    for (int i = 0; i < streamed; i++) {
        char *host = offload->pinned ? offload->pinned + smaller(i, offload->in_host) * block_bytes(model) : NULL;
        offload->streamed[i] =
            (Streamed){{i < offload->in_host ? NULL : read_block, host}, model, offload->resident + i};
    }
    return OK;
}

Status offload_place(Model *model) {
    bool on_cpu = model->device->kind == DEVICE_CPU;
    size_t least = offload_least_bytes(model), block = block_bytes(model);
    if (least > model->budget)
        return fail("this needs %s of memory even with every block streamed, and %s is available",
                    text_bytes(least).text, text_bytes(model->budget).text);
    /* On a CPU the budget is for the whole process. */
    int64_t spare = (int64_t)(model->budget - least) - (on_cpu ? (int64_t)memory_resident() : 0);
    int layers = model->config.layers, resident = (int)smaller(larger(spare, 0) / (int64_t)block, layers);
    if (resident + STAGING_BUFFERS >= layers) return OK;

    Offload *offload = model->offload = memory_zeroed(1, sizeof *offload);
    offload->resident = resident;
    offload->in_host = on_cpu ? 0 : (int)smaller((int64_t)(model->host_budget / block), layers - resident);
    model->bytes[SPACE_WEIGHTS] -= (layers - resident - STAGING_BUFFERS) * block;
    int on_disk = layers - resident - offload->in_host;
    AUTO_FREE char *places = on_cpu ? memory_format("%d in memory", resident)
                                    : memory_format("%d on the GPU, %d in host memory", resident, offload->in_host);
    notice("to fit in %s, the %d blocks of %s are placed: %s, %d on disk", text_bytes(model->budget).text, layers,
           text_bytes(block).text, places, on_disk);
    return open_lanes(model, offload);
}

void offload_close(Model *model) {
    Offload *offload = model->offload;
    if (offload->pinned) model->device->backend->unpin(offload->pinned);
    memory_unmap(offload->unrounded, block_elements(model) * sizeof(float));
    free(offload->streamed);
    free(offload->failure);
    free(offload);
}

/* SPACE_WEIGHTS is laid out as a model with the staging buffers for its last two blocks. */
static int64_t offset_on_device(const Model *model, int64_t offset, bool *staged) {
    int64_t start = block_params(model, model->offload->resident)->offset, block = block_elements(model);
    int64_t end = block_params(model, model->config.layers)->offset;
    *staged = offset >= start && offset < end;
    if (*staged) return start + (offset - start) % (STAGING_BUFFERS * block);
    return offset < start ? offset : offset - end + start + STAGING_BUFFERS * block;
}

int64_t offload_resident_offset(const Model *model, int64_t offset) {
    bool staged;
    offset = offset_on_device(model, offset, &staged);
    return staged ? -1 : offset;
}

static View moved(const Model *model, View view) {
    bool staged;
    int element = dtype_bytes(model_compute_type(model));
    if (view.buffer == SPACE_WEIGHTS) view.offset = offset_on_device(model, view.offset / element, &staged) * element;
    return view;
}

static void append_fetch(const Model *model, Plan *plan, int layer) {
    View block = view_dense(SPACE_WEIGHTS, block_params(model, layer)->offset * dtype_bytes(plan->dtype), plan->dtype,
                            1, block_elements(model));
    plan_append(plan, (Op){OP_FETCH, .out = moved(model, block),
                           .fetch = &model->offload->streamed[layer - model->offload->resident].fetch});
}

void offload_rewrite(const Model *model, Plan *plan) {
    AUTO_ARRAY Op *whole = plan->ops;
    int resident = model->offload->resident;
    plan->ops = NULL, plan->stage = STAGE_FORWARD, plan->block = 0;
    append_fetch(model, plan, resident);
    EACH (op, whole) {
        bool enters_streamed_block = op->block > resident && op->block != plan->block;
        plan->stage = op->stage, plan->block = op->block;
        if (enters_streamed_block) plan_append(plan, (Op){.kind = OP_AWAIT});
        /* The block before is done with the other buffer. Blocks count from 1, so `block` is the next layer. */
        if (enters_streamed_block && op->block < model->config.layers) append_fetch(model, plan, op->block);
        for (View *view = op->views; view < op->views + OP_VIEWS; view++) *view = moved(model, *view);
        plan_append(plan, *op);
    }
}

Status offload_fill(Model *model, ParamReader read, void *context) {
    Offload *offload = model->offload;
    offload->read = read, offload->context = context;
    for (int i = 0; i < offload->in_host; i++) read_block(&offload->streamed[i].fetch, offload->streamed[i].fetch.host);
    return offload_check(model);
}

Status offload_check(const Model *model) { return model->offload->failure ? fail("%s", model->offload->failure) : OK; }
