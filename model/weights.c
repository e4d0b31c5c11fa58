/* Moves weights and optimizer state between the host and the device. */
#include "base/memory.h"
#include "model/offload.h"

Space model_master_space(const Model *model) { return model->bytes[SPACE_MASTER] ? SPACE_MASTER : SPACE_WEIGHTS; }

Status model_export(Model *model, Space space, void *values) {
    return model->device->backend->download(model->device, values, model->spaces[space], model->bytes[space]);
}

Status model_import(Model *model, Space space, const void *values) {
    return model->device->backend->upload(model->device, model->spaces[space], values, model->bytes[space]);
}

static Status upload_values(Model *model, Space space, int64_t offset, const void *values, int64_t count,
                            size_t element) {
    return model->device->backend->upload(model->device, (char *)model->spaces[space] + offset * element, values,
                                          count * element);
}

/* `staging` is room for a parameter in fp32 and then in bf16, or NULL on a CPU, which reads in place. */
static Status fill_through(Model *model, Space space, ParamReader read, void *context, float *staging) {
    bool rounds = space == SPACE_WEIGHTS && model_compute_type(model) == BF16;
    Space exact = rounds ? SPACE_MASTER : space;
    EACH (param, model->params.list) {
        int64_t offset = model->offload ? offload_resident_offset(model, param->offset) : param->offset,
                count = param->rows * param->cols;
        if (offset < 0) continue;
        TRY(read(context, param, staging ? staging : (float *)model->spaces[space] + offset));
        if (!staging) continue;
        if (param->record_bytes) {
            int element = dtype_bytes(model_compute_type(model));
            TRY(upload_values(model, space, offset, staging, (int64_t)param->record_bytes / element, element));
            continue;
        }
        if (model->spaces[exact]) TRY(upload_values(model, exact, offset, staging, count, sizeof(float)));
        if (!rounds) continue;
        bf16_from_floats(staging, count, (uint16_t *)(staging + count));
        TRY(upload_values(model, space, offset, staging + count, count, sizeof(uint16_t)));
    }
    return model->offload ? offload_fill(model, read, context) : OK;
}

Status model_fill(Model *model, Space space, ParamReader read, void *context) {
    int64_t most = 0;
    EACH (param, model->params.list)
        most = larger(most, larger(param->rows * param->cols, (int64_t)param->record_bytes / 4));
    size_t bytes = most * (sizeof(float) + sizeof(uint16_t));
    void *staging = NULL;
    if (model->device->kind != DEVICE_CPU) TRY(memory_map(bytes, &staging));
    Status status = fill_through(model, space, read, context, staging);
    memory_unmap(staging, bytes);
    return status;
}

typedef struct {
    const Config *config;
    uint64_t seed;
} Initialiser;

static Status read_initial(void *context, const Param *param, float *values) {
    const Initialiser *initialiser = context;
    param_initialise(param, initialiser->config, initialiser->seed, values);
    return OK;
}

Status model_initialise(Model *model, uint64_t seed) {
    return model_fill(model, SPACE_WEIGHTS, read_initial, &(Initialiser){&model->config, seed});
}
