#include "data/identity.h"

#include <xxhash.h>

#include "base/files.h"
#include "base/memory.h"

enum { DIGESTED_BYTES = 64 << 10, FEWEST_TELLING_BYTES = 256 };

static const char *real_name(const char *path) { return strcmp(path, "-") != 0 ? path : "/dev/stdin"; }

/* Returns -1 unless it is a regular file. It does not open the path, since that would break a named pipe's writer. */
static int64_t size_of(const char *path) {
    struct stat about;
    return stat(real_name(path), &about) || !S_ISREG(about.st_mode) ? -1 : about.st_size;
}

static bool map_regular(const char *path, Mapping *file) {
    return size_of(path) > 0 && file_map(real_name(path), file) == OK;
}

FileDigest file_digest(const char *path) {
    AUTO(file_unmap) Mapping file = {0};
    if (!map_regular(path, &file)) return (FileDigest){.size = size_of(path)};
    size_t part = smaller((int64_t)file.size, DIGESTED_BYTES);
    uint64_t hash = XXH3_64bits_withSeed(file.bytes + file.size - part, part, XXH3_64bits(file.bytes, part));
    return (FileDigest){.size = (int64_t)file.size, .hash = hash};
}

/* Reads the file only if one of the digests has its size. */
bool file_is_among(const char *path, const FileDigest *digests) {
    FileDigest own = {.size = digests ? size_of(path) : -1};
    bool is_hashed = false;
    EACH (digest, digests) {
        if (own.size < 0 || digest->size != own.size) continue;
        if (!is_hashed) own = file_digest(path);
        is_hashed = true;
        if (digest->hash == own.hash) return true;
    }
    return false;
}

bool file_contains(const char *path, const char *part) {
    AUTO(file_unmap) Mapping whole = {0}, wanted = {0};
    if (size_of(path) <= size_of(part) || size_of(part) < FEWEST_TELLING_BYTES) return false;
    return map_regular(path, &whole) && map_regular(part, &wanted) &&
           memmem(whole.bytes, whole.size, wanted.bytes, smaller((int64_t)wanted.size, DIGESTED_BYTES));
}

/* The maps have strings as keys, since stb_ds shifts signed bytes when it hashes any other kind. */
typedef struct {
    char text[40];
} Key;

struct FileSetInode {
    char *key;
};

/* The set's files of one size. They are digested only once another file of that size is looked for. */
struct FileSetSize {
    char *key;
    const char **waiting; /* growable arrays */
    FileDigest *digests;
};

void file_set_close(FileSet *set) {
    for (int64_t i = 0; i < shlen(set->sizes); i++) {
        arrfree(set->sizes[i].waiting);
        arrfree(set->sizes[i].digests);
    }
    shfree(set->sizes);
    shfree(set->inodes);
}

static bool find_keys(const char *path, Key *inode, Key *size) {
    struct stat about;
    if (stat(real_name(path), &about)) return false;
    snprintf(inode->text, sizeof inode->text, "%jx:%jx", (uintmax_t)about.st_dev, (uintmax_t)about.st_ino);
    snprintf(size->text, sizeof size->text, "%jx", (uintmax_t)about.st_size);
    return true;
}

bool file_set_has(FileSet *set, const char *path) {
    Key inode, size;
    return set->inodes && find_keys(path, &inode, &size) && shgeti(set->inodes, inode.text) >= 0;
}

bool file_set_add(FileSet *set, const char *path) {
    Key inode, size;
    if (!find_keys(path, &inode, &size)) return true;
    if (!set->inodes) {
        sh_new_arena(set->inodes);
        sh_new_arena(set->sizes);
    }
    if (shgeti(set->inodes, inode.text) >= 0) return false;
    shputs(set->inodes, (struct FileSetInode){inode.text});
    if (shgeti(set->sizes, size.text) < 0) shputs(set->sizes, (struct FileSetSize){.key = size.text});
    struct FileSetSize *alike = shgetp(set->sizes, size.text);
    arrput(alike->waiting, path);
    return true;
}

bool file_set_has_copy(FileSet *set, const char *path) {
    Key inode, size;
    if (!set->inodes || !find_keys(path, &inode, &size)) return false;
    if (shgeti(set->inodes, inode.text) >= 0) return true;
    struct FileSetSize *alike = shgetp_null(set->sizes, size.text);
    if (!alike) return false;
    while (arrlen(alike->waiting)) arrput(alike->digests, file_digest(arrpop(alike->waiting)));
    return file_is_among(path, alike->digests);
}
