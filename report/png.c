#include "report/png.h"

#include <endian.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <stb_image_write.h>

#include "base/files.h"
#include "base/memory.h"

enum { END_CHUNK_BYTES = 12 };

/* A text chunk just before the end, with the checksum of all the bytes before it. Numbers are big-endian. */
typedef struct {
    uint32_t length;
    char type[4];
    char text[24];
    uint32_t crc;
} Signature;

static Signature signature_of(const void *bytes, size_t size) {
    Signature signature = {.length = htobe32(sizeof signature.text), .type = {'t', 'E', 'X', 't'}};
    char text[sizeof signature.text + 1];
    snprintf(text, sizeof text, "Software%cingot, %08lx", '\0', crc32_z(0, bytes, size));
    memcpy(signature.text, text, sizeof signature.text);
    signature.crc = htobe32(crc32_z(0, (const Bytef *)&signature + offsetof(Signature, type),
                                    sizeof signature.type + sizeof signature.text));
    return signature;
}

bool png_is_ours(const char *path) {
    AUTO(file_unmap) Mapping file = {0};
    if (file_map(path, &file) != OK || file.size < sizeof(Signature) + END_CHUNK_BYTES) return false;
    size_t signed_size = file.size - sizeof(Signature) - END_CHUNK_BYTES;
    Signature expected = signature_of(file.bytes, signed_size);
    return !memcmp(file.bytes + signed_size, &expected, sizeof expected);
}

/* stb gives the whole file in one call. */
static void write_signed(void *file, void *bytes, int size) {
    size_t signed_size = size - END_CHUNK_BYTES;
    Signature signature = signature_of(bytes, signed_size);
    fwrite(bytes, 1, signed_size, file);
    fwrite(&signature, sizeof signature, 1, file);
    fwrite((char *)bytes + signed_size, 1, END_CHUNK_BYTES, file);
}

static Status write_file(const char *path, const void *pixels, int width, int height) {
    AUTO(file_close_at) FILE *file = NULL;
    TRY(file_create(path, &file));
    stbi_write_force_png_filter = 0; /* flat colours need none, and trying all five takes most of the time */
    if (!stbi_write_png_to_func(write_signed, file, width, height, 3, pixels, 0))
        return fail("cannot write %s: out of memory", path);
    return file_finish(path, &file);
}

/* A run and `ingot plot` may draw at once, so they take turns by locking the temporary file. The previous holder
 * renames the file that it locked, so this repeats until the locked file is the one that has the name. */
static Status wait_for_turn(const char *temporary, FILE **lock) {
    for (struct stat held = {0}, named; stat(temporary, &named) || named.st_ino != held.st_ino;) {
        file_close_at(lock);
        *lock = fopen(temporary, "ae");
        if (!*lock || fstat(fileno(*lock), &held)) return FAILED;
        flock(fileno(*lock), LOCK_EX);
    }
    return OK;
}

Status png_write(const char *path, const void *pixels, int width, int height) {
    Path temporary = path_join(path_parent(path).text, ".ingot-picture"); /* one name, so that kills leave no litter */
    AUTO(file_close_at) FILE *lock = NULL;
    if (wait_for_turn(temporary.text, &lock) != OK) return fail_errno("cannot write %s", path);
    Status status = write_file(temporary.text, pixels, width, height) == OK ? OK : fail_within("cannot write %s", path);
    if (status == OK && rename(temporary.text, path)) status = fail_errno("cannot write %s", path);
    if (status != OK) unlink(temporary.text);
    return status;
}
