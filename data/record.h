/* One line of JSONL, already known to be UTF-8. */
#pragma once
#include <jansson.h>

#include "base/status.h"

/* Parses the line's object. Every number is read as a real, so that none is too large. */
Status record_parse(const char *line, size_t size, json_t **record);

/* Fills an empty growable array with the string in `field`, several times as fast as record_parse finds it.
 * Takes what Python writes, too: NaN and Infinity in other fields, and half a surrogate pair, which becomes U+FFFD. */
Status record_text(const char *line, size_t size, const char *field, char **text);
