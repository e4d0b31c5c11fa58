#include <sys/stat.h>

#include "base/memory.h"
#include "cli/commands.h"
#include "train/records.h"
#include "train/stop.h"
#include "train/trainer.h"

static bool same_folder(const char *a, const char *b) {
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* A run that has nothing to do is left exactly as it is. */
static bool has_work(const char *run, const Settings *settings, int64_t step) {
    if (step && step >= settings->steps)
        printf("%s has finished its %d steps; there is nothing to do\n", run, settings->steps);
    else if (settings->stop_after && step >= settings->stop_after)
        printf("%s is at step %d already, so --stop-after %d leaves nothing to do\n", run, (int)step,
               settings->stop_after);
    else
        return true;
    return false;
}

static Status train_in(const char *run, Options *options) {
    if (options->out && !same_folder(options->out, run)) return fail_usage("--out and --resume name different folders");
    AUTO(journal_close) Journal journal;
    journal_start(&journal);
    AUTO(checkpoint_close) Checkpoint checkpoint = {0};
    Status found = run_find_checkpoint(run, &checkpoint);
    if (!options->resume && (found != OK || checkpoint.step || path_exists(path_join(run, METRICS_FILE).text)))
        return fail("%s already holds a run; continue it with --resume %s, or choose another --out", run, run);
    TRY(found);
    if (checkpoint.step) TRY(options_merge_saved(options, json_object_get(checkpoint.trainer, "settings")));
    if (!options->run.data)
        return fail("%s has no checkpoint to resume; give the run's whole command line to start it", run);
    if (!has_work(run, &options->run, checkpoint.step)) return OK;

    AUTO(trainer_close) Trainer trainer = {run, &options->run, .journal = &journal};
    TRY(trainer_open(&trainer, &checkpoint));
    trainer.saved_settings = options_to_json(options);
    return trainer_run(&trainer);
}

/* Slurm sets its step's count only under srun, so a batch script that starts one process passes. */
static Status check_alone(void) {
    const char *const counts[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        const char *ranks = getenv(counts[i]);
        if (ranks && strtol(ranks, NULL, 10) > 1)
            return fail_usage("started as one of %s ranks (%s), but ingot trains in one process on one device", ranks,
                              counts[i]);
    }
    return OK;
}

Status command_train(Options *options) {
    TRY(check_alone());
    const char *run = options->resume ? options->resume : options->out;
    if (!options->resume && !(options->out && options->run.data))
        return fail_usage("train needs --data DATA and --out RUN, or --resume RUN");
    bool existed = path_exists(run);
    if (!existed && !options->run.data) return fail("cannot resume %s: there is no such folder", run);
    if (path_exists(path_join(run, "config.json").text))
        return fail_usage(
            "%s is a model and not a run folder; resume the folder that holds it, or start from it with --init", run);
    TRY(stop_watch_signals());
    AUTO(run_unlock) int lock = -1;
    TRY(run_lock(run, &lock));
    Status status = train_in(run, options);
    if (!existed && !path_exists(path_join(run, METRICS_FILE).text)) run_abandon(run);
    return status;
}
