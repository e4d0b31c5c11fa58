/* Token ids as decimal text, in both directions, streamed and exact to the byte. */
#pragma once
#include <stdio.h>

#include "data/tokenizer/tokenizer.h"

/* Writes the ids of a file (- for standard input) on one line, separated by spaces. */
Status ids_encode(const Tokenizer *tokenizer, const char *path, FILE *output);

/* Writes the bytes of the ids in a file. White space separates them, and so do the commas and brackets of a list. */
Status ids_decode(const Tokenizer *tokenizer, const char *path, FILE *output);
