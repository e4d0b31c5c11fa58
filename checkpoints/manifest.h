/* trainer.json: the format, the step, the trainer's state, and the checksums that vouch for a checkpoint. */
#pragma once
#include <stdint.h>

#include "base/files.h"

#define MANIFEST_FILE "trainer.json"
#define MOMENTS_FILE "optimizer.safetensors"

/* Which files a reader needs. Each includes those before it. */
typedef enum { NEED_TOKENIZER, NEED_WEIGHTS, NEED_EVERYTHING } Need;

/* Writes trainer.json for the files now in the folder. `known` has the checksums that need no reading, by name. */
Status manifest_write(const char *folder, int64_t step, json_t *trainer, const json_t *known);
json_t *manifest_checksum_json(uint64_t checksum);

/* Reads trainer.json, checks its own checksum, and gives an earlier format's keys as today's. *manifest needs releasing
 * whatever the result. */
Status manifest_read(const char *folder, json_t **manifest);
/* Whether a later ingot wrote what manifest_read refused. */
bool manifest_is_later(const json_t *manifest);
int64_t manifest_step(const json_t *manifest);
/* Whether two checkpoints come from one run, through any number of resumes. */
bool manifest_is_same_run(const json_t *manifest, const json_t *other);

/* Reads the needed files, and names the first that is missing or changed. */
Status manifest_verify(const char *folder, const json_t *manifest, Need need);
/* Whether the folder has the files listed and no others. Reads none. */
bool manifest_lists_folder(const char *folder, const json_t *manifest);
