#include "base/task.h"

#include "base/memory.h"

static void *run(void *argument) {
    Task *task = argument;
    task->status = task->work(task->context);
    task->message = memory_format("%s", status_message());
    task->done = true;
    return NULL;
}

Status task_start(Task *task, Status (*work)(void *context), void *context) {
    task->work = work;
    task->context = context;
    task->done = false;
    errno = pthread_create(&task->thread, NULL, run, task);
    if (!errno) return OK;
    task->work = NULL;
    return fail_errno("cannot start a thread");
}

Status task_finish(Task *task) {
    if (!task->work) return OK;
    pthread_join(task->thread, NULL);
    task->work = NULL;
    if (task->status != OK) status_set(NULL, "%s", task->message);
    free(task->message);
    return task->status;
}

Status task_detach(void *(*work)(void *unused)) {
    pthread_t thread;
    errno = pthread_create(&thread, NULL, work, NULL);
    if (errno) return fail_errno("cannot start a thread");
    pthread_detach(thread);
    return OK;
}
