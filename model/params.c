#include "model/params.h"

#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/random.h"

/* Matrix units want a round vocabulary. */
enum { VOCAB_MULTIPLE = 64 };

static Status check_range(const char *what, int value, int most) {
    return value >= 1 && value <= most ? OK : fail("%s is %d; it must be from 1 to %d", what, value, most);
}

Status config_check(const Config *config) {
    TRY(check_range("the vocabulary size", config->vocab, MAX_VOCAB));
    TRY(check_range("the context length", config->context, MAX_CONTEXT));
    TRY(check_range("the number of layers", config->layers, MAX_LAYERS));
    TRY(check_range("the width", config->width, MAX_WIDTH));
    TRY(check_range("the MLP's width", config->inner, 8 * MAX_WIDTH));
    TRY(check_range("the number of heads", config->heads, MAX_WIDTH));
    if (config->width % config->heads)
        return fail("the width (%d) is not a multiple of the number of heads (%d)", config->width, config->heads);
    return config->norm_epsilon > 0 ? OK : fail("the layer norms' epsilon must be positive");
}

static void add(Params *params, const char *prefix, const char *name, ParamRole role, int64_t rows, int64_t cols) {
    Param param = {.role = role, .rows = rows, .cols = cols, .offset = params->elements};
    param.padded_rows = arrlen(params->list) == PARAM_TOKENS ? round_up(rows, VOCAB_MULTIPLE) : rows;
    snprintf(param.name, sizeof param.name, "%s%s.%s", prefix, name, role == ROLE_BIAS ? "bias" : "weight");
    arrput(params->list, param);
    params->elements += round_up(param.padded_rows * cols, ROLE_SPAN);
    params->learned += rows * cols;
}

static void add_with_bias(Params *params, const char *prefix, const char *name, ParamRole role, int rows, int cols) {
    add(params, prefix, name, role, rows, cols);
    add(params, prefix, name, ROLE_BIAS, 1, cols);
}

Params params_open(const Config *config) {
    Params params = {0};
    int width = config->width;
    add(&params, "", "wte", ROLE_EMBEDDING, config->vocab, width);
    add(&params, "", "wpe", ROLE_EMBEDDING, config->context, width);
    for (int layer = 0; layer < config->layers; layer++) {
        char block[16];
        snprintf(block, sizeof block, "h.%d.", layer);
        add_with_bias(&params, block, "ln_1", ROLE_GAIN, 1, width);
        add_with_bias(&params, block, "attn.c_attn", ROLE_MATRIX, width, 3 * width);
        add_with_bias(&params, block, "attn.c_proj", ROLE_PROJECTION, width, width);
        add_with_bias(&params, block, "ln_2", ROLE_GAIN, 1, width);
        add_with_bias(&params, block, "mlp.c_fc", ROLE_MATRIX, width, config->inner);
        add_with_bias(&params, block, "mlp.c_proj", ROLE_PROJECTION, config->inner, width);
    }
    add_with_bias(&params, "", "ln_f", ROLE_GAIN, 1, width);
    return params;
}

static int64_t shard_start(const Params *params, int rank, int ranks) {
    int64_t even = params->elements / ROLE_SPAN * rank / ranks * ROLE_SPAN;
    EACH (param, params->list)
        if (role_is_block_matrix(param->role) && even > param->offset && even < param[1].offset)
            return even - param->offset < param[1].offset - even ? param->offset : param[1].offset;
    return even;
}

ParamShard params_shard(const Params *params, int rank, int ranks) {
    return (ParamShard){shard_start(params, rank, ranks), shard_start(params, rank + 1, ranks)};
}

void params_close(Params *params) { arrfree(params->list); }

void param_initialise(const Param *param, const Config *config, uint64_t seed, float *values) {
    int64_t count = param->rows * param->cols;
    if (param_is_vector(param)) {
        for (int64_t i = 0; i < count; i++) values[i] = param->role == ROLE_GAIN;
        return;
    }
    float deviation = param->role == ROLE_PROJECTION ? 0.02F / sqrtf(2.0F * (float)config->layers) : 0.02F;
    uint64_t stream = random_bits(random_bits(seed, RANDOM_WEIGHTS), param->offset);
#pragma omp parallel for
    for (int64_t i = 0; i < count; i += 2) { /* Box-Muller: two normal values from two uniform ones */
        float radius = deviation * sqrtf(-2 * logf(random_unit(stream, i)));
        float angle = 2 * (float)M_PI * random_unit(stream, i + 1);
        values[i] = radius * cosf(angle);
        if (i + 1 < count) values[i + 1] = radius * sinf(angle);
    }
}
