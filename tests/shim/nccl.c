/* NCCL's all-reduce, as queued work that sums through the program's own MPI. */
#if __has_include(<nccl.h>)
#include <nccl.h>

#include "base/ranks.h"
#include "tests/shim/shim.h"

typedef struct {
    void *values;
    size_t count;
    Combination how;
} Reduction;

const char *ncclGetErrorString(ncclResult_t result) { return result ? shim_last_complaint() : "no error"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return memset(id, 7, sizeof *id), ncclSuccess; }

ncclResult_t ncclCommInitRank(ncclComm_t *communicator, int count, ncclUniqueId id, int rank) {
    REQUIRE(id.internal[sizeof id - 1] == 7, ncclInvalidArgument, "the id did not come from the first rank");
    REQUIRE(count == ranks()->count && rank == ranks()->rank, ncclInvalidArgument, "rank %d of %d", rank, count);
    return *communicator = shim_zeroed(1), ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) { return free(communicator), ncclSuccess; }

static cudaError_t run_reduction(const void *data) {
    const Reduction *reduction = data;
    ranks_combine(reduction->values, (int64_t)reduction->count, reduction->how);
    return cudaSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t how,
                           ncclComm_t communicator, cudaStream_t stream) {
    REQUIRE(communicator && from == to && type == ncclFloat && (how == ncclSum || how == ncclMax), ncclInvalidArgument,
            "only sums and maxima of floats in place are modelled");
    REQUIRE(shim_on_device(to, count * sizeof(float)), ncclInvalidArgument, "the values are not on the device");
    Reduction reduction = {to, count, how == ncclSum ? SUM_OF_FLOATS : MOST_OF_FLOATS};
    return shim_enqueue(stream, run_reduction, &reduction, sizeof reduction) ? ncclUnhandledCudaError : ncclSuccess;
}
#endif
