/* MPI's default handler ends the job on any error, so no call here is checked. */
#include <mpi.h>

#include "base/numbers.h"
#include "base/ranks.h"

static Ranks start(void) {
    Ranks own = {0};
    MPI_Comm machine;
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &own.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &own.count);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &own.local_rank);
    MPI_Comm_size(machine, &own.local_count);
    MPI_Comm_free(&machine);
    return own;
}

static void run_collective_part(void *values, int count, MPI_Datatype type, CollectiveKind how, int owner) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    switch (how) {
    case REDUCE_SUM_FLOATS:
        MPI_Reduce(rank == owner ? MPI_IN_PLACE : values, rank == owner ? values : NULL, count, type, MPI_SUM, owner,
                   MPI_COMM_WORLD);
        break;
    case BROADCAST_BYTES: MPI_Bcast(values, count, type, owner, MPI_COMM_WORLD); break;
    case SEND_BYTES_TO_FIRST:
        if (owner && rank == owner) MPI_Send(values, count, type, 0, 0, MPI_COMM_WORLD);
        if (owner && rank == 0) MPI_Recv(values, count, type, owner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        break;
    default:
        MPI_Allreduce(MPI_IN_PLACE, values, count, type,
                      how == ALL_REDUCE_SUM_FLOATS || how == ALL_REDUCE_SUM_DOUBLES ? MPI_SUM : MPI_MAX,
                      MPI_COMM_WORLD);
    }
}

static void run_collective(void *values, int64_t count, CollectiveKind how, int owner) {
    const int64_t most = 1 << 28; /* MPI's counts are ints */
    MPI_Datatype type = how == ALL_REDUCE_SUM_DOUBLES                          ? MPI_DOUBLE
                        : how == ALL_REDUCE_MAX_INT64S                         ? MPI_INT64_T
                        : how == BROADCAST_BYTES || how == SEND_BYTES_TO_FIRST ? MPI_BYTE
                                                                               : MPI_FLOAT;
    int size;
    MPI_Type_size(type, &size);
    for (int64_t at = 0; at < count; at += most)
        run_collective_part((char *)values + at * size, (int)smaller(count - at, most), type, how, owner);
}

static void finish(int status) {
    if (status) MPI_Abort(MPI_COMM_WORLD, status);
    MPI_Finalize();
}

const MpiLibrary mpi_library = {.start = start, .collective = run_collective, .finish = finish};
