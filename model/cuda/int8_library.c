#include "model/cuda/int8_library.h"

#include "model/cuda/kernels.h"
#include "model/plan.h"

enum { FEW_ROWS = 16, GROUP = 16 /* cuBLASLt's integer matmuls need whole groups of so many bytes */ };

bool int8_uses_library(const Op *op) {
    bool fits = op->matmul.a.dtype != I8 || (op->matmul.a.cols | op->out.cols | op->matmul.b.col_stride) % GROUP == 0;
    return op->out.rows > FEW_ROWS && !op->matmul.row_offsets.buffer && fits;
}

/* What the scratch holds: the integer sums, or the weights widened. */
static View intermediate(const Op *op) {
    View a = op->matmul.a, view = a.dtype == I8 ? view_dense(SPACE_ARENA, 0, I32, a.rows, op->out.cols)
                                                : view_dense(SPACE_ARENA, 0, a.dtype, op->out.cols, a.cols);
    view.data = op->scratch.data;
    return view;
}

size_t int8_library_scratch(const Op *op) { return view_bytes(intermediate(op)); }

/* The op as cuBLASLt gets it. */
static Op library_matmul(const Op *op) {
    View between = intermediate(op);
    if (between.dtype == I32) return op_matmul(between, op->matmul.a, op->matmul.b);
    Op matmul = *op;
    matmul.kind = OP_MATMUL;
    matmul.matmul.b = view_transposed(between);
    matmul.matmul.b_scale = (View){0};
    return matmul;
}

Status int8_library_choose(Matmuls *matmuls, const Op *op) {
    Op matmul = library_matmul(op);
    return matmuls_choose(matmuls, &matmul);
}

Status int8_library_run(Matmuls *matmuls, const Op *op) {
    View between = intermediate(op);
    Op matmul = library_matmul(op);
    if (between.dtype != I32) TRY_CUDA(cuda_widen_int8(op, between, matmuls->stream));
    TRY(matmuls_run(matmuls, &matmul));
    if (between.dtype == I32) TRY_CUDA(cuda_finish_int8(op, between, matmuls->stream));
    return OK;
}
