/* Which tokenizer a given model gets, and what its checkpoints keep of it. */
#include "checkpoints/formats/config_json.h"
#include "checkpoints/formats/layouts.h"
#include "tests/support/data.h"
#include "tests/support/runs.h"

#define TUNE "ingot train --data text.txt --device cpu --threads 1 --batch 2 --seq 16 --steps 4 " QUIET

/* A folder of random weights with no tokenizer. `token_ids` is a JSON object for its config.json. */
static void write_model(const char *folder, int vocab, const char *token_ids) {
    Config config = {
        .vocab = vocab, .context = 64, .layers = 1, .heads = 1, .width = 8, .inner = 32, .norm_epsilon = 1e-5F};
    AUTO(params_close) Params params = params_open(&config);
    AUTO_FREE float *weights = memory_zeroed(params.elements, sizeof *weights);
    EACH (param, params.list) param_initialise(param, &config, 1, weights + param->offset);
    json_auto_t *ids = json_loads(token_ids, 0, NULL);
    uint64_t checksum;
    assert_ok(folder_create(folder));
    assert_ok(config_json_write(folder, &config, ids));
    assert_ok(safetensors_write(path_join(folder, WEIGHTS_FILE).text, &params, &(NamedVector){WEIGHTS_PREFIX, weights},
                                1, &checksum));
}

/* Writes data_small_tokenizer as vocab.json and merges.txt, with `last` as the name of id 276. */
static void write_tokenizer(const char *folder, const char *last) {
    AUTO(tokenizer_close) Tokenizer *small = data_small_tokenizer();
    json_auto_t *file = NULL;
    assert_shell(0, "mkdir -p saved %s && cp small/merges.txt %s", folder, folder);
    assert_ok(tokenizer_save(small, "saved"));
    assert_ok(file_read_json("saved/tokenizer.json", &file));
    json_t *vocab = json_object_get(json_object_get(file, "model"), "vocab");
    json_object_del(vocab, "<|endoftext|>");
    json_object_set_new(vocab, last, json_integer(276));
    assert_ok(file_write_json(path_join(folder, "vocab.json").text, vocab));
}

/* A fine-tune as transformers 4.30 saves one, with <EOS> 277, <BOS> 278, <PAD> 279, <USER> 280 and <genre> 281. */
static void write_fine_tune(int vocab) {
    write_model("model", vocab, "{\"bos_token_id\": 278, \"eos_token_id\": 276, \"pad_token_id\": 279}");
    write_tokenizer("model", "<|endoftext|>");
    write_text("model/added_tokens.json",
               "{\"<EOS>\": 277, \"<BOS>\": 278, \"<PAD>\": 279, \"<USER>\": 280, \"<genre>\": 281}");
    write_text("model/special_tokens_map.json",
               "{\"eos_token\": \"<EOS>\", \"bos_token\": \"<BOS>\", \"pad_token\": \"<PAD>\", "
               "\"additional_special_tokens\": [\"<USER>\"]}");
    write_text("model/tokenizer_config.json", "{\"add_bos_token\": true}");
    write_text("model/chat_template.jinja", "<USER>{{ messages[0].content }}");
    write_text("model/generation_config.json", "{\"eos_token_id\": [276, 280], \"no_repeat_ngram_size\": 2}");
}

static void assert_key(const char *folder, const char *file, const char *key, const char *expected) {
    json_auto_t *json = NULL;
    assert_ok(file_read_json(path_join(folder, file).text, &json));
    assert_non_null(json_object_get(json, key));
    AUTO_FREE char *value = json_dumps(json_object_get(json, key), JSON_ENCODE_ANY | JSON_COMPACT);
    assert_string_equal(value, expected);
}

static void what_init_read_is_kept_across_a_resume_and_quantize(void **state) {
    (void)state;
    write_fine_tune(282);
    assert_shell(0, TUNE "--init model --out run --stop-after 2 && rm -r model && " RESUME "run");
    assert_shell(0, "ingot quantize --from run --out int8");
    const char *const folders[] = {"run/step-00000002", "run/step-00000004", "int8"};
    for (const char *const *folder = folders; folder < folders + COUNT_OF(folders); folder++) {
        assert_shell(0, "printf '<USER>a<genre><EOS>' | ingot tokenize --tokenizer %s", *folder);
        assert_string_equal(shell_output(), "278 280 64 281 277\n");
        assert_key(*folder, "tokenizer_config.json", "bos_token", "\"<BOS>\"");
        assert_key(*folder, "tokenizer_config.json", "pad_token", "\"<PAD>\"");
        assert_key(*folder, "tokenizer_config.json", "chat_template", "\"<USER>{{ messages[0].content }}\"");
        assert_key(*folder, CONFIG_FILE, "bos_token_id", "278");
        assert_key(*folder, CONFIG_FILE, "eos_token_id", "277");
        assert_key(*folder, CONFIG_FILE, "pad_token_id", "279");
        assert_key(*folder, GENERATION_FILE, "eos_token_id", "[277,276,280]");
        assert_key(*folder, GENERATION_FILE, "no_repeat_ngram_size", "2");
    }
}

