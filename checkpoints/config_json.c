#include "checkpoints/config_json.h"

#include <float.h>

#include "base/files.h"
#include "base/memory.h"

#define INT8_CONFIG(activations) "{\"quant_method\": \"ingot\", \"format\": 1, \"activations\": " activations "}"

/* Keys that change the maths, each with a JSON list of the values that we implement. An absent key is fine. */
static const struct {
    const char *key, *allowed;
} fixed_keys[] = {
    {"model_type", "[\"gpt2\"]"},
    {"activation_function", "[\"gelu_new\", \"gelu_pytorch_tanh\", \"gelu_python_tanh\", \"gelu_fast\"]"},
    {"scale_attn_weights", "[true]"},
    {"scale_attn_by_inverse_layer_idx", "[false]"},
    {"add_cross_attention", "[false]"},
    {"tie_word_embeddings", "[true]"},
    {"pruned_heads", "[{}, null]"},
    {"quantization_config", "[null, " INT8_CONFIG("false") ", " INT8_CONFIG("true") "]"},
    {"auto_map", "[{}, null]"}, /* the model's own code */
};

static Status check_fixed_key(const json_t *json, const char *key, const char *allowed_text) {
    json_t *value = json_object_get(json, key), *choice;
    if (!value) return OK;
    json_auto_t *allowed = json_loads(allowed_text, 0, NULL);
    size_t index;
    json_array_foreach (allowed, index, choice)
        if (json_equal(value, choice)) return OK;
    AUTO_FREE char *has = json_dumps(value, JSON_ENCODE_ANY);
    AUTO_FREE char *needs = json_dumps(json_array_get(allowed, 0), JSON_ENCODE_ANY);
    return fail("%s is %.200s, and ingot implements only %s", key, has, needs);
}

/* Leaves *size as it is where the key is absent or null. */
static Status read_size(const json_t *json, const char *key, int *size) {
    json_t *value = json_object_get(json, key);
    if (!value || json_is_null(value)) return OK;
    json_int_t number = json_integer_value(value);
    if (number < 1 || number > INT_MAX / 4) return fail("%s must be a positive whole number", key);
    *size = (int)number;
    return OK;
}

static Status read_keys(const json_t *json, Config *config) {
    if (!json_is_object(json)) return fail("it must hold a JSON object");
    for (int i = 0; i < COUNT_OF(fixed_keys); i++) TRY(check_fixed_key(json, fixed_keys[i].key, fixed_keys[i].allowed));

    *config = (Config){.vocab = 50257, .context = 1024, .layers = 12, .heads = 12, .width = 768, .norm_epsilon = 1e-5F};
    const struct {
        const char *key;
        int *size;
    } sizes[] = {
        /* As in transformers, an alias wins over the key that it stands for. */
        {"vocab_size", &config->vocab},    {"n_inner", &config->inner},
        {"n_positions", &config->context}, {"max_position_embeddings", &config->context},
        {"n_layer", &config->layers},      {"num_hidden_layers", &config->layers},
        {"n_head", &config->heads},        {"num_attention_heads", &config->heads},
        {"n_embd", &config->width},        {"hidden_size", &config->width},
    };
    for (int i = 0; i < COUNT_OF(sizes); i++) TRY(read_size(json, sizes[i].key, sizes[i].size));
    json_t *activations = json_object_get(json_object_get(json, "quantization_config"), "activations");
    if (activations) config->quantization = json_is_true(activations) ? QUANTIZED_ACTIVATIONS : QUANTIZED_WEIGHTS;
    if (!config->inner) config->inner = 4 * config->width;

    json_t *epsilon = json_object_get(json, "layer_norm_epsilon");
    double value = epsilon ? json_number_value(epsilon) : config->norm_epsilon;
    if (value < FLT_MIN || value > FLT_MAX) return fail("layer_norm_epsilon must be a positive number");
    config->norm_epsilon = (float)value;
    return config_check(config);
}

Status config_json_read(const char *folder, Config *config) {
    Path path = path_join(folder, CONFIG_FILE);
    json_auto_t *json = NULL;
    TRY(file_read_json(path.text, &json));
    return read_keys(json, config) ? fail_within("%s", path.text) : OK;
}

/* The fewest digits that give the float back: 1e-05 and not 9.9999997473787516e-06. */
static int digits_needed(float value) {
    int digits = 1;
    for (; digits < FLT_DECIMAL_DIG; digits++) {
        AUTO_FREE char *text = memory_format("%.*g", digits, value);
        if ((float)strtod(text, NULL) == value) break;
    }
    return digits;
}

Status config_json_write(const char *folder, const Config *config, Token end_of_text) {
    static const char *const quantization_lines[] = {"", "  \"quantization_config\": " INT8_CONFIG("false") ",\n",
                                                     "  \"quantization_config\": " INT8_CONFIG("true") ",\n"};
    AUTO_FREE char *text = memory_format("{\n"
                                         "  \"architectures\": [\"GPT2LMHeadModel\"],\n"
                                         "  \"model_type\": \"gpt2\",\n"
                                         "  \"vocab_size\": %d,\n"
                                         "  \"n_positions\": %d,\n"
                                         "  \"n_layer\": %d,\n"
                                         "  \"n_head\": %d,\n"
                                         "  \"n_embd\": %d,\n"
                                         "  \"n_inner\": %d,\n"
                                         "  \"layer_norm_epsilon\": %.*e,\n"
                                         "  \"activation_function\": \"gelu_new\",\n"
                                         "  \"tie_word_embeddings\": true,\n"
                                         "  \"embd_pdrop\": 0.0,\n"
                                         "  \"attn_pdrop\": 0.0,\n"
                                         "  \"resid_pdrop\": 0.0,\n"
                                         "  \"bos_token_id\": %d,\n"
                                         "  \"eos_token_id\": %d,\n"
                                         "%s  \"torch_dtype\": \"float32\"\n"
                                         "}\n",
                                         config->vocab, config->context, config->layers, config->heads, config->width,
                                         config->inner, digits_needed(config->norm_epsilon) - 1, config->norm_epsilon,
                                         end_of_text, end_of_text, quantization_lines[config->quantization]);
    return file_write(path_join(folder, CONFIG_FILE).text, text, strlen(text));
}
