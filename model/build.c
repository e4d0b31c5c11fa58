#include "model/build.h"

#include "model/gpt2.h"
#include "model/passes/passes.h"

static Status cast_to_fp8(const Config *config, Plan *plan) {
    if (plan->tokens.rows % FP8_MULTIPLE || config->width % FP8_MULTIPLE || config->inner % FP8_MULTIPLE)
        return fail("--precision fp8 needs the width and batch x seq to be multiples of %d", FP8_MULTIPLE);
    fp8_cast_matmuls(plan);
    return plan_check(plan, "the fp8 pass");
}

static Status add_training(const Params *params, View hidden, View d_hidden, Plan *plan) {
    TRY(backward_append(plan, hidden, d_hidden));
    TRY(plan_check(plan, "the backward pass"));
    optimizer_append(plan, params);
    return plan_check(plan, "the optimizer pass");
}

Status plan_build(const Config *config, const Params *params, Precision precision, const Offload *offload,
                  const Request *request, Plan *plan) {
    bool trains = request->tokens_per_step;
    *plan = (Plan){.request = *request, .dtype = precision_compute_type(precision)};
    if (config->quantization && trains) return fail("a quantized model cannot be trained; start from its original");
    FinalHidden hidden = gpt2_describe(config, params, plan);
    TRY(plan_check(plan, "its description"));
    if (trains) TRY(add_training(params, hidden.values, hidden.gradient, plan));
    if (config->quantization) {
        int8_quantize_matmuls(plan, config, params);
        TRY(plan_check(plan, "the int8 pass"));
    }
    if (offload) {
        offload_rewrite(offload, plan);
        TRY(plan_check(plan, "the offload pass"));
    }
    if (trains && precision == PRECISION_FP8) TRY(cast_to_fp8(config, plan));
    if (trains && request->ranks > 1) {
        parallel_add_collectives(plan, params);
        TRY(plan_check(plan, "the parallel pass"));
    }
    arena_lay_out(plan);
    return OK;
}
