/* Reads training, validation and test splits from the names of files. */
#pragma once
#include <stddef.h>

#include "data/input.h"

/* Sets the split of `count` files that one folder or glob gave. All get SPLIT_NONE unless some are for validation or
 * testing and others are left to train on. */
void split_by_names(Input *files, int64_t count);
/* Sets the splits by the rules of checkpoint format 1, for a folder whose own path has `folder_length` bytes. */
void split_by_names_of_format_1(Input *files, int64_t count, size_t folder_length);

/* Whether the path has a word such as "train" or "val" anywhere. */
bool split_is_mentioned(const char *path);
