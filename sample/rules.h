/* What a model's generation settings say about its samples: where they start and end, and what may not be drawn. */
#pragma once
#include "checkpoints/formats/generation.h"

/* Lengths count the prompt too, unless they are of new tokens. A zero or NULL turns a rule off. Arrays are growable. */
typedef struct {
    int vocab;
    int start;   /* the id that an empty prompt stands for */
    Token *ends; /* each ends a sample */
    int max_length;
    int min_length, min_new_tokens; /* before these, no end is drawn */
    int no_repeat_ngram_size;
    Token *suppressed, *suppressed_first;
    Token **bad_words; /* the last token of each is not drawn after the others */
} Rules;

/* Takes only where samples start and end. */
Rules rules_open(const Generation *generation, const Tokenizer *tokenizer, int vocab);
void rules_close(Rules *rules);

/* Adds the settings that forbid tokens, and with `takes_length` the model's max_length, if that is within `context`.
 * Refuses a value of the wrong kind by file and key. */
Status rules_follow(Rules *rules, const Generation *generation, bool takes_length, int context);

bool rules_end_at(const Rules *rules, int token);
/* Whether any token is ever forbidden. */
bool rules_forbid(const Rules *rules);

/* Marks the tokens that may not follow a row of `length`, whose last `new_tokens` were generated, in a zeroed bias of
 * (vocab) that is then added to the logits. */
void rules_write_bias(const Rules *rules, const Token *row, int length, int new_tokens, float *bias);
