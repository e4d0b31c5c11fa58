#include "data/inputs.h"

#include <fnmatch.h>
#include <fts.h>
#include <glob.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"

static bool matches(const char *path, const char *pattern) {
    return !fnmatch(pattern, path, FNM_EXTMATCH | FNM_CASEFOLD);
}

typedef enum { MARK_NONE, MARK_TRAIN, MARK_VAL, MARK_TEST, MARKS } Mark;

/* The last word of the path that names a split. */
static Mark mark_of(const char *path) {
    static const struct {
        const char *word;
        Mark mark;
    } words[] = {{"train", MARK_TRAIN}, {"training", MARK_TRAIN}, {"val", MARK_VAL},
                 {"valid", MARK_VAL},   {"validation", MARK_VAL}, {"test", MARK_TEST}};
    Mark mark = MARK_NONE;
    for (size_t size; *path; path += larger(size, 1)) {
        size = strspn(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
        for (int i = 0; i < COUNT_OF(words); i++)
            if (strlen(words[i].word) == size && !strncasecmp(path, words[i].word, size)) mark = words[i].mark;
    }
    return mark;
}

static int by_bytes(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

static void walk_close_at(FTS **walk) {
    if (*walk) fts_close(*walk);
}

/* A run may lie inside the folder that it trains on, and its metrics are JSONL too. */
static bool is_run_folder(const char *path) {
    return path_exists(path_join(path, "train.log").text) && path_exists(path_join(path, "metrics.jsonl").text);
}

/* Every file under the folder that is not hidden or a run's, sorted. Links are followed, but not in circles. */
static Status list_files(const char *folder, char ***paths) {
    AUTO(walk_close_at) FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk) return fail_errno("cannot list %s", folder);
    for (FTSENT *entry; (entry = fts_read(walk));) {
        int info = entry->fts_info;
        if (entry->fts_level > 0 && (entry->fts_name[0] == '.' || (info == FTS_D && is_run_folder(entry->fts_path))))
            fts_set(walk, entry, FTS_SKIP);
        else if (info == FTS_DNR || info == FTS_ERR || info == FTS_NS)
            return fail("cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
        else if (info == FTS_F || info == FTS_SLNONE) /* a broken link is reported if it is read */
            arrput(*paths, memory_format("%s", entry->fts_path));
    }
    if (*paths) qsort(*paths, arrlen(*paths), sizeof **paths, by_bytes);
    return OK;
}

static bool is_tokenizer_file(const char *path) {
    return matches(basename(path), "@(tokenizer.json|tokenizer_config.json|vocab.json|merges.txt)");
}

/* A README describes the data, and so does nearly every uncompressed .json that lies among it. */
static bool is_data(const char *path, bool with_shards) {
    InputKind kind = input_kind(path);
    if (kind == INPUT_SHARD) return with_shards;
    return (kind == INPUT_TEXT || kind == INPUT_JSONL || kind == INPUT_JSON) &&
           !matches(basename(path), "@(readme.*|*.json)") && !is_tokenizer_file(path);
}

static Status add_folder(Inputs *inputs, const char *folder, Split split, bool with_shards) {
    AUTO_STRINGS char **paths = NULL;
    TRY(list_files(folder, &paths));
    size_t inside = strlen(folder);
    bool only_shards = false, marked[MARKS] = {false}; /* text beside train and val shards is their source */
    EACH (path, paths) {
        if (with_shards && input_kind(*path) == INPUT_UNFINISHED)
            return fail("%s is left from an `ingot prepare` that did not finish; run it again", *path);
        only_shards |= with_shards && input_kind(*path) == INPUT_SHARD && mark_of(*path + inside) != MARK_NONE;
    }
    AUTO_ARRAY char **data = NULL;
    EACH (path, paths) {
        if (only_shards ? input_kind(*path) == INPUT_SHARD : is_data(*path, with_shards)) {
            arrput(data, *path);
            marked[mark_of(*path + inside)] = true;
        } else if (!is_tokenizer_file(*path)) {
            arrput(inputs->skipped, memory_format("%s", *path));
        }
    }
    if (!data)
        return fail("%s has no .txt, .md or .jsonl files%s; name other text files with a quoted glob", folder,
                    with_shards ? " and no .bin or .npy shards" : "");
    EACH (path, data) {
        Mark mark = mark_of(*path + inside);
        char ***list = &inputs->files;
        if (marked[MARK_TRAIN] && marked[MARK_VAL]) {
            if (split == SPLIT_VAL && mark != MARK_VAL) continue;
            if (split == SPLIT_TRAIN && mark == MARK_VAL) list = &inputs->val;
            if (mark == MARK_TEST) list = &inputs->skipped;
        }
        arrput(*list, memory_format("%s", *path));
    }
    return OK;
}

static Status add_path(Inputs *inputs, const char *path, Split split, bool with_shards) {
    if (strcmp(path, "-") != 0 && path_is_folder(path)) return add_folder(inputs, path, split, with_shards);
    arrput(inputs->files, memory_format("%s", path));
    return OK;
}

static Status add_argument(Inputs *inputs, const char *argument, Split split, bool with_shards) {
    if (!strcmp(argument, "-") || path_exists(argument)) return add_path(inputs, argument, split, with_shards);
    if (!strpbrk(argument, "*?[{~")) return fail_errno("cannot read %s", argument);
    AUTO(globfree) glob_t found = {0};
    if (glob(argument, GLOB_BRACE | GLOB_TILDE_CHECK | GLOB_NOSORT, NULL, &found))
        return fail("no file matches %s", argument);
    qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, by_bytes); /* glob's own order follows the locale */
    for (size_t i = 0; i < found.gl_pathc; i++) TRY(add_path(inputs, found.gl_pathv[i], split, with_shards));
    return OK;
}

Status inputs_find(char *const *arguments, Split split, bool with_shards, Inputs *inputs) {
    EACH (argument, arguments) TRY(add_argument(inputs, *argument, split, with_shards));
    return inputs->files ? OK : fail_usage("no data was named");
}

void inputs_close(Inputs *inputs) {
    memory_free_strings_at(&inputs->files);
    memory_free_strings_at(&inputs->val);
    memory_free_strings_at(&inputs->skipped);
}

void inputs_notice_skipped(const Inputs *inputs) {
    if (!inputs->skipped) return;
    AUTO_FREE char *name = inputs_name(inputs->skipped, arrlen(inputs->skipped));
    notice("skipped %s; to read such files, name them or use a quoted glob", name);
}

char *inputs_name(char *const *files, int64_t count) {
    const char *first = input_name(files[0]);
    if (count == 1) return memory_format("%s", first);
    return memory_format("%s and %s more file%s", first, text_count(count - 1).text, count == 2 ? "" : "s");
}
