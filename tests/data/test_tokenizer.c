#include "base/random.h"
#include "data/ids.h"
#include "data/tokenizer/pretokenize.h"
#include "tests/support/data.h"

#define assert_ids(tokenizer, text, ...)                                                                               \
    do {                                                                                                               \
        AUTO_ARRAY Token *tokens_ = encode(tokenizer, text, strlen(text));                                             \
        assert_tokens(tokens_, __VA_ARGS__);                                                                           \
    } while (0)

static Token *encode(const Tokenizer *tokenizer, const char *text, size_t size) {
    Token *tokens = NULL;
    tokenizer_encode(tokenizer, text, size, SPECIALS_AS_TEXT, &tokens);
    return tokens;
}

#define GPT2 "openai-community/gpt2"

static void words_split_as_in_gpt2(void **state) {
    (void)state;
    const char *const cases[] = {"Hello|,| it|'s| 2024|!!",          "a|  | b|\n|\n|c| \n ", "we|'ll| '|s|'|S|.'|d|'|l",
                                 "\t|x| ½2|é日本| 😀\u0301|\u00A0|y", "a\U00031350|'s",       "a|\xFF\xE6\x97.|b| "};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        uint8_t text[64], *end = text;
        for (const char *c = cases[i]; *c; c++)
            if (*c != '|') *end++ = *c;
        char split[128], *out = split;
        for (const uint8_t *at = text, *next; at < end; at = next) {
            next = word_end(at, end);
            out += sprintf(out, "|%.*s", (int)(next - at), at);
        }
        assert_string_equal(split + 1, cases[i]);
    }
}

static void merges_apply_by_rank_then_leftmost(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *small = data_small_tokenizer();
    assert_ids(small, "the the's", 83, 256, 258, 261);
    assert_ids(small, "aaaaaaa", 260, 259, 64);
    assert_ids(small, "abc", 64, 266); /* "abc" is a token, but "b c" outranks the way to it */
    assert_ids(small, "###é", 264, 2, 265);
    assert_int_equal(tokenizer_end_of_text(small), 276);
    assert_int_equal(tokenizer_size(small), 277);
    assert_string_equal(tokenizer_name(small), "BPE");
}

static void bytes_are_their_own_ids(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *bytes = tokenizer_open_bytes();
    assert_ids(bytes, "a \n\xFF\xAD", 97, 32, 10, 255, 173);
    AUTO_ARRAY char *text = NULL;
    for (int id = 0; id < 300; id++) tokenizer_decode(bytes, id, &text);
    assert_int_equal(arrlen(text), 256 + 13);
    for (int id = 0; id < 256; id++) assert_int_equal((uint8_t)text[id], id);
    assert_memory_equal(text + 256, "<|endoftext|>", 13);
    assert_string_equal(tokenizer_name(bytes), "bytes");
    assert_int_equal(tokenizer_fingerprint(bytes), 0xD7843A8A7C007856U); /* stored runs depend on it */
}

static void any_bytes_come_back_and_cutting_changes_no_id(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *small = data_small_tokenizer();
    int cuts = 0;
    for (int seed = 0; seed < 500; seed++) {
        AUTO_ARRAY char *text = data_random_text(seed, 80);
        size_t size = arrlen(text);
        for (int i = 0; i < seed % 8; i++) text[random_bits(~seed, i) % 80] = (char)random_bits(seed, i);
        AUTO_ARRAY Token *whole = encode(small, text, size);
        AUTO_ARRAY char *back = NULL;
        EACH (token, whole) tokenizer_decode(small, *token, &back);
        assert_same_array(back, text);

        for (size_t arrived = 0; arrived <= size; arrived++) {
            size_t cut = tokenizer_settled_size(small, text, arrived);
            AUTO_ARRAY Token *parts = encode(small, text, cut);
            tokenizer_encode(small, text + cut, size - cut, SPECIALS_AS_TEXT, &parts);
            assert_same_array(parts, whole);
            cuts += cut > 0;
        }
    }
    assert_true(cuts > 30000);
}

