/* Prompts as text and as tokens, and samples back as text. */
#pragma once
#include "sample/sampler.h"

enum { MAX_SAMPLES = 10000000 };

typedef struct {
    const Tokenizer *tokenizer;
    const char **texts; /* growable array of the settings' strings */
    Token **tokens;     /* growable array of growable arrays */
} Prompts;

/* Encodes each prompt as transformers does. It refuses a prompt that leaves no room in `seq` tokens, and gives a
 * notice if a sample will be cut short. An empty prompt becomes the rules' start token, and so does the default
 * prompt where it does not fit. */
Status prompts_open(Prompts *prompts, const SampleSettings *settings, const Tokenizer *tokenizer, const Rules *rules,
                    int seq);
void prompts_close(Prompts *prompts);

/* Appends a file's lines to an AUTO_STRINGS array, without the blank ones. "-" is stdin. */
Status prompts_read(const char *path, char ***texts);

/* Decodes the continuation, without its prompt, into a growable array that the caller frees. */
char *sample_bytes(const Prompts *prompts, const Sample *sample);
/* Returns the `sample` record. */
json_t *sample_record(const Prompts *prompts, const Sample *sample);
