#include "checkpoints/load.h"
#include "eval/loss.h"
#include "sample/sampler.h"
#include "tests/support/conformance.h"
#include "train/pretrained.h"

enum { STEPS = 10, SAMPLER_ROWS = 3 };

typedef struct {
    Path folder;
    json_t *expected;
    Source *initial;
    Config config;
    int rows; /* of a batch */
} Fixture;

const Subject *subject_of(void **state) {
    const Subject *subject = *state;
    if (subject->machine.device == DEVICE_CUDA) require_gpu();
    return subject;
}

static Fixture fixture_open(const Subject *subject) {
    bool fp8 = subject->machine.precision == PRECISION_FP8; /* it cannot take the usual awkward sizes */
    Fixture fixture = {.folder = repository_path(fp8 ? "tests/fixtures/fp8" : "tests/fixtures")};
    assert_ok(file_read_json(path_join(fixture.folder.text, "expected.json").text, &fixture.expected));
    assert_ok(source_open(path_join(fixture.folder.text, "initial").text, &fixture.initial));
    fixture.config = *source_config(fixture.initial);
    fixture.rows = (int)json_array_size(json_array_get(json_object_get(fixture.expected, "batches"), 0));
    return fixture;
}

static void fixture_close(Fixture *fixture) {
    json_decref(fixture->expected);
    source_close(&fixture->initial);
}

static float number_at(const json_t *list, size_t index) {
    return (float)json_number_value(json_array_get(list, index));
}

static void fill_rows(const Fixture *fixture, int step, int first_row, int rows, Batch *batch) {
    int seq = fixture->config.context;
    for (int i = 0; i < rows * seq; i++) {
        const json_t *row =
            json_array_get(json_array_get(json_object_get(fixture->expected, "batches"), step), first_row + i / seq);
        batch->inputs[i] = (int32_t)number_at(row, i % seq);
        batch->targets[i] = (int32_t)number_at(row, i % seq + 1);
    }
}

static void compile(Compiled *compiled, const Fixture *fixture, const Subject *subject, int rows, Optimizer optimizer) {
    int seq = fixture->config.context;
    compiled_open(
        compiled, fixture->config, subject->machine,
        (Request){
            .rows = rows, .seq = seq, .losses = true, .tokens_per_step = fixture->rows * seq, .optimizer = optimizer});
    assert_ok(load_weights(&compiled->model, fixture->initial));
}

/* The factor that best takes `expected` to `actual`. Rounding errors mostly cancel in it, and a wrong scale does not.
 */
static double best_scale(const float *actual, const float *expected, int64_t count) {
    double dot = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        dot += (double)actual[i] * expected[i];
        squares += (double)expected[i] * expected[i];
    }
    return dot / squares;
}

/* Compares each parameter with that of the model in `folder`; given `start`, how far each has moved from there. */
static void assert_parameters(const Model *model, float *actual, const char *folder, const float *start,
                              double tolerance) {
    AUTO(source_close) Source *source = NULL;
    assert_ok(source_open(folder, &source));
    EACH (param, model->params.list) {
        int64_t count = param->rows * param->cols;
        AUTO_FREE float *expected = memory_zeroed(count, sizeof *expected);
        float *ours = actual + param->offset;
        assert_ok(source_read(source, param, expected));
        for (int64_t i = 0; start && i < count; i++) {
            expected[i] -= start[param->offset + i];
            ours[i] -= start[param->offset + i];
            /* The keys' bias has no true gradient, so Adam moves it by rounding errors alone. */
            if (strstr(param->name, "c_attn.bias") && i * 3 / count == 1) expected[i] = ours[i] = 0;
        }
        assert_below(relative_error(ours, expected, count), tolerance, param->name);
        if (param->rows > 1) assert_below(fabs(best_scale(ours, expected, count) - 1), tolerance / 4, param->name);
        for (int64_t i = count; i < param->padded_rows * param->cols; i++) assert_true(ours[i] == 0);
    }
}

void losses_and_every_gradient_match_pytorch(void **state) {
    const Subject *subject = subject_of(state);
    AUTO(fixture_close) Fixture fixture = fixture_open(subject);
    AUTO(compiled_close) Compiled compiled;
    compile(&compiled, &fixture, subject, fixture.rows, OPTIMIZER_ADAMW);
    int64_t tokens = compiled.plan.tokens.rows;
    AUTO(batch_close) Batch batch = batch_open(tokens);
    AUTO_FREE float *expected = memory_zeroed(tokens, sizeof *expected);
    for (int64_t i = 0; i < tokens; i++) expected[i] = number_at(json_object_get(fixture.expected, "token_losses"), i);
    fill_rows(&fixture, 0, 0, fixture.rows, &batch);
    assert_ok(model_losses(&compiled.model, &compiled.plan, batch.inputs, batch.targets, batch.losses));
    assert_below(relative_error(batch.losses, expected, tokens), subject->tolerance / 10, "the losses");

    /* An update at rate 0 moves no weight. It clears the gradients, and replaces fp8's first guesses at scales. */
    for (int step = 0; step < 2; step++) {
        assert_ok(model_learn(&compiled.model, &compiled.plan, batch.inputs, batch.targets));
        AUTO_FREE float *gradients = compiled_export(&compiled, SPACE_GRADIENTS);
        assert_parameters(&compiled.model, gradients, path_join(fixture.folder.text, "gradients").text, NULL,
                          subject->tolerance);
        assert_false(compiled_update(&compiled, 0, 0).skipped);
    }
}

