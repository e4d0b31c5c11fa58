#include "model/placement.h"
#include "model/plan_cache.h"
#include "tests/support/conformance.h"

enum { GPT2_VOCAB = 50257, GPT2_PADDED = 50304 };

static const Config SMALL = {67, 16, 3, 2, 32, 128, .norm_epsilon = 1e-5F};

static Device *open_device(void **state) {
    Device *device = NULL;
    assert_ok(device_open(subject_of(state)->machine.device, &device));
    return device;
}

/* One draw for each of `rows` random streams from the same logits; allocated. */
static int32_t *draw(Device *device, const float *logits, int vocab, int cols, int rows, Choice choice) {
    AUTO_FREE float *copies = memory_zeroed((size_t)rows * cols, sizeof *copies);
    AUTO_FREE int32_t *tokens = memory_zeroed(2 * rows, sizeof *tokens);
    AUTO_FREE int32_t *places = memory_zeroed(rows, sizeof *places);
    AUTO_FREE uint64_t *streams = memory_zeroed(rows, sizeof *streams);
    int32_t *picked = memory_zeroed(rows, sizeof *picked);
    for (int row = 0; row < rows; row++) {
        memcpy(copies + (size_t)row * cols, logits, cols * sizeof *logits);
        places[row] = 2 * row;
        streams[row] = random_bits(7, row);
    }
    run_op(device, (Op){OP_PICK, .out = host_view(picked, I32, rows, 1),
                        .pick = {host_view(copies, F32, rows, cols), host_view(tokens, I32, 2 * rows, 1),
                                 host_view(places, I32, rows, 1), host_view(streams, BYTES, rows, sizeof *streams),
                                 .seq = 2, .vocab = vocab, .choice = choice}});
    return picked;
}

void padded_logits_are_never_drawn_or_counted(void **state) {
    enum { DRAWS = 4 };
    AUTO(device_close) Device *device = open_device(state);
    AUTO_FREE float *logits = memory_zeroed(GPT2_PADDED, sizeof *logits);
    for (int id = GPT2_VOCAB; id < GPT2_PADDED; id++) logits[id] = 100;
    for (int temperature = 0; temperature < 2; temperature++) {
        AUTO_FREE int32_t *picked =
            draw(device, logits, GPT2_VOCAB, GPT2_PADDED, DRAWS, (Choice){(float)temperature, 50, 0.9F, 1});
        for (int i = 0; i < DRAWS; i++) assert_in_range(picked[i], 0, GPT2_VOCAB - 1);
    }
    int32_t target = 5;
    float loss;
    View row = host_view(logits, F32, 1, GPT2_PADDED);
    run_op(device, (Op){OP_CROSS_ENTROPY, .out = row,
                        .cross_entropy = {row, host_view(&target, I32, 1, 1), host_view(&loss, F32, 1, 1),
                                          .vocab = GPT2_VOCAB, .gradient_factor = 1}});
    assert_below(fabs(loss - 10.824905), 2e-6, "the loss of uniform logits");
    for (int id = GPT2_VOCAB; id < GPT2_PADDED; id++) assert_true(logits[id] == 0);
}

void draws_follow_the_distribution_however_it_is_shifted(void **state) {
    enum { IDS = 5, DRAWS = 3000 };
    static const double probabilities[IDS] = {0.1, 0.4, 0.05, 0.3, 0.15};
    static const struct {
        Choice choice;
        float shift;
        double shares[IDS];
    } cases[] = {
        {{1, 0, 1, 1}, 200, {0.1, 0.4, 0.05, 0.3, 0.15}},
        {{1, 0, 1, 1}, -200, {0.1, 0.4, 0.05, 0.3, 0.15}},
        {{0.5F, 0, 1, 1}, 0, {0.0351, 0.5614, 0.0088, 0.3158, 0.0789}},
        {{1, 2, 1, 1}, -200, {0, 0.5714, 0, 0.4286, 0}},
        {{1, 0, 0.8F, 1}, 200, {0, 0.4706, 0, 0.3529, 0.1765}},
        {{1, 3, 0.8F, 1}, 0, {0, 0.5714, 0, 0.4286, 0}}, /* top-p sees what top-k left */
    };
    AUTO(device_close) Device *device = open_device(state);
    float logits[IDS];
    for (int i = 0; i < COUNT_OF(cases); i++) {
        for (int id = 0; id < IDS; id++) logits[id] = (float)log(probabilities[id]) + cases[i].shift;
        AUTO_FREE int32_t *picked = draw(device, logits, IDS, IDS, DRAWS, cases[i].choice);
        for (int id = 0; id < IDS; id++) {
            double share = cases[i].shares[id], count = 0;
            for (int row = 0; row < DRAWS; row++) count += picked[row] == id;
            assert_below(fabs(count / DRAWS - share), 4 * sqrt(share * (1 - share) / DRAWS), "a token's share");
        }
    }
    logits[2] = NAN;
    AUTO_FREE int32_t *picked = draw(device, logits, IDS, IDS, 1, cases[0].choice);
    assert_true(picked[0] == NO_TOKEN);
}

