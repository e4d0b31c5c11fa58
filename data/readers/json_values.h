/* Finds the records of a JSON file of any size: objects one after another, or the items of arrays. It follows only
 * strings and brackets, and leaves judging a record to data/readers/record.h. */
#pragma once
#include "base/status.h"
#include "data/readers/excerpt.h"

typedef enum { OUTSIDE_ARRAY, BEFORE_FIRST_ITEM, AFTER_ITEM, AFTER_COMMA } JsonPlace;

/* Where the reading stands. It is zeroed at the file's start. */
typedef struct {
    JsonPlace place;
    int64_t values; /* found so far */
} JsonScan;

/* Takes the next value off `text`, or leaves `value` empty if no whole one is left. A value that is never closed is
 * given as far as it goes. After a failure, `text` starts at the fault. */
Status json_values_next(JsonScan *scan, Excerpt *text, Excerpt *value);

/* Returns the start of `text` that holds whole values, which may be empty, and moves `scan` past it. */
Excerpt json_values_cut(JsonScan *scan, Excerpt text);

/* These tell from a file's start whether it is JSON, since prose may start with a bracket too. */
bool json_values_start_with_object(Excerpt start);
bool json_values_start_with_array(Excerpt start);
/* Returns whether a JSON file is laid out in some other way than one record a line. */
bool json_values_ignore_lines(Excerpt start);
