/* Other tools' JSON files of settings, whose values we implement only in part. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

#include "base/status.h"

typedef struct {
    const char *key;      /* "a.b" is the key b within the object a */
    const char *accepted; /* a JSON list of values, the usual one first; an absent key counts as null */
} KeyRule;

/* Whether the key's value is one of those accepted. Numbers are compared by value, so 1 equals 1.0. */
bool key_is_accepted(const json_t *object, KeyRule rule);

/* Refuses the first key whose value is not accepted, naming the key and the value. */
Status keys_check(const json_t *object, const KeyRule *rules, int count);

/* Reads a file that holds one JSON object, with Jansson's flags. Leaves *object NULL where there is no such file. */
Status keys_read_if_there(const char *path, size_t flags, json_t **object);
/* Writes such a file and syncs it. Reals get 15 digits, so that 0.7 does not become 0.69999999999999996. */
Status keys_write(const char *path, const json_t *object);
