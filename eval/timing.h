/* Times training steps and rounds of samples. */
#pragma once
#include "sample/sampler.h"

/* Returns token `index` of the endless random text that timings run on. */
int32_t timing_token(const Model *model, uint64_t seed, int64_t index);

/* Measures the mean seconds a step over `steps` steps of a bound training plan, after two steps to warm up. */
Status timing_of_training(Model *model, const Plan *plan, const UpdateSettings *update, int steps, uint64_t seed,
                          double *seconds);
/* Runs one sampling round to warm up, then as many as fit in a second, and reports the fastest. */
Status timing_of_sampling(Sampler *sampler, uint64_t seed, Padding *padding);
