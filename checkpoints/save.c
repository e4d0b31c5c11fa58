/* Saving. A checkpoint gains and loses its name by one rename, so any kill leaves it whole or absent. */
#include <inttypes.h>
#include <unistd.h>

#include "base/memory.h"
#include "checkpoints/formats/config_json.h"
#include "checkpoints/formats/layouts.h"
#include "checkpoints/prune.h"
#include "checkpoints/run.h"

/* Holds whatever is half written or half removed. Each save empties it first and last. */
#define WORKSHOP ".ingot-tmp"

static Status write_files(const char *folder, const Snapshot *snapshot) {
    TRY(folder_create(folder));
    TRY(config_json_write(folder, snapshot->config, snapshot->generation->token_ids));
    TRY(generation_write(folder, snapshot->generation));
    TRY(tokenizer_save(snapshot->tokenizer, folder));

    NamedVector weights = {WEIGHTS_PREFIX, snapshot->weights}, moments[MOMENTS];
    for (int i = 0; i < MOMENTS; i++) moments[i] = (NamedVector){steps_moment_prefix(i), snapshot->moments[i]};
    uint64_t of_weights, of_moments;
    TRY(safetensors_write(path_join(folder, WEIGHTS_FILE).text, snapshot->params, &weights, 1, &of_weights));
    TRY(safetensors_write(path_join(folder, MOMENTS_FILE).text, snapshot->params, moments, MOMENTS, &of_moments));

    json_auto_t *known = json_pack("{s:o, s:o}", WEIGHTS_FILE, manifest_checksum_json(of_weights), MOMENTS_FILE,
                                   manifest_checksum_json(of_moments));
    TRY(manifest_write(folder, snapshot->step, snapshot->trainer, known));
    return folder_sync(folder);
}

static bool is_good_copy(const char *folder, const char *original) {
    json_auto_t *has = NULL, *wanted = NULL;
    return manifest_read(folder, &has) == OK && manifest_read(original, &wanted) == OK && json_equal(has, wanted) &&
           manifest_verify(folder, has, NEED_EVERYTHING) == OK;
}

static Status publish(const char *run, int64_t step, const char *written) {
    Path folder = steps_folder(run, step);
    if (!is_good_copy(folder.text, written)) {
        if (path_entry_kind(folder.text)) TRY(path_set_aside(folder.text));
        TRY(path_rename(written, folder.text));
    }
    return folder_sync(run);
}

/* Whether RUN/latest is a link as we make them, and not the user's own or a copy that followed ours. */
static bool is_our_link(const char *latest) {
    Path target = {""};
    return readlink(latest, target.text, PATH_MAX) > 0 && steps_number(target.text) >= 0;
}

static Status point_latest(const char *run, int64_t step) {
    Path link = path_join(run, WORKSHOP "/latest"), latest = path_join(run, LATEST_LINK);
    if (symlink(steps_name(step).text, link.text)) {
        bool has_no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS; /* exFAT, mounted buckets */
        return has_no_links ? OK : fail_errno("cannot create %s", latest.text);
    }
    if (path_entry_kind(latest.text) && !is_our_link(latest.text)) TRY(path_set_aside(latest.text));
    TRY(path_rename(link.text, latest.text));
    return folder_sync(run);
}

static Status save_and_prune(const char *run, const Snapshot *snapshot, int keep) {
    Path written = path_join(run, WORKSHOP "/new");
    if (write_files(written.text, snapshot) || publish(run, snapshot->step, written.text))
        return fail_within("cannot save step %" PRId64, snapshot->step);
    TRY(point_latest(run, snapshot->step));
    return keep > 0 ? prune_run(run, snapshot->step, keep, path_join(run, WORKSHOP).text) : OK;
}

Status run_save(const char *run, const Snapshot *snapshot, int keep) {
    Path workshop = path_join(run, WORKSHOP);
    if (path_entry_kind(workshop.text)) TRY(folder_remove(workshop.text));
    Status status = save_and_prune(run, snapshot, keep);
    AUTO_FREE char *cause = memory_format("%s", status_message());
    /* This can fail with no harm done: NFS keeps a pruned file for as long as a reader has it open. */
    if (path_entry_kind(workshop.text) && folder_remove(workshop.text)) notice("%s", status_message());
    return status == OK ? OK : fail("%s", cause);
}
