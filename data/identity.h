/* Tells whether two paths hold the same data. "-" is standard input. A file that cannot be read matches no other, and
 * its reader reports the error later. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Identifies a file after a move or a copy, by its size and a hash of its first and last 64 KiB. Checkpoints store
 * these. */
typedef struct {
    int64_t size; /* negative for a pipe */
    uint64_t hash;
} FileDigest;

FileDigest file_digest(const char *path);
/* Returns whether the file's digest is in the growable array `digests`. */
bool file_is_among(const char *path, const FileDigest *digests);

/* Returns whether the first 64 KiB of the file `part` occur anywhere in the larger file `path`. A part of under 256
 * bytes is too short to tell by, and gives false. */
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
