#include "tests/support/graphs.h"

#include "model/passes/passes.h"

static const Config SIZES = {
    .vocab = 11, .context = TANGLE_SEQ, .layers = 1, .heads = 2, .width = 8, .inner = 24, .norm_epsilon = 1e-5F};

static View weight(const Compiled *compiled, int index) {
    const Param *param = &compiled->model.params.list[index];
    DType dtype = compiled->plan.dtype;
    return view_dense(SPACE_WEIGHTS, param->offset * dtype_bytes(dtype), dtype, param->padded_rows, param->cols);
}

static View block_weight(const Compiled *compiled, int slot) { return weight(compiled, PARAM_FIRST_BLOCK + slot); }

static View append(Plan *plan, Op op, int64_t cols) {
    op.out = plan_temporary(plan, plan->dtype, TANGLE_TOKENS, cols);
    return plan_append(plan, op)->out;
}

static View matmul(Plan *plan, MatmulOp matmul) {
    matmul.batch = 1;
    if (matmul.gelu) matmul.before_gelu = plan_temporary(plan, plan->dtype, TANGLE_TOKENS, matmul.b.cols);
    return append(plan, (Op){OP_MATMUL, .matmul = matmul}, matmul.b.cols);
}

static View attention(Plan *plan, View qkv, int heads) {
    View log_sums = plan_temporary(plan, F32, TANGLE_ROWS * heads, TANGLE_SEQ);
    return append(plan, (Op){OP_ATTENTION, .attention = {qkv, log_sums, .seq = TANGLE_SEQ, .heads = heads}},
                  SIZES.width);
}

static View describe(Compiled *c) {
    Plan *plan = &c->plan;
    View square = block_weight(c, BLOCK_ATTENTION_OUT), up = block_weight(c, BLOCK_MLP_UP);
    EmbedOp embed = {plan->tokens, .token_table = weight(c, PARAM_TOKENS), .position_table = weight(c, PARAM_POSITIONS),
                     .seq = TANGLE_SEQ};
    View x = append(plan, (Op){OP_EMBED, .embed = embed}, SIZES.width);

    plan->block = 1;
    NormOp norm = {x, block_weight(c, BLOCK_NORM_1), block_weight(c, BLOCK_NORM_1 + 1),
                   plan_temporary(plan, F32, TANGLE_TOKENS, 2), .epsilon = SIZES.norm_epsilon};
    View h = append(plan, (Op){OP_NORM, .norm = norm}, SIZES.width);
    View qkv =
        matmul(plan, (MatmulOp){h, block_weight(c, BLOCK_QKV), .bias = block_weight(c, BLOCK_QKV + 1), .alpha = 1});
    View one_head = attention(plan, qkv, 1), two_heads = attention(plan, qkv, 2);
    matmul(plan, (MatmulOp){h, up, .bias = block_weight(c, BLOCK_MLP_UP + 1), .alpha = 1}); /* which nothing reads */
    View u = matmul(plan, (MatmulOp){h, square, one_head, .alpha = 1, .beta = 1, .gelu = true});

    plan->block = 2;
    View inner = matmul(plan, (MatmulOp){h, up, .alpha = 1, .gelu = true});
    View v = matmul(plan, (MatmulOp){inner, block_weight(c, BLOCK_MLP_DOWN), u, .alpha = 0.5F, .beta = 0.7F});
    View w = matmul(plan, (MatmulOp){two_heads, view_transposed(square), u, block_weight(c, BLOCK_ATTENTION_OUT + 1),
                                     .alpha = 1, .beta = 1});

    plan->block = 3;
    View scores = matmul(plan, (MatmulOp){v, view_transposed(w), .alpha = 0.3F});
    return matmul(plan, (MatmulOp){scores, x, x, .alpha = 1, .beta = 1});
}

static Status read_lively(void *context, const Param *param, float *values) {
    (void)context;
    for (int64_t i = 0; i < param->rows * param->cols; i++)
        values[i] = (float)(param->role == ROLE_GAIN) + random_unit(param->offset, i) - 0.5F;
    return OK;
}

void tangle_open(Tangle *tangle, Machine machine, bool recompute) {
    Model *model = &tangle->compiled.model;
    Plan *plan = &tangle->compiled.plan;
    assert_ok(model_open(model, &SIZES, &machine));
    *plan = (Plan){.request.recompute = recompute, .dtype = model_compute_type(model)};
    plan_twin(plan, plan_space(plan, SPACE_WEIGHTS, 0, plan->dtype, 1, model->params.elements), SPACE_GRADIENTS);
    plan->tokens = plan_claim(plan, SPACE_IO, I32, TANGLE_TOKENS, 1);
    plan->targets = plan_claim(plan, SPACE_IO, I32, TANGLE_TOKENS, 1);
    tangle->d_output = plan_claim(plan, SPACE_IO, plan->dtype, TANGLE_TOKENS, SIZES.width);
    tangle->output = describe(&tangle->compiled);
    assert_ok(backward_append(plan, tangle->output, tangle->d_output));
    assert_ok(plan_check(plan, "the backward pass"));

    assert_ok(model_prepare(model, plan));
    memcpy(model->bytes, plan->bytes, sizeof model->bytes);
    assert_ok(model_allocate(model));
    assert_ok(model_bind(model, plan));
    assert_ok(model_fill(model, SPACE_WEIGHTS, read_lively, NULL));

    enum { COUNT = TANGLE_TOKENS * 8 };
    uint16_t rounded[COUNT];
    tangle->tokens = random_tokens(TANGLE_TOKENS, SIZES.vocab, 1);
    tangle->direction = memory_zeroed(COUNT, sizeof(float));
    for (int i = 0; i < COUNT; i++) tangle->direction[i] = random_unit(7, i) - 0.5F;
    bf16_from_floats(tangle->direction, COUNT, rounded);
    assert_ok(model_write(model, plan, tangle->d_output, plan->dtype == F32 ? (void *)tangle->direction : rounded));
    assert_ok(model_write(model, plan, plan->tokens, tangle->tokens));
}

void tangle_close(Tangle *tangle) {
    compiled_close(&tangle->compiled);
    free(tangle->tokens);
    free(tangle->direction);
}
