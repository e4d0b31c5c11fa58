/* Tokenizers as transformers 4 and 5 save them. The last test has transformers confirm each example's ids. */
#include "base/random.h"
#include "tests/support/data.h"

/* The vocabulary is data_small_tokenizer's: "a" is 64, "b" 65, " " 220, "he" 256, " the" 258, <|endoftext|> 276.
 * Files are JSON with ' for ". */
typedef struct {
    const char *name;
    const char *tokenizer_json; /* keys to lay over the small one's; NULL for vocab.json and merges.txt instead */
    const char *vocab;          /* tokens to put in the place of <|endoftext|> */
    const char *tokenizer_config, *special_tokens_map, *added_tokens, *model_config;
    const char *text, *ids;
    int end_of_text;
} Example;

#define ADDED(id, content, special, normalized, lstrip, rstrip, single_word)                                           \
    "{'id': " #id ", 'content': '" content "', 'special': " #special ", 'normalized': " #normalized                    \
    ", 'lstrip': " #lstrip ", 'rstrip': " #rstrip ", 'single_word': " #single_word "}"
#define SPECIAL(id, content) ADDED(id, content, true, false, false, false, false)
#define PLAIN(id, content) ADDED(id, content, false, true, false, false, false)
#define WITH_ADDED(tokens) "{'added_tokens': [" SPECIAL(276, "<|endoftext|>") ", " tokens "]}"
#define WITH_BOS                                                                                                       \
    "{'type': 'TemplateProcessing', 'single': [{'SpecialToken': {'id': 'b', 'type_id': 0}}, "                          \
    "{'Sequence': {'id': 'A', 'type_id': 0}}], 'pair': [{'Sequence': {'id': 'A', 'type_id': 0}}, "                     \
    "{'Sequence': {'id': 'B', 'type_id': 0}}], 'special_tokens': {'b': {'id': 'b', 'ids': [276], 'tokens': ['b']}}}"

