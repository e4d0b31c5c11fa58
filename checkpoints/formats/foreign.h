/* Models and tokenizers in formats that ingot does not read. A refusal names the format and says what to do instead. */
#pragma once
#include "base/status.h"

#define ADAPTER_FILE "adapter_config.json"
#define PICKLED_WEIGHTS_FILE "pytorch_model.bin"

typedef enum { FOREIGN_MODEL, FOREIGN_TOKENIZER } ForeignKind;

/* Refuses a file whose name shows such a format. `path` need not exist. */
Status foreign_refuse_file(const char *path, ForeignKind kind);
/* Refuses a folder that holds such a file. */
Status foreign_refuse_folder(const char *folder, ForeignKind kind);
