/* Writes a quantized model: a Hugging Face-style folder of int8 matrices, with their scales beside them. */
#pragma once
#include "checkpoints/formats/generation.h"

/* Refuses a folder that has something in it. */
Status quantized_check_folder(const char *folder);
/* Writes the model into an empty or new folder, which opens as a model only once it is complete. `weights` is the flat
 * vector that `params` lays out, with offsets counted in floats. `tokenizer` may be NULL. */
Status quantized_write(const char *folder, const Config *config, const Params *params, const float *weights,
                       const Tokenizer *tokenizer, const Generation *generation);
