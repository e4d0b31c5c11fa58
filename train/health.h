/* Tells a run that has diverged from one that is learning. */
#pragma once
#include <jansson.h>

#include "model/formulas.h"

/* Starts zeroed, with the vocabulary's size set. Checkpoints keep the rest. */
typedef struct {
    int vocab;
    int not_finite_in_a_row;
    double first_loss, recent_loss; /* the second is a fading mean */
    int ruined_in_a_row;            /* steps whose loss, and its recent mean, were well above an untrained model's */
    double first_val_loss;          /* at step 0, on so many tokens; 0 where there was none */
    int64_t first_val_tokens;
} Health;

/* Takes each step's outcome, and fails once there is no hope. */
Status health_note_step(Health *health, const UpdateState *outcome);
/* Whether the weights may be worse than an older checkpoint's, which they then must not push out. */
static inline bool health_is_doubtful(const Health *health) {
    return health->not_finite_in_a_row || health->ruined_in_a_row;
}
/* Fails if the finished model is worse than an untrained one. `val_loss` is its own, or 0 where it has none. */
Status health_check_end(const Health *health, double val_loss);

/* These add the keys to a checkpoint's state, and take them from it. */
void health_save(const Health *health, json_t *state);
Status health_restore(Health *health, json_t *state);
