/* A folder held open, with a path that leads to it even after it is renamed or another folder takes its name. */
#pragma once
#include <dirent.h>

#include "base/files.h"

typedef struct {
    DIR *handle;
    Path path;  /* for system calls. In errors and notices it is shown as the folder's name. */
    Path named; /* as the user gave it */
} PinnedFolder;

/* Messages keep a pointer to `folder`, so do not move it until it is closed. Closing a zeroed one does nothing. */
Status pinned_open(const char *name, PinnedFolder *folder);
void pinned_close(PinnedFolder *folder);

/* Returns the name that the folder was opened by, or its new name if it has moved. */
Path pinned_name(const PinnedFolder *folder);
