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

/* Appends a parameter of which the role, the shape and the block are set. */
static void add(Params *params, const char *name, Param param) {
    char prefix[16] = "";
    if (param.block) snprintf(prefix, sizeof prefix, "h.%d.", param.block - 1);
    snprintf(param.name, sizeof param.name, "%s%s.%s", prefix, name, param.role == ROLE_BIAS ? "bias" : "weight");
    const Param *before = params->list ? &arrlast(params->list) : NULL;
    param.slot = before && before->block == param.block ? before->slot + 1 : 0;
    param.offset = params->elements;
    param.padded_rows = larger(param.padded_rows, param.rows);
    param.splits = (int)larger(param.splits, 1);
    param.quantizes |= role_is_block_matrix(param.role);
    arrput(params->list, param);
    params->elements += round_up(param.padded_rows * param.cols, ROLE_SPAN);
    params->learned += param.rows * param.cols;
}

static void add_with_bias(Params *params, const char *name, int block, Param weight) {
    weight.block = block;
    add(params, name, weight);
    add(params, name, (Param){.role = ROLE_BIAS, .rows = 1, .cols = weight.cols, .block = block});
}

Params params_open(const Config *config) {
    Params params = {0};
    int64_t width = config->width, inner = config->inner;
    Param gain = {.role = ROLE_GAIN, .rows = 1, .cols = width};
    add(&params, "wte",
        (Param){.role = ROLE_EMBEDDING,
                .rows = config->vocab,
                .cols = width,
                .padded_rows = round_up(config->vocab, VOCAB_MULTIPLE),
                .quantizes = true});
    add(&params, "wpe", (Param){.role = ROLE_EMBEDDING, .rows = config->context, .cols = width});
    for (int block = 1; block <= config->layers; block++) {
        add_with_bias(&params, "ln_1", block, gain);
        add_with_bias(&params, "attn.c_attn", block,
                      (Param){.role = ROLE_MATRIX, .rows = width, .cols = 3 * width, .splits = 3});
        add_with_bias(&params, "attn.c_proj", block, (Param){.role = ROLE_PROJECTION, .rows = width, .cols = width});
        add_with_bias(&params, "ln_2", block, gain);
        add_with_bias(&params, "mlp.c_fc", block, (Param){.role = ROLE_MATRIX, .rows = width, .cols = inner});
        add_with_bias(&params, "mlp.c_proj", block, (Param){.role = ROLE_PROJECTION, .rows = inner, .cols = width});
    }
    add_with_bias(&params, "ln_f", 0, gain);
    return params;
}

static ParamShard span_of_blocks(const Params *params, int first_block, int last_block) {
    ParamShard span = {.first = params->elements};
    EACH (param, params->list) {
        if (param->block < first_block || param->block > last_block) continue;
        span.first = smaller(span.first, param->offset);
        span.end = param == &arrlast(params->list) ? params->elements : param[1].offset;
    }
    return span;
}

ParamShard params_of_block(const Params *params, int block) { return span_of_blocks(params, block, block); }

ParamShard params_of_all_blocks(const Params *params) { return span_of_blocks(params, 1, MAX_LAYERS); }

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
