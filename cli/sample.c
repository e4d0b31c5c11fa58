#include "base/memory.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/loaded.h"
#include "report/records.h"
#include "sample/prompts.h"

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
        printer->begun = false;
        printer->tokens_taken = 0;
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

/* Sets the option `name` from the model's generation setting `key`, unless the user has given that option. */
static Status take_default(Options *options, const Generation *generation, const char *key, const char *name) {
    const json_t *value = generation_value(generation, key);
    if (!value || options_given(options, name)) return OK;
    AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY);
    const Option *option = OPTIONS;
    while (!option->name || strcmp(option->name, name) != 0) option++;
    return option_set(option, options, text) ? fail_within("%s: %s", generation->path.text, key) : OK;
}

static Status follow_generation(Options *options, const Generation *generation, int context, Rules *rules) {
    SampleSettings *sampling = &options->run.sampling;
    TRY(take_default(options, generation, "temperature", "temperature"));
    bool greedy = sampling->choice.temperature == 0;
    if (!greedy) {
        TRY(take_default(options, generation, "top_k", "top-k"));
        TRY(take_default(options, generation, "top_p", "top-p"));
    }
    TRY(take_default(options, generation, "repetition_penalty", "repetition-penalty"));
    TRY(take_default(options, generation, "max_new_tokens", "max-new-tokens"));
    TRY(generation_check_implemented(generation, greedy));
    bool has_length = options_given(options, "max-new-tokens") || generation_value(generation, "max_new_tokens");
    TRY(rules_follow(rules, generation, !has_length, context));
    if (rules->max_length) sampling->max_new_tokens = rules->max_length;
    return OK;
}

Status command_sample(Options *options) {
    Settings *settings = &options->run;
    if (options->prompts_file) TRY(prompts_read(options->prompts_file, &settings->sampling.prompts));
    AUTO(loaded_close) Loaded loaded = {0};
    TRY(loaded_open(&loaded, options));
    const Generation none = {0};
    const Generation *generation = options->ignore_generation_config ? &none : source_generation(loaded.source);
    AUTO(rules_close) Rules rules = rules_open(generation, loaded.tokenizer, loaded.model.config.vocab);
    if (follow_generation(options, generation, loaded.model.config.context, &rules))
        return fail("%s; --ignore-generation-config samples without the model's settings", status_message());
    AUTO(prompts_close) Prompts prompts = {0};
    TRY(prompts_open(&prompts, &settings->sampling, loaded.tokenizer, &rules, settings->seq));
    AUTO(sampler_close)
    Sampler *sampler = sampler_open(&loaded.model, &settings->sampling, prompts.tokens, &rules, settings->seq);
    TRY(plan_rows(sampler, &loaded.model, settings->batch));
    TRY(loaded_read_weights(&loaded));
    TRY(sampler_bind(sampler, NULL));

    Printer printer = {.prompts = &prompts, .samples = sampler_samples(sampler), .json = options->json};
    Padding padding;
    Status status = sampler_run(sampler, settings->seed, print_news, &printer, &padding);
    arrfree(printer.pending);
    json_auto_t *record = status == OK && options->json ? padding_record(&padding, &loaded.model.config, 1) : NULL;
    if (record) record_print(record, stdout);
    return status;
}
