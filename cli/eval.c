#include "base/memory.h"
#include "base/progress.h"
#include "cli/commands.h"
#include "cli/loaded.h"
#include "model/plan_cache.h"
#include "train/evaluate.h"
#include "train/hellaswag.h"
#include "train/records.h"

enum { CPU_PASS_TOKENS = 2048 }; /* more is no faster there */

static void print_result(json_t *record, bool json) {
    AUTO_FREE char *words = evaluation_words(record);
    progress_clear();
    json ? record_print(record, stdout) : (void)puts(words);
    json_decref(record);
}

Status command_eval(Options *options) {
    const Settings *settings = &options->run;
    if (!settings->data && !settings->hellaswag) return fail_usage("eval needs --data DATA or --hellaswag FILE");
    AUTO(loaded_close) Loaded loaded = {0};
    TRY(loaded_open(&loaded, options));
    Model *model = &loaded.model;
    int rows = model->device->kind == DEVICE_CPU ? (int)divide_up(CPU_PASS_TOKENS, settings->seq) : DEFAULT_BATCH;
    if (settings->batch) rows = settings->batch;

    AUTO(dataset_close) Dataset *data = NULL;
    AUTO(loader_close) Loader *loader = NULL;
    AUTO(plan_cache_close) PlanCache plans = {.model = model};
    Request request = {rows, settings->seq, .losses = true};
    if (settings->data) {
        TRY(dataset_open(settings->data, SPLIT_VAL, settings->field, loaded.tokenizer, model->config.vocab, &data));
        TRY(loader_open(data, settings->seq, ROWS_WITH_TAILS, 0, &loader));
        request.rows = (int)smaller(rows, loader_epoch_rows(loader));
        TRY(plan_cache_reserve(&plans, &request));
    }
    AUTO(hellaswag_unload) Hellaswag *hellaswag = NULL;
    if (settings->hellaswag) {
        TRY(hellaswag_load(settings->hellaswag, loaded.tokenizer, model, settings->seq, &hellaswag));
        TRY(hellaswag_plan(hellaswag, rows));
    }
    TRY(loaded_read_weights(&loaded));

    json_t *record;
    if (loader) {
        const Plan *plan;
        TRY(plan_cache_get(&plans, &request, &plan));
        TRY(evaluate_loss(model, plan, loader, settings->val_tokens, &record));
        print_result(record, options->json);
    }
    if (hellaswag) {
        TRY(hellaswag_score(hellaswag, &record));
        print_result(record, options->json);
    }
    return OK;
}
