/* Whether two paths are the same data. "-" is standard input. A file that cannot be read is like no other, and its
 * reader will say why. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Knows a file again after a move or a copy: its size, and a hash of its first and last 64 KiB. Checkpoints store it.
 */
typedef struct {
    int64_t size; /* negative for a pipe */
    uint64_t hash;
} FileDigest;

FileDigest file_digest(const char *path);
/* `digests` is a growable array. */
bool file_is_among(const char *path, const FileDigest *digests);

/* Whether the first 64 KiB of `part`, if it is long enough to tell by, stand anywhere in the file. */
bool file_contains(const char *path, const char *part);

/* Start from a zeroed one. The paths that are added must outlive it. */
typedef struct {
    struct FileSetInode *inodes; /* hash maps */
    struct FileSetSize *sizes;
} FileSet;

void file_set_close(FileSet *set);
/* Returns false if the set has that very file already, by any name. */
bool file_set_add(FileSet *set, const char *path);
bool file_set_has(FileSet *set, const char *path);
/* Whether it has that file, or one with the same digest. */
bool file_set_has_copy(FileSet *set, const char *path);
