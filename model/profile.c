#include "model/profile.h"

#include "base/memory.h"

enum { PASSES = 3 };

static const char *const NAMES[OP_KINDS] = {[OP_EMBED] = "embedding",
                                            [OP_NORM] = "layer norm",
                                            [OP_MATMUL] = "matmuls",
                                            [OP_ATTENTION] = "attention",
                                            [OP_CROSS_ENTROPY] = "cross-entropy",
                                            [OP_ADD_LOSS] = "loss sum",
                                            [OP_MAP] = "GELU, casts, sums",
                                            [OP_NORM_BACKWARD] = "layer norm backward",
                                            [OP_ATTENTION_BACKWARD] = "attention backward",
                                            [OP_EMBED_BACKWARD] = "embedding backward",
                                            [OP_GRAD_NORM] = "gradient norm",
                                            [OP_CLIP] = "clip or skip",
                                            [OP_MOMENTUM] = "momentum",
                                            [OP_UPDATE] = "update",
                                            [OP_TRANSPOSE] = "fp8 transposes",
                                            [OP_SCALES] = "fp8 scales"};

static double op_bytes(const Op *op) {
    if (op->kind == OP_EMBED) return 2 * (double)view_bytes(op->out); /* only the rows in use are touched */
    if (op->kind == OP_EMBED_BACKWARD) return (double)view_bytes(op->embed_backward.d_out);
    double bytes = -(double)view_bytes(op->scratch);
    for (const View *view = op->views; view < op->views + OP_VIEWS; view++) bytes += (double)view_bytes(*view);
    return op->kind == OP_UPDATE ? 2 * bytes : bytes * op->batch; /* the update reads all that it writes */
}

static bool trains(const Op *op) { return op->stage != STAGE_PICK && op->stage != STAGE_LOSS; }

Status profile_step(Model *model, const Plan *plan, KindTime kinds[OP_KINDS]) {
    AUTO_FREE double *seconds = memory_zeroed(arrlen(plan->ops), sizeof *seconds);
    for (int pass = 0; pass < PASSES; pass++)
        EACH (op, plan->ops) {
            double taken = 0, *best = &seconds[op - plan->ops];
            if (trains(op)) TRY(model_run_op(model, op, &taken));
            *best = pass ? fmin(*best, taken) : taken;
        }

    double peak = 0, bandwidth = 0;
    EACH (op, plan->ops) {
        if (op->kind == OP_MATMUL && trains(op)) peak = fmax(peak, op_flops(op) / seconds[op - plan->ops]);
        if (op->kind == OP_UPDATE) bandwidth = op_bytes(op) / seconds[op - plan->ops];
    }
    for (OpKind kind = 0; kind < OP_KINDS; kind++) kinds[kind] = (KindTime){.name = NAMES[kind]};
    EACH (op, plan->ops) {
        if (!trains(op)) continue;
        kinds[op->kind].ops++;
        kinds[op->kind].seconds += seconds[op - plan->ops];
        kinds[op->kind].floor_seconds += fmax(op_flops(op) / peak, op_bytes(op) / bandwidth);
    }
    return OK;
}
