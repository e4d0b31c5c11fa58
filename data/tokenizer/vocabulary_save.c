/* Writes tokenizer.json and tokenizer_config.json. The same vocabulary always gives the same bytes. */
#include "data/tokenizer/vocabulary.h"

#include "base/files.h"
#include "base/memory.h"

/* Prints `before`, then the name as the inside of a JSON string. */
static void print_name(FILE *file, const char *before, const char *name) {
    fputs_unlocked(before, file);
    for (; *name; name++) {
        if (*name == '"' || *name == '\\' || (unsigned char)*name < ' ')
            fprintf(file, "\\u%04x", *name);
        else
            fputc_unlocked(*name, file);
    }
}

static const char *boolean(bool value) { return value ? "true" : "false"; }

static void print_byte_level_stage(FILE *file, const char *stage, bool prefix_space) {
    fprintf(file, "\"%s\": {\"type\": \"ByteLevel\", \"add_prefix_space\": %s, \"trim_offsets\": false},\n", stage,
            boolean(prefix_space));
}

static void print_stages(FILE *file, const Vocabulary *vocabulary) {
    print_byte_level_stage(file, "pre_tokenizer", vocabulary->prefix_space);
    if (vocabulary->post_processor) {
        AUTO_FREE char *text = json_dumps(vocabulary->post_processor, 0);
        fprintf(file, "\"post_processor\": %s,\n", text);
    } else {
        print_byte_level_stage(file, "post_processor", false);
    }
    print_byte_level_stage(file, "decoder", false);
}

/* Every checkpoint has this file, and building its 100,000 strings in Jansson first takes several times as long. */
static void print_tokenizer(FILE *file, const Vocabulary *vocabulary) {
    const VocabularyEntry *entries = vocabulary->entries;
    fputs("{\"version\": \"1.0\",\n", file);
    print_stages(file, vocabulary);

    fputs("\"added_tokens\": [", file);
    for (int id = 0, printed = 0; id < vocabulary->kept_size; id++) {
        VocabularyEntry entry = entries[id];
        if (!entry.added && id != vocabulary->end_of_text) continue;
        print_name(file, printed++ ? ",\n{\"content\": \"" : "\n{\"content\": \"", entry.name);
        fprintf(file,
                "\", \"id\": %d, \"special\": %s, \"single_word\": %s, \"lstrip\": %s, \"rstrip\": %s, "
                "\"normalized\": %s}",
                id, boolean(entry.special || id == vocabulary->end_of_text), boolean(entry.single_word),
                boolean(entry.lstrip), boolean(entry.rstrip), boolean(entry.normalized));
    }
    fputs("],\n\"model\": {\"type\": \"BPE\",\n\"vocab\": {", file);
    for (int id = 0, printed = 0; id < vocabulary->bpe_size; id++) {
        if (!entries[id].name) continue;
        print_name(file, printed++ ? ",\n\"" : "\n\"", entries[id].name);
        fprintf(file, "\": %d", id);
    }
    fputs("},\n\"merges\": [", file);
    EACH (merge, vocabulary->merges) {
        print_name(file, merge != vocabulary->merges ? ",\n\"" : "\n\"", entries[merge->left].name);
        print_name(file, " ", entries[merge->right].name);
        fputc_unlocked('"', file);
    }
    fputs("]}}\n", file);
}

Status vocabulary_save(const Vocabulary *vocabulary, const char *folder) {
    json_auto_t *config = json_pack("{ss}", "tokenizer_class", "GPT2Tokenizer");
    json_object_update(config, vocabulary->config);
    json_object_set_new(config, "add_prefix_space", json_boolean(vocabulary->prefix_space));
    json_object_set_new(config, "clean_up_tokenization_spaces", json_false());
    if (vocabulary->splits_specials) json_object_set_new(config, "split_special_tokens", json_true());
    TRY(file_write_json(path_join(folder, "tokenizer_config.json").text, config));
    Path path = path_join(folder, "tokenizer.json");
    FILE *file;
    TRY(file_create(path.text, &file));
    print_tokenizer(file, vocabulary);
    return file_finish(path.text, &file);
}