/* A quadratic merge would not finish. */
static void a_word_of_a_megabyte_merges(void **state) {
    (void)state;
    enum { SIZE = (1 << 20) + 3 };
    AUTO(tokenizer_close) Tokenizer *small = data_small_tokenizer();
    AUTO_FREE char *word = memset(memory_zeroed(SIZE, 1), 'a', SIZE);
    AUTO_ARRAY Token *tokens = encode(small, word, SIZE);
    assert_int_equal(arrlen(tokens), SIZE / 4 + 2);
    assert_memory_equal(tokens + SIZE / 4 - 1, ((Token[]){260, 259, 64}), 3 * sizeof(Token));
}

static void saved_tokenizers_reopen_the_same(void **state) {
    (void)state;
    Tokenizer *tokenizers[] = {tokenizer_open_bytes(), data_small_tokenizer()};
    assert_shell(0, "mkdir first second");
    for (int i = 0; i < COUNT_OF(tokenizers); i++) {
        AUTO(tokenizer_close) Tokenizer *original = tokenizers[i], *reopened = NULL;
        assert_ok(tokenizer_save(original, "first"));
        assert_ok(tokenizer_open_folder("first", &reopened));
        assert_int_equal(tokenizer_fingerprint(reopened), tokenizer_fingerprint(original));
        assert_int_equal(tokenizer_size(reopened), tokenizer_size(original));
        assert_string_equal(tokenizer_name(reopened), tokenizer_name(original));
        assert_ok(tokenizer_save(reopened, "second"));
        assert_shell(0, "diff -r first second");
    }
}

/* The small tokenizer's tokenizer.json, to be altered and written back. */
static json_t *small_json(void) {
    AUTO(tokenizer_close) Tokenizer *small = data_small_tokenizer();
    json_t *file;
    assert_ok(tokenizer_save(small, "."));
    assert_ok(file_read_json("tokenizer.json", &file));
    return file;
}

static void other_peoples_ids_and_spellings_are_followed(void **state) {
    (void)state;
    json_auto_t *file = small_json();
    json_t *model = json_object_get(file, "model"), *value;
    const char *name;
    json_object_foreach (json_object_get(model, "vocab"), name, value)
        json_integer_set(value, 276 - json_integer_value(value));
    json_object_set_new(model, "merges", json_pack("[[ss][ss][ss]]", "h", "e", "Ġ", "t", "Ġt", "he"));
    json_object_set_new(file, "added_tokens", json_pack("[{si ss sb}]", "id", 280, "content", "[PAD é]", "special", 1));
    assert_ok(file_write_json("tokenizer.json", file));
    AUTO(tokenizer_close) Tokenizer *listed = NULL, *separate = NULL;
    assert_ok(tokenizer_open_folder(".", &listed));
    assert_ids(listed, "the the", 276 - 83, 276 - 256, 276 - 258);
    assert_int_equal(tokenizer_end_of_text(listed), 0);
    AUTO_ARRAY char *text = NULL;
    tokenizer_decode(listed, 277, &text); /* transformers closes the gap too */
    assert_int_equal(arrlen(text), 8);
    assert_memory_equal(text, "[PAD é]", 8);

    assert_ok(file_write_json("small/vocab.json", json_object_get(model, "vocab")));
    write_text("small/merges.txt", "\uFEFF#version: 0.2\rh e\r\n\r\nĠ t\nĠt he");
    write_text("small/tokenizer_config.json", "\uFEFF{\"model_max_length\": 1000000000000000019884624838656}\r\n");
    assert_ok(tokenizer_open_folder("small", &separate));
    assert_int_equal(tokenizer_fingerprint(separate), tokenizer_fingerprint(listed));
}

