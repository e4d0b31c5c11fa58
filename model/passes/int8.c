/* Points a plan at a quantized model's records. */
#include "model/int8.h"

#include "base/memory.h"
#include "model/plan.h"

static const Param *param_of(const Plan *plan, const Params *params, View weight) {
    EACH (param, params->list)
        if (weight.buffer == SPACE_WEIGHTS && weight.offset == param->offset * dtype_bytes(plan->dtype)) return param;
    return NULL;
}

static View part_view(const Plan *plan, const Param *param, Int8Part which) {
    Param part = int8_part(param, which);
    int64_t offset = param->offset * dtype_bytes(plan->dtype) + part.offset;
    if (which == INT8_OUTPUT_SCALE) part.cols = int8_part(param, INT8_VALUES).padded_rows;
    return view_dense(SPACE_WEIGHTS, offset, which == INT8_VALUES ? I8 : F32, part.padded_rows, part.cols);
}

/* The head's input stays wide. Its offsets add the same to each of a row's logits, which the loss doesn't see. */
static void quantize_matmul(Plan *plan, const Param *param, bool activations, Op op) {
    View in = op.matmul.a;
    Op smooth = {OP_SMOOTH, .smooth = {in, part_view(plan, param, INT8_INPUT_SCALE)}};
    if (activations && !int8_is_table(param))
        smooth.smooth.step = op.matmul.a_scale = part_view(plan, param, INT8_ACTIVATION_SCALE);
    if (int8_is_table(param) && op.stage != STAGE_LOSS) {
        smooth.smooth.offsets = part_view(plan, param, INT8_INPUT_OFFSET);
        smooth.smooth.row_offsets = op.matmul.row_offsets = plan_temporary(plan, F32, in.rows, 1);
    }
    smooth.out = op.matmul.a = plan_temporary(plan, smooth.smooth.step.buffer ? I8 : in.dtype, in.rows, in.cols);
    op.kind = OP_MATMUL_INT8;
    op.matmul.b = view_transposed(part_view(plan, param, INT8_VALUES));
    op.matmul.b_scale = part_view(plan, param, INT8_OUTPUT_SCALE);
    plan_append(plan, smooth);
    plan_append(plan, op);
}

void int8_quantize_matmuls(Plan *plan, const Config *config, const Params *params) {
    AUTO_ARRAY Op *wide = plan->ops;
    const Param *table = &params->list[PARAM_TOKENS];
    plan->ops = NULL;
    EACH (op, wide) {
        plan->stage = op->stage, plan->block = op->block;
        if (op->kind == OP_EMBED) {
            op->embed.token_table = part_view(plan, table, INT8_VALUES);
            op->embed.token_scales = part_view(plan, table, INT8_OUTPUT_SCALE);
            op->embed.channel_scales = part_view(plan, table, INT8_INPUT_SCALE);
            op->embed.channel_offsets = part_view(plan, table, INT8_INPUT_OFFSET);
        }
        const Param *param = op->kind == OP_MATMUL ? param_of(plan, params, op->matmul.b) : NULL;
        if (param)
            quantize_matmul(plan, param, config->quantization == QUANTIZED_ACTIVATIONS, *op);
        else
            plan_append(plan, *op);
    }
}
