/* MPI's default handler ends the job on any error, so no call here is checked. */
#include <mpi.h>

#include "base/ranks.h"

static Ranks start(void) {
    Ranks own;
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

/* The limits on a model's sizes keep every count below 2^31. */
static void combine(void *values, int64_t count, Combination how) {
    MPI_Datatype type = how == SUM_OF_DOUBLES ? MPI_DOUBLE : how == MOST_OF_INT64S ? MPI_INT64_T : MPI_FLOAT;
    if (how == BYTES_OF_FIRST)
        MPI_Bcast(values, (int)count, MPI_BYTE, 0, MPI_COMM_WORLD);
    else
        MPI_Allreduce(MPI_IN_PLACE, values, (int)count, type,
                      how == SUM_OF_FLOATS || how == SUM_OF_DOUBLES ? MPI_SUM : MPI_MAX, MPI_COMM_WORLD);
}

static void finish(int status) {
    if (status) MPI_Abort(MPI_COMM_WORLD, status);
    MPI_Finalize();
}

const MpiLibrary mpi_library = {start, combine, finish};
