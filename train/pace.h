/* Says how far a long piece of work has come and how long it will take, and lets a signal cut it short. */
#pragma once
#include "model/op_table.h"
#include "report/journal.h"

typedef enum { PACE_STEP, PACE_VALIDATION, PACE_HELLASWAG, PACE_SAMPLES, PACE_KINDS } PaceKind;

/* Starts zeroed, except for `journal` and `steps`. */
typedef struct {
    Journal *journal;
    int steps; /* of the whole run */

    PaceKind kind;
    int64_t step;
    double flops, flops_done;
    double started_at, speaks_at;
    bool has_begun[PACE_KINDS];
} Pace;

/* Starts timing a piece of work of `flops` operations. Give 0 if that is unknown, and no progress is reported. */
void pace_begin(Pace *pace, PaceKind kind, int64_t step, double flops);
/* Serves as a Device's `watch` callback, with a Pace as its context. It fails once a signal has waited long enough. */
Status pace_watch(void *pace, const Op *finished);
