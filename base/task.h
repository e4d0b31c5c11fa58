/* Work on a thread of its own, whose outcome is collected later. A zeroed Task is idle. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/status.h"

typedef struct {
    Status (*work)(void *context); /* NULL once collected */
    void *context;
    pthread_t thread;
    atomic_bool done;
    Status status;
    char *message;
} Task;

/* Runs work(context) on a new thread. The task must be idle: zeroed, or collected by task_finish. */
Status task_start(Task *task, Status (*work)(void *context), void *context);
/* Returns whether the work has ended and is not yet collected, so that task_finish would not block. */
static inline bool task_is_done(Task *task) { return task->work && task->done; }
/* Waits for the work, if there is any, and takes over its status and message. */
Status task_finish(Task *task);

/* Runs work(NULL) on a thread that nobody collects, such as one that lasts as long as the process. */
Status task_detach(void *(*work)(void *unused));
