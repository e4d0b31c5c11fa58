#include "checkpoints/load.h"

static Status read_weight(void *source, const Param *param, float *values) {
    return source_read(source, param, values);
}

Status load_weights(Model *model, Source *source) { return model_fill(model, SPACE_WEIGHTS, read_weight, source); }
