#include "checkpoints/prune.h"

#include "base/memory.h"
#include "checkpoints/steps.h"

/* Links are looked for only this many folders down, since every save searches and a run folder may hold a project. */
enum { LINK_SEARCH_DEPTH = 2 };

/* Appends the real path of whatever each link in the folder leads to. */
static void find_link_targets(const char *folder, int depth, char ***targets) { /* NOLINT(misc-no-recursion) */
    AUTO_STRINGS char **names = NULL;
    if (folder_list(folder, &names) != OK) return;
    EACH (name, names) {
        Path path = path_join(folder, *name), target;
        mode_t kind = path_entry_kind(path.text);
        if (kind == S_IFLNK && realpath(path.text, target.text)) arrput(*targets, memory_format("%s/", target.text));
        if (kind == S_IFDIR && depth && **name != '.' && steps_number(*name) < 0)
            find_link_targets(path.text, depth - 1, targets);
    }
}

/* Whether a link leads to the folder or to a file in it. */
static bool is_linked(const char *folder, char *const *targets) {
    Path real;
    if (!realpath(folder, real.text)) return false;
    Path prefix = path_format("%s/", real.text);
    EACH (target, targets)
        if (!strncmp(*target, prefix.text, strlen(prefix.text))) return true;
    return false;
}

/* Moves a checkpoint into `bin`. One that a reader holds is left for the next save to prune. */
static Status discard(const char *run, int64_t step, const char *bin) {
    Path folder = steps_folder(run, step);
    AUTO(file_close_at) FILE *claim = NULL;
    if (!steps_claim(folder.text, &claim)) return OK;
    TRY(path_rename(folder.text, steps_folder(bin, step).text));
    return folder_sync(run);
}

/* The checkpoints to keep are verified in full, so that a damaged one never takes a good one's place. */
Status prune_run(const char *run, int64_t saved, int keep, const char *bin) {
    AUTO_ARRAY int64_t *steps = NULL;
    TRY(steps_list(run, &steps));
    if (arrlen(steps) <= keep) return OK;
    json_auto_t *newest = NULL;
    TRY(steps_read_manifest(run, saved, &newest));
    AUTO_STRINGS char **link_targets = NULL;
    find_link_targets(run, LINK_SEARCH_DEPTH, &link_targets);

    int kept = 1;
    EACH (step, steps) {
        Path folder = steps_folder(run, *step);
        json_auto_t *manifest = NULL;
        if (*step >= saved || steps_read_manifest(run, *step, &manifest) != OK) continue;
        if (!manifest_is_same_run(manifest, newest)) continue;
        if (kept < keep) {
            if (manifest_verify(folder.text, manifest, NEED_EVERYTHING) == OK)
                kept++;
            else
                notice("%s; keeping an older checkpoint in its place", status_message());
        } else if (path_entry_kind(folder.text) != S_IFDIR || !manifest_lists_folder(folder.text, manifest)) {
            notice("%s is not pruned: it is a link, or files were added to it or taken from it", folder.text);
        } else if (!is_linked(folder.text, link_targets)) {
            TRY(discard(run, *step, bin));
        }
    }
    return OK;
}
