/* Paths, mapped files and durable writes. Every failure's message names the path. */
#pragma once
#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/status.h"

/* Holds one byte more than the kernel accepts, so a truncated path is refused and never names another file. */
typedef struct {
    char text[PATH_MAX + 1];
} Path;

PRINTF_LIKE(1) Path path_format(const char *format, ...);
Path path_join(const char *folder, const char *name);
bool path_exists(const char *path);
bool path_is_folder(const char *path);
/* Returns the type of the entry itself, such as S_IFLNK, without following a link. Returns 0 if there is none. */
mode_t path_entry_kind(const char *path);
/* Whether both paths lead to one file or folder, however they are spelled or linked. */
bool path_is_same(const char *path, const char *other);
/* These match the path's last component against an extended glob pattern, such as "*.@(bin|npy)". */
bool path_name_matches(const char *path, const char *pattern);
bool path_name_matches_any_case(const char *path, const char *pattern);
/* Returns the folder part of a path, or "." if it has none. */
Path path_parent(const char *path);

Status path_rename(const char *from, const char *to);
/* Frees a name that we need, by renaming whatever has it to NAME.replaced. A notice tells the user. */
Status path_set_aside(const char *path);

/* Opens a regular file for reading and describes it. Anything else is refused, without blocking on a named pipe.
 * *descriptor is always set, and the caller closes it even after a failure, unless it is negative. */
Status file_open_regular(const char *path, int *descriptor, struct stat *about);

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

/* Parses a JSON file with Jansson's decoding `flags`, skipping any byte-order mark. The caller owns *json. */
Status file_read_json_with(const char *path, size_t flags, json_t **json);
static inline Status file_read_json(const char *path, json_t **json) {
    return file_read_json_with(path, JSON_ALLOW_NUL, json);
}
/* Writes indented JSON and syncs the file. `flags` are added to Jansson's encoding flags. */
Status file_write_json_with(const char *path, size_t flags, const json_t *json);
static inline Status file_write_json(const char *path, const json_t *json) {
    return file_write_json_with(path, 0, json);
}

/* Creates the folder and its missing parents. */
Status folder_create(const char *path);
/* Makes the folder's entries durable, as a rename needs. */
Status folder_sync(const char *path);
/* Removes a folder and all in it, following no link. */
Status folder_remove(const char *path);
/* Appends the entries' names to an AUTO_STRINGS array, in byte order and without "." and "..". */
Status folder_list(const char *path, char ***names);
