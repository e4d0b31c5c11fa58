/* The bytes of a file or of standard input (-), decompressed if the first bytes show gzip or zstd. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

typedef struct Stream Stream;

/* With `exact`, nothing is decompressed. Close the stream after a failure too. */
Status stream_open(const char *path, bool exact, Stream **stream);
void stream_close(Stream **stream);

/* Reads `*size` bytes, or fewer at the end, and sets *size to their number. */
Status stream_read(Stream *stream, char *bytes, size_t *size);

const char *stream_name(const Stream *stream);
/* Returns how many bytes of the file have been read, before decompression, or a negative number for a pipe. */
int64_t stream_offset(const Stream *stream);
