#include "checkpoints/formats/generation.h"

#include "base/keys.h"
#include "base/memory.h"
#include "checkpoints/formats/config_json.h"

enum { GPT2_CONTEXT = 1024 };

typedef enum {
    ACCEPTED,          /* implemented, or without effect on the tokens unless a refused key is set too */
    REFUSED,           /* changes the tokens */
    REFUSED_IF_GREEDY, /* changes them only at temperature 0 */
    REFUSED_IF_DRAWN   /* changes them only above temperature 0 */
} Support;

#define OFF(values) "[" values ", null]"

/* The keys of transformers' GenerationConfig that affect the tokens, each with the values that turn it off. */
static const struct {
    KeyRule off;
    Support support;
} KEYS[] = {
    {{"max_length", OFF("20")}, ACCEPTED},
    {{"max_new_tokens", "[null]"}, ACCEPTED},
    {{"min_length", OFF("0")}, ACCEPTED},
    {{"min_new_tokens", "[null]"}, ACCEPTED},
    {{"do_sample", OFF("false")}, ACCEPTED},
    {{"temperature", OFF("1")}, ACCEPTED},
    {{"top_k", OFF("50")}, ACCEPTED},
    {{"top_p", OFF("1")}, ACCEPTED},
    {{"repetition_penalty", OFF("1")}, ACCEPTED},
    {{"no_repeat_ngram_size", OFF("0")}, ACCEPTED},
    {{"bad_words_ids", OFF("[]")}, ACCEPTED},
    {{"suppress_tokens", OFF("[]")}, ACCEPTED},
    {{"begin_suppress_tokens", OFF("[]")}, ACCEPTED},
    {{"num_return_sequences", OFF("1")}, ACCEPTED},
    {{"early_stopping", OFF("false")}, ACCEPTED},
    {{"length_penalty", OFF("1")}, ACCEPTED},
    {{"num_beam_groups", OFF("1")}, ACCEPTED},
    {{"diversity_penalty", OFF("0")}, ACCEPTED},
    {{"num_beams", OFF("1")}, REFUSED},
    {{"constraints", "[null]"}, REFUSED},
    {{"force_words_ids", "[null]"}, REFUSED},
    {{"forced_bos_token_id", "[null]"}, REFUSED},
    {{"forced_eos_token_id", "[null]"}, REFUSED},
    {{"forced_decoder_ids", OFF("[]")}, REFUSED},
    {{"force_bos_token_to_be_generated", OFF("false")}, REFUSED},
    {{"sequence_bias", "[null]"}, REFUSED},
    {{"encoder_repetition_penalty", OFF("1")}, REFUSED},
    {{"encoder_no_repeat_ngram_size", OFF("0")}, REFUSED},
    {{"exponential_decay_length_penalty", "[null]"}, REFUSED},
    {{"guidance_scale", OFF("1")}, REFUSED},
    {{"dola_layers", "[null]"}, REFUSED},
    {{"watermarking_config", "[null]"}, REFUSED},
    {{"token_healing", OFF("false")}, REFUSED},
    {{"stop_strings", "[null]"}, REFUSED},
    {{"max_time", "[null]"}, REFUSED},
    {{"penalty_alpha", OFF("0")}, REFUSED_IF_GREEDY},
    {{"typical_p", OFF("1")}, REFUSED_IF_DRAWN},
    {{"min_p", OFF("0")}, REFUSED_IF_DRAWN},
    {{"top_h", "[null]"}, REFUSED_IF_DRAWN},
    {{"epsilon_cutoff", OFF("0")}, REFUSED_IF_DRAWN},
    {{"eta_cutoff", OFF("0")}, REFUSED_IF_DRAWN},
};

static const char *const TOKEN_ID_KEYS[] = {"bos_token_id", "eos_token_id", "pad_token_id"};

void generation_close(Generation *generation) {
    json_decref(generation->keys);
    json_decref(generation->token_ids);
}

static void copy_key(json_t *to, const json_t *from, const char *key) {
    json_t *value = json_object_get(from, key);
    if (value) json_object_set(to, key, value);
}

/* Gives a key's one id, or its list of them, as a new list. */
static json_t *list_of(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    if (json_is_array(value)) return json_copy(value);
    return value && !json_is_null(value) ? json_pack("[O]", value) : json_array();
}

static Status check_token_ids(const char *path, const json_t *file) {
    for (int i = 0; i < COUNT_OF(TOKEN_ID_KEYS); i++) {
        json_auto_t *ids = list_of(file, TOKEN_ID_KEYS[i]);
        for (size_t k = 0; k < json_array_size(ids); k++)
            if (!json_is_integer(json_array_get(ids, k)))
                return fail("%s: %s must be an id, a list of ids or null", path, TOKEN_ID_KEYS[i]);
    }
    return OK;
}

Status generation_read(const char *folder, const Config *config, Generation *generation) {
    *generation = (Generation){.path = path_join(folder, GENERATION_FILE), .token_ids = json_object()};
    TRY(keys_read_if_there(generation->path.text, JSON_ALLOW_NUL, &generation->keys));
    TRY(check_token_ids(generation->path.text, generation->keys));
    /* Checkpoint format 1 made up ids for a quantized model that had no tokenizer, and kept no settings. */
    if (config->quantization && !generation->keys) return OK;

    Path config_path = path_join(folder, CONFIG_FILE);
    json_auto_t *config_json = NULL;
    TRY(file_read_json(config_path.text, &config_json));
    TRY(check_token_ids(config_path.text, config_json));
    for (int i = 0; i < COUNT_OF(TOKEN_ID_KEYS); i++) copy_key(generation->token_ids, config_json, TOKEN_ID_KEYS[i]);
    if (generation->keys) {
        /* transformers then takes nothing from config.json, not even a missing eos_token_id. A quantized model
         * has the keys as they were read from its source. */
        if (!config->quantization) json_object_update_missing_new(generation->keys, json_pack("{sn}", "eos_token_id"));
        json_object_del(generation->keys, "_from_model_config"); /* or transformers 4 would prefer our config.json */
        return OK;
    }
    generation->path = config_path;
    generation->keys = json_copy(generation->token_ids);
    for (int i = 0; i < COUNT_OF(KEYS); i++)
        if (!key_is_accepted(config_json, KEYS[i].off)) copy_key(generation->keys, config_json, KEYS[i].off.key);
    return OK;
}

