/* One file of data, and what its place among the others says of it. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* What a file's name makes it, among the files of one folder or glob. */
typedef enum {
    SPLIT_NONE, /* those files are not split, or this one was named by itself */
    SPLIT_TRAIN,
    SPLIT_VAL,
    SPLIT_TEST,
    SPLIT_UNMARKED /* it lies among split files, and its own name says nothing */
} Split;

typedef struct {
    char *path;
    Split split;
    bool is_named;  /* by itself, and not through a folder or a glob */
    uint64_t group; /* equal for the files of one folder or glob, and for named files that lie side by side */
} Input;
