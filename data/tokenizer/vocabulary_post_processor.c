/* The post-processor of a tokenizer.json, which may put ids such as a bos token's around a text. */
#include "data/tokenizer/vocabulary.h"

#include "base/keys.h"
#include "base/memory.h"

static Status append_id(const Vocabulary *vocabulary, const json_t *number, Token **ids) {
    json_int_t id = json_is_integer(number) ? json_integer_value(number) : -1;
    if (id < 0 || id >= arrlen(vocabulary->entries)) return fail("it adds an id that is not in the vocabulary");
    arrput(*ids, (Token)id);
    return OK;
}

static Status read_template(Vocabulary *vocabulary, const json_t *processor) {
    int texts = 0;
    size_t i;
    json_t *piece;
    json_array_foreach (json_object_get(processor, "single"), i, piece) {
        if (json_object_get(piece, "Sequence")) {
            texts++;
            continue;
        }
        const char *name = json_string_value(json_object_get(json_object_get(piece, "SpecialToken"), "id"));
        const json_t *ids = json_object_get(json_object_get(json_object_get(processor, "special_tokens"), name), "ids");
        if (!json_is_array(ids)) return fail("piece %zu of single is not among its special_tokens", i + 1);
        for (size_t k = 0; k < json_array_size(ids); k++)
            TRY(append_id(vocabulary, json_array_get(ids, k), texts ? &vocabulary->closing : &vocabulary->opening));
    }
    return texts == 1 ? OK : fail("single has the text %d times, and ingot implements only once", texts);
}

static Status read_step(Vocabulary *vocabulary, const json_t *processor) {
    static const KeyRule known = {"type",
                                  "[\"ByteLevel\", \"TemplateProcessing\", \"RobertaProcessing\", \"BertProcessing\"]"};
    TRY(keys_check(processor, &known, 1));
    const char *type = json_string_value(json_object_get(processor, "type"));
    if (!strcmp(type, "ByteLevel")) return OK; /* which moves only offsets */
    if (vocabulary->opening || vocabulary->closing) return fail("more than one of its processors adds ids");
    if (!strcmp(type, "TemplateProcessing")) return read_template(vocabulary, processor);
    TRY(append_id(vocabulary, json_array_get(json_object_get(processor, "cls"), 1), &vocabulary->opening));
    return append_id(vocabulary, json_array_get(json_object_get(processor, "sep"), 1), &vocabulary->closing);
}

Status vocabulary_read_post_processor(Vocabulary *vocabulary, json_t *processor) {
    if (!processor || json_is_null(processor)) return OK;
    const json_t *sequence = json_object_get(processor, "processors");
    if (!sequence) TRY(read_step(vocabulary, processor));
    for (size_t i = 0; i < json_array_size(sequence); i++) TRY(read_step(vocabulary, json_array_get(sequence, i)));
    if (vocabulary->opening || vocabulary->closing) vocabulary->post_processor = json_incref(processor);
    return OK;
}

static void append_piece(json_t *pieces, const char *kind, const char *name) {
    if (name) json_array_append_new(pieces, json_pack("{s{ss si}}", kind, "id", name, "type_id", 0));
}

json_t *vocabulary_make_post_processor(const json_t *ids, const char *first, const char *last) {
    const char *const texts[] = {"A", "B"};
    const char *const names[] = {first, last};
    json_t *templates[] = {json_array(), json_array()}; /* for one text, and for a pair */
    json_t *tokens = json_object();
    for (int count = 1; count <= COUNT_OF(templates); count++)
        for (int text = 0; text < count; text++) {
            append_piece(templates[count - 1], "SpecialToken", first);
            append_piece(templates[count - 1], "Sequence", texts[text]);
            append_piece(templates[count - 1], "SpecialToken", last);
        }
    for (const char *const *name = names; name < names + COUNT_OF(names); name++)
        if (*name)
            json_object_set_new(
                tokens, *name,
                json_pack("{ss s[O] s[s]}", "id", *name, "ids", json_object_get(ids, *name), "tokens", *name));
    return json_pack("{ss so so so}", "type", "TemplateProcessing", "single", templates[0], "pair", templates[1],
                     "special_tokens", tokens);
}
