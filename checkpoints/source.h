/* Opens what a MODEL argument names: a run folder, a checkpoint, a Hugging Face folder, llm.c's .bin or a hub id. */
#pragma once
#include "checkpoints/formats/generation.h"
#include "model/model.h"

typedef struct Source Source;

/* Checks that every parameter is there with its shape, and a checkpoint's checksums. Loads nothing. */
Status source_open(const char *model, Source **source);
/* The same for a checkpoint's folder whose checksums have just been checked. */
Status source_open_verified(const char *folder, Source **source);
void source_close(Source **source);

const Config *source_config(const Source *source);
const Generation *source_generation(const Source *source);
/* Whether source_open_verified opened it, as a resume does. */
bool source_is_resumed(const Source *source);
/* The trainer.json of a checkpoint that source_open found, or NULL. */
const json_t *source_trainer_state(const Source *source);
/* The folder that has the model's own tokenizer, or NULL. */
const char *source_tokenizer_folder(const Source *source);
/* For a model with no tokenizer of its own: refuses it unless all that it says of its ids fits GPT-2's tokenizer. */
Status source_check_fits_gpt2_tokenizer(const Source *source);
/* Reads one parameter as rows x cols finite floats, or as its int8 record, and keeps none of the file resident.
 * Thread-safe. */
Status source_read(const Source *source, const Param *param, float *values);
/* Fills an allocated model's weights. With blocks on disk, the source must outlive the model. */
Status load_weights(Model *model, Source *source);

/* Opens what --tokenizer names: bytes, gpt2, a folder (a run's too) or a hub id. */
Status source_open_tokenizer(const char *name, Tokenizer **tokenizer);
/* The same for a model, which may be NULL. Its config.json may have to say which token is end-of-text. */
Status source_open_tokenizer_for(const char *name, const Source *model, Tokenizer **tokenizer);
