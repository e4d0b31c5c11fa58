/* Writes tokenizer.json and tokenizer_config.json. The same vocabulary always gives the same bytes. */
#include "data/vocabulary.h"

#include "base/files.h"
#include "base/memory.h"

static json_t *describe_tokenizer(const Vocabulary *vocabulary) {
    const VocabularyEntry *entries = vocabulary->entries;
    json_t *ids = json_object(), *added = json_array(), *merges = json_array();
    for (int id = 0; id < arrlen(entries); id++) {
        if (entries[id].name) json_object_set_new(ids, entries[id].name, json_integer(id));
        if (entries[id].special)
            json_array_append_new(added, json_pack("{si ss sb sb sb sb sb}", "id", id, "content", entries[id].name,
                                                   "single_word", false, "lstrip", false, "rstrip", false, "normalized",
                                                   false, "special", true));
    }
    EACH (merge, vocabulary->merges)
        json_array_append_new(merges, json_pack("s++", entries[merge->left].name, " ", entries[merge->right].name));
    json_auto_t *byte_level = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false, "trim_offsets",
                                        false, "use_regex", true);
    return json_pack("{ss so sO sO sO s{ss so so}}", "version", "1.0", "added_tokens", added, "pre_tokenizer",
                     byte_level, "post_processor", byte_level, "decoder", byte_level, "model", "type", "BPE", "vocab",
                     ids, "merges", merges);
}

Status vocabulary_save(const Vocabulary *vocabulary, const char *folder) {
    const char *end_of_text = vocabulary->entries[vocabulary->end_of_text].name;
    json_auto_t *config = json_pack("{ss ss ss ss sb sb}", "tokenizer_class", "GPT2Tokenizer", "bos_token", end_of_text,
                                    "eos_token", end_of_text, "unk_token", end_of_text, "add_prefix_space", false,
                                    "clean_up_tokenization_spaces", false);
    json_auto_t *file = describe_tokenizer(vocabulary);
    TRY(file_write_json(path_join(folder, "tokenizer_config.json").text, config));
    return file_write_json(path_join(folder, "tokenizer.json").text, file);
}
