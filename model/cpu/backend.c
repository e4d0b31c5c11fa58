#include "model/cpu/backend.h"

#include <dnnl.h>
#include <dnnl_debug.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>

#include "base/host_memory.h"
#include "base/memory.h"
#include "model/cpu/kernels.h"

typedef struct {
    Device device;
    char mailboxes[MAILBOXES][MAILBOX_BYTES];
} Cpu;

typedef struct {
    const Op *ops;
    int count;
} Executable;

static void run_collective(const Op *op, int pieces) {
    (void)pieces;
    ranks_collective(op->out.data, op_collective_count(op), op->collective, op->owner);
    if (op_gives_away(op)) memset(op->out.data, 0, view_bytes(op->out));
}

static const struct {
    CpuKernel *run;
    CpuScratch *scratch;
} KERNELS[OP_KINDS] = {
    [OP_EMBED] = {cpu_embed, NULL},
    [OP_NORM] = {cpu_norm, NULL},
    [OP_MATMUL] = {cpu_matmul, cpu_matmul_scratch},
    [OP_ATTENTION] = {cpu_attention, cpu_attention_scratch},
    [OP_CACHED_ATTENTION] = {cpu_cached_attention, cpu_cached_attention_scratch},
    [OP_GATHER] = {cpu_gather, NULL},
    [OP_PICK] = {cpu_pick, cpu_pick_scratch},
    [OP_CROSS_ENTROPY] = {cpu_cross_entropy, NULL},
    [OP_ADD_LOSS] = {cpu_add_loss, NULL},
    [OP_MAP] = {cpu_map, cpu_map_scratch},
    [OP_NORM_BACKWARD] = {cpu_norm_backward, cpu_norm_backward_scratch},
    [OP_ATTENTION_BACKWARD] = {cpu_attention_backward, cpu_attention_scratch},
    [OP_EMBED_BACKWARD] = {cpu_embed_backward, NULL},
    [OP_GRAD_NORM] = {cpu_grad_norm, NULL},
    [OP_CLIP] = {cpu_clip, NULL},
    [OP_MOMENTUM] = {cpu_momentum, NULL},
    [OP_UPDATE] = {cpu_update, NULL},
    [OP_SMOOTH] = {cpu_smooth, NULL},
    [OP_MATMUL_INT8] = {cpu_matmul, cpu_matmul_int8_scratch},
    [OP_COLLECTIVE] = {run_collective, NULL},
};

static void close_cpu(Device *device) { free(device); }

static size_t available(Device *device) {
    (void)device;
    /* A tenth is left for data, the libraries and everyone else. */
    return memory_available() / ranks()->local_count / 10 * 9;
}

static Status allocate(Device *device, size_t bytes, void **memory) {
    (void)device;
    return memory_map(bytes, memory);
}

static void release(Device *device, void *memory, size_t bytes) {
    (void)device;
    memory_unmap(memory, bytes);
}

static Status copy(Device *device, void *to, const void *from, size_t bytes) {
    (void)device;
    memcpy(to, from, bytes);
    return OK;
}

static Status post(Device *device, int mailbox, const void *from, size_t bytes) {
    return copy(device, ((Cpu *)device)->mailboxes[mailbox], from, bytes);
}

static Status collect(Device *device, int mailbox, void *to, size_t bytes) {
    return copy(device, to, ((Cpu *)device)->mailboxes[mailbox], bytes);
}

static Status prepare(Device *device, const Op *op, size_t *scratch_bytes) {
    (void)device;
    *scratch_bytes = KERNELS[op->kind].scratch ? KERNELS[op->kind].scratch(op) : 0;
    return OK;
}

static Status bind(Device *device, const Op *ops, int count, void **executable) {
    (void)device;
    *executable = memory_zeroed(1, sizeof(Executable));
    *(Executable *)*executable = (Executable){ops, count};
    return OK;
}

static void *fetch(void *argument) {
    const Op *op = argument;
    op->fetch->read(op->fetch, op->out.data);
    return NULL;
}

static _Atomic int library_failure;

void cpu_note_library_status(int status) {
    if (status) library_failure = status;
}

static Status launch(Device *device, void *executable) {
    const Executable *list = executable;
    pthread_t fetcher = 0;
    for (const Op *op = list->ops; op < list->ops + list->count; op++) {
        if (op->kind == OP_FETCH && (errno = pthread_create(&fetcher, NULL, fetch, (void *)op)))
            return fail_errno("cannot start a thread");
        if (op->kind == OP_AWAIT && fetcher) pthread_join(fetcher, NULL);
        if (KERNELS[op->kind].run) KERNELS[op->kind].run(op, device->pieces);
        if (device->watch && op->stage != STAGE_UPDATE) TRY(device->watch(device->watch_context, op));
    }
    return library_failure ? fail("oneDNN failed in a matmul: %s", dnnl_status2str(library_failure)) : OK;
}

static void unbind(Device *device, void *executable) {
    (void)device;
    free(executable);
}

Device *cpu_open(void) {
    static const Backend backend = {close_cpu, available, allocate, release, copy,   copy, post,
                                    collect,   prepare,   bind,     launch,  unbind, NULL, NULL};
    int threads = omp_get_max_threads();
    Cpu *cpu = memory_zeroed(1, sizeof *cpu);
    cpu->device = (Device){&backend, DEVICE_CPU, .pieces = (int)larger(4, 2 * threads)};
    snprintf(cpu->device.name, sizeof cpu->device.name, "CPU, %d thread%s", threads, threads == 1 ? "" : "s");
    return &cpu->device;
}

const char *cpu_versions(void) {
    static char text[64];
    const dnnl_version_t *version = dnnl_version();
    snprintf(text, sizeof text, "CPU: oneDNN %d.%d.%d, OpenMP %d", version->major, version->minor, version->patch,
             _OPENMP);
    return text;
}
