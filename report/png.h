/* PNG files that carry a signature, so that ours can be told from anyone else's. */
#pragma once
#include <stdbool.h>

#include "base/status.h"

/* Writes RGB pixels under a temporary name and renames that, so that a viewer never meets half a file. */
Status png_write(const char *path, const void *pixels, int width, int height);
/* Whether png_write made the file, and nobody has edited it since. */
bool png_is_ours(const char *path);
