/* Data parallelism as a pass. Each block's gradient is reduced to the ranks that own it as soon as backward leaves the
 * block, while the next blocks compute. Each rank then updates its shard, and broadcasts the new weights. */
#include "base/memory.h"
#include "model/passes/passes.h"

static void add_collective(Plan *plan, View values, CollectiveKind kind, int owner) {
    if (values.cols)
        plan_append(plan, (Op){.kind = OP_COLLECTIVE, .out = values, .collective = {.kind = kind, .owner = owner}});
}

static void await(Plan *plan) { plan_append(plan, (Op){.kind = OP_AWAIT}); }

static void reduce_gradients(Plan *plan, const Params *params, ParamShard span) {
    View all = view_dense(SPACE_GRADIENTS, 0, F32, 1, params->elements);
    for (int owner = 0; owner < plan->request.ranks; owner++) {
        ParamShard part = param_shard_within(params_shard(params, owner, plan->request.ranks), span.first, span.end);
        add_collective(plan, view_cols(all, part.first, param_shard_size(part)), REDUCE_SUM_FLOATS, owner);
    }
}

/* The parameters outside the blocks are reduced last, since a tied table's gradient is final only then. Every rank
 * keeps the same fp8 scales, so that any rank's can be saved. */
static void finish_backward(Plan *plan, const Params *params) {
    ParamShard blocks = params_of_all_blocks(params);
    View loss = view_dense(SPACE_UPDATE, offsetof(UpdateState, loss_so_far), F32, 1, 1);
    View scales = view_dense(SPACE_SCALES, 0, F32, 1, (int64_t)(plan->bytes[SPACE_SCALES] / sizeof(float)));
    reduce_gradients(plan, params, (ParamShard){.first = blocks.end, .end = params->elements});
    add_collective(plan, loss, ALL_REDUCE_SUM_FLOATS, 0);
    add_collective(plan, scales, ALL_REDUCE_MAX_FLOATS, 0);
    reduce_gradients(plan, params, (ParamShard){.first = 0, .end = blocks.first});
    await(plan);
}

static void all_reduce_squared_norm(Plan *plan) {
    View squared_norm = view_dense(SPACE_UPDATE, offsetof(UpdateState, squared_norm), BYTES, 1, sizeof(double));
    add_collective(plan, squared_norm, ALL_REDUCE_SUM_DOUBLES, 0);
    await(plan);
}

static void broadcast_weights(Plan *plan, const Params *params) {
    int element = dtype_bytes(plan->dtype);
    for (int owner = 0; owner < plan->request.ranks; owner++) {
        ParamShard shard = params_shard(params, owner, plan->request.ranks);
        View weights = view_dense(SPACE_WEIGHTS, shard.first * element, BYTES, 1, param_shard_size(shard) * element);
        add_collective(plan, weights, BROADCAST_BYTES, owner);
    }
    await(plan);
}

void parallel_add_collectives(Plan *plan, const Params *params) {
    AUTO_ARRAY Op *alone = plan_restart(plan);
    EACH (op, alone) {
        if (plan->stage == STAGE_BACKWARD && plan->block && op->block != plan->block)
            reduce_gradients(plan, params, params_of_block(params, plan->block));
        if (plan->stage == STAGE_BACKWARD && op->stage != STAGE_BACKWARD) finish_backward(plan, params);
        plan_move_to(plan, op);
        if (op->kind == OP_CLIP) all_reduce_squared_norm(plan);
        plan_append(plan, *op);
    }
    broadcast_weights(plan, params);
}
