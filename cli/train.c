#include <omp.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/stop.h"
#include "checkpoints/formats/config_json.h"
#include "cli/commands.h"
#include "report/records.h"
#include "train/trainer.h"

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

static Status train_in(const char *run, const PinnedFolder *folder, Options *options) {
    if (options->out && !path_is_same(options->out, run))
        return fail_usage("--out and --resume name different folders");
    AUTO(journal_close) Journal journal;
    journal_start(&journal);
    AUTO(checkpoint_close) Checkpoint checkpoint = {0};
    Status found = run_find_checkpoint(run, &checkpoint);
    if (!options->resume && (found != OK || checkpoint.step || journal_has_steps(run)))
        return fail("%s already holds a run; continue it with --resume %s, or choose another --out", run, run);
    TRY(found);
    if (checkpoint.step) TRY(options_merge_saved(options, json_object_get(checkpoint.trainer, "settings")));
    if (!options->run.data)
        return fail("%s has no checkpoint to resume; give the run's whole command line to start it", run);
    if (!has_work(run, &options->run, checkpoint.step)) return OK;

    AUTO(trainer_close) Trainer trainer = {.folder = folder, .settings = &options->run, .journal = &journal};
    Status status = trainer_open(&trainer, &checkpoint);
    checkpoint_close(&checkpoint); /* so that it can be pruned */
    trainer.saved_settings = options_to_json(options);
    if (status == OK) status = trainer_run(&trainer);
    if (status != OK) ranks_part();
    return status;
}

/* If the launcher bound the ranks to no cores, those on one machine divide its cores evenly. */
static Status join_ranks(const Settings *settings) {
    TRY(ranks_join(settings->rank_timeout));
    if (!settings->machine.threads && !getenv("OMP_NUM_THREADS") &&
        omp_get_num_procs() == sysconf(_SC_NPROCESSORS_ONLN))
        omp_set_num_threads((int)larger(omp_get_num_procs() / ranks()->local_count, 1));
    return OK;
}

Status command_train(Options *options) {
    const char *run = options->resume ? options->resume : options->out;
    if (!options->resume && !(options->out && options->run.data))
        return fail_usage("train needs --data DATA and --out RUN, or --resume RUN");
    bool existed = path_exists(run);
    if (!existed && !options->run.data) return fail("cannot resume %s: there is no such folder", run);
    if (path_exists(path_join(run, CONFIG_FILE).text))
        return fail_usage(
            "%s is a model and not a run folder; resume the folder that holds it, or start from it with --init", run);
    TRY(stop_watch_signals());
    TRY(join_ranks(&options->run));
    AUTO(run_unlock) RunLock lock = {0};
    if (ranks_is_first()) TRY(run_lock(run, &lock));
    ranks_barrier(); /* the others wait for the folder */
    if (!ranks_is_first()) TRY(pinned_open(run, &lock.folder));
    Status status = train_in(run, &lock.folder, options);
    if (ranks_is_first() && !existed && !path_exists(path_join(lock.folder.path.text, METRICS_FILE).text))
        run_abandon(&lock);
    return status;
}
