/* Writes a quantized model: a Hugging Face-style folder whose matrices are int8 tensors with their scales beside them.
 */
#pragma once
#include "data/tokenizer.h"
#include "model/params.h"

/* Refuses a folder that has something in it. */
Status quantized_check_folder(const char *folder);
/* `weights` is the flat vector that `params` lays out with fp32 elements. The folder appears whole or not at all.
 * `tokenizer` may be NULL. */
Status quantized_write(const char *folder, const Config *config, const Params *params, const float *weights,
                       const Tokenizer *tokenizer);
