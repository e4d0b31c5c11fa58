#include "train/trainer.h"

#include "base/clock.h"
#include "base/memory.h"
#include "train/fit.h"
#include "train/pretrained.h"

enum { FEWEST_DEFAULT_STEPS = 100, DEFAULT_VAL_BATCHES = 20 };

static Status check_size(const char *option, int given, int actual) {
    if (!given || given == actual) return OK;
    return fail_usage("--%s asks for %d, but the model given to --init has %d", option, given, actual);
}

/* A given model has its own sizes, and the settings may only agree. */
static Status choose_config(Settings *settings, const Source *source, int vocab, Config *config) {
    Config asked = settings_config(settings, vocab);
    *config = source ? *source_config(source) : asked;
    if (!source && settings->preset == UNSET) settings->preset = PRESET_GPT2;
    if (config_check(config) != OK) return BAD_USAGE;
    bool whole = settings->preset != UNSET;
    TRY(check_size("layers", whole ? asked.layers : settings->layers, config->layers));
    TRY(check_size("heads", whole ? asked.heads : settings->heads, config->heads));
    TRY(check_size("width", whole ? asked.width : settings->width, config->width));
    settings->layers = config->layers, settings->heads = config->heads, settings->width = config->width;
    if (!source) settings->seq = config->context;
    return choose_seq(settings, config);
}

static Status open_data(Trainer *trainer, const Checkpoint *checkpoint, int vocab) {
    Settings *settings = trainer->settings;
    TRY(dataset_open(settings->data, SPLIT_TRAIN, settings->field, trainer->tokenizer, vocab, &trainer->data));
    /* What a run held out stays out, even if a resume brings other validation data. */
    if (!settings->val || (checkpoint->step && trainer_saved_tokens(checkpoint) < dataset_tokens(trainer->data)))
        TRY(dataset_split_validation(trainer->data, settings->seq, &trainer->val_data));
    if (settings->val) {
        dataset_close(&trainer->val_data);
        TRY(dataset_open(settings->val, SPLIT_VAL, settings->field, trainer->tokenizer, vocab, &trainer->val_data));
    }

    TRY(loader_open(trainer->data, settings->seq, settings->no_shuffle ? ROWS_IN_ORDER : ROWS_SHUFFLED, settings->seed,
                    &trainer->loader));
    if (trainer->val_data) TRY(loader_open(trainer->val_data, settings->seq, ROWS_WITH_TAILS, 0, &trainer->val_loader));

    int64_t epoch_steps = loader_epoch_rows(trainer->loader) * settings->seq / settings->tokens_per_step;
    if (!settings->steps) settings->steps = (int)smaller(larger(epoch_steps, FEWEST_DEFAULT_STEPS), 1000000000);
    return OK;
}

static Status compile(Trainer *trainer) {
    Settings *settings = trainer->settings;
    Model *model = &trainer->model;
    if (settings->sample_every && (settings->seq > 1 || settings->sampling.prompts)) {
        TRY(prompts_open(&trainer->prompts, &settings->sampling, trainer->tokenizer, settings->seq));
        trainer->sampler = sampler_open(model, &settings->sampling, trainer->prompts.tokens,
                                        tokenizer_end_of_text(trainer->tokenizer), settings->seq);
    }
    if (settings->hellaswag)
        TRY(hellaswag_load(settings->hellaswag, trainer->tokenizer, model, settings->seq, &trainer->hellaswag));
    TRY(fit_and_bind(model, settings, trainer->sampler, trainer->hellaswag, &trainer->plan));
    trainer->batch = batch_open(trainer->plan.tokens.rows);
    if (!settings->val_tokens) settings->val_tokens = DEFAULT_VAL_BATCHES * trainer->plan.tokens.rows;
    return OK;
}

Status trainer_open(Trainer *trainer, const Checkpoint *checkpoint) {
    Settings *settings = trainer->settings;
    trainer->started_at = clock_seconds();
    AUTO(source_close) Source *source = NULL;
    Config config;
    if (checkpoint->step)
        TRY(source_open_verified(checkpoint->folder.text, &source));
    else if (settings->init)
        TRY(source_open(settings->init, &source));
    TRY(choose_tokenizer(settings, source, &trainer->tokenizer));
    TRY(choose_config(settings, source, tokenizer_size(trainer->tokenizer), &config));
    TRY(fit_tokens_per_step(settings));
    TRY(model_open(&trainer->model, &config, &settings->machine));
    TRY(open_data(trainer, checkpoint, config.vocab));
    if (checkpoint->step) TRY(trainer_check_data(trainer, checkpoint));
    int64_t identity = (int64_t)((dataset_fingerprint(trainer->data) + checkpoint->step) >> 1);
    if (ranks_least(identity) != ranks_most(identity))
        return fail("the ranks see different data or checkpoints; they need one shared file system");
    TRY(settings_complete(settings, &config));
    if (settings->hellaswag && !settings->val_every) notice("with --val-every 0, --hellaswag is never scored");
    TRY(compile(trainer));
    trainer->saver =
        (Saver){trainer->folder->path.text, trainer->journal, &trainer->model, .tokenizer = trainer->tokenizer};
    TRY(saver_open(&trainer->saver));
    TRY(source ? load_weights(&trainer->model, source) : model_initialise(&trainer->model, settings->seed));
    return checkpoint->step ? trainer_restore(trainer, checkpoint) : trainer_name_run(trainer);
}

void trainer_close(Trainer *trainer) {
    saver_close(&trainer->saver);
    batch_close(&trainer->batch);
    hellaswag_unload(&trainer->hellaswag);
    sampler_close(&trainer->sampler);
    prompts_close(&trainer->prompts);
    model_close_plan(&trainer->model, &trainer->plan);
    model_close(&trainer->model);
    loader_close(&trainer->val_loader);
    loader_close(&trainer->loader);
    dataset_close(&trainer->val_data);
    dataset_close(&trainer->data);
    tokenizer_close(&trainer->tokenizer);
    json_decref(trainer->saved_settings);
}
