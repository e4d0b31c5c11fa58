#include "tests/support/models.h"

#include <math.h>

#include "base/random.h"

const Config toy_config = {
    .vocab = 257, .context = 11, .layers = 3, .heads = 2, .width = 6, .inner = 24, .norm_epsilon = 1e-5F};

float toy_value(int64_t step, int vector, const Param *param, int64_t index) {
    return (float)((int)(random_bits(random_bits(step, vector), param->offset + index) % 255) - 127) / 128;
}

void toy_open(Toy *toy, int64_t step) {
    *toy = (Toy){.params = params_open(&toy_config), .tokenizer = tokenizer_open_bytes()};
    int64_t elements = toy->params.elements;
    float *vectors = toy->vectors = memory_zeroed((1 + MOMENTS) * elements, sizeof *vectors);
    for (int64_t i = 0; i < (1 + MOMENTS) * elements; i++) vectors[i] = NAN;
    for (int vector = 0; vector <= MOMENTS; vector++)
        EACH (param, toy->params.list)
            for (int64_t i = 0; i < param->rows * param->cols; i++)
                vectors[vector * elements + param->offset + i] = toy_value(step, vector, param, i);
    toy->generation = generation_for_training(NULL, &toy_config, toy->tokenizer);
    toy->snapshot = (Snapshot){.step = step,
                               .config = &toy_config,
                               .params = &toy->params,
                               .tokenizer = toy->tokenizer,
                               .generation = &toy->generation,
                               .weights = vectors,
                               .moments = {vectors + elements, vectors + 2 * elements},
                               .trainer = json_pack("{s:f, s:s}", "lr", 6e-4, "data", "é \"quoted\"")};
}

void toy_close(Toy *toy) {
    params_close(&toy->params);
    tokenizer_close(&toy->tokenizer);
    generation_close(&toy->generation);
    free(toy->vectors);
    json_decref(toy->snapshot.trainer);
}

Status toy_save(const char *run, int64_t step, int keep) {
    AUTO(toy_close) Toy toy;
    toy_open(&toy, step);
    return run_save(run, &toy.snapshot, keep);
}

void assert_toy_model(const char *model, int64_t step) {
    AUTO(source_close) Source *source = NULL;
    assert_ok(source_open(model, &source));
    assert_memory_equal(source_config(source), &toy_config, sizeof toy_config);
    AUTO(params_close) Params params = params_open(&toy_config);
    EACH (param, params.list) {
        AUTO_FREE float *values = memory_zeroed(param->rows * param->cols, sizeof *values);
        assert_ok(source_read(source, param, values));
        for (int64_t i = 0; i < param->rows * param->cols; i++)
            if (values[i] != toy_value(step, 0, param, i)) fail_msg("%s: %s differs at %d", model, param->name, (int)i);
    }
}

Status try_model(const char *model) {
    AUTO(source_close) Source *source = NULL;
    return source_open(model, &source);
}

void write_safetensors(const char *path, const char *header, const void *data, size_t size) {
    AUTO(file_close_at) FILE *file = NULL;
    assert_ok(file_create(path, &file));
    uint64_t length = strlen(header);
    fwrite(&length, sizeof length, 1, file);
    fputs(header, file);
    fwrite(data, 1, size, file);
}
