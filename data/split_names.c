/* A word alone proves nothing: "The Great Train Robbery.txt" and "Turing test.txt" are documents. A name marks a split
 * if it is just that word, if it is a shard's, or if a training file's name differs from it in that word alone. */
#include "data/split_names.h"

#include <ctype.h>
#include <jansson.h>

#include "base/memory.h"
#include "data/readers/kind.h"

static const struct {
    const char *word;
    Split split;
    bool in_format_1; /* which are also the words that need no partner */
} WORDS[] = {{"train", SPLIT_TRAIN, true},     {"training", SPLIT_TRAIN, true}, {"val", SPLIT_VAL, true},
             {"valid", SPLIT_VAL, true},       {"validation", SPLIT_VAL, true}, {"test", SPLIT_TEST, true},
             {"trainset", SPLIT_TRAIN, false}, {"valset", SPLIT_VAL, false},    {"testset", SPLIT_TEST, false},
             {"dev", SPLIT_VAL, false},        {"eval", SPLIT_VAL, false},      {"evaluation", SPLIT_VAL, false},
             {"heldout", SPLIT_VAL, false},    {"holdout", SPLIT_VAL, false},   {"testing", SPLIT_TEST, false}};

/* Bytes past ASCII count as letters, so that names in any script stay apart. */
static bool is_letter(char c) { return isalpha((unsigned char)c) || (unsigned char)c >= 0x80; }

/* The length of the word at `at`, which may be 0. A capital after a small letter starts another, as in "trainData". */
static size_t word_length(const char *at) {
    size_t length = 0;
    while (is_letter(at[length]) &&
           !(length && islower((unsigned char)at[length - 1]) && isupper((unsigned char)at[length])))
        length++;
    return length;
}

/* The word's place in WORDS, or -1. */
static int find_word(const char *at, size_t length) {
    for (int i = 0; i < COUNT_OF(WORDS); i++)
        if (strlen(WORDS[i].word) == length && !strncasecmp(at, WORDS[i].word, length)) return i;
    return -1;
}

/* The split that the path's last such word names. */
static Split last_mention(const char *path) {
    Split split = SPLIT_NONE;
    for (size_t length; *path; path += larger(length, 1)) {
        length = strspn(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
        int word = find_word(path, length);
        if (word >= 0 && WORDS[word].in_format_1) split = WORDS[word].split;
    }
    return split;
}

bool split_is_mentioned(const char *path) { return last_mention(path) != SPLIT_NONE; }

void split_by_names_of_format_1(Input *files, int64_t count, size_t folder_length) {
    bool has[SPLIT_UNMARKED] = {false};
    for (Input *file = files; file < files + count; file++) {
        file->split = last_mention(file->path + folder_length);
        has[file->split] = true;
    }
    for (Input *file = files; file < files + count; file++) {
        if (file->split == SPLIT_NONE) file->split = SPLIT_UNMARKED;
        if (!has[SPLIT_TRAIN] || !has[SPLIT_VAL]) file->split = SPLIT_NONE;
    }
}

/* One word of a path that may mark a split. */
typedef struct {
    int64_t file;
    Split split;
    bool stands_alone;
    char *pattern; /* the folders above, then the other words of its own name, without numbers or extensions */
} Mention;

static void mentions_close(Mention **mentions) {
    EACH (mention, *mentions) free(mention->pattern);
    arrfree(*mentions);
}

/* Where the name at `name` ends: at the next slash, or else before the extensions of a data file. */
static const char *name_end(const char *name) {
    const char *end = strchrnul(name, '/');
    if (*end || input_kind(name) == INPUT_OTHER) return end;
    const char *dot = strrchr(name, '.');
    return input_kind(dot) != INPUT_OTHER ? dot : memrchr(name, '.', dot - name); /* .gz follows another */
}

static char *pattern_of(const char *path, const char *name, const char *word) {
    char *pattern = memory_zeroed(strlen(path) + 2, 1), *next = mempcpy(pattern, path, name - path);
    const char *end = name_end(name);
    for (const char *at = name; at < end; at++) {
        bool is_hash = *at == '-' && strspn(at + 1, "0123456789abcdef") >= 16; /* as the hub's file names end in */
        if (at == word)
            at += word_length(at) - 1;
        else if (is_hash)
            at += strspn(at + 1, "0123456789abcdef");
        else if (is_letter(*at))
            *next++ = (char)tolower((unsigned char)*at);
    }
    return pattern;
}

/* Appends the mentions in one path, outermost first. */
static void find_mentions(const char *path, int64_t file, Mention **mentions) {
    const char *name = path;
    for (const char *at = path; *at; at += larger((int64_t)word_length(at), 1)) {
        if (*at == '/') name = at + 1;
        size_t length = word_length(at);
        int word = find_word(at, length);
        if (word < 0) continue;
        bool is_folder = strchr(at, '/');
        bool is_whole_name = at == name && at + length == name_end(name);
        bool is_test_folder = is_folder && WORDS[word].split == SPLIT_TEST; /* any project's source has one */
        bool is_shard = input_kind(path) == INPUT_SHARD;
        arrput(*mentions,
               ((Mention){.file = file,
                          .split = WORDS[word].split,
                          .stands_alone = WORDS[word].in_format_1 && (is_shard || (is_whole_name && !is_test_folder)),
                          .pattern = pattern_of(path, name, at)}));
    }
}

/* The length of the folders that all the paths start with. Their names say nothing about any one file. */
static size_t common_folder_length(const Input *files, int64_t count) {
    size_t length = strlen(files[0].path);
    for (const Input *file = files + 1; file < files + count; file++)
        while (strncmp(file->path, files[0].path, length) != 0) length--;
    while (length && files[0].path[length - 1] != '/') length--;
    return length;
}

/* The set of the files' whole names as patterns, so that corpus.txt is the partner of corpus_val.txt. */
static json_t *list_plain_names(const Input *files, int64_t count, size_t common) {
    json_t *patterns = json_object();
    for (const Input *file = files; file < files + count; file++) {
        const char *path = file->path + common, *name = basename(path);
        AUTO_FREE char *pattern = pattern_of(path, name, NULL);
        if (strlen(pattern) > (size_t)(name - path)) json_object_set_new_nocheck(patterns, pattern, json_true());
    }
    return patterns;
}

void split_by_names(Input *files, int64_t count) {
    size_t common = common_folder_length(files, count);
    AUTO(mentions_close) Mention *mentions = NULL;
    for (int64_t i = 0; i < count; i++) {
        files[i].split = SPLIT_UNMARKED;
        find_mentions(files[i].path + common, i, &mentions);
    }
    json_auto_t *training = json_object(); /* the set of patterns that training files have */
    EACH (mention, mentions)
        if (mention->split == SPLIT_TRAIN) json_object_set_new_nocheck(training, mention->pattern, json_true());
    json_auto_t *plain = mentions ? list_plain_names(files, count, common) : NULL;
    EACH (mention, mentions) {
        bool has_partner = json_object_get(training, mention->pattern) ||
                           (mention->split == SPLIT_VAL && json_object_get(plain, mention->pattern));
        if (files[mention->file].split == SPLIT_UNMARKED && (mention->stands_alone || has_partner))
            files[mention->file].split = mention->split;
    }

    int64_t apart = 0;
    for (int64_t i = 0; i < count; i++) apart += files[i].split == SPLIT_VAL || files[i].split == SPLIT_TEST;
    for (int64_t i = 0; (apart == 0 || apart == count) && i < count; i++) files[i].split = SPLIT_NONE;
}
