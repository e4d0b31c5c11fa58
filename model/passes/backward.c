/* Backward is a reverse walk over the forward's ops, which applies the op table's rule for each. */
#include "base/memory.h"
#include "model/op_table.h"
#include "model/passes/passes.h"

static void gradients_close(Gradients *gradients) { arrfree(gradients->entries); }

/* The op is passed by value, since appending moves the list. */
static Status apply_rule(Gradients *gradients, Op op) {
    const OpInfo *info = op_info(&op);
    if (op.out.buffer < SPACE_COUNT) return fail("cannot differentiate %s: it writes no temporary", info->name);
    View d_out = *gradients_of(gradients, op.out);
    if (!d_out.buffer) return OK; /* nothing depends on its output */
    if (!info->backward) return fail("cannot differentiate %s: it has no backward rule", info->name);
    if (view_bytes(d_out) != view_bytes(op.out) || !view_is_dense(op.out))
        return fail("cannot differentiate %s: it writes a part of a temporary", info->name);
    *gradients_of(gradients, op.out) = (View){0}; /* what is added from now on is for an earlier value there */
    if (info->backward(gradients, &op, view_reshaped(d_out, op.out.rows, op.out.cols)) == OK) return OK;
    return fail_within("cannot differentiate %s", info->name);
}

/* Whether an op writes more than `out`, which it does only to keep something for its rule. */
static bool keeps_for_backward(const Op *op) {
    for (int i = 1; i < op_operand_count(op); i++)
        if (op_info(op)->operands[i].use & WRITTEN && op_operand(op, i)->buffer) return true;
    return false;
}

/* Appends the forward ops [first, end) again, writing fresh temporaries, and returns all of their copies for the rules.
 * The last op's output is for later blocks, which backward is done with, so that op need not run again. */
static Op *recompute_block(Gradients *gradients, int first, int end) {
    Plan *plan = gradients->plan;
    Op *copies = NULL;
    AUTO_FREE int *fresh = memory_zeroed(SPACE_COUNT + arrlen(plan->temporaries), sizeof *fresh);
    for (int at = first; at < end; at++) {
        Op op = plan->ops[at];
        for (int i = 0; i < op_operand_count(&op); i++) {
            View *view = op_operand(&op, i);
            if (view->buffer < SPACE_COUNT) continue;
            if (!fresh[view->buffer] && op_info(&op)->operands[i].use & WRITTEN) {
                int64_t bytes = (int64_t)plan->temporaries[view->buffer - SPACE_COUNT].bytes;
                fresh[view->buffer] = plan_temporary(plan, BYTES, 1, bytes).buffer;
                gradients_entry(gradients, fresh[view->buffer])->original = view->buffer;
            }
            if (fresh[view->buffer]) view->buffer = fresh[view->buffer];
        }
        arrput(copies, op);
        if (at < end - 1 || keeps_for_backward(&op)) plan_append(plan, op);
    }
    return copies;
}

static Status walk_block(Gradients *gradients, int first, int end, bool recomputes) {
    AUTO_ARRAY Op *copies = recomputes ? recompute_block(gradients, first, end) : NULL;
    for (int at = end - 1; at >= first; at--)
        TRY(apply_rule(gradients, copies ? copies[at - first] : gradients->plan->ops[at]));
    return OK;
}

/* The op that wrote a map's input, if the map only sums its columns and that op could do so instead. */
static Op *find_summing_writer(Op *ops, const Op *map) {
    if (map->kind != OP_MAP || map->out.buffer || map->map.transform != MAP_COPY) return NULL;
    for (int64_t at = arrlen(ops) - 1; at >= 0; at--) {
        Op *writer = &ops[at];
        if (writer->out.buffer != map->map.in.buffer) continue;
        View *sums = op_column_sums(writer);
        bool can_sum = sums && !sums->buffer && writer->stage == map->stage && view_is_same(writer->out, map->map.in);
        return can_sum ? writer : NULL;
    }
    return NULL;
}

/* A bias's gradient is summed by the op that writes the rows, where that op can, which saves a pass over them. */
static void fuse_column_sums(Plan *plan) {
    AUTO_ARRAY Op *unfused = plan->ops;
    plan->ops = NULL;
    EACH (op, unfused) {
        Op *writer = find_summing_writer(plan->ops, op);
        if (writer)
            *op_column_sums(writer) = op->map.column_sums;
        else
            arrput(plan->ops, *op);
    }
}

Status backward_append(Plan *plan, View output, View d_output) {
    AUTO(gradients_close) Gradients gradients = {.plan = plan};
    *gradients_of(&gradients, output) = d_output;
    plan->stage = STAGE_BACKWARD;
    int start, end = plan_stage(plan, STAGE_FORWARD, &start);
    bool is_last_block = true; /* whose activations are still there, so it is never recomputed */
    for (int first = end; end > start; end = first) {
        plan->block = plan->ops[end - 1].block;
        while (first > start && plan->ops[first - 1].block == plan->block) first--;
        TRY(walk_block(&gradients, first, end, plan->request.recompute && plan->block && !is_last_block));
        if (plan->block) is_last_block = false;
    }
    fuse_column_sums(plan);
    return OK;
}