static void learn_random(Compiled *compiled, int seed) {
    AUTO_FREE int32_t *tokens = random_tokens(compiled->plan.tokens.rows + 1, compiled->model.config.vocab, seed);
    assert_ok(model_learn(&compiled->model, &compiled->plan, tokens, tokens + 1));
}

static void assert_same_state(Compiled *a, Compiled *b) {
    const Space spaces[] = {SPACE_WEIGHTS, model_master_space(&a->model), SPACE_MOMENT_1, SPACE_MOMENT_2};
    for (int i = 0; i < COUNT_OF(spaces); i++) {
        AUTO_FREE float *first = compiled_export(a, spaces[i]);
        AUTO_FREE float *second = compiled_export(b, spaces[i]);
        assert_int_equal(memcmp(first, second, a->model.bytes[spaces[i]]), 0);
    }
}

/* The run that meets the NaN ends exactly as one that never took that step. */
void a_nan_gradient_leaves_weights_and_moments_alone(void **state) {
    const Subject *subject = subject_of(state);
    for (Optimizer optimizer = OPTIMIZER_ADAMW; optimizer <= OPTIMIZER_MUON; optimizer++) {
        AUTO(compiled_close) Compiled struck;
        AUTO(compiled_close) Compiled spared;
        Request request = {2, 16, .tokens_per_step = 32, .optimizer = optimizer};
        compiled_open(&struck, SMALL, subject->machine, request);
        compiled_open(&spared, SMALL, subject->machine, request);
        for (int step = 1; step <= 6; step++) {
            learn_random(&struck, step);
            if (step == 5) {
                AUTO_FREE float *gradients = compiled_export(&struck, SPACE_GRADIENTS);
                gradients[struck.model.params.list[PARAM_FIRST_BLOCK + BLOCK_QKV].offset] = NAN;
                assert_ok(model_import(&struck.model, SPACE_GRADIENTS, gradients));
            } else {
                learn_random(&spared, step);
                compiled_update(&spared, 1e-2F, 0.1F);
            }
            assert_int_equal(compiled_update(&struck, 1e-2F, 0.1F).skipped, step == 5);
            assert_same_state(&struck, &spared);
        }
    }
}

/* Steps 25 to 28 have 3,000 times the gradient: a spike at first, and then the way things are. */
void a_spike_is_skipped_and_a_lasting_rise_is_not(void **state) {
    AUTO(compiled_close) Compiled struck;
    AUTO(compiled_close) Compiled spared;
    compiled_open(&struck, SMALL, subject_of(state)->machine, (Request){1, 4, .tokens_per_step = 4});
    compiled_open(&spared, SMALL, subject_of(state)->machine, (Request){1, 4, .tokens_per_step = 4});
    for (int step = 1; step <= 28; step++) {
        learn_random(&struck, step);
        AUTO_FREE float *gradients = compiled_export(&struck, SPACE_GRADIENTS);
        for (int64_t i = 0; step >= 25 && i < struck.model.params.elements; i++) gradients[i] *= 3000;
        assert_ok(model_import(&struck.model, SPACE_GRADIENTS, gradients));
        Skipped skipped = compiled_update(&struck, 1e-4F, 0.1F).skipped;
        assert_int_equal(skipped, step == 25 || step == 26 ? SKIPPED_SPIKE : NOT_SKIPPED);
        if (step < 25) learn_random(&spared, step), compiled_update(&spared, 1e-4F, 0.1F);
        if (step == 26) assert_same_state(&struck, &spared);
    }
}

