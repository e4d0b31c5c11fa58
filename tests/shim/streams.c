/* Streams, events and graphs. Work runs as late as CUDA allows: only when the host waits for it, and no further. */
#include <time.h>

#include "tests/shim/shim.h"

typedef struct Task {
    struct Task *next;
    cudaError_t (*run)(const void *);
    size_t size;
    max_align_t data[];
} Task;

typedef struct {
    Task *first, *last;
} Queue;

struct CUgraph_st {
    Queue tasks;
};
struct CUgraphExec_st {
    Queue tasks;
};
struct CUstream_st {
    cudaStream_t next;
    Queue tasks;
    cudaGraph_t capture;
    bool spoiled;
    cudaStream_t origin; /* the capture that this stream has branched off */
    Queue branch;        /* its work that is not in that graph yet */
};
struct CUevent_st {
    cudaStream_t stream;      /* of the last record */
    cudaStream_t captured_on; /* if the last record was inside a capture */
    int pending;
    bool timed;
    double milliseconds;
};

static cudaStream_t streams;
static cudaError_t fault;

static void push(Queue *queue, cudaError_t (*run)(const void *), const void *data, size_t size) {
    Task *task = shim_zeroed(sizeof *task + size);
    task->run = run;
    task->size = size;
    memcpy(task->data, data, size);
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
}

static void push_all(Queue *queue, const Queue *from) {
    for (const Task *task = from->first; task; task = task->next) push(queue, task->run, task->data, task->size);
}

static void drop_first(Queue *queue) {
    Task *task = queue->first;
    queue->first = task->next;
    free(task);
}

static void drop_all(Queue *queue) {
    while (queue->first) drop_first(queue);
}

static cudaError_t stamp(const void *data) {
    cudaEvent_t event = *(const cudaEvent_t *)data;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->milliseconds = now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
    event->pending--;
    return cudaSuccess;
}

/* Runs the stream to its end, or only until `event` has happened. */
static cudaError_t advance(cudaStream_t stream, cudaEvent_t event) {
    shim_expose_memory();
    for (; stream->tasks.first && (!event || event->pending); drop_first(&stream->tasks)) {
        const Task *task = stream->tasks.first;
        if (task->run == stamp) stamp(task->data);
        if (task->run != stamp && !fault) fault = task->run(task->data);
    }
    cudaError_t overrun = shim_hide_memory();
    if (!fault) fault = overrun;
    return fault ? shim_remember(fault) : cudaSuccess;
}

static cudaError_t check_stream(cudaStream_t stream) {
    cudaStream_t known = streams;
    while (known && known != stream) known = known->next;
    CUDA_REQUIRE(known, cudaErrorInvalidResourceHandle, "%s",
                 stream ? "no such stream" : "the default stream is not modelled: was the stream left unset?");
    return cudaSuccess;
}

cudaError_t shim_outside_capture(const char *function) {
    for (cudaStream_t stream = streams; stream; stream = stream->next) {
        if (stream->capture) stream->spoiled = true;
        CUDA_REQUIRE(!stream->capture, cudaErrorStreamCaptureUnsupported, "%s during a capture", function);
    }
    return cudaSuccess;
}

cudaError_t shim_enqueue(cudaStream_t stream, cudaError_t (*run)(const void *), const void *data, size_t size) {
    PASS(check_stream(stream));
    if (fault) return shim_remember(fault);
    CUDA_REQUIRE(!stream->spoiled, cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture");
    /* A branch runs where it starts, or with SHIM_LATE_BRANCHES where it is joined: the two ends of what CUDA allows.
     */
    if (stream->origin && !getenv("SHIM_LATE_BRANCHES")) stream = stream->origin;
    push(stream->origin    ? &stream->branch
         : stream->capture ? &stream->capture->tasks
                           : &stream->tasks,
         run, data, size);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    CUDA_REQUIRE(flags <= cudaStreamNonBlocking, cudaErrorInvalidValue, "unknown flags %#x", flags);
    *stream = shim_zeroed(sizeof **stream);
    (*stream)->next = streams;
    streams = *stream;
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    PASS(check_stream(stream));
    PASS(shim_outside_capture(__func__));
    return advance(stream, NULL);
}

cudaError_t cudaDeviceSynchronize(void) {
    PASS(shim_outside_capture(__func__));
    for (cudaStream_t stream = streams; stream; stream = stream->next) advance(stream, NULL);
    return fault;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    PASS(check_stream(stream));
    PASS(shim_outside_capture(__func__));
    cudaError_t error = advance(stream, NULL);
    cudaStream_t *link = &streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    free(stream);
    return error;
}

cudaError_t cudaDeviceReset(void) {
    PASS(shim_outside_capture(__func__));
    while (streams) cudaStreamDestroy(streams);
    shim_free_memory();
    return fault = shim_remember(cudaSuccess);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    CUDA_REQUIRE(!(flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)), cudaErrorInvalidValue,
                 "flags %#x are not modelled", flags);
    *event = shim_zeroed(sizeof **event);
    (*event)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    CUDA_REQUIRE(event, cudaErrorInvalidResourceHandle, "no event");
    CUDA_REQUIRE(!event->pending || event->stream == stream, cudaErrorNotSupported, "pending on another stream");
    PASS(check_stream(stream));
    event->captured_on = stream->capture || stream->origin ? stream : NULL;
    if (event->captured_on) return cudaSuccess;
    PASS(shim_enqueue(stream, stamp, &event, sizeof event));
    event->stream = stream, event->pending++;
    return cudaSuccess;
}

