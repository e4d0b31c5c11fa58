#include "base/pinned.h"

#include <unistd.h>

#include "base/memory.h"

/* The folder whose name messages show. One is enough: a second is only ever pinned to find that it is locked. */
static const PinnedFolder *shown;

static void show_name(char *message, size_t size) {
    Path name = pinned_name(shown);
    size_t length = strlen(shown->path.text);
    for (char *at = message; (at = strstr(at, shown->path.text)); at += strnlen(at, strlen(name.text))) {
        AUTO_FREE char *rest = memory_format("%s", at + length);
        snprintf(at, size - (at - message), "%s%s", name.text, rest);
    }
}

Status pinned_open(const char *name, PinnedFolder *folder) {
    folder->handle = opendir(name);
    if (!folder->handle) return fail_errno("cannot open the folder %s", name);
    /* The dot ends the number, so that descriptor 3 is not found in a path through descriptor 31. */
    folder->path = path_format("/proc/self/fd/%d/.", dirfd(folder->handle));
    int length = (int)strlen(name);
    while (length > 1 && name[length - 1] == '/') length--;
    folder->named = path_format("%.*s", length, name);
    if (!shown) shown = folder;
    status_rewrite_with(show_name);
    return OK;
}

void pinned_close(PinnedFolder *folder) {
    if (shown == folder) {
        status_rewrite_with(NULL);
        shown = NULL;
    }
    if (folder->handle) closedir(folder->handle);
    folder->handle = NULL;
}

Path pinned_name(const PinnedFolder *folder) {
    Path moved;
    bool has_moved = !path_is_same(folder->named.text, folder->path.text) && realpath(folder->path.text, moved.text);
    return has_moved ? moved : folder->named;
}
