#include "data/readers/kind.h"

#include <string.h>

#include "base/files.h"
#include "base/numbers.h"

#define MAYBE_COMPRESSED "?(.gz|.zst|.zstd)"

InputKind input_kind(const char *path) {
    static const char *const patterns[] = {[INPUT_TEXT] = "*.@(txt|text|md)" MAYBE_COMPRESSED,
                                           [INPUT_JSONL] = "*.@(jsonl|ndjson)" MAYBE_COMPRESSED,
                                           [INPUT_JSON] = "*.json" MAYBE_COMPRESSED,
                                           [INPUT_CSV] = "*.csv" MAYBE_COMPRESSED,
                                           [INPUT_TSV] = "*.tsv" MAYBE_COMPRESSED,
                                           [INPUT_SHARD] = "*.@(bin|npy)",
                                           [INPUT_UNFINISHED] = "@(train|val)_+([0-9]).bin.partial"};
    for (int kind = INPUT_TEXT; kind < COUNT_OF(patterns); kind++)
        if (path_name_matches_any_case(path, patterns[kind])) return kind;
    return INPUT_OTHER;
}

const char *input_name(const char *path) { return strcmp(path, "-") != 0 ? path : "standard input"; }