static const Example EXAMPLES[] = {
    {.name = "plain", .tokenizer_json = "{}", .text = "a<|endoftext|> the", .ids = "64 276 258", .end_of_text = 276},
    {.name = "older-files",
     .special_tokens_map = "{'eos_token': {'content': '<EOS>', 'normalized': true}, 'pad_token': '<PAD>', "
                           "'additional_special_tokens': ['<USER>']}",
     .added_tokens = "{'<PAD>': 279, '<EOS>': 277, '<USER>': 278, '<genre>': 280}",
     .tokenizer_config = "{'eos_token': {'__type': 'AddedToken', 'content': '<|endoftext|>'}}",
     .text = "<USER>a <genre><EOS><PAD><|endoftext|>",
     .ids = "278 64 220 280 277 279 276",
     .end_of_text = 277},
    {.name = "decoder-replaces-older-files",
     .tokenizer_config = "{'added_tokens_decoder': {'277': {'content': 'bb', 'special': false}}}",
     .special_tokens_map = "{'eos_token': 'ba'}",
     .added_tokens = "{'ba': 277}",
     .text = "bbba",
     .ids = "277 65 64",
     .end_of_text = 276},
    {.name = "specials-without-ids",
     .tokenizer_config = "{'additional_special_tokens': ['<x>'], 'pad_token': '<p>', 'sep_token': '<s>'}",
     .text = "<s><p><x>",
     .ids = "277 278 279",
     .end_of_text = 276},
    {.name = "roles-of-its-own",
     .tokenizer_config = "{'extra_special_tokens': {'user_token': '<u>'}}",
     .text = "a<u>",
     .ids = "64 277",
     .end_of_text = 276},
    {.name = "leftmost-then-longest",
     .tokenizer_json = WITH_ADDED(PLAIN(277, "<g") "," PLAIN(278, "<genre>") "," PLAIN(279, "re>é")),
     .text = "<genre>é<gre>é",
     .ids = "278 265 277 279",
     .end_of_text = 276},
    {.name = "verbatim-before-normalized",
     .tokenizer_json = WITH_ADDED(PLAIN(277, "xy") "," SPECIAL(278, "yz")),
     .text = "xyzxy",
     .ids = "87 278 277",
     .end_of_text = 276},
    {.name = "stripping",
     .tokenizer_json = WITH_ADDED(
         ADDED(277, "<l>", true, false, true, false, false) "," ADDED(278, "<r>", false, true, false, true, false)),
     .text = "a \u00A0<l> b <r>\n\n<l><r> a",
     .ids = "64 277 220 65 220 278 277 278 64",
     .end_of_text = 276},
    {.name = "single-word",
     .tokenizer_json = WITH_ADDED(ADDED(277, "xy", false, true, false, false, true)),
     .text = "xy.éxy xy_ xy",
     .ids = "277 13 265 87 88 220 87 88 62 220 277",
     .end_of_text = 276},
    {.name = "added-and-ordinary",
     .tokenizer_json = WITH_ADDED(PLAIN(256, "he")),
     .tokenizer_config = "{'pad_token': '!'}",
     .text = " the!",
     .ids = "257 256 0",
     .end_of_text = 276},
    {.name = "split-specials",
     .tokenizer_json = WITH_ADDED(SPECIAL(277, "<a>") "," PLAIN(278, "<b>")),
     .tokenizer_config = "{'split_special_tokens': true}",
     .text = "<a><b>",
     .ids = "27 64 29 278",
     .end_of_text = 276},
    {.name = "prefix-space",
     .tokenizer_config = "{'add_prefix_space': true}",
     .text = "the<|endoftext|>the<|endoftext|> the.the",
     .ids = "258 276 258 276 258 13 83 256",
     .end_of_text = 276},
    {.name = "prefix-space-of-the-class",
     .tokenizer_json = "{'pre_tokenizer': {'add_prefix_space': true}}",
     .text = "the",
     .ids = "83 256",
     .end_of_text = 276},
    {.name = "generic-class",
     .tokenizer_json = "{'pre_tokenizer': {'add_prefix_space': true}}",
     .tokenizer_config = "{'tokenizer_class': 'PreTrainedTokenizerFast', 'add_prefix_space': true}",
     .text = "the",
     .ids = "258",
     .end_of_text = 276},
    {.name = "add-bos",
     .tokenizer_config = "{'add_bos_token': true, 'bos_token': '<s>'}",
     .text = "a",
     .ids = "277 64",
     .end_of_text = 276},
    {.name = "add-bos-beside-tokenizer-json",
     .tokenizer_json = "{}",
     .tokenizer_config = "{'add_bos_token': true}",
     .text = "a",
     .ids = "64",
     .end_of_text = 276},
    {.name = "template",
     .tokenizer_json = "{'post_processor': " WITH_BOS "}",
     .text = "a",
     .ids = "276 64",
     .end_of_text = 276},
    {.name = "roberta",
     .tokenizer_json = "{'post_processor': {'type': 'RobertaProcessing', 'cls': ['!', 0], 'sep': ['#', 2]}}",
     .text = "a",
     .ids = "0 64 2",
     .end_of_text = 276},
    {.name = "end-of-text-from-the-model",
     .vocab = "{'<s>': 276, '</s>': 277}",
     .model_config = "{'model_type': 'gpt2', 'vocab_size': 278, 'bos_token_id': 276, 'eos_token_id': 277}",
     .text = "<s>a",
     .ids = "27 82 29 64",
     .end_of_text = 277},
    {.name = "end-of-text-appended",
     .vocab = "{'<s>': 276}",
     .model_config = "{'model_type': 'gpt2', 'eos_token_id': 258}",
     .text = "a<|endoftext|>",
     .ids = "64 277",
     .end_of_text = 277},
};

static json_t *parse(const char *text) {
    AUTO_FREE char *quoted = memory_format("%s", text);
    for (char *c = quoted; (c = strchr(c, '\''));) *c = '"';
    json_t *json = json_loads(quoted, 0, NULL);
    assert_non_null(json);
    return json;
}

static void write_json(const char *folder, const char *file, const char *text) {
    json_auto_t *json = text ? parse(text) : NULL;
    if (json) assert_ok(file_write_json(path_join(folder, file).text, json));
}

