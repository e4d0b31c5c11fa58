#include "base/memory.h"
#include "model/op_table.h"
#include "model/passes/passes.h"

/* The weights' size is not the plan's to know until the int8 and offload passes have moved them. */
static Status check_bounds(const Plan *plan, View view, int batch, const char *name) {
    if (view.buffer == NO_BUFFER || view.buffer == SPACE_WEIGHTS || view.rows * view.cols == 0) return OK;
    if (view.buffer >= SPACE_COUNT + arrlen(plan->temporaries)) return fail("%s is in no buffer of this plan", name);
    size_t size =
        view.buffer < SPACE_COUNT ? plan->bytes[view.buffer] : plan->temporaries[view.buffer - SPACE_COUNT].bytes;
    bool is_inside =
        view.offset >= 0 && view.offset + view_span(view, batch) * dtype_bytes(view.dtype) <= (int64_t)size;
    return is_inside ? OK : fail("%s reaches past its buffer", name);
}

/* `written` has a flag for each buffer. */
static Status check_operands(const Plan *plan, const Op *op, bool *written) {
    const OperandInfo *operands = op_info(op)->operands;
    for (int i = 0; i < op_operand_count(op); i++) {
        View view = *op_operand(op, i);
        TRY(check_bounds(plan, view, op_batch(op), operands[i].name));
        if (operands[i].use & READ && view.buffer >= SPACE_COUNT && !written[view.buffer])
            return fail("%s is read before anything writes it", operands[i].name);
    }
    for (int i = 0; i < op_operand_count(op); i++)
        written[op_operand(op, i)->buffer] |= (operands[i].use & WRITTEN) != 0;
    return OK;
}

static Status check_op(const Plan *plan, const Op *op, bool *written) {
    TRY(op_check(op));
    if (op > plan->ops && op[-1].stage > op->stage) return fail("%s: its stage is out of order", op_info(op)->name);
    return check_operands(plan, op, written) == OK ? OK : fail_within("%s", op_info(op)->name);
}

Status plan_check(const Plan *plan, const char *after) {
    AUTO_FREE bool *written = memory_zeroed(SPACE_COUNT + arrlen(plan->temporaries), sizeof *written);
    EACH (op, plan->ops)
        if (check_op(plan, op, written) != OK)
            return fail_within("the plan is wrong after %s, at op %td", after, op - plan->ops);
    return OK;
}
