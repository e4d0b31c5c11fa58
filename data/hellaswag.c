#include "data/hellaswag.h"

#include "base/files.h"
#include "base/memory.h"
#include "data/inputs.h"
#include "data/readers/reader.h"
#include "data/readers/record.h"
#include "data/readers/signature.h"

typedef struct {
    const Tokenizer *tokenizer;
    int vocab;
    HellaswagItem *items; /* growable */
} Collection;

static void collection_close(Collection *collection) { hellaswag_close(&collection->items); }

static HellaswagItem *add_item(Collection *collection) {
    arrput(collection->items, (HellaswagItem){0});
    return &arrlast(collection->items);
}

static Status check_item(const HellaswagItem *item, int vocab) {
    if (item->label < 0 || item->label >= HELLASWAG_ENDINGS)
        return fail("the label must be 0, 1, 2 or 3 (HellaSwag's test split has none; use the validation split)");
    for (int i = 0; i <= HELLASWAG_ENDINGS; i++) {
        const Token *tokens = i ? item->endings[i - 1] : item->context;
        if (arrlen(tokens) == 0) return fail("%s is empty", i ? "an ending" : "the context");
        EACH (token, tokens)
            if (*token >= vocab) return fail("id %d is outside the vocabulary of %d", *token, vocab);
    }
    return OK;
}

/* The original file has numbers, and the hub's copy has strings. Anything else gives a label out of range. */
static int parse_label(const json_t *label) {
    if (json_string_length(label) == 1) return json_string_value(label)[0] - '0';
    for (int i = 0; i < HELLASWAG_ENDINGS; i++)
        if (json_is_number(label) && json_number_value(label) == i) return i;
    return -1;
}

static Status add_record(void *context, const char *line, size_t line_size) {
    Collection *collection = context;
    json_auto_t *record = NULL;
    TRY(record_parse(line, line_size, &record));
    const json_t *start = json_object_get(record, "ctx"), *endings = json_object_get(record, "endings");
    if (!json_is_string(start)) return fail("a HellaSwag item needs the string \"ctx\"");
    HellaswagItem *item = add_item(collection);
    item->label = parse_label(json_object_get(record, "label"));
    tokenizer_encode(collection->tokenizer, json_string_value(start), json_string_length(start),
                     SPECIALS_BUT_END_OF_TEXT, &item->context);
    for (int i = 0; i < HELLASWAG_ENDINGS; i++) {
        const json_t *ending = json_array_get(endings, i);
        if (!json_is_string(ending) || json_array_size(endings) != HELLASWAG_ENDINGS)
            return fail("a HellaSwag item needs \"endings\", a list of 4 strings");
        size_t size = json_string_length(ending);
        AUTO_FREE char *spaced = memory_zeroed(size + 1, 1);
        spaced[0] = ' ';
        memcpy(spaced + 1, json_string_value(ending), size);
        tokenizer_encode(collection->tokenizer, spaced, size + 1, SPECIALS_BUT_END_OF_TEXT, &item->endings[i]);
    }
    return check_item(item, collection->vocab);
}

/* Copies the next 16-bit values of the file, and moves past them. */
static Status take_values(Mapping *rest, void *values, size_t count) {
    size_t size = count * sizeof(Token);
    if (rest->size < size) return fail("the file is cut short");
    if (size) memcpy(values, rest->bytes, size);
    *rest = (Mapping){rest->bytes + size, rest->size - size};
    return OK;
}

/* An item is a head, then the context and each ending as a length and that many ids. */
static Status take_item(Mapping *rest, Collection *collection) {
    struct {
        uint16_t marker, bytes, index, label, endings;
    } head;
    size_t before = rest->size;
    TRY(take_values(rest, &head, sizeof head / sizeof(Token)));
    if (head.marker != UINT16_MAX || head.endings != HELLASWAG_ENDINGS) return fail("its head is damaged");
    HellaswagItem *item = add_item(collection);
    item->label = head.label;
    for (int i = 0; i <= HELLASWAG_ENDINGS; i++) {
        Token **tokens = i ? &item->endings[i - 1] : &item->context;
        Token length;
        TRY(take_values(rest, &length, 1));
        TRY(take_values(rest, arraddnptr(*tokens, length), length));
    }
    if (before - rest->size != head.bytes) return fail("its parts do not add up to its size");
    return check_item(item, collection->vocab);
}

/* Unlike a comparison of fingerprints, this accepts GPT-2's tokenizer with added tokens or another end-of-text. */
static bool gives_gpt2_ids(const Tokenizer *tokenizer) {
    AUTO_ARRAY Token *tokens = NULL;
    tokenizer_encode(tokenizer, " gazed", strlen(" gazed"), SPECIALS_AS_TEXT, &tokens);
    return tokens[0] == 50255; /* its last merge */
}

static Status read_llmc(const char *path, Collection *collection) {
    AUTO(file_unmap) Mapping file = {0};
    TRY(file_map(path, &file));
    if (file.size < LLMC_HEADER_BYTES || signature_word(file.bytes, file.size, 0) != LLMC_HELLASWAG ||
        signature_word(file.bytes, file.size, 1) != 1)
        return fail("%s does not start with the header of llm.c's HellaSwag file, version 1", path);
    Mapping rest = {file.bytes + LLMC_HEADER_BYTES, file.size - LLMC_HEADER_BYTES};
    int count = signature_word(file.bytes, file.size, 2);
    for (int i = 0; i < count; i++)
        if (take_item(&rest, collection)) return fail_within("%s, item %d of %d", path, i + 1, count);
    if (rest.size) return fail("%s has more than the %d items that its header promises", path, count);
    /* Under the bytes tokenizer, GPT-2's ids have been refused as outside the vocabulary. */
    if (strcmp(tokenizer_name(collection->tokenizer), "bytes") != 0 && !gives_gpt2_ids(collection->tokenizer))
        return fail("%s holds GPT-2's ids; with another tokenizer, give HellaSwag as JSONL", path);
    return OK;
}

Status hellaswag_open(const char *path, const Tokenizer *tokenizer, int vocab, HellaswagItem **items) {
    AUTO(collection_close) Collection collection = {.tokenizer = tokenizer, .vocab = vocab};
    TRY(input_kind(path) == INPUT_SHARD ? read_llmc(path, &collection)
                                        : reader_visit_lines(path, add_record, &collection));
    if (!collection.items) return fail("%s has no HellaSwag items", input_name(path));
    *items = collection.items;
    collection.items = NULL;
    return OK;
}

void hellaswag_close(HellaswagItem **items) {
    EACH (item, *items) {
        arrfree(item->context);
        for (int i = 0; i < HELLASWAG_ENDINGS; i++) arrfree(item->endings[i]);
    }
    arrfree(*items);
}
