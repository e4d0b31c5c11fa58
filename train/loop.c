/* The training loop. On a GPU the host queues the next step before it waits for this one, so the device never idles. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "train/narrate.h"
#include "train/records.h"
#include "train/report.h"
#include "train/stop.h"

enum { MOST_NOT_FINITE = 3 };

typedef struct {
    Trainer *trainer;
    int64_t queued, saved, last; /* steps */
    int64_t steps_timed;
    bool save_owed;
    double timed_from, usual_seconds;
    Report *report;
    Task drawing;
} Loop;

static bool is_due(const Settings *settings, int every, int64_t step) {
    return every && step && (step % every == 0 || step == settings->steps);
}

static bool evaluates_at(const Trainer *trainer, int64_t step) {
    return (trainer->val_loader || trainer->hellaswag) && is_due(trainer->settings, trainer->settings->val_every, step);
}

static bool samples_at(const Trainer *trainer, int64_t step) {
    return trainer->sampler && is_due(trainer->settings, trainer->settings->sample_every, step);
}

static Status queue_step(Loop *loop) {
    Trainer *trainer = loop->trainer;
    const Settings *settings = trainer->settings;
    int64_t step = ++loop->queued, step_rows = settings->tokens_per_step / settings->seq;
    int64_t share = step_rows / ranks()->count, row = (step - 1) * step_rows + ranks()->rank * share, end = row + share;
    while (row < end) {
        TRY(batch_read(&trainer->batch, &trainer->plan, trainer->loader, &row));
        TRY((row < end ? model_accumulate : model_learn)(&trainer->model, &trainer->plan, trainer->batch.inputs,
                                                         trainer->batch.targets));
    }
    UpdateSettings update = settings_for_step(settings, step);
    return model_update(&trainer->model, &trainer->plan, &update, (int)(step % MAILBOXES));
}

static json_t *train_record(const Trainer *trainer, const StepReport *report) {
    json_t *record = json_pack(
        "{ss so sf so sf sf so si}", "event", "train", "loss", record_number(report->outcome.loss), "lr",
        settings_rate(trainer->settings, trainer->step), "grad_norm", record_number(report->outcome.gradient_norm),
        "step_ms", 1e3 * report->seconds, "tokens_per_s", report->tokens_per_second, "mfu", record_number(report->mfu),
        "plans_compiled", trainer->model.plans_compiled);
    if (report->outcome.skipped) json_object_set_new(record, "skipped", json_true());
    if (report->outcome.skipped == SKIPPED_SPIKE) json_object_set_new(record, "spike", json_true());
    return record;
}

static Status finish_step(Loop *loop) {
    Trainer *trainer = loop->trainer;
    const Settings *settings = trainer->settings;
    StepReport report;
    TRY(model_collect(&trainer->model, (int)(++trainer->step % MAILBOXES), &report.outcome));
    double now = clock_seconds(), peak = trainer->model.device->peak_flops * ranks()->count;
    report.seconds = now - loop->timed_from;
    loop->timed_from = now;
    /* A process's first step also warms up, and can take a hundred times as long, so the second replaces it. */
    double weight = ++loop->steps_timed <= 2 ? 1 : 0.1;
    report.usual_seconds = loop->usual_seconds += weight * (report.seconds - loop->usual_seconds);
    report.tokens_per_second = (double)settings->tokens_per_step / report.seconds;
    Flops flops = model_flops(&trainer->model.config);
    double token_flops = 3 * (flops.position + flops.head + flops.pair * settings->seq / 2);
    report.mfu =
        peak && trainer->model.precision != PRECISION_FP32 ? token_flops * report.tokens_per_second / peak : NAN;

    narrate_step(trainer, &report);
    TRY(journal_record(trainer->journal, trainer->step, train_record(trainer, &report)));
    trainer->not_finite_in_a_row = report.outcome.skipped == SKIPPED_NOT_FINITE ? trainer->not_finite_in_a_row + 1 : 0;
    if (trainer->not_finite_in_a_row < MOST_NOT_FINITE) return OK;
    return fail("the run has diverged: %d steps in a row had a loss or gradient that is not finite. Try a lower --lr",
                trainer->not_finite_in_a_row);
}

static Status publish_evaluation(Trainer *trainer, json_t *record) {
    AUTO_FREE char *words = evaluation_words(record);
    journal_say(trainer->journal, "validation at step %d: %s", (int)trainer->step, words);
    return journal_record(trainer->journal, trainer->step, record);
}

static Status watch_for_signal(void *context) {
    (void)context;
    return stop_check();
}

static Status sample(Loop *loop) {
    Trainer *trainer = loop->trainer;
    Padding padding;
    TRY(sampler_run(trainer->sampler, trainer->settings->seed, watch_for_signal, NULL, &padding));
    trainer->sampling_seconds += padding.seconds;
    double wall_share = trainer->sampling_seconds / (clock_seconds() - trainer->started_at);
    narrate_samples(trainer, &padding, wall_share, loop->usual_seconds);
    EACH (each, sampler_samples(trainer->sampler))
        TRY(journal_record(trainer->journal, trainer->step, sample_record(&trainer->prompts, each)));
    return journal_record(trainer->journal, trainer->step,
                          padding_record(&padding, &trainer->model.config, wall_share));
}