void recomputing_changes_no_bit(void **state) {
    const Subject *subject = subject_of(state);
    AUTO(compiled_close) Compiled keeping;
    AUTO(compiled_close) Compiled recomputing;
    compiled_open(&keeping, SMALL, subject->machine, (Request){4, 16, .tokens_per_step = 64});
    compiled_open(&recomputing, SMALL, subject->machine, (Request){4, 16, .tokens_per_step = 64, .recompute = true});
    assert_true(model_bytes(&recomputing.model) < model_bytes(&keeping.model));
    for (int step = 0; step < 3; step++) {
        learn_random(&keeping, step), learn_random(&recomputing, step);
        assert_true(compiled_update(&keeping, 1e-2F, 0.1F).loss == compiled_update(&recomputing, 1e-2F, 0.1F).loss);
    }
    assert_same_state(&keeping, &recomputing);
}

static Status read_until_broken(void *broken, const Param *param, float *values) {
    if (*(bool *)broken) return status_set(NULL, "the disk is gone"), FAILED;
    for (int64_t i = 0; i < param->rows * param->cols; i++) values[i] = random_unit(param->offset, i) - 0.5F;
    return OK;
}

/* With room for so many of seven blocks on the device, besides the staging buffers, and in host memory; allocated. */
static float *losses_with_room_for(const Subject *subject, int on_device, int in_host) {
    const Config config = {67, 16, 7, 2, 32, 128, .norm_epsilon = 1e-5F};
    const Request request = {2, 16, .losses = true};
    AUTO(model_close) Model model;
    AUTO(plan_cache_close) PlanCache plans = {.model = &model};
    assert_ok(model_open(&model, &config, &subject->machine));
    assert_ok(plan_cache_reserve(&plans, &request));
    size_t least = offload_least_bytes(&model), block = (model_bytes(&model) - least) / 5;
    if (on_device < 5) {
        model.budget = least + on_device * block;
        model.host_budget = in_host * block;
    }
    assert_ok(offload_place(&model));
    assert_int_equal(model.offload != NULL, on_device < 5);
    assert_ok(model_allocate(&model));
    bool broken = false;
    assert_ok(model_fill(&model, SPACE_WEIGHTS, read_until_broken, &broken));

    const Plan *plan;
    assert_ok(plan_cache_get(&plans, &request, &plan));
    AUTO_FREE int32_t *tokens = random_tokens(33, config.vocab, 1);
    float *losses = memory_zeroed(32, sizeof *losses), unused[32];
    for (int pass = 0; pass < 2; pass++) assert_ok(model_losses(&model, plan, tokens, tokens + 1, losses));
    broken = true;
    if (model.offload && !in_host)
        assert_refused(model_losses(&model, plan, tokens, tokens + 1, unused), "the disk is gone");
    return losses;
}

void offloading_changes_no_bit(void **state) {
    const Subject *subject = subject_of(state);
    AUTO_FREE float *resident = losses_with_room_for(subject, 5, 0);
    const int rooms[][2] = {{0, 0}, {0, 7}, {2, 2}, {4, 0}};
    for (int i = 0; i < 2 * COUNT_OF(rooms); i++) {
        i % 2 ? unsetenv("SHIM_LATE_BRANCHES") : setenv("SHIM_LATE_BRANCHES", "1", 1);
        AUTO_FREE float *offloaded = losses_with_room_for(subject, rooms[i / 2][0], rooms[i / 2][1]);
        assert_memory_equal(resident, offloaded, 32 * sizeof *resident);
    }
}

