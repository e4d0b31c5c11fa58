/* What train, sample and eval share when they start: the tokenizer to use, and a given model's weights. */
#pragma once
#include "checkpoints/source.h"
#include "train/settings.h"

/* Opens --tokenizer, else the model's own, else the data's own, else GPT-2's. `source` may be NULL.
 * Refuses one that is not the model's own or has more ids than the model. */
Status choose_tokenizer(const Settings *settings, const Source *source, Tokenizer **tokenizer);

/* Sets settings->seq to the model's context, at most DEFAULT_SEQ, or checks that the one given fits it. */
Status choose_seq(Settings *settings, const Config *config);

Status load_weights(Model *model, Source *source);
