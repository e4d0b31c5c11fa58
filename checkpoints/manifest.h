/* trainer.json: the format, the step, the trainer's state, and the checksums that vouch for a checkpoint. */
#pragma once
#include <stdint.h>

#include "base/files.h"

#define MANIFEST_FILE "trainer.json"
#define MOMENTS_FILE "optimizer.safetensors"

/* Which files a reader needs. Each includes those before it. */
typedef enum { NEED_TOKENIZER, NEED_WEIGHTS, NEED_EVERYTHING } Need;

/* Writes trainer.json for the files now in the folder. `known` maps file names to checksums that the caller already
 * has, so that those files are not read again. */
Status manifest_write(const char *folder, int64_t step, json_t *trainer, const json_t *known);
json_t *manifest_checksum_json(uint64_t checksum);

/* Reads trainer.json, verifies its own checksum, and migrates an earlier format's keys to today's. The caller releases
 * *manifest even if this fails. */
Status manifest_read(const char *folder, json_t **manifest);
/* After manifest_read has failed, returns whether the cause is a format from a later ingot. */
bool manifest_is_later(const json_t *manifest);
int64_t manifest_step(const json_t *manifest);
/* Whether two checkpoints come from one run, through any number of resumes. */
bool manifest_is_same_run(const json_t *manifest, const json_t *other);

/* Verifies the checksums of the needed files, and names the first file that is missing or changed. */
Status manifest_verify(const char *folder, const json_t *manifest, Need need);
/* Returns whether the folder has the listed files and no others. It does not read them. */
bool manifest_lists_folder(const char *folder, const json_t *manifest);
