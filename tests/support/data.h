/* What the tests of data/ share: made-up tokenizers, shards and texts. */
#pragma once
#include "data/dataset.h"
#include "data/selection.h"
#include "tests/support/support.h"

/* A growable array of the given strings, which lasts until the next is made. */
#define ARGUMENTS(...) data_arguments((const char *[]){__VA_ARGS__, NULL})
char **data_arguments(const char *const *strings);

/* A BPE tokenizer of a few merges, from a merges.txt written to the folder "small". */
Tokenizer *data_small_tokenizer(void);

/* Write an llm.c shard: of given tokens, or one whose token i is first + i * step. */
void data_write_tokens(const char *path, const Token *tokens, int count);
void data_write_shard(const char *path, int count, int first, int step);

/* At least `size` bytes of seeded UTF-8, dense in what splitting gets wrong, as a growable array without \r or NUL. */
char *data_random_text(uint64_t seed, int64_t size);

/* Opens what a run would train on, before any text is held out. It closes *dataset first. */
Status data_open(char *const *arguments, const Tokenizer *tokenizer, int vocab, Dataset **dataset);
/* The same for a growable array of chosen files. */
Status data_open_files(const Input *files, const Tokenizer *tokenizer, int vocab, Dataset **dataset);

/* All of a dataset's tokens, as a growable array. */
Token *data_tokens(const Dataset *dataset);

#define assert_same_array(a, b)                                                                                        \
    do {                                                                                                               \
        assert_int_equal(arrlen(a), arrlen(b));                                                                        \
        assert_memory_equal(a, b, arrlen(a) * sizeof *(a));                                                            \
    } while (0)

#define assert_tokens(tokens, ...)                                                                                     \
    do {                                                                                                               \
        const Token expected_[] = {__VA_ARGS__};                                                                       \
        assert_int_equal(arrlen(tokens), COUNT_OF(expected_));                                                         \
        assert_memory_equal(tokens, expected_, sizeof expected_);                                                      \
    } while (0)
