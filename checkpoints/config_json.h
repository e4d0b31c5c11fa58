/* A Hugging Face config.json, to and from our Config. */
#pragma once
#include "data/tokenizer.h"
#include "model/params.h"

#define CONFIG_FILE "config.json"

/* Refuses, by key, a configuration whose maths is not GPT-2's. */
Status config_json_read(const char *folder, Config *config);
Status config_json_write(const char *folder, const Config *config, Token end_of_text);
