/* Opens what a MODEL argument names: a run folder, a checkpoint, a Hugging Face folder, llm.c's .bin or a hub id. */
#pragma once
#include "checkpoints/formats/generation.h"
#include "model/params.h"

typedef struct Source Source;

/* Opens a model without loading its weights. It checks that every parameter is there in the right shape, and verifies
 * a checkpoint's checksums. */
Status source_open(const char *model, Source **source);
/* Opens a checkpoint's folder like source_open, but trusts that the caller has just verified its checksums. */
Status source_open_verified(const char *folder, Source **source);
void source_close(Source **source);

const Config *source_config(const Source *source);
const Generation *source_generation(const Source *source);
/* Whether source_open_verified opened it, as a resume does. */
bool source_is_resumed(const Source *source);
/* Returns the trainer.json of the checkpoint that source_open found, or NULL for any other model. */
const json_t *source_trainer_state(const Source *source);
/* Returns the folder that has the model's own tokenizer, or NULL. */
const char *source_tokenizer_folder(const Source *source);
/* Refuses a model with no tokenizer of its own unless its vocabulary size and special ids fit GPT-2's tokenizer. */
Status source_check_fits_gpt2_tokenizer(const Source *source);
/* Reads one parameter as rows x cols finite floats, or as its int8 record, and keeps none of the file resident.
 * Thread-safe. */
Status source_read(const Source *source, const Param *param, float *values);

/* Opens what --tokenizer names: bytes, gpt2, a folder (a run's too) or a hub id. */
Status source_open_tokenizer(const char *name, Tokenizer **tokenizer);
/* Opens a tokenizer for use with `model`, which may be NULL. The model's config.json may say which token is
 * end-of-text, where the tokenizer's files do not. */
Status source_open_tokenizer_for(const char *name, const Source *model, Tokenizer **tokenizer);
