/* Puts a tokenizer together from a folder's files, in the order and with the defaults of transformers. */
#include "data/tokenizer/vocabulary.h"

#include <fnmatch.h>

#include "base/files.h"
#include "base/keys.h"
#include "base/memory.h"
#include "data/tokenizer/chat_template.h"

/* In the order in which transformers gives ids to those that have none. */
static const char *const ROLES[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};
enum { ROLES_WITH_DEFAULT = 3 };

/* A file that the folder lacks is NULL. */
typedef struct {
    const char *folder;
    Vocabulary *vocabulary;
    json_t *tokenizer_json, *config, *model_config;
    json_t *special_map, *added_map; /* the older files, which added_tokens_decoder replaces */
    json_t *ids;
    json_t *roles;      /* an object of tokens; a token is its name, or an object of "content" and flags */
    json_t *extras;     /* a list of the special tokens that have no role */
    json_int_t next_id; /* for an added token that the BPE model lacks */
    bool is_gpt2_class; /* else the generic class, which has no defaults and takes tokenizer.json as it is */
} Reading;

static void reading_close(Reading *reading) {
    json_t *const held[] = {reading->tokenizer_json, reading->config, reading->model_config, reading->special_map,
                            reading->added_map,      reading->ids,    reading->roles,        reading->extras};
    for (int i = 0; i < COUNT_OF(held); i++) json_decref(held[i]);
}

static Status fail_in(const Reading *reading, const char *file) {
    return fail_within("%s", path_join(reading->folder, file).text);
}

/* transformers writes a model_max_length of 31 digits, which only a real can hold. */
static Status read_settings(const char *folder, const char *file, json_t **object) {
    return keys_read_if_there(path_join(folder, file).text, JSON_DECODE_INT_AS_REAL, object);
}

static Status check_config(const json_t *config) {
    static const KeyRule rules[] = {{"auto_map", "[null, {}]"},
                                    {"fast_tokenizer_files", "[null, []]"},
                                    {"from_slow", "[false, null]"},
                                    {"init_inputs", "[[], null]"}};
    const char *const switches[] = {"add_prefix_space", "add_bos_token", "add_eos_token", "split_special_tokens"};
    for (int i = 0; i < COUNT_OF(switches); i++)
        if (!key_is_accepted(config, (KeyRule){switches[i], "[true, false, null]"}))
            return fail("%s must be true or false", switches[i]);
    const json_t *decoder = json_object_get(config, "added_tokens_decoder");
    if (decoder && !json_is_object(decoder)) return fail("added_tokens_decoder must map ids to tokens");
    return keys_check(config, rules, COUNT_OF(rules));
}

static Status read_class(Reading *reading) {
    static const KeyRule gpt2_class = {"tokenizer_class", "[\"GPT2Tokenizer\", \"GPT2TokenizerFast\", null]"};
    static const KeyRule generic_class = {"tokenizer_class", "[\"PreTrainedTokenizerFast\", \"TokenizersBackend\"]"};
    bool names_class = json_is_string(json_object_get(reading->config, "tokenizer_class"));
    const char *file = names_class ? "tokenizer_config.json" : "config.json";
    json_auto_t *config = NULL;
    TRY(read_settings(reading->folder, file, &config));
    bool stands_alone = !config && !reading->config; /* as the tokenizers library saves one */
    reading->is_gpt2_class = !reading->tokenizer_json || !(stands_alone || key_is_accepted(config, generic_class));
    return reading->is_gpt2_class && keys_check(config, &gpt2_class, 1) ? fail_in(reading, file) : OK;
}

static Status read_files(Reading *reading, const char *model_folder) {
    const char *folder = reading->folder;
    TRY(keys_read_if_there(path_join(folder, "tokenizer.json").text, JSON_ALLOW_NUL, &reading->tokenizer_json));
    TRY(read_settings(folder, "tokenizer_config.json", &reading->config));
    if (check_config(reading->config)) return fail_in(reading, "tokenizer_config.json");
    TRY(read_settings(model_folder, "config.json", &reading->model_config));
    TRY(read_class(reading));
    if (!json_object_get(reading->config, "added_tokens_decoder")) {
        TRY(read_settings(folder, "special_tokens_map.json", &reading->special_map));
        TRY(keys_read_if_there(path_join(folder, "added_tokens.json").text, 0, &reading->added_map));
    }
    if (!reading->tokenizer_json)
        TRY(vocabulary_read_separate_files(reading->vocabulary, folder, &reading->ids));
    else if (vocabulary_read_model(reading->vocabulary, reading->tokenizer_json, &reading->ids))
        return fail_in(reading, "tokenizer.json");
    reading->vocabulary->bpe_size = (int)arrlen(reading->vocabulary->entries);
    reading->next_id = (json_int_t)json_object_size(reading->ids);
    return OK;
}

