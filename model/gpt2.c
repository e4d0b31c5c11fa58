/* GPT-2, described once. Nothing here computes: each function appends ops to a plan. */
#include "base/memory.h"
#include "model/plan.h"

/* All logits at (64, 1024) would take 6.6 GB, so the head works through the tokens in chunks. A CPU is content with
 * short ones; a GPU needs long ones to fill it, and pays for each with a pass over the table's gradient. */
enum { HEAD_CHUNK_FP32 = 1024, HEAD_CHUNK_BF16 = 8192 };

typedef struct {
    Plan *plan;
    const Config *config;
    const Params *params;
} Gpt2;

static View weight(const Gpt2 *gpt, int index) {
    const Param *param = &gpt->params->list[index];
    DType dtype = gpt->plan->dtype;
    return view_dense(SPACE_WEIGHTS, param->offset * dtype_bytes(dtype), dtype, param->padded_rows, param->cols);
}

static View activation(const Gpt2 *gpt, int64_t rows, int64_t cols) {
    return plan_temporary(gpt->plan, gpt->plan->dtype, rows, cols);
}

static View embed(const Gpt2 *gpt) {
    Plan *plan = gpt->plan;
    View places = plan->request.cached_tokens ? plan->places : (View){0};
    Op op = {OP_EMBED, .embed = {plan->tokens, places, weight(gpt, PARAM_TOKENS), weight(gpt, PARAM_POSITIONS)},
             .seq = plan->request.seq};
    op.out = activation(gpt, places.buffer ? places.rows : plan->tokens.rows, gpt->config->width);
    return plan_append(plan, op)->out;
}

static View norm(const Gpt2 *gpt, View x, int param) {
    Op op = {OP_NORM, .out = activation(gpt, x.rows, x.cols), .norm = {x, weight(gpt, param), weight(gpt, param + 1)},
             .epsilon = gpt->config->norm_epsilon};
    if (gpt->plan->request.tokens_per_step) op.norm.stats = plan_temporary(gpt->plan, F32, x.rows, 2);
    return plan_append(gpt->plan, op)->out;
}

static Op *linear(const Gpt2 *gpt, View x, int param, View residual) {
    View matrix = weight(gpt, param);
    return plan_append(gpt->plan, (Op){OP_MATMUL, .out = activation(gpt, x.rows, matrix.cols),
                                       .matmul = {x, matrix, residual, weight(gpt, param + 1)}, .alpha = 1,
                                       .beta = residual.buffer != NO_BUFFER, .linear = true});
}

static View with_gelu(const Gpt2 *gpt, Op *op) {
    op->transform = MAP_GELU;
    if (gpt->plan->request.tokens_per_step) op->matmul.before_gelu = activation(gpt, op->out.rows, op->out.cols);
    return op->out;
}

static View attention(const Gpt2 *gpt, View qkv) {
    Plan *plan = gpt->plan;
    int width = gpt->config->width, rows = plan->request.rows;
    Op op = {.out = activation(gpt, qkv.rows, width), .seq = plan->request.seq, .heads = gpt->config->heads};
    if (plan->request.cached_tokens) {
        op.kind = OP_CACHED_ATTENTION;
        op.cached.qkv = qkv, op.cached.places = plan->places;
        op.cached.cache = plan_claim(plan, SPACE_KV_CACHE, plan->dtype, (int64_t)rows * op.seq, 2 * width);
    } else {
        op.kind = OP_ATTENTION;
        op.attention.qkv = qkv, op.attention.log_sums = plan_temporary(plan, F32, (int64_t)rows * op.heads, op.seq);
    }
    return plan_append(plan, op)->out;
}

/* From tokens to the final hidden states, (N, C). */
static View forward(const Gpt2 *gpt) {
    const View none = {0};
    View x = embed(gpt);
    int block = PARAM_FIRST_BLOCK;
    for (int layer = 0; layer < gpt->config->layers; layer++, block += BLOCK_PARAMS) {
        gpt->plan->block = layer + 1;
        View qkv = linear(gpt, norm(gpt, x, block + BLOCK_NORM_1), block + BLOCK_QKV, none)->out;
        x = linear(gpt, attention(gpt, qkv), block + BLOCK_ATTENTION_OUT, x)->out;
        View inner = with_gelu(gpt, linear(gpt, norm(gpt, x, block + BLOCK_NORM_2), block + BLOCK_MLP_UP, none));
        x = linear(gpt, inner, block + BLOCK_MLP_DOWN, x)->out;
    }
    gpt->plan->block = 0;
    return norm(gpt, x, block);
}

/* The head is tied to the token table. */
static View logits(const Gpt2 *gpt, View hidden, DType dtype) {
    View table = weight(gpt, PARAM_TOKENS);
    Op op = {OP_MATMUL, .out = plan_temporary(gpt->plan, dtype, hidden.rows, table.rows),
             .matmul = {hidden, view_transposed(table)}, .alpha = 1, .linear = gpt->plan->stage == STAGE_BACKWARD};
    return plan_append(gpt->plan, op)->out;
}

