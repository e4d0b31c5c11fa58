/* A list of ops becomes one CUDA graph, by capturing their launches once. */
#include "base/memory.h"
#include "model/cuda/context.h"
#include "model/cuda/int8_library.h"
#include "model/cuda/kernels.h"

static const struct {
    CudaKernel *run;
    CudaScratch *scratch;
} KERNELS[OP_KINDS] = {
    [OP_EMBED] = {cuda_embed, NULL},
    [OP_NORM] = {cuda_norm, NULL},
    [OP_ATTENTION] = {cuda_attention, NULL},
    [OP_CACHED_ATTENTION] = {cuda_cached_attention, NULL},
    [OP_GATHER] = {cuda_gather, NULL},
    [OP_PICK] = {cuda_pick, cuda_pick_scratch},
    [OP_CROSS_ENTROPY] = {cuda_cross_entropy, NULL},
    [OP_ADD_LOSS] = {cuda_add_loss, NULL},
    [OP_MAP] = {cuda_map, cuda_map_scratch},
    [OP_NORM_BACKWARD] = {cuda_norm_backward, cuda_norm_backward_scratch},
    [OP_ATTENTION_BACKWARD] = {cuda_attention_backward, cuda_attention_backward_scratch},
    [OP_EMBED_BACKWARD] = {cuda_embed_backward, NULL},
    [OP_GRAD_NORM] = {cuda_grad_norm, cuda_grad_norm_scratch},
    [OP_CLIP] = {cuda_clip, NULL},
    [OP_MOMENTUM] = {cuda_momentum, cuda_momentum_scratch},
    [OP_UPDATE] = {cuda_update, NULL},
    [OP_TRANSPOSE] = {cuda_transpose, NULL},
    [OP_SCALES] = {cuda_scales, NULL},
    [OP_SMOOTH] = {cuda_smooth, NULL},
    [OP_MATMUL_INT8] = {cuda_matmul_int8, int8_library_scratch},
};

static Attention *compile_attention(Cuda *cuda, FlashShape shape) {
    arrput(cuda->attentions, ((Attention){shape, .graph.handle = cuda->cudnn}));
    Attention *attention = &arrlast(cuda->attentions);
    if (flash_compile(&attention->graph, shape) == OK || cuda->told_of_slow_attention) return attention;
    cuda->told_of_slow_attention = true;
    notice("using much slower attention kernels: cuDNN %zu has no repeatable flash attention%s on %s for (%d, %d) with "
           "%d heads of size %d (%s)",
           cudnnGetVersion(), shape.backward ? " backward" : "", cuda->device.name, (int)shape.rows, (int)shape.seq,
           (int)shape.heads, (int)shape.size, status_message());
    return attention;
}

/* cuDNN's graph for this op, compiled when its shape is first met; NULL if our own kernel is to run. */
static Graph *flash_graph(Cuda *cuda, const Op *op) {
    if ((op->kind != OP_ATTENTION && op->kind != OP_ATTENTION_BACKWARD) || op->out.dtype != BF16) return NULL;
    FlashShape shape = flash_shape(op);
    Attention *found = NULL;
    EACH (attention, cuda->attentions)
        if (!memcmp(&attention->shape, &shape, sizeof shape)) found = attention;
    if (!found) found = compile_attention(cuda, shape);
    return found->graph.plan ? &found->graph : NULL;
}

Status cuda_prepare(Device *device, const Op *op, size_t *scratch_bytes) {
    const Graph *graph = flash_graph((Cuda *)device, op);
    *scratch_bytes = graph ? flash_scratch(graph, op) : KERNELS[op->kind].scratch ? KERNELS[op->kind].scratch(op) : 0;
    return OK;
}

static void read_into_pinned(void *argument) {
    const Fetch *fetch = argument;
    fetch->read(fetch, fetch->host);
}

static Status queue_fetch(Cuda *cuda, const Op *op) {
    if (op->fetch->read) TRY_CUDA(cudaLaunchHostFunc(cuda->side, read_into_pinned, (void *)op->fetch));
    TRY_CUDA(cudaMemcpyAsync(op->out.data, op->fetch->host, view_bytes(op->out), cudaMemcpyHostToDevice, cuda->side));
    return OK;
}

static Status queue_beside(Cuda *cuda, const Op *op, int count) {
    TRY_CUDA(cudaEventRecord(cuda->branched, cuda->stream));
    TRY_CUDA(cudaStreamWaitEvent(cuda->side, cuda->branched, 0));
    TRY(op->kind == OP_FETCH ? queue_fetch(cuda, op) : collective_run(cuda->collective, op, count, cuda->side));
    TRY_CUDA(cudaEventRecord(cuda->joined, cuda->side));
    return OK;
}

/* Neighbouring combinations start together; any other op is alone. */
static int group_size(const Op *op, const Op *end) {
    int count = 1;
    while (op->kind == OP_COLLECTIVE && op + count < end && op[count].kind == OP_COLLECTIVE) count++;
    return count;
}

static Status queue(Cuda *cuda, const Op *op, int count) {
    if (int8_uses_library(op)) return int8_library_run(&cuda->matmuls, op);
    if (op->kind == OP_FETCH || op->kind == OP_COLLECTIVE) return queue_beside(cuda, op, count);
    if (op->kind == OP_AWAIT)
        return cuda_status(cudaStreamWaitEvent(cuda->stream, cuda->joined, 0), "cudaStreamWaitEvent");
    if (op->kind == OP_MATMUL) return matmuls_run(&cuda->matmuls, op);
    Graph *graph = flash_graph(cuda, op);
    return graph ? flash_run(graph, op) : cuda_status(KERNELS[op->kind].run(op, cuda->stream), "a kernel's launch");
}

static void graph_destroy_at(cudaGraph_t *graph) {
    if (*graph) cudaGraphDestroy(*graph);
}

Status cuda_bind(Device *device, const Op *ops, int count, void **executable) {
    Cuda *cuda = (Cuda *)device;
    for (const Op *op = ops; op < ops + count; op++) {
        if (op->kind == OP_MATMUL) TRY(matmuls_choose(&cuda->matmuls, op));
        if (int8_uses_library(op)) TRY(int8_library_choose(&cuda->matmuls, op));
    }

    /* Relaxed, since the libraries load kernels and allocate on their first use. */
    TRY_CUDA(cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeRelaxed));
    Status queued = OK;
    for (const Op *op = ops, *end = ops + count; op < end && queued == OK; op += group_size(op, end))
        queued = queue(cuda, op, group_size(op, end));
    AUTO(graph_destroy_at) cudaGraph_t graph = NULL;
    cudaError_t ended = cudaStreamEndCapture(cuda->stream, &graph);
    TRY(queued);
    TRY(cuda_status(ended, "cudaStreamEndCapture"));
    TRY_CUDA(cudaGraphInstantiate((cudaGraphExec_t *)executable, graph, 0));
    TRY_CUDA(cudaGraphUpload(*executable, cuda->stream));
    return OK;
}

Status cuda_launch(Device *device, void *executable) {
    TRY_CUDA(cudaGraphLaunch(executable, ((Cuda *)device)->stream));
    return OK;
}

void cuda_unbind(Device *device, void *executable) {
    cudaStreamSynchronize(((Cuda *)device)->stream);
    cudaGraphExecDestroy(executable);
}