/* ---- Added tokens ---- */

/* NULL for what is no token. */
static const char *name_of(const json_t *token) {
    const json_t *content = json_is_object(token) ? json_object_get(token, "content") : token;
    const char *name = json_string_value(content);
    return name && strlen(name) == json_string_length(content) ? name : NULL;
}

/* Takes the special tokens of tokenizer_config.json or of special_tokens_map.json. */
static Status collect_specials(Reading *reading, json_t *file) {
    const char *key;
    json_t *value;
    json_object_foreach (file, key, value) {
        bool is_role = false;
        for (int i = 0; i < COUNT_OF(ROLES); i++) is_role |= !strcmp(key, ROLES[i]);
        if (is_role && !name_of(value) && !json_is_null(value)) return fail("%s must be a token or null", key);
        if (is_role || (!fnmatch("*_token", key, 0) && name_of(value))) json_object_set(reading->roles, key, value);
        if (fnmatch("@(additional|extra)_special_tokens", key, FNM_EXTMATCH) || json_is_null(value)) continue;
        if (json_is_object(value) && collect_specials(reading, value) == OK) continue;
        if (json_array_extend(reading->extras, value)) return fail("%s must be a list of tokens", key);
        for (size_t i = 0; i < json_array_size(value); i++)
            if (!name_of(json_array_get(value, i))) return fail("%s: item %zu is not a token", key, i + 1);
    }
    return OK;
}

static Status read_specials(Reading *reading) {
    reading->roles = json_object();
    reading->extras = json_array();
    /* The keys come first in their order, which later values keep. */
    for (int i = 0; i < COUNT_OF(ROLES); i++) json_object_set_new(reading->roles, ROLES[i], json_false());
    if (collect_specials(reading, reading->config)) return fail_in(reading, "tokenizer_config.json");
    return collect_specials(reading, reading->special_map) ? fail_in(reading, "special_tokens_map.json") : OK;
}

/* Whether no file mentions a role that GPT-2's class then gives to <|endoftext|>. */
static bool takes_default(const Reading *reading, const char *role) {
    for (int i = 0; reading->is_gpt2_class && i < ROLES_WITH_DEFAULT; i++)
        if (!strcmp(role, ROLES[i])) return json_is_false(json_object_get(reading->roles, role));
    return false;
}

static const char *name_of_role(const Reading *reading, const char *role) {
    return takes_default(reading, role) ? END_OF_TEXT : name_of(json_object_get(reading->roles, role));
}

/* The token's id, or -1. */
static int find_id(const Reading *reading, const char *name) {
    const json_t *number = json_object_get(reading->ids, name);
    return number ? (int)json_integer_value(number) : -1;
}

/* As in transformers, a token that the BPE model lacks takes the next id, whichever its file gives. */
static Status add_token(Reading *reading, const char *name, const json_t *flags, bool special) {
    if (!*name) return OK;
    if (find_id(reading, name) < 0)
        TRY(vocabulary_add_entry(reading->vocabulary, reading->ids, name, reading->next_id));
    int id = find_id(reading, name);
    reading->next_id = larger(reading->next_id, id + 1);
    VocabularyEntry *entry = &reading->vocabulary->entries[id];
    const json_t *normalized = json_object_get(flags, "normalized");
    entry->added = true;
    entry->special |= special || json_is_true(json_object_get(flags, "special"));
    entry->lstrip = json_is_true(json_object_get(flags, "lstrip"));
    entry->rstrip = json_is_true(json_object_get(flags, "rstrip"));
    entry->single_word = json_is_true(json_object_get(flags, "single_word"));
    entry->normalized = json_is_boolean(normalized) ? json_is_true(normalized) : !entry->special;
    return OK;
}

