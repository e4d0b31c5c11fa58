/* Recognises files that get passed as data by mistake, so that a refusal can say what they are. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* An llm.c file starts with 256 int32 words: one of these, a version, then its sizes. */
enum { LLMC_HEADER_BYTES = 1024, LLMC_WEIGHTS = 20240326, LLMC_SHARD = 20240520, LLMC_HELLASWAG = 20240522 };

/* Word `index` of such a header, or 0 if the file ends before it. */
int32_t signature_word(const void *bytes, size_t size, int index);

/* Returns what the first bytes show the file to be, such as "a safetensors model", or NULL. */
const char *signature_describe(const void *bytes, size_t size);
