/* Points a plan at a quantized model's records. */
#include "model/int8.h"

#include "base/memory.h"
#include "model/passes/passes.h"

/* The parameter that a view starts at, if that is kept as an int8 record. */
static const Param *record_of(const Plan *plan, const Params *params, View weight) {
    EACH (param, params->list)
        if (param->quantizes && weight.buffer == SPACE_WEIGHTS &&
            weight.offset == param->offset * dtype_bytes(plan->dtype))
            return param;
    return NULL;
}

static View part_view(const Plan *plan, const Param *param, Int8Part which) {
    Param part = int8_part(param, which);
    int64_t offset = param->offset * dtype_bytes(plan->dtype) + part.offset;
    if (which == INT8_OUTPUT_SCALE) part.cols = int8_part(param, INT8_VALUES).padded_rows;
    return view_dense(SPACE_WEIGHTS, offset, which == INT8_VALUES ? I8 : F32, part.padded_rows, part.cols);
}

/* A matmul with a token table is the head, whose input is not quantized. The table's offsets add the same amount to all
 * of a row's logits, which a loss does not see, so they are applied only where a token is picked. */
static void quantize_matmul(Plan *plan, const Param *param, bool quantizes_activations, Op op) {
    View in = op.matmul.a;
    SmoothOp smooth = {.in = in, .scales = part_view(plan, param, INT8_INPUT_SCALE)};
    if (quantizes_activations && !int8_is_table(param)) smooth.step = part_view(plan, param, INT8_ACTIVATION_SCALE);
    if (int8_is_table(param) && op.stage != STAGE_LOSS) {
        smooth.offsets = part_view(plan, param, INT8_INPUT_OFFSET);
        smooth.row_offsets = plan_temporary(plan, F32, in.rows, 1);
    }
    View smoothed = plan_temporary(plan, smooth.step.buffer ? I8 : in.dtype, in.rows, in.cols);
    plan_append(plan, (Op){.kind = OP_SMOOTH, .out = smoothed, .smooth = smooth});

    op.kind = OP_MATMUL_INT8;
    op.matmul.a = smoothed;
    op.matmul.a_scale = smooth.step;
    op.matmul.row_offsets = smooth.row_offsets;
    op.matmul.b = view_transposed(part_view(plan, param, INT8_VALUES));
    op.matmul.b_scale = part_view(plan, param, INT8_OUTPUT_SCALE);
    plan_append(plan, op);
}

static void quantize_embedding(Plan *plan, const Param *table, Op op) {
    op.embed.token_table = part_view(plan, table, INT8_VALUES);
    op.embed.token_scales = part_view(plan, table, INT8_OUTPUT_SCALE);
    op.embed.channel_scales = part_view(plan, table, INT8_INPUT_SCALE);
    op.embed.channel_offsets = part_view(plan, table, INT8_INPUT_OFFSET);
    plan_append(plan, op);
}

void int8_quantize_matmuls(Plan *plan, const Config *config, const Params *params) {
    AUTO_ARRAY Op *unquantized = plan_restart(plan);
    EACH (op, unquantized) {
        plan_move_to(plan, op);
        const Param *table = op->kind == OP_EMBED ? record_of(plan, params, op->embed.token_table) : NULL;
        const Param *matrix = op->kind == OP_MATMUL ? record_of(plan, params, op->matmul.b) : NULL;
        if (table)
            quantize_embedding(plan, table, *op);
        else if (matrix)
            quantize_matmul(plan, matrix, config->quantization == QUANTIZED_ACTIVATIONS, *op);
        else
            plan_append(plan, *op);
    }
}
