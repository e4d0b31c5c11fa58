/* Tells a run that has diverged from one that is learning. */
#pragma once
#include <jansson.h>

#include "model/formulas.h"

/* Starts zeroed, with the vocabulary's size set. Checkpoints keep the rest. */
typedef struct {
    int vocab;
    int not_finite_in_a_row;
    double first_loss, recent_loss; /* recent_loss is an exponential moving average */
    int ruined_in_a_row;            /* steps whose loss, and its recent mean, were well above an untrained model's */
    double first_val_loss;          /* at step 0, over first_val_tokens; 0 if that step was not validated */
    int64_t first_val_tokens;
} Health;

/* Takes each step's outcome, and fails once the run has diverged. */
Status health_note_step(Health *health, const UpdateState *outcome);
/* Returns whether the weights may be worse than an older checkpoint's. Saving them must then prune nothing. */
static inline bool health_is_doubtful(const Health *health) {
    return health->not_finite_in_a_row || health->ruined_in_a_row;
}
/* Fails if the finished model is worse than an untrained one. `val_loss` is its validation loss, or 0 if unknown. */
Status health_check_end(const Health *health, double val_loss);

/* These write the health's keys into a checkpoint's trainer state, and read them back. */
void health_save(const Health *health, json_t *state);
Status health_restore(Health *health, json_t *state);
