/* Decides which files are trained on and which validate, for every command. A file is known by its inode and its
 * content, so no spelling, link or copy puts it on both sides. */
#pragma once
#include "data/identity.h"
#include "data/inputs.h"

/* The arrays are growable. */
typedef struct {
    char *const *data, *const *val; /* DATA arguments; `val` may be NULL */
    InputSearch search;
    bool resumes;               /* the training files are then settled, whatever `val` has become */
    const FileDigest *left_out; /* on a resume: those of the run's first selection */
} SelectionRequest;

/* The arrays are growable. Close one after a failure too. */
typedef struct {
    Input *train, *val;   /* `val` is NULL where neither --val nor a split names any */
    FileDigest *left_out; /* training files that were dropped for holding the validation text */
    char **remarks;       /* for the user: each names some files and why they are left out */
} Selection;

/* Chooses the training and validation files. It fails if no file is left to train on. */
Status select_for_training(const SelectionRequest *request, Selection *selection);
/* Fills `val` alone. Of a split folder or glob it takes the validation files, or else the test files. */
Status select_for_evaluation(char *const *arguments, const InputSearch *search, Selection *selection);
void selection_close(Selection *selection);

/* Gives each remark as a notice, for commands that print no summary of their data. */
void selection_notice(const Selection *selection);

/* Refuses a --field that was given for data without records. Before the files are read, give NULL for `found_records`,
 * and the check goes by their names alone. */
Status selection_check_field(const Selection *selection, const char *field, const bool *found_records);
