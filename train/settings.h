/* A run's settings. A zero, NULL or UNSET is filled in from the data, the model or the recipe when the run starts. */
#pragma once
#include "model/model.h"
#include "sample/settings.h"

enum { UNSET = -1, DEFAULT_BATCH = 64, DEFAULT_SEQ = 1024 };
enum { MOST_VAL_TOKENS = 10 << 20 }; /* the default limit on tokens that are held out or validated on */

typedef enum { PRESET_GPT2, PRESET_MEDIUM, PRESET_LARGE, PRESET_XL, PRESET_TINY } Preset;
typedef enum { SCHEDULE_COSINE, SCHEDULE_WSD, SCHEDULE_CONSTANT } Schedule;
typedef enum { RECIPE_CLASSIC, RECIPE_FAST } Recipe;

typedef struct {
    int preset; /* a Preset, or UNSET */
    int layers, heads, width;
    char *init, *tokenizer;

    char **data, **val; /* growable arrays */
    char *field, *hellaswag;
    bool field_is_given, no_shuffle;
    double val_fraction; /* or UNSET */

    int batch; /* stays 0 unless it is given */
    int seq;
    int64_t tokens_per_step;

    int steps;
    int warmup;                      /* or UNSET */
    double lr, min_lr, embedding_lr; /* or UNSET */
    double weight_decay, clip, spike;
    int schedule, optimizer; /* a Schedule and an Optimizer, or UNSET */
    Recipe recipe;
    int64_t seed;

    int val_every, sample_every, checkpoint_every; /* or UNSET; 0 is never */
    int64_t val_tokens;                            /* stays 0 unless it is given */
    int log_every, keep, stop_after, rank_timeout;

    SampleSettings sampling;
    Machine machine;
} Settings;

/* Returns the sizes that --model, --layers, --heads, --width and --seq give a new model. */
Config settings_config(const Settings *settings, int vocab);

/* Fills in a row length and tokens per step that suit a new run from --init on a dataset of `tokens` tokens. */
void settings_shape_fine_tuning(Settings *settings, const Config *config, int64_t tokens);
/* Fills in the number of steps, for data with `epoch_rows` rows in an epoch. */
void settings_choose_steps(Settings *settings, int64_t epoch_rows);

/* Fills in the optimizer's settings from the recipe, and the intervals from the number of steps. */
Status settings_complete(Settings *settings, const Config *config);

/* These return the learning rate and the optimizer's settings at `step`, which is counted from 1. */
double settings_rate(const Settings *settings, int64_t step);
UpdateSettings settings_for_step(const Settings *settings, int64_t step);
