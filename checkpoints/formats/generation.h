/* A model's settings for transformers' generate: generation_config.json, or the same keys in an older config.json. */
#pragma once
#include "base/files.h"
#include "data/tokenizer/tokenizer.h"
#include "model/params.h"

#define GENERATION_FILE "generation_config.json"

/* A zeroed one stands for a model that has no settings. */
typedef struct {
    Path path;    /* where the keys were read */
    json_t *keys; /* an object. A null eos_token_id means that no id ends a sample; an absent one, the tokenizer's. */
    json_t *token_ids; /* an object of config.json's own bos_token_id, eos_token_id and pad_token_id */
} Generation;

/* Reads a Hugging Face folder's generation settings. Close `generation` even if this fails. */
Status generation_read(const char *folder, const Config *config, Generation *generation);
void generation_close(Generation *generation);

/* Returns the settings to save with a model in training, starting from `given`, which may be NULL. The tokenizer's
 * end-of-text separates the training documents, so it is added to the ids that end a sample. The length is limited so
 * that transformers' pipelines stay within the context. */
Generation generation_for_training(const Generation *given, const Config *config, const Tokenizer *tokenizer);

/* Writes generation_config.json, unless there are no keys. */
Status generation_write(const char *folder, const Generation *generation);

/* Returns a key's value, or NULL where it is absent, null or transformers' default. */
const json_t *generation_value(const Generation *generation, const char *key);

/* Returns a growable array of the ids under a key such as "eos_token_id", without those outside the vocabulary. */
Token *generation_ids(const Generation *generation, const char *key, int vocab);
/* Returns a growable array of the ids that end a sample: eos_token_id's and, unless that is null, end-of-text. */
Token *generation_end_ids(const Generation *generation, const Tokenizer *tokenizer, int vocab);

/* Refuses, by key, settings that would give other tokens here than in transformers. */
Status generation_check_implemented(const Generation *generation, bool greedy);
