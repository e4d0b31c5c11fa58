#include "train/health.h"

enum { MOST_NOT_FINITE = 3, MOST_RUINED = 100 };

/* Returns the loss of a uniform guess, or the first loss if a model given to --init began worse than that. */
static double untrained_loss(const Health *health) { return fmax(log(health->vocab), health->first_loss); }

static Status fail_ruined(const Health *health, const char *which, double loss) {
    return fail("the run has diverged: its %s is %.4g, and an untrained model's is %.4g. Try a lower --lr", which, loss,
                log(health->vocab));
}

Status health_note_step(Health *health, const UpdateState *outcome) {
    health->not_finite_in_a_row = outcome->skipped == SKIPPED_NOT_FINITE ? health->not_finite_in_a_row + 1 : 0;
    if (health->not_finite_in_a_row >= MOST_NOT_FINITE)
        return fail(
            "the run has diverged: %d steps in a row had a loss or gradient that is not finite. Try a lower --lr",
            health->not_finite_in_a_row);
    if (health->not_finite_in_a_row) return OK;

    if (health->first_loss == 0) health->first_loss = health->recent_loss = outcome->loss;
    health->recent_loss += 0.1 * (outcome->loss - health->recent_loss);
    bool is_ruined = fmin(outcome->loss, health->recent_loss) > 1.25 * untrained_loss(health);
    health->ruined_in_a_row = is_ruined ? health->ruined_in_a_row + 1 : 0;
    return health->ruined_in_a_row < MOST_RUINED ? OK : fail_ruined(health, "recent loss", health->recent_loss);
}

/* Overfitting can take the validation loss well past that of a uniform guess, so only a far worse one counts. It is
 * checked because no training loss shows what the last update did. */
Status health_check_end(const Health *health, double val_loss) {
    if (health->ruined_in_a_row) return fail_ruined(health, "recent loss", health->recent_loss);
    return val_loss < 10 * untrained_loss(health) ? OK : fail_ruined(health, "validation loss", val_loss);
}

void health_save(const Health *health, json_t *state) {
    json_object_update_new(state,
                           json_pack("{si sf sf si sf sI}", "skipped_in_a_row", health->not_finite_in_a_row,
                                     "first_loss", health->first_loss, "recent_loss", health->recent_loss,
                                     "ruined_in_a_row", health->ruined_in_a_row, "first_val_loss",
                                     health->first_val_loss, "first_val_tokens", (json_int_t)health->first_val_tokens));
}

Status health_restore(Health *health, json_t *state) {
    json_int_t tokens = 0;
    json_error_t error;
    if (json_unpack_ex(state, &error, 0, "{si s?F s?F s?i s?F s?I}", "skipped_in_a_row", &health->not_finite_in_a_row,
                       "first_loss", &health->first_loss, "recent_loss", &health->recent_loss, "ruined_in_a_row",
                       &health->ruined_in_a_row, "first_val_loss", &health->first_val_loss, "first_val_tokens",
                       &tokens))
        return fail("%s", error.text);
    health->first_val_tokens = tokens;
    return OK;
}
