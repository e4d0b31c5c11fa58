/* A run's metrics records as TensorBoard curves and text. */
#pragma once
#include <jansson.h>
#include <stdint.h>

#include "base/status.h"

typedef struct Tensorboard Tensorboard;

/* Starts an event file in the run folder. TensorBoard forgets what earlier files hold from `first_step` on. */
Status tensorboard_open(const char *run, int64_t first_step, Tensorboard **board);
/* Takes any record of metrics.jsonl. */
Status tensorboard_record(Tensorboard *board, const json_t *record);
Status tensorboard_close(Tensorboard **board);
