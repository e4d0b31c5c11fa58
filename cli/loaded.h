/* The model that --from names, for sample and eval. Its plans are made between the two calls. */
#pragma once
#include "cli/options.h"
#include "model/placement.h"
#include "train/pretrained.h"

typedef struct {
    Source *source;
    Tokenizer *tokenizer;
    Model model;
} Loaded;

/* Also fills in the options' seq. Close it even if this fails. */
Status loaded_open(Loaded *loaded, Options *options);
Status loaded_read_weights(Loaded *loaded);
void loaded_close(Loaded *loaded);
