/* Device and pinned memory, and copies between them. */
#include <sys/mman.h>

#include "tests/shim/shim.h"

#define DEVICE_BYTES ((size_t)4 << 30)

/* One mapping: guard, `size` bytes at `start`, guard. So `start` is aligned to 256 bytes and no more. */
typedef struct Allocation {
    struct Allocation *next;
    char *start;
    size_t size;
} Allocation;

static Allocation *device, *pinned;

static unsigned char guard_byte(const void *address) { return (uintptr_t)address % 2 ? 0xff : 0x81; }

void shim_guard_fill(void *start) {
    unsigned char *bytes = start;
    for (int i = 0; i < GUARD_BYTES; i++) bytes[i] = guard_byte(bytes + i);
}

bool shim_guard_intact(const void *start) {
    const unsigned char *bytes = start;
    int changed = 0;
    for (int i = 0; i < GUARD_BYTES; i++) changed |= bytes[i] ^ guard_byte(bytes + i);
    return !changed;
}

static bool contains(const Allocation *list, const void *start, size_t bytes) {
    for (; list; list = list->next) {
        size_t offset = (uintptr_t)start - (uintptr_t)list->start;
        if (offset <= list->size && bytes <= list->size - offset) return true;
    }
    return false;
}

bool shim_on_device(const void *start, size_t bytes) { return contains(device, start, bytes); }
bool shim_pinned(const void *start, size_t bytes) { return contains(pinned, start, bytes); }

static void protect(const Allocation *allocation, int access) {
    mprotect(allocation->start - GUARD_BYTES, allocation->size + 2 * GUARD_BYTES, access);
}

static cudaError_t check_guards(const Allocation *list) {
    for (; list; list = list->next) {
        bool before = shim_guard_intact(list->start - GUARD_BYTES);
        CUDA_REQUIRE(before && shim_guard_intact(list->start + list->size), cudaErrorIllegalAddress,
                     "a write %s an allocation of %zu bytes", before ? "past" : "before", list->size);
    }
    return cudaSuccess;
}

void shim_expose_memory(void) {
    for (const Allocation *each = device; each; each = each->next) protect(each, PROT_READ | PROT_WRITE);
}

cudaError_t shim_hide_memory(void) {
    cudaError_t error = check_guards(device);
    for (const Allocation *each = device; each; each = each->next) protect(each, PROT_NONE);
    return error ? error : check_guards(pinned);
}

static cudaError_t allocate(Allocation **list, void **pointer, size_t size, int access) {
    PASS(shim_outside_capture("allocating"));
    *pointer = NULL;
    if (!size) return cudaSuccess;
    char *mapping = mmap(NULL, size + 2 * GUARD_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CUDA_REQUIRE(mapping != MAP_FAILED, cudaErrorMemoryAllocation, "the host has no room for %zu bytes", size);
    madvise(mapping, size + 2 * GUARD_BYTES, MADV_HUGEPAGE); /* far fewer pages to poison and to protect */
    Allocation *allocation = shim_zeroed(sizeof *allocation);
    *allocation = (Allocation){*list, mapping + GUARD_BYTES, size};
    *list = allocation;
    *pointer = memset(allocation->start, POISON, size);
    shim_guard_fill(mapping);
    shim_guard_fill(allocation->start + size);
    protect(allocation, access);
    return cudaSuccess;
}

static void unmap(Allocation **link) {
    Allocation *allocation = *link;
    *link = allocation->next;
    munmap(allocation->start - GUARD_BYTES, allocation->size + 2 * GUARD_BYTES);
    free(allocation);
}

static cudaError_t release(Allocation **link, void *pointer) {
    if (!pointer) return cudaSuccess;
    PASS(shim_outside_capture("freeing"));
    while (*link && (*link)->start != pointer) link = &(*link)->next;
    CUDA_REQUIRE(*link, cudaErrorInvalidValue, "%p does not start an allocation of this kind", pointer);
    cudaError_t error = cudaDeviceSynchronize(); /* which checks the guards */
    unmap(link);
    return error;
}

void shim_free_memory(void) {
    while (device) unmap(&device);
    while (pinned) unmap(&pinned);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total) {
    *free_bytes = *total = DEVICE_BYTES;
    for (const Allocation *each = device; each; each = each->next) *free_bytes -= each->size;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **pointer, size_t size) {
    size_t free_bytes, total;
    cudaMemGetInfo(&free_bytes, &total);
    CUDA_REQUIRE(size <= free_bytes, cudaErrorMemoryAllocation, "%zu bytes wanted, %zu free", size, free_bytes);
    return allocate(&device, pointer, size, PROT_NONE);
}

cudaError_t cudaMallocHost(void **pointer, size_t size) {
    return allocate(&pinned, pointer, size, PROT_READ | PROT_WRITE);
}

cudaError_t cudaFree(void *pointer) { return release(&device, pointer); }
cudaError_t cudaFreeHost(void *pointer) { return release(&pinned, pointer); }

typedef struct {
    void *to;
    const void *from; /* null when the bytes are staged below */
    size_t size;
    char staged[];
} Copy;

static cudaError_t run_copy(const void *data) {
    const Copy *copy = data;
    memcpy(copy->to, copy->from ? copy->from : copy->staged, copy->size);
    return cudaSuccess;
}

static bool pageable(const void *pointer) { return !shim_on_device(pointer, 1) && !shim_pinned(pointer, 1); }

static cudaError_t check_side(const char *side, const void *pointer, size_t size, bool on_device) {
    bool valid =
        on_device ? shim_on_device(pointer, size) : pointer && (pageable(pointer) || shim_pinned(pointer, size));
    CUDA_REQUIRE(valid, cudaErrorInvalidValue, "the %s, %zu bytes at %p, is not inside a %s allocation", side, size,
                 pointer, on_device ? "device" : "host");
    return pageable(pointer) ? shim_outside_capture("copying pageable memory") : cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    if (!size) return cudaSuccess;
    bool infer = kind == cudaMemcpyDefault, within = kind == cudaMemcpyDeviceToDevice;
    PASS(check_side("target", to, size, infer ? shim_on_device(to, 1) : within || kind == cudaMemcpyHostToDevice));
    PASS(check_side("source", from, size, infer ? shim_on_device(from, 1) : within || kind == cudaMemcpyDeviceToHost));
    CUDA_REQUIRE(!shim_overlap(to, size, from, size), cudaErrorInvalidValue, "the source and the target overlap");
    size_t staged = pageable(from) ? size : 0;
    Copy *copy = shim_zeroed(sizeof *copy + staged);
    *copy = (Copy){to, staged ? NULL : from, size};
    memcpy(copy->staged, from, staged);
    cudaError_t error = shim_enqueue(stream, run_copy, copy, sizeof *copy + staged);
    free(copy);
    return error;
}

typedef struct {
    void *to;
    int value;
    size_t size;
} Fill;

static cudaError_t run_fill(const void *data) {
    const Fill *fill = data;
    memset(fill->to, fill->value, fill->size);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    if (!size) return cudaSuccess;
    PASS(check_side("target", to, size, true));
    return shim_enqueue(stream, run_fill, &(Fill){to, value, size}, sizeof(Fill));
}