static void write_example(const Example *example) {
    const char *folder = example->name;
    AUTO(tokenizer_close) Tokenizer *small = data_small_tokenizer();
    assert_ok(folder_create("base"));
    assert_ok(folder_create(folder));
    assert_ok(tokenizer_save(small, "base"));
    json_auto_t *file = NULL, *changes = parse(example->tokenizer_json ? example->tokenizer_json : "{}");
    assert_ok(file_read_json("base/tokenizer.json", &file));
    json_object_update_recursive(file, changes);
    json_t *vocab = json_object_get(json_object_get(file, "model"), "vocab");
    if (example->vocab) {
        json_object_del(vocab, "<|endoftext|>");
        json_object_update_new(vocab, parse(example->vocab));
    }
    if (example->tokenizer_json) {
        assert_ok(file_write_json(path_join(folder, "tokenizer.json").text, file));
    } else {
        assert_ok(file_write_json(path_join(folder, "vocab.json").text, vocab));
        assert_shell(0, "cp small/merges.txt %s", folder);
    }
    write_json(folder, "tokenizer_config.json", example->tokenizer_config);
    write_json(folder, "special_tokens_map.json", example->special_tokens_map);
    write_json(folder, "added_tokens.json", example->added_tokens);
    write_json(folder, "config.json", example->model_config ? example->model_config : "{'model_type': 'gpt2'}");
}

static Tokenizer *open_folder(const char *folder) {
    Tokenizer *tokenizer = NULL;
    assert_ok(tokenizer_open_folder(folder, &tokenizer));
    return tokenizer;
}

static Tokenizer *open_example(const char *name) {
    for (int i = 0; i < COUNT_OF(EXAMPLES); i++)
        if (!strcmp(EXAMPLES[i].name, name)) write_example(&EXAMPLES[i]);
    return open_folder(name);
}

/* Saves the tokenizer of one folder in another, whose name is returned. */
static Path save_again(const char *folder) {
    AUTO(tokenizer_close) Tokenizer *tokenizer = open_folder(folder);
    Path saved = path_format("%s-saved", folder);
    assert_ok(folder_create(saved.text));
    assert_ok(tokenizer_save(tokenizer, saved.text));
    return saved;
}

static void assert_example(const Example *example, const char *folder) {
    write_text("text", example->text);
    assert_shell(0, "ingot tokenize --tokenizer ./%s <text", folder);
    if (strcmp(shell_output(), path_format("%s\n", example->ids).text) != 0) fail_msg("%s: %s", folder, shell_output());
    AUTO(tokenizer_close) Tokenizer *tokenizer = open_folder(folder);
    assert_int_equal(tokenizer_end_of_text(tokenizer), example->end_of_text);
}

static void each_example_has_its_ids_before_and_after_saving(void **state) {
    (void)state;
    for (const Example *example = EXAMPLES; example < EXAMPLES + COUNT_OF(EXAMPLES); example++) {
        write_example(example);
        assert_example(example, example->name);
        Path saved = save_again(example->name);
        assert_example(example, saved.text);
        assert_shell(0, "diff -r %s %s", saved.text, save_again(saved.text).text);
    }
}

static Token *encode(const Tokenizer *tokenizer, const char *text, Specials specials) {
    Token *tokens = NULL;
    tokenizer_encode(tokenizer, text, strlen(text), specials, &tokens);
    return tokens;
}

static void each_mode_leaves_its_special_tokens_as_text(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *added = open_example("older-files"), *small = data_small_tokenizer();
    AUTO_ARRAY Token *document = encode(added, "<genre><USER>", SPECIALS_BUT_END_OF_TEXT);
    assert_tokens(document, 280, 278);
    AUTO_ARRAY Token *older = encode(added, "<genre><USER>", SPECIALS_AS_TEXT);
    assert_tokens(older, 280, 27, 52, 50, 36, 49, 29);
    AUTO_ARRAY Token *forged = encode(added, "<EOS><|endoftext|>", SPECIALS_BUT_END_OF_TEXT);
    AUTO_ARRAY Token *spelled = encode(small, "<EOS><|endoftext|>", SPECIALS_AS_TEXT);
    assert_same_array(forged, spelled);

    AUTO_ARRAY char *text = NULL;
    EACH (token, document) tokenizer_decode(added, *token, &text);
    assert_int_equal(arrlen(text), 13);
    assert_memory_equal(text, "<genre><USER>", 13);
}

