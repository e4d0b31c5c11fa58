#include "model/placement.h"

#include "base/host_memory.h"
#include "base/memory.h"
#include "base/text.h"

static Placement placement_of(const Model *model) {
    return (Placement){.params = &model->params,
                       .first_block = params_of_block(&model->params, 1),
                       .dtype = model_compute_type(model),
                       .layers = model->config.layers};
}

size_t offload_least_bytes(const Model *model) {
    Placement placement = placement_of(model);
    return model_bytes(model) - larger(placement.layers - STAGING_BUFFERS, 0) * placement_block_bytes(&placement);
}

Status offload_place(Model *model) {
    bool on_cpu = model->device->kind == DEVICE_CPU;
    Placement placement = placement_of(model);
    size_t least = offload_least_bytes(model), block = placement_block_bytes(&placement);
    if (least > model->budget)
        return fail("this needs %s of memory even with every block streamed, and %s is available",
                    text_bytes(least).text, text_bytes(model->budget).text);
    /* On a CPU the budget is for the whole process. */
    int64_t spare = (int64_t)(model->budget - least) - (on_cpu ? (int64_t)memory_resident() : 0);
    int layers = placement.layers, resident = (int)smaller(larger(spare, 0) / (int64_t)block, layers);
    if (resident + STAGING_BUFFERS >= layers) return OK;

    placement.resident = resident;
    placement.in_host = on_cpu ? 0 : (int)smaller((int64_t)(model->host_budget / block), layers - resident);
    model->bytes[SPACE_WEIGHTS] -= (layers - resident - STAGING_BUFFERS) * block;
    int on_disk = layers - resident - placement.in_host;
    AUTO_FREE char *places = on_cpu ? memory_format("%d in memory", resident)
                                    : memory_format("%d on the GPU, %d in host memory", resident, placement.in_host);
    notice("to fit in %s, the %d blocks of %s are placed: %s, %d on disk", text_bytes(model->budget).text, layers,
           text_bytes(block).text, places, on_disk);
    return offload_open(&placement, model->device, &model->offload);
}
