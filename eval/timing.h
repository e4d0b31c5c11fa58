/* Times training steps and rounds of samples. */
#pragma once
#include "sample/sampler.h"

/* Token `index` of the endless random text that timings run on. */
int32_t timing_token(const Model *model, uint64_t seed, int64_t index);

/* The mean seconds of `steps` steps of a bound training plan, after two to warm up. */
Status timing_of_training(Model *model, const Plan *plan, const UpdateSettings *update, int steps, uint64_t seed,
                          double *seconds);
/* The fastest of the rounds of samples that fit in a second, after one to warm up. */
Status timing_of_sampling(Sampler *sampler, uint64_t seed, Padding *padding);
