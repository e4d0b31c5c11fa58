/* A folder held open, with a path that leads to it even after it is renamed or another folder takes its name. */
#pragma once
#include <dirent.h>

#include "base/files.h"

typedef struct {
    DIR *handle;
    Path path;  /* for system calls. In errors and notices it is shown as the folder's name. */
    Path named; /* as the user gave it */
} PinnedFolder;

/* The folder stays where it is in memory until it is closed. Closing a zeroed one does nothing. */
Status pinned_open(const char *name, PinnedFolder *folder);
void pinned_close(PinnedFolder *folder);

/* The name that it was opened by, or its new one if it has moved. */
Path pinned_name(const PinnedFolder *folder);