/* A token that a file has listed with its id keeps the flags given there. */
static Status add_special(Reading *reading, const char *name, const json_t *flags) {
    int id = find_id(reading, name);
    if (id < 0 || !reading->vocabulary->entries[id].added) return add_token(reading, name, flags, true);
    reading->vocabulary->entries[id].special = true;
    return OK;
}

static bool is_special_name(const Reading *reading, const char *name) {
    for (int i = 0; i < COUNT_OF(ROLES); i++) {
        const char *special = name_of(json_object_get(reading->roles, ROLES[i]));
        if (special && !strcmp(special, name)) return true;
    }
    for (size_t i = 0; i < json_array_size(reading->extras); i++)
        if (!strcmp(name_of(json_array_get(reading->extras, i)), name)) return true;
    return false;
}

/* Puts a token at its id in a list. A later file's token replaces an earlier one's. */
static Status list_token(json_t *listed, const json_t *number, json_t *token) {
    if (!name_of(token)) return fail("a token needs a \"content\" that is text");
    json_int_t id = json_is_integer(number) ? json_integer_value(number) : -1;
    if (id < 0 || id > UINT16_MAX) return fail("\"%s\" needs an id from 0 to 65535", name_of(token));
    while (json_array_size(listed) <= (size_t)id) json_array_append_new(listed, json_null());
    json_array_set(listed, id, token);
    return OK;
}

static Status list_tokens(const Reading *reading, json_t *listed) {
    const char *key;
    json_t *value;
    json_object_foreach (reading->added_map, key, value) {
        json_auto_t *token = json_pack("{ss sb}", "content", key, "special", is_special_name(reading, key));
        if (list_token(listed, value, token)) return fail_in(reading, "added_tokens.json");
    }
    size_t i;
    json_array_foreach (json_object_get(reading->tokenizer_json, "added_tokens"), i, value)
        if (list_token(listed, json_object_get(value, "id"), value))
            return fail_in(reading, "tokenizer.json: added_tokens");
    json_object_foreach (json_object_get(reading->config, "added_tokens_decoder"), key, value) {
        json_auto_t *number = json_loads(key, JSON_DECODE_ANY, NULL);
        if (list_token(listed, number, value)) return fail_in(reading, "tokenizer_config.json: added_tokens_decoder");
    }
    return OK;
}

static Status add_tokens(Reading *reading, const json_t *listed) {
    size_t i;
    const char *role;
    json_t *token;
    json_array_foreach (listed, i, token)
        if (name_of(token)) TRY(add_token(reading, name_of(token), token, false));
    json_object_foreach (reading->roles, role, token)
        if (name_of_role(reading, role)) TRY(add_special(reading, name_of_role(reading, role), token));
    json_array_foreach (reading->extras, i, token) TRY(add_special(reading, name_of(token), token));
    return OK;
}

/* ---- What follows from them ---- */

static bool fits_model(const Reading *reading, int id) {
    const json_t *size = json_object_get(reading->model_config, "vocab_size");
    return id >= 0 && (!json_is_number(size) || id < json_number_value(size));
}

/* Returns the model's eos_token_id, or -1. It must not be an ordinary token: many a config.json keeps GPT-2's 50256
 * beside a vocabulary in which that id is a word. */
static int models_end_of_text(const Reading *reading) {
    const json_t *value = json_object_get(reading->model_config, "eos_token_id");
    if (json_is_array(value)) value = json_array_get(value, 0);
    const VocabularyEntry *entries = reading->vocabulary->entries;
    double id = json_is_number(value) ? json_number_value(value) : -1;
    return id >= 0 && id < (double)arrlen(entries) && entries[(int)id].name && !entries[(int)id].ordinary ? (int)id
                                                                                                          : -1;
}

/* Takes the first candidate that the model has a row for, or else the first that there is. */
static Status choose_end_of_text(Reading *reading) {
    const int candidates[] = {find_id(reading, name_of(json_object_get(reading->roles, "eos_token"))),
                              models_end_of_text(reading), find_id(reading, END_OF_TEXT)};
    int chosen = -1;
    for (int i = 0; i < COUNT_OF(candidates) && !fits_model(reading, chosen); i++)
        if (chosen < 0 || fits_model(reading, candidates[i])) chosen = candidates[i];
    if (chosen < 0)
        return fail("%s has no end-of-text token: name one as eos_token in tokenizer_config.json", reading->folder);
    reading->vocabulary->end_of_text = (Token)chosen;
    return OK;
}