const json_t *generation_value(const Generation *generation, const char *key) {
    for (int i = 0; i < COUNT_OF(KEYS); i++)
        if (!strcmp(KEYS[i].off.key, key) && key_is_accepted(generation->keys, KEYS[i].off)) return NULL;
    return json_object_get(generation->keys, key);
}

static Token *ids_within(const json_t *object, const char *key, int vocab) {
    json_auto_t *list = list_of(object, key);
    Token *ids = NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *id = json_array_get(list, i);
        if (json_is_integer(id) && json_integer_value(id) >= 0 && json_integer_value(id) < vocab)
            arrput(ids, (Token)json_integer_value(id));
    }
    return ids;
}

Token *generation_ids(const Generation *generation, const char *key, int vocab) {
    return ids_within(generation->keys, key, vocab);
}

Token *generation_end_ids(const Generation *generation, const Tokenizer *tokenizer, int vocab) {
    Token *ids = generation_ids(generation, "eos_token_id", vocab);
    /* Giving a tokenizer a new eos_token leaves the old id in the model's config, while the model learns to end on the
     * new one. So the tokenizer's end-of-text ends a sample too. */
    bool never_ends = json_is_null(json_object_get(generation->keys, "eos_token_id"));
    if (!never_ends && tokenizer_end_of_text(tokenizer) < vocab) arrput(ids, tokenizer_end_of_text(tokenizer));
    return ids;
}

Status generation_check_implemented(const Generation *generation, bool greedy) {
    for (int i = 0; i < COUNT_OF(KEYS); i++) {
        bool matters = KEYS[i].support == REFUSED || KEYS[i].support == (greedy ? REFUSED_IF_GREEDY : REFUSED_IF_DRAWN);
        if (matters && keys_check(generation->keys, &KEYS[i].off, 1)) return fail_within("%s", generation->path.text);
    }
    return OK;
}

/* Sets the key to its first id that is in the vocabulary, or else to `fallback`, and returns that id. If the fallback
 * is not in the vocabulary either, it removes the key and returns -1. */
static int settle_id(json_t *object, const char *key, int fallback, int vocab) {
    AUTO_ARRAY Token *ids = ids_within(object, key, vocab);
    int id = ids ? ids[0] : fallback < vocab ? fallback : -1;
    if (id >= 0)
        json_object_set_new(object, key, json_integer(id));
    else
        json_object_del(object, key);
    return id;
}

static void add_end_id(Generation *generation, Token end_of_text, int vocab) {
    AUTO_ARRAY Token *given = generation_ids(generation, "eos_token_id", vocab);
    json_auto_t *ids = json_array();
    bool has_it = false;
    EACH (id, given) {
        json_array_append_new(ids, json_integer(*id));
        has_it |= *id == end_of_text;
    }
    if (!has_it) json_array_insert_new(ids, 0, json_integer(end_of_text));
    json_object_set(generation->keys, "eos_token_id", json_array_size(ids) == 1 ? json_array_get(ids, 0) : ids);
    json_object_set_new(generation->token_ids, "eos_token_id", json_integer(end_of_text));
}

/* If the model sets no length, a transformers pipeline asks for 256 new tokens and fails at the first position past the
 * context. A context of GPT-2's size or more holds those and a prompt, so there a max_length would
 * only draw warnings. */
static void limit_length(Generation *generation, int context) {
    if (json_number_value(generation_value(generation, "max_new_tokens")) >= context)
        json_object_del(generation->keys, "max_new_tokens");
    double length = json_number_value(generation_value(generation, "max_length"));
    bool has_length = length > 0 || generation_value(generation, "max_new_tokens");
    if (length > context || (!has_length && context < GPT2_CONTEXT))
        json_object_set_new(generation->keys, "max_length", json_integer(context));
}

Generation generation_for_training(const Generation *given, const Config *config, const Tokenizer *tokenizer) {
    Generation generation = {.keys = json_object(), .token_ids = json_object()};
    if (given) {
        generation.path = given->path;
        json_object_update(generation.keys, given->keys);
        json_object_update(generation.token_ids, given->token_ids);
    }
    Token end_of_text = tokenizer_end_of_text(tokenizer);
    int vocab = config->vocab;
    int bos = settle_id(generation.token_ids, "bos_token_id", end_of_text, vocab);
    int pad = settle_id(generation.token_ids, "pad_token_id", tokenizer_id_of_role(tokenizer, "pad_token"), vocab);
    settle_id(generation.keys, "bos_token_id", bos, vocab);
    settle_id(generation.keys, "pad_token_id", pad, vocab);
    add_end_id(&generation, end_of_text, vocab);
    limit_length(&generation, config->context);
    return generation;
}

Status generation_write(const char *folder, const Generation *generation) {
    return json_object_size(generation->keys) ? keys_write(path_join(folder, GENERATION_FILE).text, generation->keys)
                                              : OK;
}
