#include "eval/timing.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/progress.h"
#include "eval/loss.h"

enum { WARM_UP_STEPS = 2, MOST_ROUNDS = 20 };

int32_t timing_token(const Model *model, uint64_t seed, int64_t index) {
    return (int32_t)(random_bits(random_bits(seed, RANDOM_BENCH), index) % model->config.vocab);
}

static Status queue_step(Model *model, const Plan *plan, const UpdateSettings *update, uint64_t seed, int64_t step,
                         Batch *batch) {
    int64_t step_tokens = plan->request.tokens_per_step;
    for (int64_t first = step * step_tokens; first < (step + 1) * step_tokens; first += plan->tokens.rows) {
        for (int64_t i = 0; i < plan->tokens.rows; i++) {
            batch->inputs[i] = timing_token(model, seed, first + i);
            batch->targets[i] = timing_token(model, seed, first + i + 1);
        }
        TRY(model_learn(model, plan, batch->inputs, batch->targets));
    }
    return model_update(model, plan, update, 0);
}

Status timing_of_training(Model *model, const Plan *plan, const UpdateSettings *update, int steps, uint64_t seed,
                          double *seconds) {
    AUTO(batch_close) Batch batch = batch_open(plan->tokens.rows);
    UpdateState outcome;
    double start = 0;
    for (int step = 0; step < WARM_UP_STEPS + steps; step++) {
        if (step == WARM_UP_STEPS) {
            TRY(model_collect(model, 0, &outcome)); /* which waits for the device */
            start = clock_seconds();
        }
        progress_show((double)step / (WARM_UP_STEPS + steps), "timing training");
        TRY(queue_step(model, plan, update, seed, step, &batch));
    }
    TRY(model_collect(model, 0, &outcome));
    *seconds = (clock_seconds() - start) / steps;
    if (outcome.updates == WARM_UP_STEPS + steps) return OK;
    return fail("a step's loss or gradient was not finite, so its time means nothing");
}

Status timing_of_sampling(Sampler *sampler, uint64_t seed, Padding *padding) {
    const double long_round = 10; /* seconds; beside a round this long, the warm-up is negligible */
    progress_show(-1, "timing samples");
    TRY(sampler_run(sampler, seed, NULL, NULL, padding));
    double start = clock_seconds();
    for (int i = 0; i < MOST_ROUNDS && padding->seconds < long_round && clock_seconds() - start < 1; i++) {
        Padding round;
        TRY(sampler_run(sampler, seed, NULL, NULL, &round));
        if (round.seconds < padding->seconds) *padding = round;
    }
    return OK;
}