/* A row's first forward has as many useful positions as its prompt has tokens. */
static void assert_prompt_length(const char *model, const char *prompt, int expected) {
    assert_shell(0, SAMPLE "--from %s --json --max-new-tokens 1 --prompt '%s'", model, prompt);
    assert_int_equal(runs_number(runs_printed("padding"), 0, "useful_positions"), expected);
}

static void a_prompt_has_special_ids_and_the_bos_that_its_model_expects(void **state) {
    (void)state;
    write_fine_tune(282);
    assert_prompt_length("model", "<USER>a<|endoftext|>", 4);
    assert_shell(0, TRAIN QUIET "--tokenizer model --out new");
    assert_prompt_length("new", "<USER>a<|endoftext|>", 3); /* a model trained from the start here has met no <BOS> */
}

static void a_document_starts_as_a_prompt_does(void **state) {
    (void)state;
    write_fine_tune(282);
    assert_shell(0, "printf '<USER>' | ingot prepare - --tokenizer model --val-fraction 0 --out shards >/dev/null && "
                    "od -An -tu2 -j1024 shards/train_000000.bin | xargs");
    assert_string_equal(shell_output(), "277 278 280\n");
}

/* The config's ids are still those from before the tokenizer got <EOS>. */
static void a_sample_ends_at_the_tokenizers_new_end_of_text(void **state) {
    (void)state;
    write_fine_tune(282);
    write_text("model/generation_config.json", "{\"eos_token_id\": 276}");
    assert_shell(0, SAMPLE "--from model --prompt a --top-k 0 --samples 100 --json --ignore-eos | grep -qw 277,");
    assert_shell(1, SAMPLE "--from model --prompt a --top-k 0 --samples 100 --json | grep -E '[[ ]277[],]'");
}

static void a_token_with_no_row_is_refused_only_where_it_is_used(void **state) {
    (void)state;
    write_fine_tune(281);
    assert_shell(0, SAMPLE "--from model --prompt '<USER>'");
    assert_fails(1, "prompt 1: the token <genre> has id 281", SAMPLE "--from model --prompt 'a<genre>'");
    assert_fails(1, "id 281", "echo '<genre>' >>text.txt && " TUNE "--init model --out run");
    write_fine_tune(270);
    assert_fails(1, "the model only 270", SAMPLE "--from model");
}

static void a_named_tokenizer_must_agree_and_the_models_own_is_used(void **state) {
    (void)state;
    write_model("model", 278, "{}");
    write_tokenizer("model", "<|endoftext|>");
    write_tokenizer("more", "<|endoftext|>");
    write_text("model/added_tokens.json", "{\"<a>\": 277}");
    write_text("more/added_tokens.json", "{\"<a>\": 277, \"<b>\": 278}");
    assert_prompt_length("model --tokenizer small", "<a>", 1);
    assert_fails(2, "is not the one", SAMPLE "--from model --tokenizer more");
    assert_fails(2, "is not the one", SAMPLE "--from model --tokenizer bytes");
}

/* An earlier ingot read neither added_tokens.json nor special_tokens_map.json, so its checkpoints lack their tokens. */
static void a_resume_keeps_its_tokenizer_whatever_the_named_folder_has_gained(void **state) {
    (void)state;
    write_tokenizer("named", "<|endoftext|>");
    assert_shell(0, TRAIN QUIET "--tokenizer named --out straight");
    assert_shell(0, TRAIN QUIET "--tokenizer named --out run --stop-after 2");
    write_text("named/added_tokens.json", "{\"cat\": 277, \"<EOS>\": 278}");
    write_text("named/special_tokens_map.json", "{\"eos_token\": \"<EOS>\"}");
    assert_shell(0, TRAIN QUIET "--tokenizer named --resume run --stop-after 4");
    assert_fails(2, "is not the one", TRAIN QUIET "--tokenizer bytes --resume run");
    write_text("named/tokenizer_config.json", "{\"tokenizer_class\": \"RobertaTokenizer\"}");
    assert_shell(0, TRAIN QUIET "--tokenizer named --resume run");
    assert_same_training("run", "straight");
}

/* Puts the small tokenizer where the hub's cache would have GPT-2's. */
static void cache_a_stand_in_for_gpt2(void) {
    write_tokenizer("cache/models--gpt2/snapshots/0123456789012345678901234567890123456789", "<|endoftext|>");
    assert_ok(folder_create("cache/models--gpt2/refs"));
    write_text("cache/models--gpt2/refs/main", "0123456789012345678901234567890123456789");
}

#define OFFLINE_SAMPLE "HF_HUB_OFFLINE=1 HF_HUB_CACHE=cache " SAMPLE "--max-new-tokens 1 --from "

