/* Paths, mapped files and durable writes. Every failure's message names the path. */
#pragma once
#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/status.h"

/* One byte more than the kernel takes, so that a path cut short is refused and never names another file. */
typedef struct {
    char text[PATH_MAX + 1];
} Path;

PRINTF_LIKE(1) Path path_format(const char *format, ...);
Path path_join(const char *folder, const char *name);
bool path_exists(const char *path);
bool path_is_folder(const char *path);
/* The kind of the entry itself, such as S_IFLNK, or 0 where there is none. */
mode_t path_entry_kind(const char *path);
/* Whether both paths lead to one file or folder, however they are spelled or linked. */
bool path_is_same(const char *path, const char *other);
/* The folder part of a path; "." where it has none. */
Path path_parent(const char *path);

Status path_rename(const char *from, const char *to);
/* Frees a name that we need. What had it is kept as NAME.replaced, with a notice. */
Status path_set_aside(const char *path);

typedef struct {
    const unsigned char *bytes;
    size_t size;
} Mapping;

/* Maps a regular file read-only. Unmapping a zeroed Mapping does nothing. */
Status file_map(const char *path, Mapping *mapping);
void file_unmap(Mapping *mapping);

/* For AUTO(): these close a descriptor that may be negative, and a stream that may be NULL. */
void descriptor_close_at(const int *descriptor);
void file_close_at(FILE **file);

/* A file is written by file_create, any stdio calls, then file_finish, which reports the stream's first error,
 * syncs it to disk, closes it and sets *file to NULL. */
Status file_create(const char *path, FILE **file);
Status file_finish(const char *path, FILE **file);
Status file_write(const char *path, const void *bytes, size_t size);

Status file_read_json_with(const char *path, size_t flags, json_t **json); /* Jansson's flags */
static inline Status file_read_json(const char *path, json_t **json) {
    return file_read_json_with(path, JSON_ALLOW_NUL, json);
}
Status file_write_json(const char *path, const json_t *json);

/* Creates the folder and its missing parents. */
Status folder_create(const char *path);
/* Makes the folder's entries durable, as a rename needs. */
Status folder_sync(const char *path);
/* Removes a folder and all in it, following no link. */
Status folder_remove(const char *path);
/* The entries' names in byte order, without "." and "..", as an AUTO_STRINGS array. */
Status folder_list(const char *path, char ***names);