static void assert_cuts_change_no_id(const Tokenizer *tokenizer) {
    const char *const pieces[] = {"<l>", "<r>",    "<g",    "enre>", "re>é",          "xy", "z", " ", " ",
                                  "\n",  "\u00A0", "<EOS>", "the",   "<|endoftext|>", "_",  ".", "1"};
    int cuts = 0;
    for (int seed = 0; seed < 60; seed++) {
        AUTO_ARRAY char *text = NULL;
        for (int i = 0; i < 24; i++) {
            const char *piece = pieces[random_bits(seed, i) % COUNT_OF(pieces)];
            memory_append(&text, piece, strlen(piece));
        }
        size_t size = arrlen(text);
        arrput(text, '\0');
        Specials specials = seed % 3;
        AUTO_ARRAY Token *whole = encode(tokenizer, text, specials);
        for (size_t arrived = 0; arrived <= size; arrived++) {
            size_t cut = tokenizer_settled_size(tokenizer, text, arrived);
            AUTO_ARRAY Token *parts = NULL;
            tokenizer_encode(tokenizer, text, cut, specials, &parts);
            tokenizer_encode(tokenizer, text + cut, size - cut, specials, &parts);
            assert_same_array(parts, whole);
            cuts += cut > 0;
        }
    }
    assert_true(cuts > 1500);
}

static void cutting_a_text_changes_no_id(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(EXAMPLES); i++) {
        AUTO(tokenizer_close) Tokenizer *tokenizer = open_example(EXAMPLES[i].name);
        assert_cuts_change_no_id(tokenizer);
    }
    AUTO(tokenizer_close) Tokenizer *bytes = tokenizer_open_bytes();
    assert_cuts_change_no_id(bytes);
}

static void a_tokenizer_reads_the_ids_of_one_with_fewer_added_tokens(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *plain = open_example("plain"), *more = open_example("single-word");
    AUTO(tokenizer_close) Tokenizer *others = open_example("stripping"), *new_end = open_example("older-files");
    assert_int_equal(tokenizer_fingerprint(more), tokenizer_fingerprint(plain));
    assert_true(tokenizer_reads_ids_of(more, plain));
    assert_false(tokenizer_reads_ids_of(plain, more));
    assert_false(tokenizer_reads_ids_of(others, more));
    assert_false(tokenizer_reads_ids_of(new_end, plain));
    assert_true(tokenizer_has_merges_of(new_end, plain));
}

static void a_default_token_that_the_model_has_no_row_for_is_not_saved(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *given = open_example("end-of-text-from-the-model");
    AUTO(tokenizer_close) Tokenizer *saved = open_folder(save_again("end-of-text-from-the-model").text);
    assert_int_equal(tokenizer_size(given), 279);
    assert_int_equal(tokenizer_size(saved), 278);
    assert_true(tokenizer_reads_ids_of(saved, given));
}

static void a_tokenizer_json_that_stands_alone_is_taken_as_it_is(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *in_model = open_example("prefix-space-of-the-class");
    assert_int_equal(remove("prefix-space-of-the-class/config.json"), 0);
    AUTO(tokenizer_close) Tokenizer *alone = open_folder("prefix-space-of-the-class");
    AUTO_ARRAY Token *unspaced = encode(in_model, "the", SPECIALS_AS_IDS),
                     *spaced = encode(alone, "the", SPECIALS_AS_IDS);
    assert_tokens(unspaced, 83, 256);
    assert_tokens(spaced, 258);
}

static void assert_saved_config_has(const char *key, const char *expected) {
    json_auto_t *config = NULL, *wanted = parse(path_format("[%s]", expected).text);
    assert_ok(file_read_json(path_join(save_again("older-files").text, "tokenizer_config.json").text, &config));
    assert_true(json_equal(json_object_get(config, key), json_array_get(wanted, 0)));
}

