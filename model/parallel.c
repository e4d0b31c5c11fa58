/* Data parallelism as a pass: each block's gradient is summed over the ranks as soon as backward leaves the block,
 * beside the blocks that follow. */
#include "base/memory.h"
#include "model/plan.h"

static void combine(Plan *plan, View values, Combination how) {
    plan_append(plan, (Op){OP_COMBINE, .out = values, .combination = how});
}

/* Parameters [first, end) of the table. */
static void sum_gradients(Plan *plan, const Params *params, int first, int end) {
    int64_t from = params->list[first].offset,
            to = end < arrlen(params->list) ? params->list[end].offset : params->elements;
    combine(plan, view_dense(SPACE_GRADIENTS, from * (int64_t)sizeof(float), F32, 1, to - from), SUM_OF_FLOATS);
}

/* The tied table's gradient is final last. Every rank keeps the same fp8 scales, so that any one's can be saved. */
static void finish_backward(Plan *plan, const Params *params) {
    int count = (int)arrlen(params->list);
    sum_gradients(plan, params, count - 2, count);
    combine(plan, view_dense(SPACE_UPDATE, offsetof(UpdateState, loss_so_far), F32, 1, 1), SUM_OF_FLOATS);
    if (plan->scales)
        combine(plan, view_dense(SPACE_SCALES, 0, F32, 1, (int64_t)(plan->bytes[SPACE_SCALES] / sizeof(float))),
                MOST_OF_FLOATS);
    sum_gradients(plan, params, 0, PARAM_FIRST_BLOCK);
    plan_append(plan, (Op){.kind = OP_AWAIT});
}

void parallel_combine(Plan *plan, const Params *params) {
    AUTO_ARRAY Op *alone = plan->ops;
    plan->ops = NULL, plan->stage = STAGE_FORWARD;
    EACH (op, alone) {
        int first = PARAM_FIRST_BLOCK + (plan->block - 1) * BLOCK_PARAMS;
        if (plan->stage == STAGE_BACKWARD && plan->block && op->block != plan->block)
            sum_gradients(plan, params, first, first + BLOCK_PARAMS);
        if (plan->stage == STAGE_BACKWARD && op->stage != STAGE_BACKWARD) finish_backward(plan, params);
        plan->stage = op->stage, plan->block = op->block;
        plan_append(plan, *op);
    }
}
