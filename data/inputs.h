/* From DATA arguments (files, globs, folders, and - for standard input) to a list of files. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"
#include "data/kind.h"

/* Which files of a folder are meant when its names mark some as "train" and some as "val". */
typedef enum { SPLIT_TRAIN, SPLIT_VAL } Split;

/* Growable arrays of paths. */
typedef struct {
    char **files;   /* in the arguments' order, and in byte order within a glob or a folder */
    char **val;     /* the validation files of the folders that were split, if `files` has their training files */
    char **skipped; /* the other files of folders */
} Inputs;

/* Finds at least one file. Folders yield their shards only `with_shards`. Close `inputs` after a failure too. */
Status inputs_find(char *const *arguments, Split split, bool with_shards, Inputs *inputs);
void inputs_close(Inputs *inputs);

/* Tells the user what was skipped. */
void inputs_notice_skipped(const Inputs *inputs);
/* For messages, allocated: the one path, or "first.txt and 41 more files". */
char *inputs_name(char *const *files, int64_t count);
