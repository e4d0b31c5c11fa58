/* The update of one rank's shard, as ops: take the gradient's norm and clip it, orthogonalise the block matrices'
 * momenta under Muon, then step. */
#include "base/memory.h"
#include "model/passes/passes.h"

/* Keller Jordan's quintic, which takes every singular value to about 1 in five rounds. */
enum { NEWTON_SCHULZ_ROUNDS = 5 };
static const float QUINTIC[] = {3.4445F, -4.7750F, 2.0315F};

/* One matrix for each layer, in a temporary. */
static View stack(Plan *plan, int layers, int64_t rows, int64_t cols) {
    View view = view_rows(plan_temporary(plan, plan->dtype, layers * rows, cols), 0, rows);
    view.batch_stride = rows * cols;
    return view;
}

/* out = alpha a b + beta addend, for each layer. */
static void stacked_matmul(Plan *plan, int layers, View out, float alpha, View a, View b, float beta, View addend) {
    Op op = op_matmul(out, a, b);
    op.matmul.addend = addend;
    op.matmul.alpha = alpha;
    op.matmul.beta = beta;
    op.matmul.batch = layers;
    plan_append(plan, op);
}

/* x <- q0 x + (q1 G + q2 G G) x, where G is the Gram matrix of x's shorter side. Both x and result are overwritten. */
static void orthogonalise(Plan *plan, int layers, View x, View result) {
    _Static_assert(NEWTON_SCHULZ_ROUNDS % 2, "the last round must write the result");
    bool wide = x.rows <= x.cols;
    int64_t side = smaller(x.rows, x.cols);
    View gram = stack(plan, layers, side, side), mixer = stack(plan, layers, side, side), next = result;
    for (int round = 1; round <= NEWTON_SCHULZ_ROUNDS; round++) {
        /* The result gets the root mean square of an AdamW step, 0.2, so that one rate serves every shape. */
        float size = round == NEWTON_SCHULZ_ROUNDS ? 0.2F * sqrtf((float)larger(x.rows, x.cols)) : 1;
        View lines = wide ? x : view_transposed(x), written = next;
        stacked_matmul(plan, layers, gram, 1, lines, view_transposed(lines), 0, (View){0});
        stacked_matmul(plan, layers, mixer, QUINTIC[2], gram, gram, QUINTIC[1], gram);
        stacked_matmul(plan, layers, next, size, wide ? mixer : x, wide ? x : mixer, size * QUINTIC[0], x);
        next = x;
        x = written;
    }
}

/* One of the matrices that lie side by side in a parameter, within a vector that holds the shard alone. The same matrix
 * of the following blocks lies at batch_stride. */
static View split_of(View vector, ParamShard shard, const Param *param, int64_t block_elements, int split) {
    View view = view_reshaped(view_cols(vector, param->offset - shard.first, 0), param->rows, param->cols);
    view.batch_stride = block_elements;
    return view_cols(view, split * param->cols / param->splits, param->cols / param->splits);
}

/* Muon's steps for the matrix at one slot, batched over the blocks in which it is the shard's. */
static void muon(Plan *plan, const Params *params, ParamShard shard, int slot, const UpdateOp *update) {
    const Param *first = NULL;
    int layers = 0;
    EACH (param, params->list) {
        if (!param->block || param->slot != slot || param->offset < shard.first || param->offset >= shard.end) continue;
        if (!first) first = param;
        layers++;
    }
    int64_t apart = param_shard_size(params_of_block(params, 1));
    for (int split = 0; first && split < first->splits; split++) {
        MomentumOp momentum = {.gradient = split_of(update->gradients, shard, first, apart, split),
                               .mean = split_of(update->mean, shard, first, apart, split),
                               .settings = update->settings,
                               .state = update->state,
                               .batch = layers};
        View ahead = stack(plan, layers, momentum.gradient.rows, momentum.gradient.cols);
        plan_append(plan, (Op){.kind = OP_MOMENTUM, .out = ahead, .momentum = momentum});
        orthogonalise(plan, layers, ahead, split_of(update->directions, shard, first, apart, split));
    }
}

void optimizer_append(Plan *plan, const Params *params) {
    plan->stage = STAGE_UPDATE;
    plan->block = 0;
    ParamShard shard = params_shard(params, plan->request.rank, (int)larger(plan->request.ranks, 1));
    int64_t size = param_shard_size(shard);
    View all = view_dense(SPACE_WEIGHTS, 0, plan->dtype, 1, params->elements);
    View weights = view_cols(all, shard.first, size);
    View master = plan->dtype == F32 ? weights : plan_claim(plan, SPACE_MASTER, F32, 1, size);
    View roles = plan_space(plan, SPACE_ROLES, 0, BYTES, 1, params->elements / ROLE_SPAN);
    plan->settings = plan_claim(plan, SPACE_IO, BYTES, 1, sizeof(UpdateSettings));
    UpdateOp update = {.rounded = plan->dtype == F32 ? (View){0} : weights,
                       .gradients = view_cols(plan_twin(plan, all, SPACE_GRADIENTS), shard.first, size),
                       .mean = plan_claim(plan, SPACE_MOMENT_1, F32, 1, size),
                       .square = plan_claim(plan, SPACE_MOMENT_2, F32, 1, size),
                       .roles = view_cols(roles, shard.first / ROLE_SPAN, size / ROLE_SPAN),
                       .settings = plan->settings,
                       .state = plan_space(plan, SPACE_UPDATE, 0, BYTES, 1, sizeof(UpdateState))};
    plan_append(plan, (Op){.kind = OP_GRAD_NORM, .grad_norm = {.gradients = update.gradients, .state = update.state}});
    plan_append(plan, (Op){.kind = OP_CLIP, .clip = {.settings = update.settings, .state = update.state}});
    if (plan->request.optimizer == OPTIMIZER_MUON) {
        update.directions = plan_claim(plan, SPACE_DIRECTIONS, plan->dtype, 1, size);
        EACH (param, params->list)
            if (param->block == 1 && role_is_block_matrix(param->role)) muon(plan, params, shard, param->slot, &update);
    }
    if (size) plan_append(plan, (Op){.kind = OP_UPDATE, .out = master, .update = update});
}