static void roles_and_chat_templates_are_saved(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *tokenizer = open_example("older-files");
    assert_int_equal(tokenizer_id_of_role(tokenizer, "pad_token"), 279);
    assert_int_equal(tokenizer_id_of_role(tokenizer, "sep_token"), -1);
    assert_saved_config_has("pad_token", "'<PAD>'");
    assert_saved_config_has("bos_token", "'<|endoftext|>'");
    assert_saved_config_has("additional_special_tokens", "['<USER>']");
    write_json("older-files", "tokenizer_config.json",
               "{'chat_template': 'inside', 'model_max_length': 512, 'padding_side': 'left', 'unk_token': null}");
    assert_saved_config_has("chat_template", "'inside'");
    assert_saved_config_has("model_max_length", "512");
    assert_saved_config_has("padding_side", "'left'");
    assert_saved_config_has("unk_token", "null");
    write_text("older-files/chat_template.jinja", "{{ é }}\n");
    assert_saved_config_has("chat_template", "'{{ é }}\\n'");
    assert_ok(folder_create("older-files/additional_chat_templates"));
    write_text("older-files/additional_chat_templates/tools.jinja", "t");
    assert_saved_config_has("chat_template",
                            "[{'name': 'default', 'template': '{{ é }}\\n'}, {'name': 'tools', 'template': 't'}]");
}

static void other_classes_and_bad_values_are_refused_by_file_and_key(void **state) {
    (void)state;
    const char *const cases[][3] = {
        {"tokenizer_config.json", "{\"tokenizer_class\": \"BertTokenizer\"}", "tokenizer_class is \"BertTokenizer\""},
        {"config.json", "{\"tokenizer_class\": \"T5Tokenizer\"}", "tokenizer_class is \"T5Tokenizer\""},
        {"tokenizer_config.json", "{\"auto_map\": {\"AutoTokenizer\": []}}", "auto_map"},
        {"tokenizer_config.json", "{\"added_tokens_decoder\": {\"x\": \"y\"}}", "added_tokens_decoder: \"y\" needs"},
        {"tokenizer_config.json", "{\"add_prefix_space\": \"yes\"}", "add_prefix_space must be true or false"},
        {"special_tokens_map.json", "{\"eos_token\": 2}", "eos_token must be a token"},
        {"special_tokens_map.json", "{\"additional_special_tokens\": [3]}", "additional_special_tokens: item 1"},
        {"special_tokens_map.json", "[]", "must hold a JSON object"},
        {"added_tokens.json", "{\"<a>\": 65536}", "\"<a>\" needs an id"},
        {"chat_template.jinja", "\xFF", "is not UTF-8"}};
    AUTO(tokenizer_close) Tokenizer *tokenizer = data_small_tokenizer();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Path path = path_join("small", cases[i][0]);
        write_text(path.text, cases[i][1]);
        assert_refused(tokenizer_open_folder("small", &tokenizer), cases[i][2]);
        assert_contains(status_message(), path.text);
        assert_int_equal(remove(path.text), 0);
    }
}

static void transformers_gives_each_examples_ids_before_and_after_saving(void **state) {
    (void)state;
    require_python("transformers");
    json_auto_t *checks = json_array();
    for (const Example *example = EXAMPLES; example < EXAMPLES + COUNT_OF(EXAMPLES); example++) {
        write_example(example);
        json_array_append_new(checks, json_pack("{ss ss ss ss si}", "folder", example->name, "saved",
                                                save_again(example->name).text, "text", example->text, "ids",
                                                example->ids, "end_of_text", example->end_of_text));
    }
    assert_ok(file_write_json("checks.json", checks));
    assert_shell(0, "USE_TORCH=0 python3 \"$REPO/tests/reference/check_tokenizers.py\" checks.json");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_example_has_its_ids_before_and_after_saving),
        scratch_test(each_mode_leaves_its_special_tokens_as_text),
        scratch_test(cutting_a_text_changes_no_id),
        scratch_test(a_tokenizer_reads_the_ids_of_one_with_fewer_added_tokens),
        scratch_test(a_default_token_that_the_model_has_no_row_for_is_not_saved),
        scratch_test(a_tokenizer_json_that_stands_alone_is_taken_as_it_is),
        scratch_test(roles_and_chat_templates_are_saved),
        scratch_test(other_classes_and_bad_values_are_refused_by_file_and_key),
        scratch_test(transformers_gives_each_examples_ids_before_and_after_saving),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