static void what_is_not_implemented_is_refused_by_key(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"{\"normalizer\": {\"type\": \"NFC\"}}", "normalizer.type is \"NFC\""},
        {"{\"pre_tokenizer\": {\"use_regex\": false}}", "pre_tokenizer.use_regex is false"},
        {"{\"pre_tokenizer\": {\"type\": \"Sequence\"}}", "pre_tokenizer.type"},
        {"{\"model\": {\"type\": \"Unigram\"}}", "model.type"},
        {"{\"model\": {\"dropout\": 0.1}}", "model.dropout"},
        {"{\"model\": {\"vocab\": {\"big\": 65536}}}", "0 to 65535"},
        {"{\"model\": {\"vocab\": {\"twin\": 5}}}", "share id 5"},
        {"{\"model\": {\"vocab\": []}}", "not a byte-level vocabulary"},
        {"{\"model\": {\"merges\": [\"h e\", \"x y\"]}}", "merge 2: \"xy\" is not in the vocabulary"},
        {"{\"added_tokens\": [{\"id\": 277}]}", "tokenizer.json: added_tokens: a token needs a \"content\""},
        {"{\"added_tokens\": [{\"content\": \"word\"}]}", "added_tokens: \"word\" needs an id"},
        {"{\"post_processor\": {\"type\": \"Other\"}}", "post_processor: type is \"Other\""},
        {"{\"post_processor\": {\"type\": \"TemplateProcessing\"}}", "post_processor: single has the text 0 times"},
        {"{\"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"x\", 277]}}", "not in the vocabulary"}};
    Tokenizer *tokenizer = NULL;
    json_auto_t *original = small_json();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        json_auto_t *file = json_deep_copy(original), *change = json_loads(cases[i][0], 0, NULL);
        json_object_update_recursive(file, change);
        assert_ok(file_write_json("tokenizer.json", file));
        assert_refused(tokenizer_open_folder(".", &tokenizer), cases[i][1]);
    }
    write_text("small/tokenizer_config.json", "{\"eos_token\": \"<|endoftext|>\\u0000more\"}");
    assert_refused(tokenizer_open_folder("small", &tokenizer), "tokenizer_config.json, line 1");
    write_text("small/tokenizer_config.json", "{}");
    write_text("small/merges.txt", "h e\n<html>\n");
    assert_refused(tokenizer_open_folder("small", &tokenizer), "small/merges.txt, line 2");
    assert_refused(tokenizer_open_folder("absent", &tokenizer), "absent has no tokenizer.json");
}

static Status convert(Status (*direction)(const Tokenizer *, const char *, FILE *), const Tokenizer *tokenizer,
                      const char *from, const char *to) {
    AUTO(file_close_at) FILE *output = NULL;
    TRY(file_create(to, &output));
    return direction(tokenizer, from, output);
}

static void ids_as_text_are_exact_to_the_byte(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *bytes = tokenizer_open_bytes(), *small = data_small_tokenizer();
    assert_ok(file_write("text", "\uFEFF\r\n\0\xFF", 7));
    assert_ok(convert(ids_encode, bytes, "text", "ids"));
    assert_shell(0, "echo 239 187 191 13 10 0 255 | cmp - ids");

    AUTO_ARRAY char *text = data_random_text(1, 300000);
    memcpy(text, "\x1F\x8B\x08\r\n", 6); /* not even gzip is undone */
    assert_ok(file_write("text", text, arrlen(text)));
    assert_ok(convert(ids_encode, small, "text", "ids"));
    assert_ok(convert(ids_decode, small, "ids", "back"));
    assert_shell(0, "cmp text back");

    write_text("ids", "[104, 105]\r\n33");
    assert_ok(convert(ids_decode, bytes, "ids", "back"));
    assert_shell(0, "printf 'hi!' | cmp - back");
    write_text("ids", "104 257");
    assert_refused(convert(ids_decode, bytes, "ids", "back"), "word 2, \"257\", is not an id from 0 to 256");
    write_text("ids", "1x");
    assert_refused(convert(ids_decode, bytes, "ids", "back"), "\"1x\"");
}

/* Each line of the file has a "text" and its "ids". */
static void assert_vectors(const Tokenizer *tokenizer, const char *path, int expected_count) {
    AUTO_FREE char *lines = read_text(path);
    int count = 0;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n")) && *line; count++) {
        json_auto_t *vector = json_loads(line, JSON_ALLOW_NUL, NULL), *ids = json_array();
        const json_t *text = json_object_get(vector, "text");
        AUTO_ARRAY Token *tokens = encode(tokenizer, json_string_value(text), json_string_length(text));
        EACH (token, tokens) json_array_append_new(ids, json_integer(*token));
        if (!json_equal(ids, json_object_get(vector, "ids"))) fail_msg("other ids for %.300s", line);
    }
    assert_int_equal(count, expected_count);
}

