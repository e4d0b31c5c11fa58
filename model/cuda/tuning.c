/* Choosing a matmul's algorithm by timing. Timings vary from run to run, so only algorithms whose result has the very
 * bits of the first pick's may win. The choice then changes no run, and a checkpoint need not keep it. */
#include "base/memory.h"
#include "model/cuda/kernels.h"
#include "model/cuda/matmul.h"
#include "model/op_table.h"

enum {
    TIMED_RUNS = 4,
    TELLING_OUTPUTS = 1 << 21 /* another order of adding changes about one bf16 result in 30,000 */
};

/* The matmul on random operands of its own, since the real ones are in use. */
typedef struct {
    Op op;
    void **buffers; /* growable array */
    unsigned long long *checksum;
    cudaEvent_t start, end;
} Trial;

static size_t span_words(View view, int batch) {
    return divide_up(view_span(view, batch) * dtype_bytes(view.dtype), 4);
}

static void trial_close(Trial *trial) {
    EACH (buffer, trial->buffers) cudaFree(*buffer);
    arrfree(trial->buffers);
    cudaFree(trial->checksum);
    if (trial->start) cudaEventDestroy(trial->start);
    if (trial->end) cudaEventDestroy(trial->end);
}

static Status trial_open(Trial *trial, const Op *op, cudaStream_t stream) {
    trial->op = *op;
    for (int i = 0; i < op_operand_count(op); i++) {
        View *view = op_operand(&trial->op, i);
        if (!view->data || view->dtype == BYTES) continue; /* the fp8 scales are only read */
        if (i && view->data == op->out.data) {
            view->data = trial->op.out.data;
            continue;
        }
        TRY_CUDA(cudaMalloc(&view->data, 4 * span_words(*view, op->matmul.batch)));
        arrput(trial->buffers, view->data);
        TRY_CUDA(
            cuda_fill_random(view->data, span_words(*view, op->matmul.batch), view->dtype, random_bits(0, i), stream));
    }
    TRY_CUDA(cudaMalloc((void **)&trial->checksum, sizeof *trial->checksum));
    TRY_CUDA(cudaEventCreate(&trial->start));
    TRY_CUDA(cudaEventCreate(&trial->end));
    return OK;
}

static Status try_algorithm(Matmuls *matmuls, const Trial *trial, const cublasLtMatmulAlgo_t *algorithm,
                            unsigned long long *checksum, float *milliseconds) {
    const Op *op = &trial->op;
    cudaStream_t stream = matmuls->stream;
    View kept = op->matmul.before_gelu;
    size_t words = span_words(op->out, op->matmul.batch);
    TRY_CUDA(cuda_fill_random(op->out.data, words, op->out.dtype, 0, stream));
    TRY_CUDA(cudaMemsetAsync(trial->checksum, 0, sizeof *checksum, stream));
    TRY(matmuls_run_with(matmuls, op, algorithm));
    TRY_CUDA(cuda_checksum(op->out.data, words, trial->checksum, stream));
    if (kept.data) TRY_CUDA(cuda_checksum(kept.data, span_words(kept, 1), trial->checksum, stream));

    TRY_CUDA(cudaEventRecord(trial->start, stream));
    for (int run = 0; run < TIMED_RUNS; run++) TRY(matmuls_run_with(matmuls, op, algorithm));
    TRY_CUDA(cudaEventRecord(trial->end, stream));
    TRY_CUDA(cudaMemcpyAsync(checksum, trial->checksum, sizeof *checksum, cudaMemcpyDeviceToHost, stream));
    TRY_CUDA(cudaStreamSynchronize(stream));
    TRY_CUDA(cudaEventElapsedTime(milliseconds, trial->start, trial->end));
    return OK;
}

Status matmuls_tune(Matmuls *matmuls, const Op *op, const cublasLtMatmulHeuristicResult_t *candidates, int count,
                    int *best) {
    double outputs = (double)op->out.rows * (double)op->out.cols * op->matmul.batch;
    *best = 0;
    if (count == 1 || 2 * outputs * (double)op->matmul.a.cols < matmuls->tuned_flops) return OK;
    if (op->out.dtype == BF16 && outputs < TELLING_OUTPUTS) return OK;
    AUTO(trial_close) Trial trial = {0};
    if (trial_open(&trial, op, matmuls->stream) != OK) { /* no memory to spare */
        cudaGetLastError();
        return OK;
    }
    unsigned long long first_checksum, checksum;
    float fastest, milliseconds;
    TRY(try_algorithm(matmuls, &trial, &candidates[0].algo, &first_checksum, &fastest));
    for (int i = 1; i < count; i++) {
        if (try_algorithm(matmuls, &trial, &candidates[i].algo, &checksum, &milliseconds) != OK) continue;
        if (checksum == first_checksum && milliseconds < fastest) {
            *best = i;
            fastest = milliseconds;
        }
    }
    return OK;
}
