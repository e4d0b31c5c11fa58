/* Reads floats as files hold them: fp32, fp16 or bf16, at any alignment, and transposed or not. */
#pragma once
#include "base/files.h"
#include "model/int8.h"

/* This many floats stay in the CPU's cache between being read, checked and hashed. */
enum { STORED_CHUNK = 1 << 16 };

/* A file that is read with pread and never mapped, so nothing stays resident and a failing disk gives an error rather
 * than a signal. */
typedef struct {
    Path path;
    int descriptor;
    int64_t size;
} StoredFile;

Status stored_open(const char *path, StoredFile **file);
void stored_close(StoredFile **file);
Status stored_read_bytes(const StoredFile *file, int64_t offset, size_t size, void *bytes);
/* Shows a whole file to `visit` in pieces, as a hash needs. */
Status stored_scan(const StoredFile *file, void (*visit)(void *context, const void *bytes, size_t size), void *context);

/* Whether a name that came from a file or a server stays inside the folder it is joined to. */
bool stored_is_plain_name(const char *name);

typedef enum { STORED_F32, STORED_F16, STORED_BF16, STORED_I8 } StoredType;

static inline int stored_type_bytes(StoredType type) { return type == STORED_F32 ? 4 : type == STORED_I8 ? 1 : 2; }
static inline StoredType stored_type_of_part(Int8Part part) { return part == INT8_VALUES ? STORED_I8 : STORED_F32; }

/* Where one parameter's values lie. */
typedef struct {
    const StoredFile *file;
    int64_t offset;
    StoredType type;
    bool transposed; /* the file has cols x rows */
} Stored;

/* Reads rows x cols floats, and refuses any that is not finite. STORED_I8 is read as it is. */
Status stored_read(const Stored *stored, const Param *param, float *values);
/* Sets *equal to whether two stored tensors hold the same values. Neither may be transposed. */
Status stored_compare(const Stored *a, const Stored *b, const Param *param, bool *equal);

bool stored_all_finite(const float *values, int64_t count);
