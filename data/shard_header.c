#include "data/shard_header.h"

#include <unistr.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/signature.h"

enum { LLMC_SHARD_VERSION = 1, FEWEST_TELLING_BYTES = 16 };

/* llm.c reads the first three words and leaves the rest zero. We may use the end for the tokenizer's fingerprint. */
#define MARK_LABEL "tokenizr"
typedef struct {
    int32_t magic, version, count;
    int32_t unused[249];
    char mark_label[8];
    uint64_t tokenizer_mark;
} LlmcHeader;
_Static_assert(sizeof(LlmcHeader) == LLMC_HEADER_BYTES && sizeof(LlmcHeader) == SHARD_HEAD_BYTES, "it has 256 words");

void shard_header_make(int64_t count, uint64_t tokenizer_mark, void *bytes) {
    LlmcHeader header = {
        .magic = LLMC_SHARD, .version = LLMC_SHARD_VERSION, .count = (int32_t)count, .tokenizer_mark = tokenizer_mark};
    if (tokenizer_mark) memcpy(header.mark_label, MARK_LABEL, sizeof header.mark_label);
    memcpy(bytes, &header, sizeof header);
}

/* Checks the count that a header promises against what follows it. */
static Status set_extent(Shard *shard, int64_t offset, int64_t count) {
    if (shard->size < offset) return fail("%s is cut short inside its header", shard->name);
    int64_t bytes = shard->size - offset, present = bytes / shard->width;
    if (present != count || bytes % shard->width)
        return fail("%s is %s: its header promises %s tokens, and %s bytes follow it (%s tokens)", shard->name,
                    present < count ? "cut short" : "too long", text_count(count).text, text_count(bytes).text,
                    text_count(present).text);
    shard->offset = offset;
    shard->count = count;
    return OK;
}

static Status parse_llmc(const Mapping *head, Shard *shard) {
    LlmcHeader header = {0};
    memcpy(&header, head->bytes, head->size);
    TRY(set_extent(shard, sizeof header, header.count));
    if (header.version != LLMC_SHARD_VERSION)
        return fail("%s: llm.c shard version %d is not supported", shard->name, header.version);
    shard->has_llmc_header = true;
    if (!memcmp(header.mark_label, MARK_LABEL, sizeof header.mark_label)) shard->tokenizer_mark = header.tokenizer_mark;
    return OK;
}

/* The text after 'key': in the Python dictionary that heads an .npy file; empty if the key is missing. */
static const char *npy_value(const char *header, const char *key) {
    const char *at = strstr(header, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

/* `type` is quoted, as in '<i4': the byte order, whether it is signed, and its bytes. */
static Status parse_npy_type(const char *type, Shard *shard) {
    bool is_integer = strlen(type) > 4 && strchr("<>|", type[1]) && strchr("iu", type[2]) && strchr("1248", type[3]) &&
                      type[4] == type[0];
    if (!is_integer)
        return fail("%s holds values of type %.*s, and ids are integers: save it with astype(numpy.uint16)",
                    shard->name, (int)strcspn(type, ",}"), type);
    shard->is_big_endian = type[1] == '>';
    shard->is_signed = type[2] == 'i';
    shard->width = type[3] - '0';
    return OK;
}

static Status parse_npy(const Mapping *head, Shard *shard) {
    enum { VERSION_AT = 6, LENGTH_AT = 8, LONGEST_PREFIX = 12 };
    if (head->size < LONGEST_PREFIX) return set_extent(shard, LONGEST_PREFIX, 0);
    int64_t length = 0, start = LENGTH_AT + (head->bytes[VERSION_AT] == 1 ? 2 : 4);
    memcpy(&length, head->bytes + LENGTH_AT, start - LENGTH_AT);
    if (shard->size < start + length) return set_extent(shard, start + length, 0);

    char header[SHARD_HEAD_BYTES] = "";
    memcpy(header, head->bytes + start, smaller(length, (int64_t)head->size - start));
    TRY(parse_npy_type(npy_value(header, "descr"), shard));
    const char *shape = npy_value(header, "shape");
    char *after = NULL;
    int64_t count = *shape == '(' ? strtoll(shape + 1, &after, 10) : 0;
    if (!after || after == shape + 1 || after[strspn(after, "L, ")] != ')')
        return fail("%s has shape %.*s), and a shard has one dimension: save it with reshape(-1)", shard->name,
                    (int)strcspn(shape, ")"), shape);
    return set_extent(shard, start + length, count);
}

/* Real tokens soon include a byte that text does not. */
static bool looks_like_text(const unsigned char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] < ' ' && !(bytes[i] >= '\t' && bytes[i] <= '\r')) return false;
    bool is_markup = size >= 3 && bytes[0] == '<' && (bytes[1] == '!' || (bytes[1] | ' ') == 'h');
    return (size >= FEWEST_TELLING_BYTES || is_markup) &&
           !u8_check(bytes, text_whole_prefix((const char *)bytes, size));
}

/* Wider integers read as tokens of which every second one is 0. */
static bool looks_wider(const unsigned char *bytes, size_t size) {
    uint32_t any = 0;
    for (size_t i = 0; i < size / sizeof any; i++) any |= signature_word(bytes, size, (int)i);
    return size == SHARD_HEAD_BYTES && any && any <= UINT16_MAX;
}

/* Nothing marks such a file, so rule out what else it could be. */
static Status parse_headerless(const Mapping *head, Shard *shard) {
    const unsigned char *bytes = head->bytes;
    size_t size = head->size;
    const char *kind = signature_describe(bytes, size);
    if (!kind && looks_like_text(bytes, size))
        kind =
            bytes[0] == '<' || memmem(bytes, size, "<html", 5) ? "an HTML page, as a failed download leaves" : "text";
    if (!kind && looks_wider(bytes, size))
        kind = "made of 32-bit or 64-bit integers, which are read only from an .npy file";
    if (!kind && size && !strcasecmp(shard->name + larger((int64_t)strlen(shard->name) - 4, 0), ".npy"))
        kind = "missing NumPy's header";
    if (!kind && shard->size % shard->width) kind = "cut short or not made of 16-bit ids, as its size is odd";
    if (kind) return fail("%s is not a token shard: it is %s", shard->name, kind);
    return set_extent(shard, 0, shard->size / shard->width);
}

Status shard_header_parse(const Mapping *head, Shard *shard) {
    if (signature_word(head->bytes, head->size, 0) == LLMC_SHARD) return parse_llmc(head, shard);
    bool is_npy = head->size >= 6 && !memcmp(head->bytes, "\x93NUMPY", 6);
    return (is_npy ? parse_npy : parse_headerless)(head, shard);
}
