/* Which tokenizer made a shard, so that its ids are never taken for another's. */
#pragma once
#include "data/shard.h"
#include "data/tokenizer/tokenizer.h"

/* Looks for the tokenizer files that `ingot prepare` left beside a shard, or beside what a link to it leads to. */
bool provenance_find_tokenizer(const char *shard, Path *folder);

/* Returns the mark that a new shard's header carries for its tokenizer, or 0 for none. GPT-2's tokenizer and bytes need
 * none, so their shards are llm.c's to the byte: an unmarked shard is taken for GPT-2's, and bytes show in the ids. */
uint64_t provenance_mark(const Tokenizer *tokenizer);

typedef struct {
    const Tokenizer *tokenizer;
    bool takes_characters; /* whether nanoGPT's character ids may pass, with a notice */
    Path passed;           /* the last folder whose tokenizer agreed, which saves opening it for each shard */
} ProvenanceCheck;

/* Refuses a shard that another tokenizer made. */
Status provenance_check(ProvenanceCheck *check, Shard *shard);
