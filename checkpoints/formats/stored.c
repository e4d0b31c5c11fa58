#include "checkpoints/formats/stored.h"

#include <float.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "model/formulas.h"

Status stored_open(const char *path, StoredFile **file) {
    AUTO(stored_close) StoredFile *opened = memory_zeroed(1, sizeof *opened);
    opened->path = path_format("%s", path);
    struct stat about;
    TRY(file_open_regular(path, &opened->descriptor, &about));
    opened->size = about.st_size;
    *file = opened;
    opened = NULL;
    return OK;
}

void stored_close(StoredFile **file) {
    if (*file && (*file)->descriptor >= 0) close((*file)->descriptor);
    free(*file);
    *file = NULL;
}

Status stored_read_bytes(const StoredFile *file, int64_t offset, size_t size, void *bytes) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->descriptor, (char *)bytes + done, size - done, offset + done);
        if (got == 0) return fail("%s is cut short", file->path.text);
        if (got < 0 && errno != EINTR) return fail_errno("cannot read %s", file->path.text);
        done += larger(got, 0);
    }
    return OK;
}

Status stored_scan(const StoredFile *file, void (*visit)(void *context, const void *bytes, size_t size),
                   void *context) {
    int64_t most = STORED_CHUNK * sizeof(float);
    AUTO_FREE char *piece = memory_zeroed(most, 1);
    for (int64_t at = 0; at < file->size; at += most) {
        size_t size = smaller(most, file->size - at);
        TRY(stored_read_bytes(file, at, size, piece));
        visit(context, piece, size);
    }
    return OK;
}

bool stored_is_plain_name(const char *name) { return name[0] && name[0] != '.' && !strchr(name, '/'); }

VECTORISED_EXPORT bool stored_all_finite(const float *values, int64_t count) {
    int finite = 1;
    for (int64_t i = 0; i < count; i++) finite &= fabsf(values[i]) <= FLT_MAX;
    return finite;
}

/* No intermediate value is a subnormal float, so the result is right even in a thread that flushes those to zero. */
static float from_half(uint16_t half) {
    uint32_t rest = half & 0x7FFF;
    float normal = float_from_bits((rest << 13) + (rest >= 0x7C00 ? 0x70000000 : 0x38000000));
    float magnitude = rest < 0x400 ? (float)(int32_t)rest * 0x1p-24F : normal;
    return half & 0x8000 ? -magnitude : magnitude;
}

/* Reads at most STORED_CHUNK values in the file's order. */
static Status read_chunk(const Stored *stored, const Param *param, int64_t first, int64_t count, float *values) {
    int width = stored_type_bytes(stored->type);
    AUTO_FREE uint16_t *halves = width == 2 ? memory_zeroed(count, width) : NULL;
    void *raw = halves ? (void *)halves : values;
    TRY(stored_read_bytes(stored->file, stored->offset + first * width, count * width, raw));
    if (halves && stored->type == STORED_F16)
        for (int64_t i = 0; i < count; i++) values[i] = from_half(halves[i]);
    else if (halves)
        for (int64_t i = 0; i < count; i++) values[i] = float_from_bits((uint32_t)halves[i] << 16);
    if (stored_all_finite(values, count)) return OK;
    return fail("%s: %s has values that are not finite", stored->file->path.text, param->name);
}

static Status read_transposed(const Stored *stored, const Param *param, float *values) {
    _Static_assert((int)STORED_CHUNK >= 8 * MAX_WIDTH, "a chunk holds the longest column");
    AUTO_FREE float *strip = memory_zeroed(STORED_CHUNK, sizeof *strip); /* (cols in the strip, rows) */
    int64_t rows = param->rows, most = STORED_CHUNK / rows;
    for (int64_t first = 0; first < param->cols; first += most) {
        int64_t cols = smaller(most, param->cols - first);
        TRY(read_chunk(stored, param, first * rows, cols * rows, strip));
        for (int64_t row = 0; row < rows; row++)
            for (int64_t col = 0; col < cols; col++) values[row * param->cols + first + col] = strip[col * rows + row];
    }
    return OK;
}

Status stored_read(const Stored *stored, const Param *param, float *values) {
    if (stored->transposed) return read_transposed(stored, param, values);
    int64_t count = param->rows * param->cols;
    if (stored->type == STORED_I8) return stored_read_bytes(stored->file, stored->offset, count, values);
    for (int64_t at = 0; at < count; at += STORED_CHUNK)
        TRY(read_chunk(stored, param, at, smaller(STORED_CHUNK, count - at), values + at));
    return OK;
}

Status stored_compare(const Stored *a, const Stored *b, const Param *param, bool *equal) {
    AUTO_FREE float *values = memory_zeroed(2 * STORED_CHUNK, sizeof *values);
    int64_t total = param->rows * param->cols;
    *equal = true;
    for (int64_t at = 0; at < total && *equal; at += STORED_CHUNK) {
        int64_t count = smaller(STORED_CHUNK, total - at);
        TRY(read_chunk(a, param, at, count, values));
        TRY(read_chunk(b, param, at, count, values + STORED_CHUNK));
        for (int64_t i = 0; i < count; i++) *equal &= values[i] == values[STORED_CHUNK + i];
    }
    return OK;
}
