/* The JSON records of metrics.jsonl and of --json. */
#pragma once
#include <jansson.h>
#include <math.h>
#include <stdio.h>

#define METRICS_FILE "metrics.jsonl"

/* Returns a JSON number, or null for a value that is not finite, since JSON has no NaN. */
static inline json_t *record_number(double value) { return isfinite(value) ? json_real(value) : json_null(); }

/* Returns a record's number, or NaN where the field is null or absent. */
static inline double record_field(const json_t *record, const char *name) {
    const json_t *value = json_object_get(record, name);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* Prints the record on one line. Nine digits tell any two floats apart. */
static inline void record_print(const json_t *record, FILE *to) {
    json_dumpf(record, to, JSON_REAL_PRECISION(9));
    fputc('\n', to);
}
