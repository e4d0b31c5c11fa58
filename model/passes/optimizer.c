/* The update of one rank's shard, as ops: measure the gradient, orthogonalise the block matrices' momenta under Muon,
 * then step. */
#include "base/memory.h"
#include "model/plan.h"

/* Keller Jordan's quintic, which takes every singular value to about 1 in five rounds. */
enum { NEWTON_SCHULZ_ROUNDS = 5 };
static const float QUINTIC[] = {3.4445F, -4.7750F, 2.0315F};

/* One matrix for each layer, in a temporary. */
static View stack(Plan *plan, int layers, int64_t rows, int64_t cols) {
    View view = view_rows(plan_temporary(plan, plan->dtype, layers * rows, cols), 0, rows);
    view.batch_stride = rows * cols;
    return view;
}

static void stacked_matmul(Plan *plan, int layers, View out, float alpha, View a, View b, float beta, View addend) {
    plan_append(plan,
                (Op){OP_MATMUL, .out = out, .matmul = {a, b, addend}, .batch = layers, .alpha = alpha, .beta = beta});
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
        next = x, x = written;
    }
}

/* Part `part` of `parts` of a matrix, in a shard's vector; the next layers' follow at batch_stride. */
static View matrices(View shared, ParamShard shard, const Param *param, int64_t block_elements, int part, int parts) {
    View view = view_reshaped(view_cols(shared, param->offset - shard.first, 0), param->rows, param->cols);
    view.batch_stride = block_elements;
    return view_cols(view, part * param->cols / parts, param->cols / parts);
}

/* One of a block's parameters, in all the layers where it is the shard's. */
static void muon(Plan *plan, const Params *params, ParamShard shard, int index, const Op *update) {
    const Param *block = &params->list[PARAM_FIRST_BLOCK], *first = NULL;
    int layers = 0, parts = index == BLOCK_QKV ? 3 : 1;
    for (const Param *param = block + index; param <= &arrlast(params->list); param += BLOCK_PARAMS)
        if (role_is_block_matrix(param->role) && param->offset >= shard.first && param->offset < shard.end && !layers++)
            first = param;
    int64_t apart = block[BLOCK_PARAMS].offset - block->offset;
    for (int part = 0; first && part < parts; part++) {
        View gradient = matrices(update->update.gradients, shard, first, apart, part, parts);
        View mean = matrices(update->update.mean, shard, first, apart, part, parts);
        View ahead = stack(plan, layers, gradient.rows, gradient.cols);
        plan_append(plan, (Op){OP_MOMENTUM, .out = ahead,
                               .momentum = {gradient, mean, plan->settings, update->update.state}, .batch = layers});
        orthogonalise(plan, layers, ahead, matrices(update->update.directions, shard, first, apart, part, parts));
    }
}

void optimizer_append(Plan *plan, const Params *params) {
    ParamShard shard = params_shard(params, plan->request.rank, (int)larger(plan->request.ranks, 1));
    int64_t size = param_shard_size(shard);
    View all = view_dense(SPACE_WEIGHTS, 0, plan->dtype, 1, params->elements),
         weights = view_cols(all, shard.first, size);
    View roles = plan_space(plan, SPACE_ROLES, 0, BYTES, 1, params->elements / ROLE_SPAN);
    plan->settings = plan_claim(plan, SPACE_IO, BYTES, 1, sizeof(UpdateSettings));
    Op op = {OP_UPDATE, .out = plan->dtype == F32 ? weights : plan_claim(plan, SPACE_MASTER, F32, 1, size),
             .update = {.rounded = plan->dtype == F32 ? (View){0} : weights,
                        .gradients = view_cols(plan_twin(plan, all, SPACE_GRADIENTS), shard.first, size),
                        .mean = plan_claim(plan, SPACE_MOMENT_1, F32, 1, size),
                        .square = plan_claim(plan, SPACE_MOMENT_2, F32, 1, size),
                        .roles = view_cols(roles, shard.first / ROLE_SPAN, size / ROLE_SPAN),
                        .settings = plan->settings,
                        .state = plan_space(plan, SPACE_UPDATE, 0, BYTES, 1, sizeof(UpdateState))}};
    plan_append(plan, (Op){OP_GRAD_NORM, .grad_norm = {op.update.gradients, op.update.state}});
    plan_append(plan, (Op){OP_CLIP, .clip = {plan->settings, op.update.state}});
    if (plan->request.optimizer == OPTIMIZER_MUON) {
        op.update.directions = plan_claim(plan, SPACE_DIRECTIONS, plan->dtype, 1, size);
        for (int index = 0; index < BLOCK_PARAMS; index++) muon(plan, params, shard, index, &op);
    }
    if (size) plan_append(plan, op);
}
