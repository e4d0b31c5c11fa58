#include "checkpoints/steps.h"

#include <inttypes.h>

#include "base/memory.h"

#define STEP_PREFIX "step-"

Path steps_name(int64_t step) { return path_format(STEP_PREFIX "%08" PRId64, step); }

Path steps_folder(const char *run, int64_t step) { return path_join(run, steps_name(step).text); }

static int newest_first(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a < b) - (a > b);
}

Status steps_list(const char *run, int64_t **steps) {
    if (!path_exists(run)) return OK;
    AUTO_STRINGS char **names = NULL;
    TRY(folder_list(run, &names));
    EACH (name, names) {
        int64_t step = strtoll(*name + strnlen(*name, strlen(STEP_PREFIX)), NULL, 10);
        if (step >= 0 && !strcmp(*name, steps_name(step).text) && path_is_folder(steps_folder(run, step).text))
            arrput(*steps, step);
    }
    if (*steps) qsort(*steps, arrlen(*steps), sizeof **steps, newest_first);
    return OK;
}

Status steps_read_manifest(const char *run, int64_t step, json_t **manifest) {
    Path folder = steps_folder(run, step);
    TRY(manifest_read(folder.text, manifest));
    if (manifest_step(*manifest) == step) return OK;
    return fail("%s/" MANIFEST_FILE " belongs to step %" PRId64, folder.text, manifest_step(*manifest));
}

Status steps_find_newest(const char *run, Need need, Checkpoint *checkpoint) {
    *checkpoint = (Checkpoint){0};
    AUTO_ARRAY int64_t *steps = NULL;
    TRY(steps_list(run, &steps));
    EACH (step, steps) {
        Path folder = steps_folder(run, *step);
        json_auto_t *manifest = NULL;
        if (steps_read_manifest(run, *step, &manifest) == OK && manifest_verify(folder.text, manifest, need) == OK) {
            *checkpoint = (Checkpoint){*step, folder, json_incref(manifest)};
            return OK;
        }
        if (manifest_is_later(manifest)) return FAILED;
        if (step == &arrlast(steps)) return fail_within("%s has no good checkpoint", run);
        notice("%s; trying the checkpoint before it", status_message());
    }
    return OK;
}
