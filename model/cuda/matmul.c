/* cuBLASLt is column-major, so our row-major out = a b is its D = A B with A = b and B = a, no data moved. */
#include "model/cuda/matmul.h"

#include "base/memory.h"
#include "model/cuda/kernels.h"
#include "model/op_table.h"

enum { WORKSPACE_BYTES = 64 << 20, CANDIDATES = 8, BEST_ALIGNMENT = 256 };

#define TRY_BLAS(call) TRY(blas_status(call, #call))
#define SET(description, attribute, value)                                                                             \
    TRY_BLAS(cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_##attribute, &(value), sizeof(value)))
#define PREFER(preference, attribute, value)                                                                           \
    TRY_BLAS(                                                                                                          \
        cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_##attribute, &(value), sizeof(value)))

struct Chosen {
    Op like;
    bool gelu_apart; /* a map does the GELU: there is no bias, the width is no multiple of 8, or no algorithm has it */
    cublasLtMatmulAlgo_t algorithm;
};

typedef struct {
    cublasLtMatmulDesc_t matmul;
    cublasLtMatrixLayout_t a, b, c, d;
    cublasLtMatmulPreference_t preference;
} Description;

static Status blas_status(cublasStatus_t status, const char *call) {
    return status ? fail("cuBLASLt failed in %.*s: %s", (int)strcspn(call, "("), call, cublasLtGetStatusString(status))
                  : OK;
}

Status matmuls_open(Matmuls *matmuls, cudaStream_t stream, int multiprocessors) {
    *matmuls = (Matmuls){.stream = stream, .tuned_flops = 1.5e8 * multiprocessors}; /* about 30 microseconds */
    TRY_BLAS(cublasLtCreate(&matmuls->handle));
    TRY_CUDA(cudaMalloc(&matmuls->workspace, WORKSPACE_BYTES));
    return OK;
}

void matmuls_close(Matmuls *matmuls) {
    if (matmuls->handle) cublasLtDestroy(matmuls->handle);
    cudaFree(matmuls->workspace);
    arrfree(matmuls->chosen);
}

static void description_close(Description *description) {
    const cublasLtMatrixLayout_t layouts[] = {description->a, description->b, description->c, description->d};
    for (int i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i]) cublasLtMatrixLayoutDestroy(layouts[i]);
    if (description->matmul) cublasLtMatmulDescDestroy(description->matmul);
    if (description->preference) cublasLtMatmulPreferenceDestroy(description->preference);
}

static Status describe_matrix(View view, int32_t batch, cublasLtMatrixLayout_t *layout) {
    static const cudaDataType_t types[] = {[F32] = CUDA_R_32F,      [BF16] = CUDA_R_16BF, [E4M3] = CUDA_R_8F_E4M3,
                                           [E5M2] = CUDA_R_8F_E5M2, [I8] = CUDA_R_8I,     [I32] = CUDA_R_32I};
    View stored = view_is_transposed(view) ? view_transposed(view) : view;
    TRY_BLAS(cublasLtMatrixLayoutCreate(layout, types[view.dtype], stored.cols, stored.rows, view_leading(view)));
    if (batch == 1) return OK;
    TRY_BLAS(cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
    TRY_BLAS(cublasLtMatrixLayoutSetAttribute(*layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &view.batch_stride,
                                              sizeof view.batch_stride));
    return OK;
}

static Status describe_epilogue(const Op *op, cublasLtMatmulDesc_t matmul) {
    if (!op->matmul.bias.data) return OK;
    View kept = op->matmul.before_gelu;
    cublasLtEpilogue_t epilogue = kept.data         ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS
                                  : op->matmul.gelu ? CUBLASLT_EPILOGUE_GELU_BIAS
                                                    : CUBLASLT_EPILOGUE_BIAS;
    SET(matmul, EPILOGUE, epilogue);
    SET(matmul, BIAS_POINTER, op->matmul.bias.data);
    if (!kept.data) return OK;
    SET(matmul, EPILOGUE_AUX_POINTER, kept.data);
    SET(matmul, EPILOGUE_AUX_LD, kept.row_stride);
    return OK;
}

static View addend_of(const Op *op) { return op->matmul.addend.data ? op->matmul.addend : op->out; }

static Status describe(const Op *op, Description *description) {
    View a = op->matmul.b, b = op->matmul.a;
    cublasOperation_t a_way = view_is_transposed(a) ? CUBLAS_OP_T : CUBLAS_OP_N,
                      b_way = view_is_transposed(b) ? CUBLAS_OP_T : CUBLAS_OP_N;
    bool whole = op->out.dtype == I32;
    TRY_BLAS(cublasLtMatmulDescCreate(&description->matmul, whole ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                                      whole ? CUDA_R_32I : CUDA_R_32F));
    SET(description->matmul, TRANSA, a_way);
    SET(description->matmul, TRANSB, b_way);
    if (op->matmul.a_scale.data) {
        int8_t fast = a.dtype == E4M3 && b.dtype == E4M3; /* the forward's sums are short enough for it */
        SET(description->matmul, A_SCALE_POINTER, op->matmul.b_scale.data);
        SET(description->matmul, B_SCALE_POINTER, op->matmul.a_scale.data);
        SET(description->matmul, FAST_ACCUM, fast);
    }
    TRY(describe_epilogue(op, description->matmul));
    TRY(describe_matrix(a, op->matmul.batch, &description->a));
    TRY(describe_matrix(b, op->matmul.batch, &description->b));
    TRY(describe_matrix(addend_of(op), op->matmul.batch, &description->c));
    return describe_matrix(op->out, op->matmul.batch, &description->d);
}

Status matmuls_run_with(Matmuls *matmuls, const Op *op, const cublasLtMatmulAlgo_t *algorithm) {
    AUTO(description_close) Description it = {0};
    TRY(describe(op, &it));
    const int32_t one = 1; /* an integer matmul's factors are integers; its beta is 0 in either type */
    const void *alpha = op->out.dtype == I32 ? (const void *)&one : &op->matmul.alpha;
    TRY_BLAS(cublasLtMatmul(matmuls->handle, it.matmul, alpha, op->matmul.b.data, it.a, op->matmul.a.data, it.b,
                            &op->matmul.beta, addend_of(op).data, it.c, op->out.data, it.d, algorithm,
                            matmuls->workspace, WORKSPACE_BYTES, matmuls->stream));
    return OK;
}

static uint32_t alignment(View view) {
    uintptr_t bits = (uintptr_t)view.data | BEST_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

static Status list_candidates(Matmuls *matmuls, const Op *op, cublasLtMatmulHeuristicResult_t *candidates, int *count) {
    AUTO(description_close) Description it = {0};
    uint64_t workspace = WORKSPACE_BYTES;
    uint32_t aligned[] = {alignment(op->matmul.b), alignment(op->matmul.a), alignment(addend_of(op)),
                          alignment(op->out)};
    /* A split sum stays in fp32. Every scheme adds its parts in a fixed order. */
    uint32_t reductions =
        op->out.dtype == F32 ? CUBLASLT_REDUCTION_SCHEME_MASK : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    TRY(describe(op, &it));
    TRY_BLAS(cublasLtMatmulPreferenceCreate(&it.preference));
    PREFER(it.preference, MAX_WORKSPACE_BYTES, workspace);
    PREFER(it.preference, REDUCTION_SCHEME_MASK, reductions);
    PREFER(it.preference, MIN_ALIGNMENT_A_BYTES, aligned[0]);
    PREFER(it.preference, MIN_ALIGNMENT_B_BYTES, aligned[1]);
    PREFER(it.preference, MIN_ALIGNMENT_C_BYTES, aligned[2]);
    PREFER(it.preference, MIN_ALIGNMENT_D_BYTES, aligned[3]);
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(matmuls->handle, it.matmul, it.a, it.b, it.c, it.d,
                                                           it.preference, CANDIDATES, candidates, count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) *count = 0;
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? OK : blas_status(status, "cublasLtMatmulAlgoGetHeuristic");
}

static bool alike(const Op *a, const Op *b) {
    for (int i = 0; i < op_operand_count(a); i++) {
        const View *x = op_operand(a, i), *y = op_operand(b, i);
        if (x->dtype != y->dtype || x->rows != y->rows || x->cols != y->cols || x->row_stride != y->row_stride ||
            x->col_stride != y->col_stride || x->batch_stride != y->batch_stride)
            return false;
        if (x->dtype != BYTES && alignment(*x) != alignment(*y)) return false;
    }
    return a->matmul.batch == b->matmul.batch && a->matmul.gelu == b->matmul.gelu;
}

static const Chosen *find(const Matmuls *matmuls, const Op *op) {
    EACH (chosen, matmuls->chosen)
        if (alike(&chosen->like, op)) return chosen;
    return NULL;
}

Status matmuls_choose(Matmuls *matmuls, const Op *op) {
    if (find(matmuls, op)) return OK;
    cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
    int count = 0, best = 0;
    bool has_epilogue = !op->matmul.gelu || (op->matmul.bias.data && op->out.cols % 8 == 0);
    if (has_epilogue) TRY(list_candidates(matmuls, op, candidates, &count));
    bool gelu_apart = !count && op->matmul.gelu;
    Op matmul = *op;
    if (gelu_apart) {
        op_split_gelu(&matmul);
        TRY(list_candidates(matmuls, &matmul, candidates, &count));
    }
    if (!count)
        return fail("cuBLASLt %zu has no algorithm for a matmul of (%lld, %lld) by (%lld, %lld)", cublasLtGetVersion(),
                    (long long)op->out.rows, (long long)op->matmul.a.cols, (long long)op->matmul.b.rows,
                    (long long)op->out.cols);
    TRY(matmuls_tune(matmuls, &matmul, candidates, count, &best));
    arrput(matmuls->chosen, ((Chosen){.like = *op, .gelu_apart = gelu_apart, .algorithm = candidates[best].algo}));
    return OK;
}

Status matmuls_run(Matmuls *matmuls, const Op *op) {
    const Chosen *chosen = find(matmuls, op);
    if (!chosen) return fail("a matmul was launched before its algorithm was chosen");
    if (!chosen->gelu_apart) return matmuls_run_with(matmuls, op, &chosen->algorithm);
    Op matmul = *op, gelu = op_split_gelu(&matmul);
    TRY(matmuls_run_with(matmuls, &matmul, &chosen->algorithm));
    TRY_CUDA(cuda_map(&gelu, matmuls->stream));
    return OK;
}
