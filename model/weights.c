/* Moves weights and optimizer state between the host and the device. */
#include "base/memory.h"
#include "model/model.h"

Space model_master_space(const Model *model) { return model->bytes[SPACE_MASTER] ? SPACE_MASTER : SPACE_WEIGHTS; }

Status model_export(Model *model, Space space, void *values) {
    return model->device->backend->download(model->device, values, model->spaces[space], model->bytes[space]);
}

Status model_import(Model *model, Space space, const void *values) {
    return model->device->backend->upload(model->device, model->spaces[space], values, model->bytes[space]);
}

static Status upload_param(Model *model, Space space, const Param *param, const void *values, size_t element) {
    char *to = (char *)model->spaces[space] + param->offset * element;
    return model->device->backend->upload(model->device, to, values, param->rows * param->cols * element);
}

static Status fill_through(Model *model, Space space, ParamReader read, void *context, float *values,
                           uint16_t *rounded) {
    bool rounds = space == SPACE_WEIGHTS && model->precision != PRECISION_FP32;
    Space exact = rounds ? SPACE_MASTER : space;
    EACH (param, model->params.list) {
        TRY(read(context, param, values));
        if (model->spaces[exact]) TRY(upload_param(model, exact, param, values, sizeof *values));
        if (!rounds) continue;
        for (int64_t i = 0; i < param->rows * param->cols; i++) rounded[i] = bf16_from_float(values[i]);
        TRY(upload_param(model, space, param, rounded, sizeof *rounded));
    }
    return OK;
}

Status model_fill(Model *model, Space space, ParamReader read, void *context) {
    if (model->device->kind == DEVICE_CPU) {
        EACH (param, model->params.list) TRY(read(context, param, (float *)model->spaces[space] + param->offset));
        return OK;
    }
    int64_t most = 0;
    EACH (param, model->params.list) most = larger(most, param->rows * param->cols);
    size_t bytes = most * (sizeof(float) + sizeof(uint16_t));
    void *staging;
    TRY(memory_map(bytes, &staging));
    Status status = fill_through(model, space, read, context, staging, (uint16_t *)((float *)staging + most));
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