/* Only a capture's branching and joining are modelled. */
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    PASS(check_stream(stream));
    cudaStream_t other = event ? event->captured_on : NULL;
    CUDA_REQUIRE(other && !flags && (other->capture ? stream != other : other->origin == stream), cudaErrorNotSupported,
                 "neither a branch nor a join");
    if (other->capture) return stream->origin = other, cudaSuccess;
    push_all(&stream->capture->tasks, &other->branch);
    drop_all(&other->branch);
    other->origin = NULL;
    return cudaSuccess;
}

typedef struct {
    cudaHostFn_t function;
    void *argument;
} HostCall;

static cudaError_t run_host_call(const void *data) {
    const HostCall *call = data;
    call->function(call->argument);
    return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
    return shim_enqueue(stream, run_host_call, &(HostCall){function, argument}, sizeof(HostCall));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    CUDA_REQUIRE(event && !event->captured_on, cudaErrorInvalidResourceHandle, "no event, or a captured one");
    PASS(shim_outside_capture(__func__));
    return event->pending ? advance(event->stream, event) : fault;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    CUDA_REQUIRE(start && end && start->stream && end->stream && start->timed && end->timed,
                 cudaErrorInvalidResourceHandle, "both events must be recorded, with timing");
    CUDA_REQUIRE(!start->pending && !end->pending, cudaErrorNotReady, "nothing has waited for the events");
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    CUDA_REQUIRE(event, cudaErrorInvalidResourceHandle, "no event");
    if (event->pending) advance(event->stream, event);
    free(event);
    return cudaSuccess;
}

/* Every mode is treated as the strictest. */
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    PASS(check_stream(stream));
    CUDA_REQUIRE(mode <= cudaStreamCaptureModeRelaxed, cudaErrorInvalidValue, "unknown mode %d", mode);
    CUDA_REQUIRE(!stream->capture, cudaErrorIllegalState, "the stream is already capturing");
    stream->capture = shim_zeroed(sizeof *stream->capture);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    PASS(check_stream(stream));
    CUDA_REQUIRE(stream->capture, cudaErrorIllegalState, "the stream is not capturing");
    for (cudaStream_t other = streams; other; other = other->next)
        CUDA_REQUIRE(other->origin != stream, cudaErrorStreamCaptureUnjoined, "a branch was not joined");
    if (stream->spoiled) cudaGraphDestroy(stream->capture);
    *graph = stream->spoiled ? NULL : stream->capture;
    stream->capture = NULL;
    stream->spoiled = false;
    CUDA_REQUIRE(*graph, cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture");
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
    CUDA_REQUIRE(graph && !flags, cudaErrorInvalidValue, "needs a graph and no flags");
    *executable = shim_zeroed(sizeof **executable);
    push_all(&(*executable)->tasks, &graph->tasks);
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
    CUDA_REQUIRE(executable, cudaErrorInvalidValue, "no graph");
    PASS(check_stream(stream));
    return shim_outside_capture(__func__);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    PASS(cudaGraphUpload(executable, stream));
    push_all(&stream->tasks, &executable->tasks);
    return fault;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    CUDA_REQUIRE(graph, cudaErrorInvalidValue, "no graph");
    drop_all(&graph->tasks);
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    CUDA_REQUIRE(executable, cudaErrorInvalidValue, "no graph");
    drop_all(&executable->tasks);
    free(executable);
    return cudaSuccess;
}
