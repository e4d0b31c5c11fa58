/* What a file's name says that it holds. */
#pragma once

typedef enum {
    INPUT_OTHER, /* skipped in a folder; when named, its content tells text from records */
    INPUT_TEXT,
    INPUT_JSONL,
    INPUT_JSON,
    INPUT_CSV,
    INPUT_TSV,
    INPUT_SHARD,
    INPUT_UNFINISHED /* a shard that `ingot prepare` has yet to rename */
} InputKind;

/* Returns the kind that the extension shows, in either case. All but shards may also end in .gz, .zst or .zstd. */
InputKind input_kind(const char *path);

/* For messages: the path, or "standard input". */
const char *input_name(const char *path);
