/* What train, sample and eval share when they start: the choice of tokenizer and of row length. */
#pragma once
#include "checkpoints/source.h"
#include "train/settings.h"

/* Opens the model's own tokenizer, else --tokenizer, else the data's own, else GPT-2's if that fits the model.
 * `source` may be NULL. Refuses a --tokenizer that contradicts the model's own, and one with too many ids for it. */
Status choose_tokenizer(const Settings *settings, const Source *source, Tokenizer **tokenizer);

/* Sets settings->seq to the model's context, at most DEFAULT_SEQ, or checks that the one given fits it. */
Status choose_seq(Settings *settings, const Config *config);
