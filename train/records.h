/* The JSON records of metrics.jsonl and of --json. */
#pragma once
#include <jansson.h>
#include <math.h>
#include <stdio.h>

#define METRICS_FILE "metrics.jsonl"

/* JSON has no NaN, so what is not finite is null. */
static inline json_t *record_number(double value) { return isfinite(value) ? json_real(value) : json_null(); }

/* One line. Nine digits tell any two floats apart. */
static inline void record_print(const json_t *record, FILE *to) {
    json_dumpf(record, to, JSON_REAL_PRECISION(9));
    fputc('\n', to);
}