static void a_model_with_no_tokenizer_gets_gpt2s_only_if_that_fits(void **state) {
    (void)state;
    cache_a_stand_in_for_gpt2();
    write_model("model", 50257, "{\"bos_token_id\": 50256, \"eos_token_id\": 50256}");
    assert_shell(0, OFFLINE_SAMPLE "model");
    write_text("model/added_tokens.json", "{}");
    assert_fails(1, "its added_tokens.json is only a part of one", OFFLINE_SAMPLE "model");
    write_text("model/spiece.model", "");
    assert_fails(1, "SentencePiece", OFFLINE_SAMPLE "model");

    write_model("padded", 50304, "{}");
    assert_shell(0, OFFLINE_SAMPLE "padded");
    assert_shell(0, "ingot quantize --from padded --out int8");
    assert_shell(0, "sed -i 's/\"n_ctx\"/\"eos_token_id\": 50303, &/' int8/config.json"); /* as format 1 had it */
    assert_shell(0, OFFLINE_SAMPLE "int8");

    write_model("other-end", 50257, "{\"eos_token_id\": 0}");
    assert_fails(1, "its eos_token_id is not GPT-2's", OFFLINE_SAMPLE "other-end");
    assert_shell(0, "ingot quantize --from other-end --out other-int8");
    assert_fails(1, "its eos_token_id is not GPT-2's", OFFLINE_SAMPLE "other-int8");
    write_model("larger", 52000, "{\"eos_token_id\": 2}");
    assert_fails(1, "its vocab_size is 52000", OFFLINE_SAMPLE "larger");
    assert_contains(shell_errors(), "--tokenizer DIR");
    assert_shell(0, OFFLINE_SAMPLE "larger --tokenizer gpt2");
}

static void shards_of_gpt2s_ids_do_not_choose_that_tokenizer_for_another_model(void **state) {
    (void)state;
    Path gpt2 = require_hub_file("openai-community/gpt2", "tokenizer.json");
    write_model("larger", 52000, "{\"eos_token_id\": 2}");
    assert_shell(0, "ingot prepare text.txt --tokenizer '%s' --out shards", gpt2.text);
    assert_fails(1, "its vocab_size is 52000", EVAL "--from larger --data shards");
}

static void a_named_tokenizer_with_no_config_takes_the_models_end_of_text(void **state) {
    (void)state;
    write_model("model", 277, "{\"eos_token_id\": 276}");
    write_tokenizer("named", "</s>");
    assert_shell(0, TUNE "--init model --tokenizer named --out run");
    assert_key("run/latest", "tokenizer_config.json", "eos_token", "\"</s>\"");
    assert_key("run/latest", CONFIG_FILE, "eos_token_id", "276");
}

static void a_checkpoint_tells_other_tools_its_context(void **state) {
    (void)state;
    assert_shell(0, TRAIN QUIET "--out run --seq 64");
    assert_key("run/latest", CONFIG_FILE, "n_ctx", "64");
    assert_key("run/latest", GENERATION_FILE, "max_length", "64");
    write_fine_tune(282);
    write_text("model/generation_config.json", "{\"max_length\": 1000, \"max_new_tokens\": 256}");
    assert_shell(0, TUNE "--init model --out tuned && ! grep max_new_tokens tuned/latest/" GENERATION_FILE);
    assert_key("tuned/latest", GENERATION_FILE, "max_length", "64");
}

static void transformers_pipeline_generates_from_a_checkpoint_with_its_tokens(void **state) {
    (void)state;
    require_python("torch transformers");
    write_fine_tune(282);
    assert_shell(0, TUNE "--init model --out tuned && " TRAIN QUIET "--out run --seq 64 --steps 60 --lr 1e-2");
    assert_shell(0, "python3 -c \"\n"
                    "import transformers\n"
                    "for folder in 'run/latest', 'tuned/latest':\n"
                    "    generate = transformers.pipeline('text-generation', model=folder)\n"
                    "    assert generate('the cat')[0]['generated_text'].startswith('the cat')\n"
                    "tokenizer = generate.tokenizer\n"
                    "print(tokenizer('<USER>a<genre>').input_ids, tokenizer.pad_token_id, len(tokenizer))\n"
                    "print(tokenizer.apply_chat_template([{'role': 'user', 'content': 'hi'}], tokenize=False))\"");
    assert_string_equal(shell_output(), "[278, 280, 64, 281] 279 282\n<USER>hi\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        runs_test(what_init_read_is_kept_across_a_resume_and_quantize),
        runs_test(a_prompt_has_special_ids_and_the_bos_that_its_model_expects),
        runs_test(a_document_starts_as_a_prompt_does),
        runs_test(a_sample_ends_at_the_tokenizers_new_end_of_text),
        runs_test(a_token_with_no_row_is_refused_only_where_it_is_used),
        runs_test(a_named_tokenizer_must_agree_and_the_models_own_is_used),
        runs_test(a_resume_keeps_its_tokenizer_whatever_the_named_folder_has_gained),
        runs_test(a_model_with_no_tokenizer_gets_gpt2s_only_if_that_fits),
        runs_test(shards_of_gpt2s_ids_do_not_choose_that_tokenizer_for_another_model),
        runs_test(a_named_tokenizer_with_no_config_takes_the_models_end_of_text),
        runs_test(a_checkpoint_tells_other_tools_its_context),
        runs_test(transformers_pipeline_generates_from_a_checkpoint_with_its_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
