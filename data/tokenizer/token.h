/* A token's id, and the ways to read a special one. */
#pragma once
#include <stdint.h>

typedef uint16_t Token;

/* What becomes of a special token, such as <|endoftext|>, that a text spells out. */
typedef enum {
    SPECIALS_AS_IDS,          /* as in transformers: for prompts */
    SPECIALS_BUT_END_OF_TEXT, /* for documents, which must not be able to forge their own separator */
    SPECIALS_AS_TEXT          /* for the data of runs that began in checkpoint format 1 */
} Specials;
