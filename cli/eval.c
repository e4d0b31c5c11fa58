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

/* Without --batch, takes as many rows as fit. Either of the loader and the benchmark may be NULL. */
static Status plan_rows(PlanCache *plans, const Settings *settings, const Loader *loader, Hellaswag *hellaswag,
                        Request *request) {
    Model *model = plans->model;
    int usual = model->device->kind == DEVICE_CPU ? (int)divide_up(CPU_PASS_TOKENS, settings->seq) : DEFAULT_BATCH;
    for (int rows = settings->batch ? settings->batch : usual;; rows /= 2) {
        model_forget_plans(model);
        if (loader) {
            *request = (Request){(int)smaller(rows, loader_epoch_rows(loader)), settings->seq, .losses = true};
            TRY(plan_cache_reserve(plans, request));
        }
        if (hellaswag) TRY(hellaswag_plan(hellaswag, rows));
        if (settings->batch || rows == 1 || offload_least_bytes(model) <= model->budget) return OK;
    }
}

Status command_eval(Options *options) {
    const Settings *settings = &options->run;
    if (!settings->data && !settings->hellaswag) return fail_usage("eval needs --data DATA or --hellaswag FILE");
    AUTO(loaded_close) Loaded loaded = {0};
    TRY(loaded_open(&loaded, options));
    Model *model = &loaded.model;

    AUTO(dataset_close) Dataset *data = NULL;
    AUTO(loader_close) Loader *loader = NULL;
    if (settings->data) {
        TRY(dataset_open(settings->data, SPLIT_VAL, settings->field, loaded.tokenizer, model->config.vocab, &data));
        TRY(loader_open(data, settings->seq, ROWS_WITH_TAILS, 0, &loader));
    }
    AUTO(hellaswag_unload) Hellaswag *hellaswag = NULL;
    if (settings->hellaswag)
        TRY(hellaswag_load(settings->hellaswag, loaded.tokenizer, model, settings->seq, &hellaswag));
    AUTO(plan_cache_close) PlanCache plans = {.model = model};
    Request request;
    TRY(plan_rows(&plans, settings, loader, hellaswag, &request));

    TRY(loaded_read_weights(&loaded));

    json_t *record;
    if (loader) {
        const Plan *plan;
        TRY(plan_cache_get(&plans, &request, &plan));
        TRY(evaluate_loss(model, plan, loader, settings->val_tokens, &record));
        if (json_is_null(json_object_get(record, "loss")))
            return json_decref(record), fail("cannot evaluate: the model's logits are not finite");
        print_result(record, options->json);
    }
    if (hellaswag) {
        TRY(hellaswag_score(hellaswag, &record));
        print_result(record, options->json);
    }
    return OK;
}
