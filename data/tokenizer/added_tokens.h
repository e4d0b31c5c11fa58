/* Finds a vocabulary's added tokens in a text, by the rules of the tokenizers library. */
#pragma once
#include "data/tokenizer/vocabulary.h"

/* The second pass looks only at the stretches of text that the first leaves. */
typedef enum { ADDED_VERBATIM, ADDED_NORMALIZED, ADDED_PASSES } AddedPass;

/* A node of a trie. Links are indices, and 0 leads nowhere. */
typedef struct {
    int32_t child, sibling;
    int32_t id; /* of the token whose name ends here, or -1 */
    uint8_t byte;
} TrieNode;

typedef struct {
    int32_t roots[256]; /* by a name's first byte */
    int root_count;
    uint8_t last_root; /* the byte of the newest root */
} Trie;

typedef struct {
    const Vocabulary *vocabulary;
    TrieNode *nodes; /* growable, and shared by the tries */
    Trie tries[ADDED_PASSES];
    size_t longest;    /* the length of the longest name, in bytes */
    bool looks_around; /* some token strips white space or must be a single word */
} AddedTokens;

/* The vocabulary must outlive the result. */
AddedTokens added_tokens_open(const Vocabulary *vocabulary);
void added_tokens_close(AddedTokens *added);

/* Whether the same tokens are found on both sides of a cut as in the whole text, whatever follows `end`. If a token
 * looks around, the cut must not follow white space. */
bool added_tokens_allow_cut(const AddedTokens *added, const uint8_t *start, const uint8_t *cut, const uint8_t *end);

typedef struct {
    const AddedTokens *added;
    const Trie *trie;
    Specials specials;
    const uint8_t *start, *end;
    const uint8_t *next;  /* where the search goes on */
    const uint8_t *taken; /* the end of the last match */
} AddedSearch;

typedef struct {
    Token id;
    const uint8_t *start, *end; /* with the white space that it strips */
} AddedMatch;

/* Starts a search of [start, end) for the tokens of one pass. */
AddedSearch added_search(const AddedTokens *added, AddedPass pass, Specials specials, const uint8_t *start,
                         const uint8_t *end);
/* Finds the next token: the leftmost, and of those the longest. Returns false when there is none. */
bool added_search_next(AddedSearch *search, AddedMatch *match);
