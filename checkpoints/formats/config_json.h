/* A Hugging Face config.json, to and from our Config. */
#pragma once
#include <jansson.h>

#include "model/params.h"

#define CONFIG_FILE "config.json"

/* Reads the folder's config.json. One whose maths is not GPT-2's is refused, with the name of the key at fault. */
Status config_json_read(const char *folder, Config *config);
/* Writes the folder's config.json. `token_ids` is an object of keys such as eos_token_id, or NULL. */
Status config_json_write(const char *folder, const Config *config, json_t *token_ids);
