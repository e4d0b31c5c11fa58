/* The step-NNNNNNNN folders of a run, for the code that finds, saves and prunes them. */
#pragma once
#include "checkpoints/manifest.h"
#include "checkpoints/run.h"

/* What goes before a parameter's name in optimizer.safetensors. */
static inline const char *steps_moment_prefix(int moment) { return moment ? "moment2." : "moment1."; }

Path steps_name(int64_t step);
Path steps_folder(const char *run, int64_t step);

/* The steps that have a folder of exactly that name, newest first, as an AUTO_ARRAY. */
Status steps_list(const char *run, int64_t **steps);
/* manifest_read, which also refuses a folder that was renamed from another step. */
Status steps_read_manifest(const char *run, int64_t step, json_t **manifest);
/* run_find_checkpoint for a reader that needs only some of the files. */
Status steps_find_newest(const char *run, Need need, Checkpoint *checkpoint);
