/* A run's metrics records as TensorBoard curves and text. */
#pragma once
#include <jansson.h>
#include <stdint.h>

#include "base/status.h"

typedef struct Tensorboard Tensorboard;

/* Starts an event file in the run folder. TensorBoard forgets what earlier files hold from `first_step` on. */
Status tensorboard_open(const char *run, int64_t first_step, Tensorboard **board);
/* Writes and flushes any record of metrics.jsonl. Numbers become curves named event/field, and the samples of a step
 * become the texts sample/1, sample/2 and so on. Nulls and unknown events are skipped. */
Status tensorboard_record(Tensorboard *board, const json_t *record);
/* Syncs the file and sets *board to NULL. Closing NULL does nothing. */
Status tensorboard_close(Tensorboard **board);
