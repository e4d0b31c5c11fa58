#include "data/readers/stream.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/memory.h"
#include "data/readers/kind.h"
#include "data/readers/signature.h"

enum { BLOCK_BYTES = 1 << 16 };

struct Stream {
    char *name;
    int descriptor;
    gzFile gzip;        /* passes other content through; NULL in an exact stream */
    ZSTD_DStream *zstd; /* NULL for other content */
    bool inside_frame;
    ZSTD_inBuffer input; /* what is left of the block */
    char block[BLOCK_BYTES];
};

static Status read_block(Stream *stream) {
    ssize_t size = stream->gzip ? gzread(stream->gzip, stream->block, BLOCK_BYTES)
                                : TEMP_FAILURE_RETRY(read(stream->descriptor, stream->block, BLOCK_BYTES));
    int cause = errno;
    int error = size < 0 ? Z_ERRNO : Z_OK;
    if (stream->gzip) gzerror(stream->gzip, &error);
    if (error == Z_ERRNO) return fail("cannot read %s: %s", stream->name, strerror(cause));
    if (error != Z_OK)
        return fail("%s: the gzip data is %s", stream->name, error == Z_BUF_ERROR ? "cut short" : "damaged");
    stream->input = (ZSTD_inBuffer){.src = stream->block, .size = size};
    return OK;
}

Status stream_open(const char *path, bool exact, Stream **opened) {
    Stream *stream = memory_zeroed(1, sizeof *stream);
    *opened = stream;
    stream->name = memory_format("%s", input_name(path));
    stream->descriptor = strcmp(path, "-") != 0 ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    if (stream->descriptor < 0) return fail_errno("cannot read %s", stream->name);
    if (exact) return OK;

    stream->gzip = gzdopen(stream->descriptor, "r");
    if (!stream->gzip) return fail_errno("cannot read %s", stream->name);
    TRY(read_block(stream));
    uint32_t magic = signature_word(stream->block, stream->input.size, 0);
    if (magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)
        stream->zstd = ZSTD_createDStream();
    return OK;
}

void stream_close(Stream **closed) {
    Stream *stream = *closed;
    if (!stream) return;
    if (stream->gzip)
        gzclose(stream->gzip);
    else if (stream->descriptor >= 0)
        close(stream->descriptor);
    ZSTD_freeDStream(stream->zstd);
    free(stream->name);
    free(stream);
    *closed = NULL;
}

/* Moves what it can from the block to the output. */
static Status drain_block(Stream *stream, ZSTD_outBuffer *output) {
    ZSTD_inBuffer *input = &stream->input;
    if (stream->zstd) {
        size_t result = ZSTD_decompressStream(stream->zstd, output, input);
        stream->inside_frame = result != 0;
        if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge)
            return fail("%s: its zstd window is past the limit of 128 MiB; pipe it through zstd -dc --long=31",
                        stream->name);
        return ZSTD_isError(result) ? fail("%s: cannot undo zstd: %s", stream->name, ZSTD_getErrorName(result)) : OK;
    }
    size_t size = smaller(input->size - input->pos, output->size - output->pos);
    memcpy((char *)output->dst + output->pos, stream->block + input->pos, size);
    input->pos += size;
    output->pos += size;
    return OK;
}

Status stream_read(Stream *stream, char *bytes, size_t *size) {
    ZSTD_outBuffer output = {.dst = bytes, .size = *size};
    while (output.pos < output.size) {
        if (stream->input.pos == stream->input.size) TRY(read_block(stream));
        bool ended = stream->input.size == 0;
        if (ended && !stream->inside_frame) break;
        size_t before = output.pos;
        TRY(drain_block(stream, &output));
        if (ended && output.pos == before) return fail("%s: the zstd data is cut short", stream->name);
    }
    *size = output.pos;
    return OK;
}

const char *stream_name(const Stream *stream) { return stream->name; }
int64_t stream_offset(const Stream *stream) { return lseek(stream->descriptor, 0, SEEK_CUR); }
