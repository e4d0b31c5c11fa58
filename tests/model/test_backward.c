/* The backward pass on graphs that are not GPT-2's. */
#include "model/passes/passes.h"
#include "tests/support/graphs.h"

static double loss_of(Tangle *tangle) {
    Compiled *compiled = &tangle->compiled;
    int64_t count = tangle->output.rows * tangle->output.cols;
    AUTO_FREE float *output = memory_zeroed(count, sizeof *output);
    assert_ok(model_run(&compiled->model, &compiled->plan, STAGE_FORWARD));
    assert_ok(model_read(&compiled->model, &compiled->plan, tangle->output, output));
    double loss = 0;
    for (int64_t i = 0; i < count; i++) loss += (double)output[i] * tangle->direction[i];
    return loss;
}

static float *gradients_of_tangle(Tangle *tangle) {
    assert_ok(model_learn(&tangle->compiled.model, &tangle->compiled.plan, tangle->tokens, tangle->tokens));
    return compiled_export(&tangle->compiled, SPACE_GRADIENTS);
}

static void every_gradient_matches_finite_differences(void **state) {
    (void)state;
    const float step = 0x1p-7F;
    AUTO(tangle_close) Tangle tangle = {0};
    tangle_open(&tangle, (Machine){.device = DEVICE_CPU}, false);
    AUTO_FREE float *gradients = gradients_of_tangle(&tangle);
    float *weights = tangle.compiled.model.spaces[SPACE_WEIGHTS];
    int params_with_gradients = 0;
    EACH (param, tangle.compiled.model.params.list) {
        int64_t count = param->rows * param->cols;
        AUTO_FREE float *slopes = memory_zeroed(count, sizeof *slopes);
        bool has_gradient = false;
        for (int64_t i = 0; i < count; i++) {
            float *weight = &weights[param->offset + i], original = *weight;
            *weight = original + step;
            double above = loss_of(&tangle);
            *weight = original - step;
            slopes[i] = (float)((above - loss_of(&tangle)) / (2 * step));
            *weight = original;
            has_gradient |= slopes[i] != 0;
        }
        assert_below(relative_error(gradients + param->offset, slopes, count), 2e-3, param->name);
        params_with_gradients += has_gradient;
    }
    assert_int_equal(params_with_gradients, 10);
}

static void recomputing_changes_no_bit_of_any_graphs_gradient(void **state) {
    (void)state;
    AUTO(tangle_close) Tangle kept = {0}, recomputed = {0};
    tangle_open(&kept, (Machine){.device = DEVICE_CPU}, false);
    tangle_open(&recomputed, (Machine){.device = DEVICE_CPU}, true);
    assert_true(arrlen(recomputed.compiled.plan.ops) > arrlen(kept.compiled.plan.ops));
    AUTO_FREE float *expected = gradients_of_tangle(&kept), *actual = gradients_of_tangle(&recomputed);
    assert_memory_equal(actual, expected, kept.compiled.model.bytes[SPACE_GRADIENTS]);
}

static void an_op_or_a_form_with_no_rule_is_refused(void **state) {
    (void)state;
    for (int form = 0; form < 3; form++) {
        AUTO(plan_close) Plan plan = {.dtype = F32};
        View in = plan_temporary(&plan, F32, 4, 4), out = plan_temporary(&plan, F32, 2, 4);
        View weight = view_dense(SPACE_WEIGHTS, 0, F32, 4, 4);
        Op ops[] = {{OP_GATHER, .out = out, .gather = {.in = in}},
                    op_matmul(out, view_rows(in, 0, 2), weight),
                    op_matmul(out, view_rows(weight, 0, 2), weight)};
        ops[2].matmul.gelu = true;
        const char *const messages[] = {"gather: it has no backward rule", "a must be a whole temporary",
                                        "GELU must keep its input"};
        plan_append(&plan, ops[form]);
        assert_refused(backward_append(&plan, out, plan_temporary(&plan, F32, 2, 4)), messages[form]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_gradient_matches_finite_differences),
        cmocka_unit_test(recomputing_changes_no_bit_of_any_graphs_gradient),
        cmocka_unit_test(an_op_or_a_form_with_no_rule_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
