/* Chooses the micro-batch, and whether to recompute, so that training fits in memory. */
#pragma once
#include "eval/hellaswag.h"
#include "sample/sampler.h"
#include "train/settings.h"

/* Fills in tokens_per_step, and checks that it is whole batches. */
Status fit_tokens_per_step(Settings *settings);

/* Plans training and its companions, which may be NULL, allocates the model and binds them all. With a batch in
 * the settings that is too large, fails and names one that is not. With none, takes `earlier_batch` if that is not 0
 * and still works, so that a resume stays exact, and else the largest that fits the model's easy budget. */
Status fit_and_bind(Model *model, const Settings *settings, int earlier_batch, Sampler *sampler, Hellaswag *hellaswag,
                    Plan *plan);
