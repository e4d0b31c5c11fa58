/* Reads a tokenizer's chat templates, which ingot keeps for other tools and does not run. */
#pragma once
#include <jansson.h>

#include "base/status.h"

#define CHAT_TEMPLATE_FILE "chat_template.jinja"

/* Gives the value of "chat_template" for a tokenizer_config.json: a string, a list of named templates, or NULL. As in
 * transformers, the folder's .jinja files win over its `config`, which may be NULL. */
Status chat_template_read(const char *folder, const json_t *config, json_t **template);