/* transformers appends <|endoftext|> to a vocabulary that lacks it. A checkpoint leaves that id out if nothing uses it
 * and the model has no row for it. */
static int count_kept_ids(const Reading *reading) {
    const Vocabulary *vocabulary = reading->vocabulary;
    int last = (int)arrlen(vocabulary->entries) - 1;
    bool is_stray = last == find_id(reading, END_OF_TEXT) && last >= vocabulary->bpe_size &&
                    last != vocabulary->end_of_text && !fits_model(reading, last) && !vocabulary->post_processor;
    return is_stray ? last : last + 1;
}

/* With a tokenizer.json, transformers takes no notice of add_bos_token and add_eos_token. */
static Status read_opening_and_closing(Reading *reading) {
    Vocabulary *vocabulary = reading->vocabulary;
    if (reading->tokenizer_json)
        return vocabulary_read_post_processor(vocabulary, json_object_get(reading->tokenizer_json, "post_processor"))
                   ? fail_in(reading, "tokenizer.json: post_processor")
                   : OK;
    const char *first = name_of_role(reading, "bos_token"), *last = name_of_role(reading, "eos_token");
    if (!json_is_true(json_object_get(reading->config, "add_bos_token")) || find_id(reading, first) < 0) first = NULL;
    if (!json_is_true(json_object_get(reading->config, "add_eos_token")) || find_id(reading, last) < 0) last = NULL;
    json_auto_t *processor = vocabulary_make_post_processor(reading->ids, first, last);
    return vocabulary_read_post_processor(vocabulary, processor);
}

static void keep_special_tokens(const Reading *reading, json_t *kept) {
    const Vocabulary *vocabulary = reading->vocabulary;
    const char *end_of_text = vocabulary->entries[vocabulary->end_of_text].name, *role;
    json_t *token;
    int index = 0;
    json_object_foreach (reading->roles, role, token) {
        const char *name = name_of_role(reading, role);
        if (!strcmp(role, "eos_token") || find_id(reading, name) >= vocabulary->kept_size) name = end_of_text;
        /* An absent key would get the role's default on loading, so an unused role is written as null. */
        if (name || index < ROLES_WITH_DEFAULT) json_object_set_new(kept, role, json_pack("s?", name));
        index++;
    }
    json_auto_t *extras = json_array();
    for (size_t i = 0; i < json_array_size(reading->extras); i++)
        json_array_append_new(extras, json_string(name_of(json_array_get(reading->extras, i))));
    if (json_array_size(extras)) json_object_set(kept, "additional_special_tokens", extras);
}

static Status keep_config(const Reading *reading) {
    json_t *kept = json_object();
    reading->vocabulary->config = kept;
    keep_special_tokens(reading, kept);
    const char *const sides[] = {"padding_side", "truncation_side"};
    for (int i = 0; i < COUNT_OF(sides); i++)
        json_object_set(kept, sides[i], json_object_get(reading->config, sides[i]));
    double longest = json_number_value(json_object_get(reading->config, "model_max_length"));
    if (longest >= 1 && longest <= INT32_MAX) json_object_set_new(kept, "model_max_length", json_integer((int)longest));
    json_auto_t *template = NULL;
    TRY(chat_template_read(reading->folder, reading->config, &template));
    if (template) json_object_set(kept, "chat_template", template);
    return OK;
}

Status vocabulary_open_folder(const char *folder, const char *model_folder, Vocabulary *vocabulary) {
    AUTO(reading_close) Reading reading = {.folder = folder, .vocabulary = vocabulary};
    TRY(read_files(&reading, model_folder));
    TRY(read_specials(&reading));
    json_auto_t *listed = json_array();
    TRY(list_tokens(&reading, listed));
    if (add_tokens(&reading, listed)) return fail_within("the added tokens in %s", folder);
    TRY(choose_end_of_text(&reading));
    TRY(read_opening_and_closing(&reading));

    const json_t *splitter =
        reading.is_gpt2_class ? reading.config : json_object_get(reading.tokenizer_json, "pre_tokenizer");
    vocabulary->prefix_space = json_is_true(json_object_get(splitter, "add_prefix_space"));
    vocabulary->splits_specials = json_is_true(json_object_get(reading.config, "split_special_tokens"));
    vocabulary->kept_size = count_kept_ids(&reading);
    return keep_config(&reading);
}
