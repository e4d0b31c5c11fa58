/* fp8 training as a pass. Matmuls need both operands contiguous along the summed side, so a tensor may need two
 * layouts; one op writes both, with the scale that earlier steps left. */
#include "base/memory.h"
#include "model/plan.h"

/* The formats end at 448 and 57,344. Gradients jump further from step to step, and have the range to spare. */
#define E4M3_LIMIT 224.0F
#define E5M2_LIMIT 4096.0F

/* A norm keeps FP8_MULTIPLE whole rows on chip to transpose them, and sm_89 gives a block 99 KB. */
enum { WIDEST_TRANSPOSING_NORM = 3072 };

/* A tensor that some op already casts. */
typedef struct {
    View source;
    int op;
} Cast;

typedef struct {
    Plan *plan;
    Cast *casts;
} Casting;

static bool same(View a, View b) {
    return a.buffer == b.buffer && a.offset == b.offset && a.rows == b.rows && a.cols == b.cols;
}

/* Before any step has been seen, weights and activations are taken to stay under 56, and a token's share of the mean
 * loss to have gradients under 900. The formats' range forgives the guess. */
static View new_scale(Plan *plan, DType format) {
    Fp8Scale scale = {.inverse = 1 / 8.0F, .limit = E4M3_LIMIT};
    if (format == E5M2)
        scale = (Fp8Scale){.inverse = 1 / (64 * (float)plan->request.tokens_per_step), .limit = E5M2_LIMIT};
    arrput(plan->scales, scale);
    return plan_space(plan, SPACE_SCALES, (arrlen(plan->scales) - 1) * sizeof scale, BYTES, 1, sizeof scale);
}

/* The op that has all of `source` in its registers, or a new one that reads it. */
static int find_caster(Plan *plan, View source) {
    for (int i = (int)arrlen(plan->ops) - 1; i >= 0; i--) {
        const Op *op = &plan->ops[i];
        if (op->kind == OP_MAP && !op->out.buffer && same(op->map.in, source)) return i; /* a bias gradient's sum */
        if (op->out.buffer != source.buffer) continue;
        bool casts =
            op->kind == OP_NORM || op->kind == OP_NORM_BACKWARD || op->kind == OP_MAP || op->kind == OP_CROSS_ENTROPY;
        if (casts && same(op->out, source)) return i;
        break;
    }
    plan_append(plan, (Op){OP_MAP, .map = {source}});
    return (int)arrlen(plan->ops) - 1;
}

static bool is_gradient(const Plan *plan, View source) {
    for (int i = (int)arrlen(plan->ops) - 1; i >= 0; i--) {
        const Op *op = &plan->ops[i];
        if (op->out.buffer == source.buffer)
            return op->kind == OP_CROSS_ENTROPY || op->kind == OP_NORM_BACKWARD || op->kind == OP_ATTENTION_BACKWARD ||
                   op->transform == MAP_GELU_BACKWARD;
    }
    return false;
}

static int caster_of(Casting *casting, View source, DType format) {
    EACH (cast, casting->casts)
        if (same(cast->source, source)) return cast->op;
    Cast cast = {source, find_caster(casting->plan, source)};
    casting->plan->ops[cast.op].scale = new_scale(casting->plan, format);
    arrput(casting->casts, cast);
    return cast.op;
}

/* Cross-entropy works a row at a time. */
static bool can_transpose(const Op *caster, View source) {
    return caster->kind == OP_MAP || (caster->kind != OP_CROSS_ENTROPY && source.cols <= WIDEST_TRANSPOSING_NORM);
}

/* An fp8 copy of `operand` whose rows are contiguous. */
static View cast_operand(Casting *casting, View operand, View *scale) {
    Plan *plan = casting->plan;
    bool transposed = view_is_transposed(operand);
    View source = transposed ? view_transposed(operand) : operand;
    DType format = is_gradient(plan, source) ? E5M2 : E4M3;
    int index = caster_of(casting, source, format);
    Op *caster = &plan->ops[index];
    *scale = caster->scale;

    bool direct = transposed && can_transpose(caster, source); /* otherwise that takes an op of its own */
    View *copy = direct ? &caster->fp8_transposed : &caster->fp8;
    if (!copy->buffer)
        *copy = plan_temporary(plan, format, direct ? source.cols : source.rows, direct ? source.rows : source.cols);
    if (direct || !transposed) return *copy;
    return plan_append(plan, (Op){OP_TRANSPOSE, .out = plan_temporary(plan, format, operand.rows, operand.cols),
                                  .transpose = {*copy}})
        ->out;
}

static void cast_matmul(Casting *casting, Op op) {
    op.matmul.a = cast_operand(casting, op.matmul.a, &op.matmul.a_scale);
    op.matmul.b = view_transposed(cast_operand(casting, view_transposed(op.matmul.b), &op.matmul.b_scale));
    if (op.transform != MAP_GELU) {
        plan_append(casting->plan, op);
        return;
    }
    /* cuBLASLt has no GELU that keeps its input and writes fp8, so a map does that. */
    Op gelu = op_split_gelu(&op);
    plan_append(casting->plan, op);
    plan_append(casting->plan, gelu);
}

/* A wide output that only matmuls read is no longer written. */
static void drop_unread_outputs(Plan *plan) {
    AUTO_FREE bool *read_later = memory_zeroed(SPACE_COUNT + arrlen(plan->temporaries), sizeof *read_later);
    for (int i = (int)arrlen(plan->ops) - 1; i >= 0; i--) {
        Op *op = &plan->ops[i];
        if (op->scale.buffer && !read_later[op->out.buffer]) op->out = (View){0};
        for (const View *view = op->views; view < op->views + OP_VIEWS; view++) read_later[view->buffer] = true;
    }
}

void fp8_cast_matmuls(Plan *plan) {
    AUTO_ARRAY Op *wide = plan->ops;
    Casting casting = {plan, NULL};
    plan->ops = NULL;
    /* Validation and sampling launch the forward too, so what it sees counts only once a backward keeps it. */
    plan->stage = STAGE_FORWARD, plan->block = 0;
    plan_append(plan, (Op){OP_SCALES, .action = SCALES_FORGET});
    EACH (op, wide) {
        if (op->kind == OP_GRAD_NORM) plan_append(plan, (Op){OP_SCALES, .action = SCALES_KEEP});
        plan->stage = op->stage, plan->block = op->block;
        if (op->linear)
            cast_matmul(&casting, *op);
        else
            plan_append(plan, *op);
    }
    plan_append(plan, (Op){OP_SCALES, .action = SCALES_RENEW});
    EACH (op, plan->ops)
        if (op->kind == OP_SCALES) op->out = view_dense(SPACE_SCALES, 0, BYTES, arrlen(plan->scales), sizeof(Fp8Scale));
    drop_unread_outputs(plan);
    arrfree(casting.casts);
}