/* A row at a time, so that accumulation is checked too. */
static void assert_ten_steps(const Subject *subject, Optimizer optimizer, const char *name) {
    double tolerance = subject->tolerance;
    AUTO(fixture_close) Fixture fixture = fixture_open(subject);
    AUTO(compiled_close) Compiled compiled;
    compile(&compiled, &fixture, subject, 1, optimizer);
    AUTO(batch_close) Batch batch = batch_open(compiled.plan.tokens.rows);
    AUTO_FREE float *start = compiled_export(&compiled, model_master_space(&compiled.model));
    const json_t *history = json_object_get(fixture.expected, name);
    double rate, decay;
    assert_int_equal(json_unpack(fixture.expected, "{sf sf}", "rate", &rate, "decay", &decay), 0);
    for (int step = 0; step < STEPS; step++) {
        for (int row = 0; row < fixture.rows; row++) {
            fill_rows(&fixture, step, row, 1, &batch);
            assert_ok(model_learn(&compiled.model, &compiled.plan, batch.inputs, batch.targets));
        }
        UpdateState outcome = compiled_update(&compiled, (float)rate, (float)decay);
        assert_below(fabsf(outcome.loss / number_at(json_object_get(history, "losses"), step) - 1), tolerance / 10,
                     "the loss");
        assert_below(fabsf(outcome.gradient_norm / number_at(json_object_get(history, "norms"), step) - 1), tolerance,
                     "the norm");
    }
    AUTO_FREE float *weights = compiled_export(&compiled, model_master_space(&compiled.model));
    assert_parameters(&compiled.model, weights, path_join(fixture.folder.text, name).text, start, 3 * tolerance);
}

void ten_adamw_steps_match_pytorch(void **state) { assert_ten_steps(subject_of(state), OPTIMIZER_ADAMW, "adamw"); }

void ten_muon_steps_match_pytorch(void **state) { assert_ten_steps(subject_of(state), OPTIMIZER_MUON, "muon"); }

static void assert_greedy(const Fixture *fixture, const Subject *subject, SampleSettings settings, Token **prompts,
                          const char *name) {
    const json_t *expected = json_object_get(fixture->expected, name);
    settings.samples = 1;
    settings.ignore_eos = true;
    settings.max_new_tokens = (int)json_array_size(json_array_get(expected, 0));
    AUTO(model_close) Model model;
    assert_ok(model_open(&model, &fixture->config, &subject->machine));
    const Rules no_rules = {0};
    AUTO(sampler_close) Sampler *sampler = sampler_open(&model, &settings, prompts, &no_rules, fixture->config.context);
    assert_ok(sampler_plan(sampler, SAMPLER_ROWS, NULL)); /* fewer rows than prompts */
    assert_ok(model_allocate(&model));
    assert_ok(load_weights(&model, fixture->initial));
    assert_ok(sampler_bind(sampler, NULL));
    Padding padding;
    assert_ok(sampler_run(sampler, 0, NULL, NULL, &padding));
    EACH (sample, sampler_samples(sampler)) {
        assert_int_equal(arrlen(sample->tokens), settings.max_new_tokens);
        for (int i = 0; i < settings.max_new_tokens; i++)
            assert_int_equal(sample->tokens[i], number_at(json_array_get(expected, sample->prompt), i));
    }
}

void every_sampler_gives_transformers_greedy_tokens(void **state) {
    const Subject *subject = subject_of(state);
    AUTO(fixture_close) Fixture fixture = fixture_open(subject);
    AUTO_ARRAY Token **prompts = NULL;
    size_t index;
    const json_t *prompt;
    json_array_foreach (json_object_get(fixture.expected, "prompts"), index, prompt) {
        arrput(prompts, NULL);
        for (size_t i = 0; i < json_array_size(prompt); i++) arrput(arrlast(prompts), (Token)number_at(prompt, i));
    }
    for (SamplerKind kind = 0; kind < SAMPLER_KINDS; kind++) {
        assert_greedy(&fixture, subject,
                      (SampleSettings){.kind = kind, .choice = {.top_p = 1, .repetition_penalty = 1}}, prompts,
                      "greedy");
        assert_greedy(&fixture, subject,
                      (SampleSettings){.kind = kind, .choice = {.top_p = 1, .repetition_penalty = 1.5F}}, prompts,
                      "penalised");
    }
    EACH (tokens, prompts) arrfree(*tokens);
}
