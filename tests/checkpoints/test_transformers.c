/* Against transformers itself. The published models are used only if the Hugging Face cache has them. */
#include "checkpoints/load.h"
#include "tests/support/devices.h"
#include "tests/support/runs.h"
#include "train/pretrained.h"

#define PROMPTS(before)                                                                                                \
    before "'A' " before "'The capital of France is' " before "'Café, 12 + 日本語 and then some more'"

static double largest_logit_error(Source *source, const json_t *ids, const json_t *expected) {
    int count = (int)json_array_size(ids);
    AUTO(compiled_close) Compiled compiled;
    compiled_open(&compiled, *source_config(source), (Machine){.device = DEVICE_CPU},
                  (Request){.rows = 1, .seq = count, .picks = 1, .choice.repetition_penalty = 1});
    assert_ok(load_weights(&compiled.model, source));
    AUTO_FREE int32_t *tokens = memory_zeroed(count, sizeof *tokens);
    for (int i = 0; i < count; i++) tokens[i] = (int32_t)json_integer_value(json_array_get(ids, i));
    assert_ok(model_write(&compiled.model, &compiled.plan, compiled.plan.tokens, tokens));
    assert_ok(model_write(&compiled.model, &compiled.plan, compiled.plan.places, &(int32_t){count - 1}));
    assert_ok(model_run(&compiled.model, &compiled.plan, STAGE_FORWARD));
    assert_ok(model_run(&compiled.model, &compiled.plan, STAGE_PICK));

    const float *logits = arrlast(compiled.plan.ops).pick.logits.data;
    assert_int_equal(json_array_size(expected), compiled.model.config.vocab);
    double largest = 0;
    for (size_t id = 0; id < json_array_size(expected); id++)
        largest = fmax(largest, fabs(logits[id] - json_number_value(json_array_get(expected, id))));
    return largest;
}

static void assert_same_as_transformers(const char *model, double tolerance) {
    require_python("torch transformers");
    AUTO(source_close) Source *source = NULL;
    assert_ok(source_open(model, &source));
    assert_shell(0, "python3 \"$REPO/tests/reference/logits.py\" %s " PROMPTS(""), model);
    const json_t *expected = runs_printed("sample");
    assert_int_equal(json_array_size(expected), 3);
    for (size_t i = 0; i < json_array_size(expected); i++)
        assert_below(largest_logit_error(source, runs_field(expected, i, "ids"), runs_field(expected, i, "logits")),
                     tolerance, "a logit's error");
    for (SamplerKind kind = 0; kind < SAMPLER_KINDS; kind++) {
        assert_shell(
            0,
            SAMPLE
            "--from %s --sampler %s --json --batch 2 --seq 64 --temperature 0 --ignore-eos --max-new-tokens 8 " PROMPTS(
                "--prompt "),
            model, SAMPLER_NAMES[kind]);
        assert_string_equal(runs_column(runs_printed("sample"), "tokens"), runs_column(expected, "tokens"));
    }
}

static void assert_published_model_is_the_same(const char *model) {
    require_hub_file(model, "model.safetensors");
    assert_same_as_transformers(model, 1e-3);
}

static void our_checkpoint_has_the_same_logits_there(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--out run --seq 64 --lr 3e-2");
    assert_same_as_transformers("run/latest", 1e-4);
}

static void gpt2_has_the_same_logits_here(void **state) {
    (void)state;
    assert_published_model_is_the_same("openai-community/gpt2");
}

static void distilgpt2_has_the_same_logits_here(void **state) {
    (void)state;
    assert_published_model_is_the_same("distilbert/distilgpt2");
}

static json_t *read_tensor_table(const char *folder) {
    AUTO(file_unmap) Mapping file = {0};
    assert_ok(file_map(path_join(folder, "model.safetensors").text, &file));
    uint64_t size;
    memcpy(&size, file.bytes, sizeof size);
    json_t *table = json_loadb((const char *)file.bytes + sizeof size, size, 0, NULL), *entry;
    const char *name;
    json_object_foreach (table, name, entry) json_object_del(entry, "data_offsets");
    return table;
}

/* transformers wrote the fixture, so this needs no Python. */
static void our_checkpoint_has_the_tensors_that_transformers_writes(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--out run --width 24 --heads 3 --seq 83 --steps 1");
    json_auto_t *ours = read_tensor_table("run/latest");
    json_auto_t *theirs = read_tensor_table(repository_path("tests/fixtures/initial").text);
    json_t *table_shape = json_object_get(json_object_get(theirs, "transformer.wte.weight"), "shape");
    assert_int_equal(json_array_set_new(table_shape, 0, json_integer(257)), 0); /* its vocabulary is smaller */
    assert_true(json_equal(ours, theirs));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        runs_test(our_checkpoint_has_the_same_logits_there),
        runs_test(gpt2_has_the_same_logits_here),
        runs_test(distilgpt2_has_the_same_logits_here),
        runs_test(our_checkpoint_has_the_tensors_that_transformers_writes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
