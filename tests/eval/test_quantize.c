#include "checkpoints/source.h"
#include "model/quantizer.h"
#include "tests/support/devices.h"
#include "tests/support/runs.h"

#define QUANTIZE "ingot quantize --threads 1 --from run "

static void train_a_model(void) {
    assert_shell(0, TRAIN QUIET "--out run --layers 4 --width 48 --steps 60 --recipe fast");
}

static double loss_of(const char *model, const char *options) {
    assert_shell(0, EVAL "--json --data text.txt --val-tokens 2048 --from %s %s", model, options);
    return runs_number(runs_printed("val"), 0, "loss");
}

static void a_quantized_model_keeps_its_loss_and_its_greedy_text(void **state) {
    (void)state;
    train_a_model();
    assert_shell(0, QUANTIZE "--out weights && " QUANTIZE "--out both --calibrate text.txt");
    double original = loss_of("run", "");
    assert_below(original, 2.5, "the loss of a model that has learned something");
    assert_near(loss_of("weights", ""), original, 0.003);
    assert_near(loss_of("both", ""), original, 0.01);

    /* Rows of 8 take the kernels for few rows, and a batch of them the libraries'. */
    assert_near(loss_of("weights", "--seq 8 --batch 1"), loss_of("weights", "--seq 8"), 1e-5);
    assert_near(loss_of("both", "--seq 8 --batch 1"), loss_of("both", "--seq 8"), 1e-4);
    assert_shell(0, "greedy='--prompt th --temperature 0 --max-new-tokens 4 --repetition-penalty 1.2'; " SAMPLE
                    "$greedy --from run >original && "
                    "for more in '' '--sampler padded' '--max-memory 200K'; do " SAMPLE
                    "$greedy --from weights $more | cmp - original || exit; done");
    assert_contains(shell_errors(), "4 on disk");
}

static float first_activation_scale(const char *momentum) {
    assert_shell(0, "rm -rf int8; " QUANTIZE "--out int8 --calibrate three.bin --no-shuffle --batch 1 --momentum %s",
                 momentum);
    AUTO(source_close) Source *source = NULL;
    assert_ok(source_open("int8", &source));
    AUTO(params_close) Params params = params_open(source_config(source));
    const Param *param = &params.list[PARAM_FIRST_BLOCK + BLOCK_QKV];
    AUTO_FREE void *record = memory_zeroed(int8_part(param, INT8_PARTS).offset, 1);
    assert_ok(source_read(source, param, record));
    return *int8_floats(param, record, INT8_ACTIVATION_SCALE);
}

/* Over three batches a, b, c the scale is m m a + m (1 - m) b + (1 - m) c, so three momenta predict a fourth. */
static void the_first_batch_sets_a_scale_and_momentum_moves_it(void **state) {
    (void)state;
    train_a_model();
    runs_write_shard("three.bin", 0, 3 * 16 + 1);
    double a = first_activation_scale("1"), c = first_activation_scale("0"),
           b = 4 * first_activation_scale("0.5") - a - 2 * c;
    assert_true(a > 0 && b > 0 && fabs(a / c - 1) > 1e-3);
    assert_near(first_activation_scale("0.9") / (0.81 * a + 0.09 * b + 0.1 * c), 1, 1e-5);
}

static void what_cannot_be_done_is_refused_and_nothing_is_overwritten(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--out run && " QUANTIZE "--out int8");
    assert_fails(1, "run is not empty", QUANTIZE "--out run");
    assert_fails(1, "quantized already", "ingot quantize --from int8 --out again");
    assert_fails(1, "cannot be trained", "ingot train --device cpu --data text.txt --init int8 --out again");
    assert_fails(1, "File too large", "ulimit -f 8; " QUANTIZE "--out cut");
    assert_shell(0, "test ! -e again && ! ls -d cut.* && test -z \"$(ls cut)\"");
    assert_fails(1, "quantization_config",
                 "sed -i 's/\"format\": 1/\"format\": 2/' int8/config.json; " SAMPLE "--from int8");
}

static void an_outlier_channel_costs_the_others_no_precision(void **state) {
    (void)state;
    enum { INPUTS = 32, OUTPUTS = 5, ROWS = 11 };
    const Param param = {"h.0.mlp.c_fc.weight", ROLE_MATRIX, INPUTS, OUTPUTS, .padded_rows = INPUTS};
    float weights[INPUTS][OUTPUTS], columns[INPUTS][2 * ROWS], peaks[INPUTS], expected[ROWS][OUTPUTS] = {0},
                                                                              out[ROWS][OUTPUTS], step = 0;
    for (int i = 0; i < INPUTS; i++) {
        peaks[i] = i == 3 ? 1000 : 1;
        for (int o = 0; o < OUTPUTS; o++) weights[i][o] = (random_unit(i, o) - 0.5F) / peaks[i];
        for (int row = 0; row < 2 * ROWS; row++) columns[i][row] = peaks[i] * (2 * random_unit(100 + i, row) - 1);
        for (int at = 0; at < ROWS * OUTPUTS; at++)
            expected[at / OUTPUTS][at % OUTPUTS] += columns[i][at / OUTPUTS] * weights[i][at % OUTPUTS];
    }
    AUTO_FREE void *record = memory_zeroed(int8_part(&param, INT8_PARTS).offset, 1);
    int8_quantize(&param, weights[0], peaks, record);
    float *scales = int8_floats(&param, record, INT8_INPUT_SCALE);
    for (int i = 0; i < INPUTS; i++) step = fmaxf(step, peaks[i] * scales[i] / INT8_LIMIT);

    AUTO(device_close) Device *cpu = NULL;
    assert_ok(device_open(DEVICE_CPU, &cpu));
    int8_t narrow[ROWS][INPUTS];
    View in =
        view_rows(view_transposed(host_view(columns, F32, INPUTS, 2 * ROWS)), 0, ROWS); /* transposed, with gaps */
    View a = host_view(narrow, I8, ROWS, INPUTS), a_scale = host_view(&step, F32, 1, 1);
    run_op(cpu, (Op){OP_SMOOTH, .out = a, .smooth = {in, host_view(scales, F32, 1, INPUTS), a_scale}});
    run_op(cpu, (Op){OP_MATMUL_INT8, .out = host_view(out, F32, ROWS, OUTPUTS),
                     .matmul = {a, view_transposed(host_view(record, I8, OUTPUTS, INPUTS)), .a_scale = a_scale,
                                .b_scale = host_view(int8_floats(&param, record, INT8_OUTPUT_SCALE), F32, 1, OUTPUTS),
                                .alpha = 1, .batch = 1}});
    assert_below(relative_error(out[0], expected[0], ROWS * OUTPUTS), 0.01, "the matmul");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        runs_test(a_quantized_model_keeps_its_loss_and_its_greedy_text),
        runs_test(the_first_batch_sets_a_scale_and_momentum_moves_it),
        runs_test(what_cannot_be_done_is_refused_and_nothing_is_overwritten),
        cmocka_unit_test(an_outlier_channel_costs_the_others_no_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
