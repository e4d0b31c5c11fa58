#include "base/keys.h"

#include <float.h>

#include "base/files.h"
#include "base/memory.h"

static const json_t *value_at(const json_t *object, const char *key) {
    const char *dot = strchr(key, '.');
    const json_t *value = json_object_get(dot ? json_object_getn(object, key, dot - key) : object, dot ? dot + 1 : key);
    return value ? value : json_null();
}

static bool is_same_value(const json_t *a, const json_t *b) {
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b) : json_equal(a, b);
}

bool key_is_accepted(const json_t *object, KeyRule rule) {
    json_auto_t *accepted = json_loads(rule.accepted, 0, NULL);
    for (size_t i = 0; i < json_array_size(accepted); i++)
        if (is_same_value(value_at(object, rule.key), json_array_get(accepted, i))) return true;
    return false;
}

Status keys_check(const json_t *object, const KeyRule *rules, int count) {
    for (const KeyRule *rule = rules; rule < rules + count; rule++) {
        if (key_is_accepted(object, *rule)) continue;
        json_auto_t *accepted = json_loads(rule->accepted, 0, NULL);
        AUTO_FREE char *has = json_dumps(value_at(object, rule->key), JSON_ENCODE_ANY | JSON_REAL_PRECISION(DBL_DIG));
        AUTO_FREE char *usual = json_dumps(json_array_get(accepted, 0), JSON_ENCODE_ANY);
        return fail("%s is %.200s, and ingot implements only %s", rule->key, has, usual);
    }
    return OK;
}

Status keys_read_if_there(const char *path, size_t flags, json_t **object) {
    if (!path_exists(path)) return OK;
    TRY(file_read_json_with(path, flags, object));
    return json_is_object(*object) ? OK : fail("%s must hold a JSON object", path);
}

Status keys_write(const char *path, const json_t *object) {
    return file_write_json_with(path, JSON_REAL_PRECISION(DBL_DIG), object);
}
