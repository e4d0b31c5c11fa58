/* Chooses the micro-batch, and whether to recompute, so that training fits in memory. */
#pragma once
#include "sample/sampler.h"
#include "train/hellaswag.h"
#include "train/settings.h"

/* Fills in tokens_per_step, and checks that it is whole batches. */
Status fit_tokens_per_step(Settings *settings);

/* Plans training and its companions, which may be NULL, allocates the model and binds them all. Without a batch in
 * the settings, sets the largest that fits; with one that is too large, fails and names one that is not. */
Status fit_and_bind(Model *model, Settings *settings, Sampler *sampler, Hellaswag *hellaswag, Plan *plan);
