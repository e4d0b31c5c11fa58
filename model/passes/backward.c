/* Backward is a reverse walk over the forward ops, with one rule for each kind. */
#include "base/memory.h"
#include "model/plan.h"

typedef struct {
    View gradient; /* of this temporary, once a later op has contributed to it */
    int original;  /* of a recomputed temporary: the buffer that it stands in for */
} Entry;

typedef struct {
    Plan *plan;
    Entry *entries; /* growable array, by buffer */
} Walk;

static Entry *entry(Walk *walk, int buffer) {
    while (arrlen(walk->entries) <= buffer) arrput(walk->entries, (Entry){0});
    return &walk->entries[buffer];
}

static View *gradient(Walk *walk, View view) {
    int original = entry(walk, view.buffer)->original;
    return &entry(walk, original ? original : view.buffer)->gradient;
}

static View new_gradient(Walk *walk, View view) {
    return *gradient(walk, view) = plan_temporary(walk->plan, view.dtype, view.rows, view.cols);
}

static View weight_gradient(const Walk *walk, View weight) { return plan_twin(walk->plan, weight, SPACE_GRADIENTS); }

/* A bias's gradient is summed by the op that made d_out, where that op can, to save a pass over it. */
static void sum_bias_gradient(Plan *plan, View d_out, View d_bias) {
    Op *maker = &arrlast(plan->ops);
    while (maker->out.buffer != d_out.buffer) maker--;
    if (maker->kind == OP_NORM_BACKWARD)
        maker->norm_backward.column_sums = d_bias;
    else if (maker->kind == OP_MAP)
        maker->map.column_sums = d_bias;
    else
        plan_append(plan, (Op){OP_MAP, .map = {d_out, .column_sums = d_bias}});
}

static void matmul_rule(Walk *walk, const Op *op) {
    Plan *plan = walk->plan;
    View d_out = *gradient(walk, op->out), in = op->matmul.a, matrix = op->matmul.b;
    if (op->transform == MAP_GELU) /* in place, since nothing else reads the gradient after GELU */
        plan_append(plan,
                    (Op){OP_MAP, .out = d_out, .map = {d_out, op->matmul.before_gelu}, .transform = MAP_GELU_BACKWARD});
    if (op->matmul.addend.buffer) *gradient(walk, op->matmul.addend) = d_out;
    sum_bias_gradient(plan, d_out, weight_gradient(walk, op->matmul.bias));
    plan_accumulate(plan, weight_gradient(walk, matrix), view_transposed(in), d_out);
    plan_append(plan, (Op){OP_MATMUL, .out = new_gradient(walk, in), .matmul = {d_out, view_transposed(matrix)},
                           .alpha = 1, .linear = true});
}

static void norm_rule(Walk *walk, const Op *op) {
    View d_out = *gradient(walk, op->out), d_residual = *gradient(walk, op->norm.in);
    View d_gain = weight_gradient(walk, op->norm.gain), d_bias = weight_gradient(walk, op->norm.bias);
    plan_append(walk->plan,
                (Op){OP_NORM_BACKWARD, .out = new_gradient(walk, op->norm.in),
                     .norm_backward = {op->norm.in, op->norm.gain, op->norm.stats, d_out, d_residual, d_gain, d_bias},
                     .epsilon = op->epsilon});
}

static void attention_rule(Walk *walk, const Op *op) {
    View d_out = *gradient(walk, op->out);
    plan_append(walk->plan, (Op){OP_ATTENTION_BACKWARD, .out = new_gradient(walk, op->attention.qkv),
                                 .attention_backward = {op->attention.qkv, op->attention.log_sums, op->out, d_out},
                                 .seq = op->seq, .heads = op->heads});
}

static void embed_rule(Walk *walk, const Op *op) {
    Plan *plan = walk->plan;
    View d_out = *gradient(walk, op->out), d_table = weight_gradient(walk, op->embed.token_table);
    plan->token_order = plan_claim(plan, SPACE_IO, I32, d_out.rows, 1);
    plan->token_starts = plan_claim(plan, SPACE_IO, I32, d_table.rows + 1, 1);
    plan_append(plan, (Op){OP_EMBED_BACKWARD, .out = d_table,
                           .embed_backward = {d_out, plan->token_order, plan->token_starts}});

    int64_t sequence = op->seq * d_out.cols; /* the positions' gradient is the sum of whole sequences */
    View d_positions = view_reshaped(weight_gradient(walk, op->embed.position_table), 1, sequence);
    plan_append(
        plan, (Op){OP_MAP, .map = {view_reshaped(d_out, d_out.rows / op->seq, sequence), .column_sums = d_positions}});
}

static void apply_rule(Walk *walk, Op op) { /* by value, since appending moves the list */
    static void (*const rules[OP_KINDS])(Walk *, const Op *) = {
        [OP_EMBED] = embed_rule, [OP_NORM] = norm_rule, [OP_MATMUL] = matmul_rule, [OP_ATTENTION] = attention_rule};
    rules[op.kind](walk, &op);
}

/* Copies forward ops [first, end) onto fresh temporaries. The last op's output is the next block's input, which
 * backward is done with, so that op is not run again; its copy is returned for its rule. */
static Op recompute_block(Walk *walk, int first, int end) {
    Plan *plan = walk->plan;
    int block_input = plan->ops[first - 1].out.buffer;
    AUTO_FREE int *fresh = memory_zeroed(SPACE_COUNT + arrlen(plan->temporaries), sizeof *fresh);
    for (int i = first; i < end; i++) {
        Op op = plan->ops[i];
        for (View *view = op.views; view < op.views + OP_VIEWS; view++) {
            if (view->buffer < SPACE_COUNT || view->buffer == block_input) continue;
            if (!fresh[view->buffer]) {
                fresh[view->buffer] = plan_temporary(plan, view->dtype, view->rows, view->cols).buffer;
                entry(walk, fresh[view->buffer])->original = view->buffer;
            }
            view->buffer = fresh[view->buffer];
        }
        plan_append(plan, op);
    }
    return arrpop(plan->ops);
}

void backward_append(Plan *plan, View d_output) {
    Walk walk = {plan, NULL};
    int start, end = plan_stage(plan, STAGE_FORWARD, &start), last_block = plan->ops[end - 2].block;
    *gradient(&walk, plan->ops[end - 1].out) = d_output;
    for (int first = end; end > start; end = first) {
        plan->block = plan->ops[end - 1].block;
        while (first > start && plan->ops[first - 1].block == plan->block) first--;

        int source = first, count = end - first;
        if (plan->request.recompute && plan->block && plan->block != last_block) {
            source = arrlen(plan->ops);
            apply_rule(&walk, recompute_block(&walk, first, end));
            count--;
        }
        while (count--) apply_rule(&walk, plan->ops[source + count]);
    }
    arrfree(walk.entries);
}
