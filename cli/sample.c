#include "base/memory.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/loaded.h"
#include "sample/prompts.h"
#include "train/records.h"

/* Samples are printed in order, the earliest unfinished one as it grows. */
typedef struct {
    const Prompts *prompts;
    const Sample *samples;
    bool json, begun;
    int64_t current, tokens_taken;
    char *pending; /* growable array: the start of a character */
} Printer;

static void print_text(const char *bytes, size_t size) {
    AUTO_FREE char *text = text_printable(bytes, size);
    fputs(text, stdout);
}

static void print_growth(Printer *printer, const Sample *sample) {
    const char *prompt = printer->prompts->texts[sample->prompt];
    if (!printer->begun && printer->current) puts("---");
    if (!printer->begun) print_text(prompt, strlen(prompt));
    printer->begun = true;
    while (printer->tokens_taken < arrlen(sample->tokens))
        tokenizer_decode(printer->prompts->tokenizer, sample->tokens[printer->tokens_taken++], &printer->pending);
    size_t whole =
        sample->finish ? arrlenu(printer->pending) : text_whole_prefix(printer->pending, arrlenu(printer->pending));
    print_text(printer->pending, whole);
    if (whole) arrdeln(printer->pending, 0, whole);
    if (sample->finish) putchar('\n');
}

static Status print_news(void *context) {
    Printer *printer = context;
    for (; printer->current < arrlen(printer->samples); printer->current++) {
        const Sample *sample = &printer->samples[printer->current];
        if (!printer->json) print_growth(printer, sample);
        if (!sample->finish) break;
        printer->begun = false, printer->tokens_taken = 0;
        json_auto_t *record = printer->json ? sample_record(printer->prompts, sample) : NULL;
        if (record) record_print(record, stdout);
    }
    return fflush(stdout) ? fail_errno("cannot write to stdout") : OK;
}

/* Without --batch, takes as many rows as fit. */
static Status plan_rows(Sampler *sampler, Model *model, int batch) {
    for (int rows = batch ? batch : DEFAULT_BATCH;; rows /= 2) {
        model_forget_plans(model);
        TRY(sampler_plan(sampler, rows, NULL));
        if (batch || rows == 1 || offload_least_bytes(model) <= model->budget) return OK;
    }
}

Status command_sample(Options *options) {
    Settings *settings = &options->run;
    if (options->prompts_file) TRY(prompts_read(options->prompts_file, &settings->sampling.prompts));
    AUTO(loaded_close) Loaded loaded = {0};
    TRY(loaded_open(&loaded, options));
    AUTO(prompts_close) Prompts prompts = {0};
    TRY(prompts_open(&prompts, &settings->sampling, loaded.tokenizer, settings->seq));
    AUTO(sampler_close)
    Sampler *sampler = sampler_open(&loaded.model, &settings->sampling, prompts.tokens,
                                    tokenizer_end_of_text(loaded.tokenizer), settings->seq);
    TRY(plan_rows(sampler, &loaded.model, settings->batch));
    TRY(loaded_read_weights(&loaded));
    TRY(sampler_bind(sampler, NULL));

    Printer printer = {&prompts, sampler_samples(sampler), .json = options->json};
    Padding padding;
    Status status = sampler_run(sampler, settings->seed, print_news, &printer, &padding);
    arrfree(printer.pending);
    json_auto_t *record = status == OK && options->json ? padding_record(&padding, &loaded.model.config, 1) : NULL;
    if (record) record_print(record, stdout);
    return status;
}
