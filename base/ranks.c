#include "base/ranks.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/task.h"

static Ranks own = {.count = 1, .local_count = 1};
static const MpiLibrary *mpi;
static _Atomic double met_at;
static int timeout;

/* Returns how many processes the launcher started. Slurm sets its variable only under srun, so a batch script that
 * runs ingot directly counts as one process. */
static long launched_count(void) {
    const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", NULL};
    for (const char *const *name = names; *name; name++) {
        const char *count = getenv(*name);
        if (count) return strtol(count, NULL, 10);
    }
    return 1;
}

/* The main thread may be stuck inside MPI or NCCL, where nothing can be told to give up. */
static void *watch_for_silence(void *unused) {
    while (clock_seconds() - met_at < timeout) sleep(1);
    fprintf(stderr, "ingot: rank %d: the ranks have not met for %d s (--rank-timeout), so one is dead or hung\n",
            own.rank, timeout);
    _exit(FAILED);
    return unused;
}

Status ranks_join(int timeout_seconds) {
    long launched = launched_count();
    if (launched <= 1) return OK;
    void *library = dlopen("libingot-mpi.so", RTLD_NOW | RTLD_GLOBAL);
    mpi = library ? dlsym(library, "mpi_library") : NULL;
    if (!mpi)
        return fail("started as one of %ld ranks, but ingot was built without MPI or cannot load it (%s)", launched,
                    dlerror());
    met_at = clock_seconds();
    timeout = timeout_seconds;
    if (task_detach(watch_for_silence) != OK) {
        mpi = NULL;
        return FAILED;
    }
    own = mpi->start();
    if (own.count == launched) return OK;
    return fail("the launcher started %ld ranks, but MPI sees %d; under Slurm, try srun --mpi=pmix", launched,
                own.count);
}

void ranks_part(void) { own.parted = true; }

void ranks_leave(Status status) {
    if (mpi) mpi->finish(status);
}

const Ranks *ranks(void) { return &own; }

void ranks_collective(void *values, int64_t count, CollectiveKind how, int owner) {
    if (!mpi) return;
    mpi->collective(values, count, how, owner);
    met_at = clock_seconds();
}

int64_t ranks_max(int64_t value) {
    ranks_all_reduce(&value, 1, ALL_REDUCE_MAX_INT64S);
    return value;
}
