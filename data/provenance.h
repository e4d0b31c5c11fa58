/* Which tokenizer made a shard, so that its ids are never taken for another's. */
#pragma once
#include "data/shard.h"
#include "data/tokenizer/tokenizer.h"

/* Looks for the tokenizer files that `ingot prepare` left beside a shard, or beside what a link to it leads to. */
bool provenance_find_tokenizer(const char *shard, Path *folder);

/* What a new shard's header says of its tokenizer. GPT-2's and bytes need no mark, and their shards are llm.c's to the
 * byte: the first is what any shard is taken for, and the second shows in the ids. */
uint64_t provenance_mark(const Tokenizer *tokenizer);

typedef struct {
    const Tokenizer *tokenizer;
    bool takes_characters; /* whether nanoGPT's character ids may pass, with a notice */
    Path passed;           /* the last folder whose tokenizer agreed, which saves opening it for each shard */
} ProvenanceCheck;

/* Refuses a shard that another tokenizer made. */
Status provenance_check(ProvenanceCheck *check, Shard *shard);
