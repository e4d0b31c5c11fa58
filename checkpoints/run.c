#include "checkpoints/run.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/memory.h"
#include "checkpoints/safetensors.h"
#include "checkpoints/steps.h"

#define LOCK_FILE ".lock"

/* The lock is on a file, as NFS shares no lock on a folder between machines. The kernel frees it after a kill. */
Status run_lock(const char *run, int *lock) {
    TRY(folder_create(run));
    Path path = path_join(run, LOCK_FILE);
    *lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*lock < 0) return fail_errno("cannot create %s", path.text);
    if (flock(*lock, LOCK_EX | LOCK_NB) == 0) return OK;
    if (errno == EWOULDBLOCK) {
        run_unlock(lock);
        return fail("%s is in use: another process holds its lock", run);
    }
    notice("cannot lock %s (%s); see that no other process writes this run", path.text, strerror(errno));
    return OK;
}

void run_abandon(const char *run) {
    unlink(path_join(run, LOCK_FILE).text);
    rmdir(run);
}

void run_unlock(int *lock) {
    if (*lock > 0) close(*lock);
    *lock = -1;
}

Status run_find_checkpoint(const char *run, Checkpoint *checkpoint) {
    return steps_find_newest(run, NEED_EVERYTHING, checkpoint);
}

void checkpoint_close(Checkpoint *checkpoint) {
    json_decref(checkpoint->trainer);
    *checkpoint = (Checkpoint){0};
}

struct SavedMoments {
    Path path;
    Safetensors tensors;
};

Status checkpoint_open_moments(const Checkpoint *checkpoint, SavedMoments **moments) {
    *moments = memory_zeroed(1, sizeof **moments);
    (*moments)->path = path_join(checkpoint->folder.text, MOMENTS_FILE);
    Status status = safetensors_add_file(&(*moments)->tensors, (*moments)->path.text);
    if (status != OK) checkpoint_close_moments(moments);
    return status;
}

Status checkpoint_read_moment(const SavedMoments *moments, int moment, const Param *param, float *values) {
    const char *prefix = steps_moment_prefix(moment);
    const SafeTensor *tensor = safetensors_find(&moments->tensors, prefix, param->name);
    if (!tensor) return fail("%s lacks %s%s", moments->path.text, prefix, param->name);
    Stored stored;
    TRY(safetensors_locate(tensor, param, &stored));
    return stored_read(&stored, param, values);
}

void checkpoint_close_moments(SavedMoments **moments) {
    if (*moments) safetensors_close(&(*moments)->tensors);
    free(*moments);
    *moments = NULL;
}
