/* A list of ops becomes one CUDA graph, by capturing their launches once. */
#include "model/cuda/executable.h"

#include "base/memory.h"
#include "model/cuda/implementations.h"

static void graph_destroy_at(cudaGraph_t *graph) {
    if (*graph) cudaGraphDestroy(*graph);
}

Status cuda_bind(Device *device, const Op *ops, int count, void **executable) {
    Cuda *cuda = (Cuda *)device;
    for (const Op *op = ops; op < ops + count; op++) TRY(cuda_settle(cuda, op));

    /* Relaxed, since the libraries load kernels and allocate on their first use. */
    TRY_CUDA(cudaStreamBeginCapture(cuda->stream, cudaStreamCaptureModeRelaxed));
    Status queued = OK;
    for (int at = 0, taken = 0; at < count && queued == OK; at += taken)
        queued = cuda_queue(cuda, ops + at, ops + count, &taken);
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
