/* The processes that train one run together. Until ranks_join finds a launcher, there is one, and a
 * collective does nothing. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef struct {
    int rank, count;
    int local_rank, local_count; /* on this machine */
    bool parted;                 /* this one has failed, and must wait for no other */
} Ranks;

typedef enum {
    ALL_REDUCE_SUM_FLOATS,
    ALL_REDUCE_MAX_FLOATS,
    ALL_REDUCE_SUM_DOUBLES,
    ALL_REDUCE_MAX_INT64S,
    REDUCE_SUM_FLOATS,   /* only the owner gets the sum */
    BROADCAST_BYTES,     /* from the owner to every rank */
    SEND_BYTES_TO_FIRST, /* from the owner to rank 0 */
} CollectiveKind;

/* Starts MPI if a launcher started several processes. From then on a process that joins no collective for
 * `timeout_seconds` ends with status 1, and so ends the job. */
Status ranks_join(int timeout_seconds);
/* Marks this rank as failed, so that it waits for no other. Call it before closing anything that the ranks share. */
void ranks_part(void);
/* Shuts MPI down. Any status but OK aborts every rank. */
void ranks_leave(Status status);

const Ranks *ranks(void);
static inline bool ranks_is_first(void) { return ranks()->rank == 0; }

/* The collectives work in place on `count` values. Every rank must call them in the same order, and a rank that is
 * lost ends the job. ranks_max and ranks_min all-reduce one integer. */
void ranks_collective(void *values, int64_t count, CollectiveKind how, int owner);
static inline void ranks_all_reduce(void *values, int64_t count, CollectiveKind how) {
    ranks_collective(values, count, how, 0);
}
int64_t ranks_max(int64_t value);
static inline void ranks_barrier(void) { ranks_max(0); }
static inline int64_t ranks_min(int64_t value) { return -ranks_max(-value); }

/* What libingot-mpi.so exports. It is a library of its own so that the program needs no MPI to start. */
typedef struct {
    Ranks (*start)(void);
    void (*collective)(void *values, int64_t count, CollectiveKind how, int owner);
    void (*finish)(int status);
} MpiLibrary;

extern const MpiLibrary mpi_library;
