#include "model/plan.h"

#include "base/memory.h"

const char *const PRECISION_NAMES[] = {"auto", "fp32", "bf16", "fp8", NULL};

enum { SPACE_ALIGNMENT = 256 };

void plan_close(Plan *plan) {
    arrfree(plan->ops);
    arrfree(plan->local_backward_ops);
    arrfree(plan->temporaries);
    arrfree(plan->scales);
    *plan = (Plan){0};
}

Op *plan_append(Plan *plan, Op op) {
    op.stage = plan->stage;
    op.block = plan->block;
    op.batch = op.batch ? op.batch : 1;
    arrput(plan->ops, op);
    return &arrlast(plan->ops);
}

View plan_temporary(Plan *plan, DType dtype, int64_t rows, int64_t cols) {
    View view = view_dense(SPACE_COUNT + arrlen(plan->temporaries), 0, dtype, rows, cols);
    arrput(plan->temporaries, (Temporary){.bytes = view_bytes(view)});
    return view;
}

View plan_space(Plan *plan, Space space, size_t offset, DType dtype, int64_t rows, int64_t cols) {
    View view = view_dense(space, offset, dtype, rows, cols);
    plan->bytes[space] = larger(plan->bytes[space], offset + view_bytes(view));
    return view;
}

View plan_claim(Plan *plan, Space space, DType dtype, int64_t rows, int64_t cols) {
    return plan_space(plan, space, round_up(plan->bytes[space], SPACE_ALIGNMENT), dtype, rows, cols);
}

View plan_twin(Plan *plan, View weight, Space space) {
    size_t offset = weight.offset / dtype_bytes(weight.dtype) * sizeof(float);
    return plan_space(plan, space, offset, F32, weight.rows, weight.cols);
}

Op op_split_gelu(Op *matmul) {
    View out = matmul->out;
    if (matmul->matmul.before_gelu.buffer) matmul->out = matmul->matmul.before_gelu;
    matmul->matmul.before_gelu = (View){0}, matmul->transform = MAP_COPY;
    return (Op){OP_MAP, .out = out, .map = {matmul->out}, .transform = MAP_GELU};
}

void plan_accumulate(Plan *plan, View out, View a, View b) {
    plan_append(plan, (Op){OP_MATMUL, .out = out, .matmul = {a, b, out}, .alpha = 1, .beta = 1, .linear = true});
}

int plan_stage(const Plan *plan, Stage stage, int *first) {
    int count = 0;
    *first = 0;
    EACH (op, plan->ops) *first += op->stage < stage, count += op->stage == stage;
    return count;
}

double op_flops(const Op *op) {
    double outputs = (double)op->out.rows * (double)op->out.cols;
    if (op->kind == OP_MATMUL) return 2 * outputs * (double)op->matmul.a.cols * op->batch;
    if (op->kind == OP_ATTENTION) return 2 * outputs * op->seq;
    return op->kind == OP_ATTENTION_BACKWARD ? 5 * outputs / 3 * op->seq : 0;
}

double plan_flops(const Plan *plan, Stage stage) {
    double flops = 0;
    EACH (op, plan->ops)
        if (op->stage == stage) flops += op_flops(op);
    return flops;
}
