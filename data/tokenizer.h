/* Text to token ids and back: raw bytes, or GPT-2's byte-level BPE. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

typedef uint16_t Token;
typedef struct Tokenizer Tokenizer;

/* Ids 0 to 255 are the bytes, and 256 is end-of-text. */
Tokenizer *tokenizer_open_bytes(void);
/* Whether the folder has a tokenizer.json or a merges.txt to open. */
bool tokenizer_in_folder(const char *folder);
Status tokenizer_open_folder(const char *folder, Tokenizer **tokenizer);
void tokenizer_close(Tokenizer **tokenizer);

/* Writes files that tokenizer_open_folder and transformers' AutoTokenizer both open. */
Status tokenizer_save(const Tokenizer *tokenizer, const char *folder);

const char *tokenizer_name(const Tokenizer *tokenizer); /* "bytes", "gpt2" or "BPE" */
int tokenizer_size(const Tokenizer *tokenizer);
Token tokenizer_end_of_text(const Tokenizer *tokenizer);
/* Equal for tokenizers that give the same ids, whatever files they came from. */
uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer);
/* Whether every id that `other` can give means the same text to this tokenizer. */
bool tokenizer_reads_ids_of(const Tokenizer *tokenizer, const Tokenizer *other);

/* What becomes of a special token, such as <|endoftext|>, that a text spells out. */
typedef enum {
    SPECIALS_AS_IDS,          /* as in transformers: for prompts */
    SPECIALS_BUT_END_OF_TEXT, /* for documents, which must not be able to forge their own separator */
    SPECIALS_AS_TEXT          /* for the data of runs that began in checkpoint format 1 */
} Specials;

/* Appends the ids of any bytes to a growable array. Thread-safe. */
void tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t size, Specials specials, Token **tokens);
/* Appends one id's bytes to a growable array; nothing for an id past the vocabulary. */
void tokenizer_decode(const Tokenizer *tokenizer, Token token, char **bytes);

/* How much of a text that is still arriving can be encoded now without changing the ids of the whole. May be 0. */
size_t tokenizer_settled_size(const Tokenizer *tokenizer, const char *text, size_t size);