/* Does what is due at this step and is not among the first rank's events in `done`. */
static Status evaluate_and_sample(Loop *loop, const json_t *done) {
    Trainer *trainer = loop->trainer;
    bool evaluates = evaluates_at(trainer, trainer->step);
    json_t *record;
    if (evaluates && trainer->val_loader && !ranks_most(json_object_get(done, "val") != NULL)) {
        TRY(evaluate_loss(&trainer->model, &trainer->plan, trainer->val_loader, trainer->settings->val_tokens,
                          &record));
        TRY(publish_evaluation(trainer, record));
    }
    if (evaluates && trainer->hellaswag && !ranks_most(json_object_get(done, "hellaswag") != NULL)) {
        TRY(hellaswag_score(trainer->hellaswag, &record));
        TRY(publish_evaluation(trainer, record));
    }
    return ranks_is_first() && samples_at(trainer, trainer->step) && !json_object_get(done, "padding") ? sample(loop)
                                                                                                       : OK;
}

/* A signal cuts this short, and a resume makes up for it unless the run is finished. */
static Status look_at_model(Loop *loop, const json_t *done) {
    Status status = stop_signal() ? OK : evaluate_and_sample(loop, done);
    return stop_signal() ? OK : status;
}

static Status save(Loop *loop) {
    loop->saved = loop->trainer->step, loop->save_owed = false;
    return trainer_save(loop->trainer);
}

static Status draw_report(void *context) {
    Loop *loop = context;
    if (ranks_is_first() && report_refresh(&loop->report, loop->trainer->folder->path.text) != OK)
        notice("no report: %s", status_message());
    return OK;
}

/* While the last one is still being drawn, this one is left out. */
static Status redraw_in_background(Loop *loop) {
    if (task_is_done(&loop->drawing)) TRY(task_finish(&loop->drawing));
    return loop->drawing.work ? OK : task_start(&loop->drawing, draw_report, loop);
}

/* Whether the model must stay as this step leaves it for a while. */
static bool pauses_at(const Loop *loop, int64_t step) {
    const Trainer *trainer = loop->trainer;
    return step == loop->last || loop->save_owed || stop_signal() || evaluates_at(trainer, step) ||
           samples_at(trainer, step) || is_due(trainer->settings, trainer->settings->checkpoint_every, step);
}

static Status pause_for_other_work(Loop *loop) {
    Trainer *trainer = loop->trainer;
    /* Weights that have just given a NaN must not push a good checkpoint out, so their save waits for a good step. */
    loop->save_owed |= is_due(trainer->settings, trainer->settings->checkpoint_every, trainer->step);
    if (trainer->step == loop->last || (loop->save_owed && !trainer->not_finite_in_a_row)) TRY(save(loop));
    TRY(look_at_model(loop, NULL));
    if (loop->saved == trainer->step && trainer->step != loop->last) TRY(redraw_in_background(loop));
    return OK;
}

static Status run_steps(Loop *loop) {
    Trainer *trainer = loop->trainer;
    bool runs_ahead = trainer->model.device->kind != DEVICE_CPU;
    TRY(look_at_model(loop, trainer->journal->resumed));
    while (trainer->step < loop->queued || (trainer->step < loop->last && !stop_signal())) {
        if (trainer->step == loop->queued) {
            loop->timed_from = clock_seconds();
            TRY(queue_step(loop));
        }
        bool pauses = pauses_at(loop, loop->queued);
        if (runs_ahead && !pauses) TRY(queue_step(loop));
        TRY(finish_step(loop));
        if (pauses) TRY(pause_for_other_work(loop));
        TRY(saver_poll(&trainer->saver));
        stop_agree();
    }
    return loop->saved == trainer->step ? OK : save(loop);
}

Status trainer_run(Trainer *trainer) {
    const Settings *settings = trainer->settings;
    Loop loop = {trainer, trainer->step, trainer->step,
                 .last = settings->stop_after ? smaller(settings->stop_after, settings->steps) : settings->steps};
    stop_defer_signals();
    if (ranks_is_first()) TRY(journal_open(trainer->journal, trainer->folder->path.text, trainer->step));
    narrate_start(trainer);
    Status status = run_steps(&loop);
    /* A save under way is finished whatever has failed. Its own failure is the one to tell. */
    if (saver_wait(&trainer->saver) != OK) status = FAILED;
    task_finish(&loop.drawing);
    if (status == OK && trainer->step) draw_report(&loop);
    report_close(&loop.report);
    if (status != OK) {
        journal_note_failure(trainer->journal);
        return status;
    }
    Path run = pinned_name(trainer->folder);
    if (trainer->step == settings->steps)
        journal_say(trainer->journal, "finished in %s; the model is in %s",
                    text_duration(clock_seconds() - trainer->started_at).text, path_join(run.text, "latest").text);
    else
        journal_say(trainer->journal, "stopped after step %d; to go on: ingot train --resume %s", (int)trainer->step,
                    run.text);
    return OK;
}
