/* GPT-2's split of text into words, which BPE never merges across. As a regular expression:
 *
 *     '(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
 *
 * A byte that is not UTF-8 counts as punctuation. */
#pragma once
#include <stdint.h>

/* Where the word that starts at `start` ends. The text is not empty. */
const uint8_t *word_end(const uint8_t *start, const uint8_t *end);

enum { WORDS_LOOKAHEAD = 4 }; /* a cut has this many bytes after it: room for any character */

/* The last place where the text splits into the same words as it would whole, whatever follows; `start` if none. */
const uint8_t *words_last_cut(const uint8_t *start, const uint8_t *end);
