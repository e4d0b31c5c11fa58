/* Saves checkpoints. State that has to be copied anyway, from a GPU or from other ranks, is then written in the
 * background while training goes on. */
#pragma once
#include "base/task.h"
#include "checkpoints/run.h"
#include "model/model.h"
#include "report/journal.h"

typedef struct {
    const char *run;
    Journal *journal;
    Model *model;
    const Tokenizer *tokenizer;
    const Generation *generation;

    float *copies; /* the weights and the moments, or this rank's shard of one; NULL where they are saved in place */
    size_t copied_bytes;
    Snapshot snapshot;
    int keep;
    Task writing;
    double started_at, stalled, took; /* seconds */
} Saver;

/* The caller has set the first five fields. The copies' memory is taken now, so that no save can lack it. */
Status saver_open(Saver *saver);
void saver_close(Saver *saver);

/* Every rank calls this together. It first waits for the save before. `state` has the trainer's keys. */
Status saver_save(Saver *saver, int64_t step, json_t *state, int keep);
/* These report a save in the background, or its failure: if it has ended, and when it does. */
Status saver_poll(Saver *saver);
Status saver_wait(Saver *saver);
