#include "model/cuda/collective.h"

#include <dlfcn.h>

#include "base/memory.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

enum { WARM_UP_FLOATS = 1 << 22 };

#define FUNCTIONS(each)                                                                                                \
    each(ncclGetUniqueId) each(ncclCommInitRank) each(ncclAllReduce) each(ncclCommDestroy) each(ncclGetErrorString)
#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define LOAD(name)                                                                                                     \
    if (!(collective->name = dlsym(library, #name))) return fail("libnccl.so.2 has no " #name);
#define TRY_NCCL(call) TRY(nccl_status(collective, collective->call, #call))

struct Collective {
    ncclComm_t communicator;
    FUNCTIONS(DECLARE)
};

static Status nccl_status(const Collective *collective, ncclResult_t result, const char *call) {
    if (!result) return OK;
    return fail("NCCL failed in %.*s: %s (NCCL_DEBUG=WARN says more)", (int)strcspn(call, "("), call,
                collective->ncclGetErrorString(result));
}

static void device_free_at(void **memory) { cudaFree(*memory); }

Status collective_open(Collective **handle, cudaStream_t stream) {
    Collective *collective = *handle = memory_zeroed(1, sizeof *collective);
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library) return fail("several GPUs need NCCL: %s", dlerror());
    FUNCTIONS(LOAD)
    ncclUniqueId id = {0};
    if (ranks_is_first()) TRY_NCCL(ncclGetUniqueId(&id));
    ranks_combine(&id, sizeof id, BYTES_OF_FIRST);
    TRY_NCCL(ncclCommInitRank(&collective->communicator, ranks()->count, id, ranks()->rank));

    /* NCCL connects and takes its buffers at the first sum, which should come before memory is planned. */
    AUTO(device_free_at) void *zeros = NULL;
    TRY_CUDA(cudaMalloc(&zeros, WARM_UP_FLOATS * sizeof(float)));
    TRY_CUDA(cudaMemsetAsync(zeros, 0, WARM_UP_FLOATS * sizeof(float), stream));
    TRY_NCCL(ncclAllReduce(zeros, zeros, WARM_UP_FLOATS, ncclFloat, ncclSum, collective->communicator, stream));
    TRY_CUDA(cudaStreamSynchronize(stream));
    return OK;
}

void collective_close(Collective **collective) {
    if (*collective && (*collective)->communicator) (*collective)->ncclCommDestroy((*collective)->communicator);
    free(*collective);
}

Status collective_run(Collective *collective, const Op *op, cudaStream_t stream) {
    ncclRedOp_t how = op->combination == SUM_OF_FLOATS ? ncclSum : ncclMax;
    TRY_NCCL(ncclAllReduce(op->out.data, op->out.data, op->out.cols, ncclFloat, how, collective->communicator, stream));
    return OK;
}

#else

Status collective_open(Collective **collective, cudaStream_t stream) {
    (void)collective, (void)stream;
    return fail("several GPUs need NCCL, and ingot was built without nccl.h");
}

void collective_close(Collective **collective) { (void)collective; }

Status collective_run(Collective *collective, const Op *op, cudaStream_t stream) {
    (void)op;
    return collective_open(&collective, stream);
}

#endif
