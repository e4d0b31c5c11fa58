/* The bytes of a file or of standard input (-), with gzip or zstd undone where the first bytes show it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

typedef struct Stream Stream;

/* With `exact`, nothing is undone. Close the stream after a failure too. */
Status stream_open(const char *path, bool exact, Stream **stream);
void stream_close(Stream **stream);

/* Reads `*size` bytes, or fewer at the end, and sets *size to their number. */
Status stream_read(Stream *stream, char *bytes, size_t *size);

const char *stream_name(const Stream *stream);
/* How much of the file itself has been read; negative for a pipe. */
int64_t stream_offset(const Stream *stream);
