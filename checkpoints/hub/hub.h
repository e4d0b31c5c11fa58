/* Models and tokenizers from the Hugging Face hub, by way of its standard cache. */
#pragma once
#include "base/files.h"

/* Whether a name has the form [OWNER/]NAME[@REVISION]. */
bool hub_is_id(const char *name);

/* Each fetches the files that the cache lacks, and gives the id's folder in the cache. A model comes with its
 * tokenizer, if it has one. If the hub fails and the cache has a copy, that is used with a notice. */
Status hub_fetch_model(const char *id, Path *folder);
Status hub_fetch_tokenizer(const char *id, Path *folder);