/* The rows at the plan's places, which alone need logits. */
static View gather(const Gpt2 *gpt, View hidden) {
    View places = gpt->plan->places;
    return plan_append(gpt->plan,
                       (Op){OP_GATHER, .out = activation(gpt, places.rows, hidden.cols), .gather = {hidden, places}})
        ->out;
}

static void pick_head(const Gpt2 *gpt, View hidden) {
    Plan *plan = gpt->plan;
    const Request *request = &plan->request;
    if (!request->cached_tokens) hidden = gather(gpt, hidden);
    plan->streams = plan_claim(plan, SPACE_IO, BYTES, request->picks, sizeof(uint64_t));
    plan->picked = plan_claim(plan, SPACE_IO, I32, request->picks, 1);
    View scores = logits(gpt, hidden, F32);
    if (request->biased) {
        Op *head = &arrlast(plan->ops);
        head->matmul.addend = plan->logit_bias = plan_claim(plan, SPACE_IO, F32, scores.rows, scores.cols);
        head->beta = 1;
    }
    plan_append(plan, (Op){OP_PICK, .out = plan->picked, .pick = {scores, plan->tokens, plan->places, plan->streams},
                           .seq = request->seq, .vocab = gpt->config->vocab, .choice = request->choice});
}

/* Each token's loss and, given d_hidden, the gradients of `scale` times their sum, while a chunk's logits are there. */
static void loss_head(const Gpt2 *gpt, View hidden, View d_hidden, float scale) {
    Plan *plan = gpt->plan;
    View table = weight(gpt, PARAM_TOKENS);
    int64_t chunk = plan->dtype == F32 ? HEAD_CHUNK_FP32 : HEAD_CHUNK_BF16;
    if (!d_hidden.buffer) chunk /= 4; /* with no gradient to pass over, short chunks cost little */
    for (int64_t first = 0; first < hidden.rows; first += chunk) {
        int64_t count = smaller(chunk, hidden.rows - first);
        View part = view_rows(hidden, first, count), scores = logits(gpt, part, plan->dtype);
        Op *loss = plan_append(plan, (Op){OP_CROSS_ENTROPY,
                                          .cross_entropy = {scores, view_rows(plan->targets, first, count),
                                                            view_rows(plan->losses, first, count)},
                                          .vocab = gpt->config->vocab, .alpha = scale});
        if (!d_hidden.buffer) continue;
        View d_scores = loss->out = scores;
        plan_append(plan, (Op){OP_MATMUL, .out = view_rows(d_hidden, first, count), .matmul = {d_scores, table},
                               .alpha = 1, .linear = true});
        plan_accumulate(plan, plan_twin(plan, table, SPACE_GRADIENTS), view_transposed(d_scores), part);
    }
}

static void training(const Gpt2 *gpt, View hidden) {
    Plan *plan = gpt->plan;
    float scale = 1 / (float)plan->request.tokens_per_step;
    View d_hidden = activation(gpt, hidden.rows, hidden.cols);
    View state = plan_space(plan, SPACE_UPDATE, 0, BYTES, 1, sizeof(UpdateState));
    plan->stage = STAGE_BACKWARD;
    loss_head(gpt, hidden, d_hidden, scale);
    plan_append(plan, (Op){OP_ADD_LOSS, .add_loss = {plan->losses, state}, .alpha = scale});
    backward_append(plan, d_hidden);
    plan->stage = STAGE_UPDATE;
    optimizer_append(plan, gpt->params);
}

Plan gpt2_describe(const Config *config, const Params *params, DType dtype, const Request *request) {
    Plan plan = {.request = *request, .dtype = dtype, .stage = STAGE_FORWARD};
    Gpt2 gpt = {&plan, config, params};
    int64_t tokens = (int64_t)request->rows * request->seq,
            places = larger(request->cached_tokens, larger(request->picks, request->scored));
    plan_space(&plan, SPACE_WEIGHTS, 0, dtype, 1, params->elements);
    plan.tokens = plan_claim(&plan, request->cached_tokens ? SPACE_KV_CACHE : SPACE_IO, I32, tokens, 1);
    if (places) plan.places = plan_claim(&plan, SPACE_IO, I32, places, 1);
    if (request->losses || request->tokens_per_step) {
        plan.targets = plan_claim(&plan, SPACE_IO, I32, request->scored ? request->scored : tokens, 1);
        plan.losses = plan_claim(&plan, SPACE_IO, F32, plan.targets.rows, 1);
    }

    View hidden = forward(&gpt);
    /* A decode step is one executable, from a token to the next. */
    plan.stage = request->cached_tokens ? STAGE_FORWARD : STAGE_PICK;
    if (request->picks) pick_head(&gpt, hidden);
    plan.stage = STAGE_LOSS;
    if (request->losses) loss_head(&gpt, request->scored ? gather(&gpt, hidden) : hidden, (View){0}, 0);
    if (request->tokens_per_step) training(&gpt, hidden);
    return plan;
}