static void gpt2_gives_the_published_ids(void **state) {
    (void)state;
    AUTO(tokenizer_close) Tokenizer *gpt2 = NULL;
    assert_ok(tokenizer_open_folder(require_hub_file(GPT2, "tokenizer.json").text, &gpt2));
    assert_string_equal(tokenizer_name(gpt2), "gpt2");
    assert_int_equal(tokenizer_end_of_text(gpt2), 50256);
    assert_ids(gpt2, "<|endoftext|>", 27, 91, 437, 1659, 5239, 91, 29);
    assert_ids(gpt2, "Hello, world!", 15496, 11, 995, 0);
    assert_ids(gpt2, "Hello, I'm a language model,", 15496, 11, 314, 1101, 257, 3303, 2746, 11);
}

static void gpt2_agrees_with_tiktoken_on_seeded_texts(void **state) {
    (void)state;
    require_python("tiktoken");
    require_hub_file(GPT2, "vocab.json");
    Path folder = require_hub_file(GPT2, "merges.txt");
    AUTO(tokenizer_close) Tokenizer *gpt2 = NULL;
    assert_ok(tokenizer_open_folder(folder.text, &gpt2));
    assert_shell(0, "python3 \"$REPO/bench/tokenizer.py\" '%s' --vectors 2000 >vectors", folder.text);
    assert_vectors(gpt2, "vectors", 2000);
}

static void the_unicode_tables_are_what_their_tool_prints(void **state) {
    (void)state;
    require_python("tiktoken");
    assert_shell(0, "python3 \"$REPO/tools/unicode_tables.py\" >tables && tr -d ' \\n' <tables");
    AUTO_FREE char *tables = memory_format("%s", shell_output());
    assert_contains(tables, "{0x");
    assert_shell(0, "tr -d ' \\n' <\"$REPO/data/tokenizer/pretokenize.c\"");
    assert_contains(shell_output(), tables);
}

static void transformers_opens_what_is_saved(void **state) {
    (void)state;
    require_python("transformers");
    AUTO(tokenizer_close) Tokenizer *bytes = tokenizer_open_bytes(), *small = data_small_tokenizer();
    AUTO_ARRAY char *text = data_random_text(2, 5000);
    assert_ok(file_write("text", text, arrlen(text)));
    assert_shell(0, "mkdir bytes bpe");
    assert_ok(tokenizer_save(bytes, "bytes"));
    assert_ok(tokenizer_save(small, "bpe"));
    assert_shell(0,
                 "USE_TORCH=0 python3 -c \"\n"
                 "import json, transformers\n"
                 "text = open('text', encoding='utf-8').read()\n"
                 "for folder, end in ('bytes', 256), ('bpe', 276):\n"
                 "    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)\n"
                 "    ids = tokenizer(text).input_ids\n"
                 "    assert (tokenizer.decode(ids), tokenizer.eos_token_id, len(tokenizer)) == (text, end, end + 1)\n"
                 "    json.dump({'text': text, 'ids': ids}, open(folder + '.jsonl', 'w'))\n"
                 "    tokenizer.save_pretrained(folder)\"");
    assert_vectors(bytes, "bytes.jsonl", 1);
    assert_vectors(small, "bpe.jsonl", 1);
    AUTO(tokenizer_close) Tokenizer *resaved = NULL;
    assert_ok(tokenizer_open_folder("bpe", &resaved));
    assert_int_equal(tokenizer_fingerprint(resaved), tokenizer_fingerprint(small));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_split_as_in_gpt2),
        scratch_test(merges_apply_by_rank_then_leftmost),
        cmocka_unit_test(bytes_are_their_own_ids),
        scratch_test(any_bytes_come_back_and_cutting_changes_no_id),
        scratch_test(a_word_of_a_megabyte_merges),
        scratch_test(saved_tokenizers_reopen_the_same),
        scratch_test(other_peoples_ids_and_spellings_are_followed),
        scratch_test(what_is_not_implemented_is_refused_by_key),
        scratch_test(ids_as_text_are_exact_to_the_byte),
        cmocka_unit_test(gpt2_gives_the_published_ids),
        scratch_test(gpt2_agrees_with_tiktoken_on_seeded_texts),
        scratch_test(the_unicode_tables_are_what_their_tool_prints),
        scratch_test(transformers_opens_what_is_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
