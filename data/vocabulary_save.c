/* Writes tokenizer.json and tokenizer_config.json. The same vocabulary always gives the same bytes. */
#include "data/vocabulary.h"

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

/* Every checkpoint has this file, and building its 100,000 strings in Jansson first takes several times as long. */
static void print_tokenizer(FILE *file, const Vocabulary *vocabulary) {
    const VocabularyEntry *entries = vocabulary->entries;
    const char *const stages[] = {"pre_tokenizer", "post_processor", "decoder"};
    fputs("{\"version\": \"1.0\",\n", file);
    for (int i = 0; i < COUNT_OF(stages); i++)
        fprintf(file, "\"%s\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"trim_offsets\": false},\n",
                stages[i]);

    fputs("\"added_tokens\": [", file);
    for (int id = 0, printed = 0; id < arrlen(entries); id++) {
        if (!entries[id].special) continue;
        print_name(file, printed++ ? ",\n{\"content\": \"" : "\n{\"content\": \"", entries[id].name);
        fprintf(file,
                "\", \"id\": %d, \"special\": true, \"single_word\": false, \"lstrip\": false, \"rstrip\": false, "
                "\"normalized\": false}",
                id);
    }
    fputs("],\n\"model\": {\"type\": \"BPE\",\n\"vocab\": {", file);
    for (int id = 0, printed = 0; id < arrlen(entries); id++) {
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
    const char *end_of_text = vocabulary->entries[vocabulary->end_of_text].name;
    json_auto_t *config = json_pack("{ss ss ss ss sb sb}", "tokenizer_class", "GPT2Tokenizer", "bos_token", end_of_text,
                                    "eos_token", end_of_text, "unk_token", end_of_text, "add_prefix_space", false,
                                    "clean_up_tokenization_spaces", false);
    TRY(file_write_json(path_join(folder, "tokenizer_config.json").text, config));
    Path path = path_join(folder, "tokenizer.json");
    FILE *file;
    TRY(file_create(path.text, &file));
    print_tokenizer(file, vocabulary);
    return file_finish(path.text, &file);
}
