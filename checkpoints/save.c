/* Saving and pruning. A checkpoint gains and loses its name by one rename, so any kill leaves it whole or absent. */
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "checkpoints/config_json.h"
#include "checkpoints/layouts.h"
#include "checkpoints/steps.h"

/* Holds whatever is half written or half removed. Each save empties it first and last. */
#define WORKSHOP ".ingot-tmp"

static Status write_files(const char *folder, const Snapshot *snapshot) {
    TRY(folder_create(folder));
    TRY(config_json_write(folder, snapshot->config, tokenizer_end_of_text(snapshot->tokenizer)));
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

static Status move(const char *from, const char *to) {
    return rename(from, to) ? fail_errno("cannot rename %s to %s", from, to) : OK;
}

/* The kind of entry itself, such as S_IFLNK, or 0 where there is none. */
static mode_t entry_kind(const char *path) {
    struct stat about;
    return lstat(path, &about) ? 0 : about.st_mode & S_IFMT;
}

/* Frees a name that we need, and keeps what had it. */
static Status set_aside(const char *path) {
    Path aside = path_format("%s.replaced", path);
    for (int number = 2; entry_kind(aside.text); number++) aside = path_format("%s.replaced-%d", path, number);
    TRY(move(path, aside.text));
    notice("%s was in the way, and is kept as %s", path, aside.text);
    return OK;
}

static bool is_good_copy(const char *folder, const char *original) {
    json_auto_t *has = NULL, *wanted = NULL;
    return manifest_read(folder, &has) == OK && manifest_read(original, &wanted) == OK && json_equal(has, wanted) &&
           manifest_verify(folder, has, NEED_EVERYTHING) == OK;
}

static Status publish(const char *run, int64_t step, const char *written) {
    Path folder = steps_folder(run, step);
    if (!is_good_copy(folder.text, written)) {
        if (entry_kind(folder.text)) TRY(set_aside(folder.text));
        TRY(move(written, folder.text));
    }
    return folder_sync(run);
}

static Status point_latest(const char *run, int64_t step) {
    Path link = path_join(run, WORKSHOP "/latest"), latest = path_join(run, "latest");
    if (symlink(steps_name(step).text, link.text)) {
        bool has_no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS; /* exFAT, mounted buckets */
        return has_no_links ? OK : fail_errno("cannot create %s", latest.text);
    }
    mode_t kind = entry_kind(latest.text);
    if (kind && kind != S_IFLNK) TRY(set_aside(latest.text)); /* as after a copy that followed links */
    TRY(move(link.text, latest.text));
    return folder_sync(run);
}

/* Looks only at steps before the one just saved. Of those it reads the keepers through, so that a damaged one never
 * takes a good one's place, and removes only folders that are just as we left them. */
static Status prune(const char *run, int64_t saved, int keep) {
    AUTO_ARRAY int64_t *steps = NULL;
    TRY(steps_list(run, &steps));
    if (arrlen(steps) <= keep) return OK;
    int kept = 1;
    EACH (step, steps) {
        Path folder = steps_folder(run, *step);
        json_auto_t *manifest = NULL;
        if (*step >= saved || steps_read_manifest(run, *step, &manifest) != OK) continue;
        if (kept < keep) {
            if (manifest_verify(folder.text, manifest, NEED_EVERYTHING) == OK)
                kept++;
            else
                notice("%s; keeping an older checkpoint in its place", status_message());
        } else if (entry_kind(folder.text) != S_IFDIR || !manifest_lists_folder(folder.text, manifest)) {
            notice("%s is not pruned: it is a link, or files were added to it or taken from it", folder.text);
        } else {
            TRY(move(folder.text, steps_folder(path_join(run, WORKSHOP).text, *step).text));
            TRY(folder_sync(run));
        }
    }
    return OK;
}

static Status save_and_prune(const char *run, const Snapshot *snapshot, int keep) {
    Path written = path_join(run, WORKSHOP "/new");
    if (write_files(written.text, snapshot) || publish(run, snapshot->step, written.text))
        return fail_within("cannot save step %" PRId64, snapshot->step);
    TRY(point_latest(run, snapshot->step));
    return keep > 0 ? prune(run, snapshot->step, keep) : OK;
}

Status run_save(const char *run, const Snapshot *snapshot, int keep) {
    Path workshop = path_join(run, WORKSHOP);
    if (entry_kind(workshop.text)) TRY(folder_remove(workshop.text));
    Status status = save_and_prune(run, snapshot, keep);
    AUTO_FREE char *cause = memory_format("%s", status_message());
    /* This can fail with no harm done: NFS keeps a pruned file for as long as a reader has it open. */
    if (entry_kind(workshop.text) && folder_remove(workshop.text)) notice("%s", status_message());
    return status == OK ? OK : fail("%s", cause);
}