/* The head works through these tokens in many chunks. */
void identical_rows_agree_at_64_by_1024(void **state) {
    enum { ROWS = 64, SEQ = 1024 };
    const Subject *subject = subject_of(state);
    bool on_gpu = subject->machine.device == DEVICE_CUDA;
    if (on_gpu && require_gpu()) skip_without("a real GPU"); /* the shim would take hours */
    AUTO(compiled_close) Compiled compiled;
    Config config = on_gpu ? (Config){GPT2_VOCAB, SEQ, 2, 12, 768, 3072, .norm_epsilon = 1e-5F}
                           : (Config){257, SEQ, 1, 1, 16, 64, .norm_epsilon = 1e-5F};
    compiled_open(&compiled, config, subject->machine, (Request){ROWS, SEQ, .losses = true});
    AUTO_FREE int32_t *tokens = random_tokens(ROWS * SEQ + 1, config.vocab, 1);
    AUTO_FREE float *losses = memory_zeroed(ROWS * SEQ, sizeof *losses);
    for (int i = SEQ; i <= ROWS * SEQ; i++) tokens[i] = tokens[i % SEQ];
    assert_ok(model_losses(&compiled.model, &compiled.plan, tokens, tokens + 1, losses));
    assert_below(fabs(losses[SEQ - 1] / log(config.vocab) - 1), 0.3, "an untrained loss");
    for (int row = 1; row < ROWS; row++)
        assert_below(relative_error(losses + row * SEQ, losses, SEQ), subject->tolerance / 100, "a row");
}

/* The inputs are stored by columns, and every operand has gaps between its lines. */
static void check_int8_matmul(Device *device, int rows, int depth, int cols, int gap, bool int8_inputs) {
    int in_leading = rows + 1, out_leading = cols + 16;
    AUTO_FREE float *in = memset(memory_zeroed(depth * in_leading, 4), 0xFF, depth * in_leading * sizeof(float));
    AUTO_FREE int8_t *weights = memory_zeroed(cols, depth + gap);
    AUTO_FREE float *scales = memory_zeroed(depth + cols, sizeof *scales);
    AUTO_FREE float *smoothed = memory_zeroed(rows * depth, sizeof *smoothed);
    AUTO_FREE float *out = memory_zeroed(rows * out_leading, sizeof *out);
    AUTO_FREE float *expected = memory_zeroed(rows * out_leading, sizeof *expected);
    float step = 0.25F;
    for (int i = 0; i < cols * (depth + gap); i++) weights[i] = to_int8(260 * random_unit(1, i) - 130);
    for (int i = 0; i < depth + cols; i++) scales[i] = (float)(1 << i % 3);
    for (int i = 0; i < rows * depth; i++) { /* whole steps, so that quantizing them rounds nothing */
        int row = i / depth, k = i % depth;
        float value = step * (float)to_int8(260 * random_unit(2, i) - 130);
        in[k * in_leading + row] = value / scales[k];
        for (int col = 0; col < cols; col++)
            expected[row * out_leading + col] += value * (float)weights[col * (depth + gap) + k] * scales[depth + col];
    }
    View inputs = view_rows(view_transposed(host_view(in, F32, depth, in_leading)), 0, rows);
    View a = host_view(smoothed, int8_inputs ? I8 : F32, rows, depth),
         a_scale = int8_inputs ? host_view(&step, F32, 1, 1) : (View){0};
    View b = view_transposed(view_cols(host_view(weights, I8, cols, depth + gap), 0, depth));
    run_op(device, (Op){OP_SMOOTH, .out = a, .smooth = {inputs, host_view(scales, F32, 1, depth), a_scale}});
    run_op(device, (Op){OP_MATMUL_INT8, .out = view_cols(host_view(out, F32, rows, out_leading), 0, cols),
                        .matmul = {a, b, .a_scale = a_scale, .b_scale = host_view(scales + depth, F32, 1, cols),
                                   .alpha = 1, .batch = 1}});
    assert_below(relative_error(out, expected, rows * out_leading), 1e-6, "the matmul");
}

void int8_matmuls_take_strided_and_transposed_operands(void **state) {
    AUTO(device_close) Device *device = open_device(state);
    static const int shapes[][4] = {{3, 128, 32, 16}, {6, 136, 7, 3}, {21, 80, 48, 16}, {21, 67, 130, 0}};
    for (int i = 0; i < 2 * COUNT_OF(shapes); i++)
        check_int8_matmul(device, shapes[i / 2][0], shapes[i / 2][1], shapes[i / 2][2], shapes[i / 2][3], i % 2);
}
