#include "model/device_open.h"

#include <dlfcn.h>

#include "model/cpu/backend.h"
#include "model/cuda/backend.h"

/* The CUDA back end is a library beside the program. Loading NVIDIA's costs 200 MB and 50 ms, which only a GPU repays.
 */
static Status load_cuda(const CudaLibrary **cuda) {
    void *library = dlopen("libingot-cuda.so", RTLD_NOW);
    *cuda = library ? dlsym(library, "cuda_library") : NULL;
    return *cuda ? OK : fail("the CUDA back end was not built or cannot be loaded (%s)", dlerror());
}

static Status open_cuda(Device **device, bool *present) {
    const CudaLibrary *cuda;
    if (!dlopen("libcuda.so.1", RTLD_LAZY)) return fail("no NVIDIA driver is installed");
    TRY(load_cuda(&cuda));
    return cuda->open(device, present);
}

Status device_open(DeviceKind kind, Device **device) {
    bool present = false;
    if (kind != DEVICE_CPU && open_cuda(device, &present) == OK) return OK;
    if (present) return fail_within("the GPU failed to start (--device cpu does without it)");
    if (kind == DEVICE_CUDA) return fail_within("--device cuda found no GPU");
    if (kind == DEVICE_AUTO) notice("using the CPU, since there is no GPU to use: %s", status_message());
    *device = cpu_open();
    return OK;
}

void device_close(Device **device) {
    if (*device) (*device)->backend->close(*device);
    *device = NULL;
}

const char *device_cuda_versions(void) {
    const CudaLibrary *cuda;
    return load_cuda(&cuda) == OK ? cuda->versions() : status_message();
}
