#include "train/bench.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/progress.h"
#include "train/fit.h"

enum { PROMPT_TOKENS = 8, WARM_UP_STEPS = 2, DEFAULT_STEPS = 5, MOST_ROUNDS = 20 };

static int32_t random_token(const Bench *bench, int64_t index) {
    return (int32_t)(random_bits(random_bits(bench->settings.seed, RANDOM_BENCH), index) % bench->model.config.vocab);
}

static void open_sampler(Bench *bench) {
    static const Rules no_rules;
    SampleSettings sampling = bench->settings.sampling;
    for (int i = 0; i < sampling.samples; i++) {
        arrput(bench->prompts, NULL);
        for (int at = 0; at < smaller(PROMPT_TOKENS, bench->settings.seq - 1); at++)
            arrput(arrlast(bench->prompts), random_token(bench, i * PROMPT_TOKENS + at));
    }
    sampling.samples = 1, sampling.ignore_eos = true;
    bench->sampler = sampler_open(&bench->model, &sampling, bench->prompts, &no_rules, bench->settings.seq);
}

Status bench_open(Bench *bench, const Settings *given, int vocab, bool trains) {
    *bench = (Bench){.settings = *given};
    Settings *settings = &bench->settings;
    Config config = settings_config(settings, vocab);
    if (config_check(&config) != OK) return BAD_USAGE;
    if (config.context < 2) return fail_usage("bench needs a --seq of at least 2");
    settings->seq = config.context;
    if (!settings->steps) settings->steps = DEFAULT_STEPS;
    TRY(fit_tokens_per_step(settings));
    TRY(settings_complete(settings, &config));
    TRY(model_open(&bench->model, &config, &settings->machine));
    open_sampler(bench);
    if (trains) {
        TRY(fit_and_bind(&bench->model, settings, 0, bench->sampler, NULL, &bench->plan));
        settings->batch = bench->plan.request.rows;
        bench->batch = batch_open(bench->plan.tokens.rows);
    } else {
        TRY(sampler_plan(bench->sampler, settings->batch ? settings->batch : DEFAULT_BATCH, NULL));
        TRY(model_allocate(&bench->model));
        TRY(sampler_bind(bench->sampler, NULL));
    }
    return model_initialise(&bench->model, settings->seed);
}

void bench_close(Bench *bench) {
    batch_close(&bench->batch);
    sampler_close(&bench->sampler);
    EACH (prompt, bench->prompts) arrfree(*prompt);
    arrfree(bench->prompts);
    model_close_plan(&bench->model, &bench->plan);
    model_close(&bench->model);
}

static Status run_steps(Bench *bench, int first, int count) {
    const Settings *settings = &bench->settings;
    UpdateSettings update = settings_for_step(settings, 1);
    for (int step = first; step < first + count; step++) {
        progress_show((double)step / (WARM_UP_STEPS + settings->steps), "timing training");
        for (int64_t token = step * settings->tokens_per_step; token < (step + 1) * settings->tokens_per_step;) {
            for (int64_t i = 0; i < bench->plan.tokens.rows; i++, token++)
                bench->batch.inputs[i] = random_token(bench, token),
                bench->batch.targets[i] = random_token(bench, token + 1);
            TRY(model_learn(&bench->model, &bench->plan, bench->batch.inputs, bench->batch.targets));
        }
        TRY(model_update(&bench->model, &bench->plan, &update, 0));
    }
    UpdateState outcome;
    TRY(model_collect(&bench->model, 0, &outcome));
    return outcome.updates == first + count
               ? OK
               : fail("a step's loss or gradient was not finite, so its time means nothing");
}

Status bench_training(Bench *bench, double *seconds) {
    TRY(run_steps(bench, 0, WARM_UP_STEPS));
    double start = clock_seconds();
    TRY(run_steps(bench, WARM_UP_STEPS, bench->settings.steps));
    *seconds = (clock_seconds() - start) / bench->settings.steps;
    return OK;
}

Status bench_sampling(Bench *bench, Padding *padding) {
    const double long_round = 10; /* seconds; warming up is lost in it */
    progress_show(-1, "timing samples");
    TRY(sampler_run(bench->sampler, bench->settings.seed, NULL, NULL, padding));
    double start = clock_seconds();
    for (int i = 0; i < MOST_ROUNDS && padding->seconds < long_round && clock_seconds() - start < 1; i++) {

        Padding round;
        TRY(sampler_run(bench->sampler, bench->settings.seed, NULL, NULL, &round));
        if (round.seconds < padding->seconds) *padding = round;
    }
    return OK;
}
