/* Data parallelism as a pass. Each block's gradient is summed at the ranks that own it as soon as backward leaves the
 * block, beside the blocks that follow. Each rank then updates its shard, and hands the new weights out. */
#include "base/memory.h"
#include "model/plan.h"

static void add_collective(Plan *plan, View values, CollectiveKind how, int owner) {
    if (values.cols) plan_append(plan, (Op){OP_COLLECTIVE, .out = values, .collective = how, .owner = owner});
}

static void await(Plan *plan) { plan_append(plan, (Op){.kind = OP_AWAIT}); }

/* Parameters [first, end) of the table. */
static void sum_gradients(Plan *plan, const Params *params, int first, int end) {
    View all = view_dense(SPACE_GRADIENTS, 0, F32, 1, params->elements);
    int64_t from = params->list[first].offset, to = end < arrlen(params->list) ? params->list[end].offset : all.cols;
    for (int owner = 0; owner < plan->request.ranks; owner++) {
        ParamShard part = param_shard_within(params_shard(params, owner, plan->request.ranks), from, to);
        add_collective(plan, view_cols(all, part.first, param_shard_size(part)), REDUCE_SUM_FLOATS, owner);
    }
}

/* The tied table's gradient is final last. Every rank keeps the same fp8 scales, so that any one's can be saved. */
static void finish_backward(Plan *plan, const Params *params) {
    int count = (int)arrlen(params->list);
    int64_t scale_floats = (int64_t)(plan->bytes[SPACE_SCALES] / sizeof(float));
    sum_gradients(plan, params, count - 2, count);
    add_collective(plan, view_dense(SPACE_UPDATE, offsetof(UpdateState, loss_so_far), F32, 1, 1), ALL_REDUCE_SUM_FLOATS,
                   0);
    add_collective(plan, view_dense(SPACE_SCALES, 0, F32, 1, scale_floats), ALL_REDUCE_MAX_FLOATS, 0);
    sum_gradients(plan, params, 0, PARAM_FIRST_BLOCK);
    await(plan);
}

static void sum_squared_norms(Plan *plan) {
    add_collective(plan, view_dense(SPACE_UPDATE, offsetof(UpdateState, squared_norm), BYTES, 1, sizeof(double)),
                   ALL_REDUCE_SUM_DOUBLES, 0);
    await(plan);
}

static void hand_out_weights(Plan *plan, const Params *params) {
    int element = dtype_bytes(plan->dtype);
    for (int owner = 0; owner < plan->request.ranks; owner++) {
        ParamShard shard = params_shard(params, owner, plan->request.ranks);
        add_collective(plan,
                       view_dense(SPACE_WEIGHTS, shard.first * element, BYTES, 1, param_shard_size(shard) * element),
                       BROADCAST_BYTES, owner);
    }
    await(plan);
}

void parallel_add_collectives(Plan *plan, const Params *params) {
    AUTO_ARRAY Op *alone = plan->ops;
    plan->ops = NULL, plan->stage = STAGE_FORWARD;
    EACH (op, alone) {
        int first = PARAM_FIRST_BLOCK + (plan->block - 1) * BLOCK_PARAMS;
        if (plan->stage == STAGE_BACKWARD && plan->block && op->block != plan->block)
            sum_gradients(plan, params, first, first + BLOCK_PARAMS);
        if (plan->stage == STAGE_BACKWARD && op->stage != STAGE_BACKWARD) finish_backward(plan, params);
        plan->stage = op->stage, plan->block = op->block;
        if (op->kind == OP_CLIP) sum_squared_norms(plan);
        plan_append(plan, *op);
    }
    hand_out_weights(plan, params);
}
