/* Finds where a shard's tokens lie from the first bytes of its file, or says what else the file is. */
#pragma once
#include "data/shard.h"

enum { SHARD_HEAD_BYTES = 1024 };

/* `head` is the file's first SHARD_HEAD_BYTES, or all that it has. The shard's name and size are set. */
Status shard_header_parse(const Mapping *head, Shard *shard);
/* Fills SHARD_HEAD_BYTES with llm.c's header. */
void shard_header_make(int64_t count, uint64_t tokenizer_mark, void *header);
