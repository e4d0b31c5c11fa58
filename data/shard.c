#include "data/shard.h"

#include <sys/mman.h>
#include <unistr.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/signature.h"

enum { LLMC_SHARD_VERSION = 1, INSPECTED_BYTES = 1024, FEWEST_TELLING_BYTES = 16 };

/* Checks the count that a header promises against what follows it. */
static Status set_extent(Shard *shard, size_t offset, int64_t count) {
    if (shard->file.size < offset) return fail("%s is cut short inside its header", shard->name);
    size_t bytes = shard->file.size - offset;
    int64_t present = (int64_t)(bytes / sizeof(Token));
    if (present != count || bytes % sizeof(Token))
        return fail("%s is %s: its header promises %s tokens, and %s bytes follow it (%s tokens)", shard->name,
                    present < count ? "cut short" : "too long", text_count(count).text, text_count(bytes).text,
                    text_count(present).text);
    shard->offset = offset;
    shard->count = count;
    return OK;
}

static Status parse_llmc(Shard *shard) {
    int version = signature_word(shard->file.bytes, shard->file.size, 1);
    TRY(set_extent(shard, LLMC_HEADER_BYTES, signature_word(shard->file.bytes, shard->file.size, 2)));
    return version == LLMC_SHARD_VERSION ? OK
                                         : fail("%s: llm.c shard version %d is not supported", shard->name, version);
}

/* The text after 'key': in the Python dictionary that heads an .npy file; empty if the key is missing. */
static const char *npy_value(const char *header, const char *key) {
    const char *at = strstr(header, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

static Status parse_npy(Shard *shard) {
    enum { VERSION_AT = 6, LENGTH_AT = 8, LONGEST_PREFIX = 12 };
    const Mapping *file = &shard->file;
    if (file->size < LONGEST_PREFIX) return set_extent(shard, LONGEST_PREFIX, 0);
    size_t length = 0, start = LENGTH_AT + (file->bytes[VERSION_AT] == 1 ? 2 : 4);
    memcpy(&length, file->bytes + LENGTH_AT, start - LENGTH_AT);
    if (file->size < start + length) return set_extent(shard, start + length, 0);

    char header[INSPECTED_BYTES] = "";
    memcpy(header, file->bytes + start, smaller(length, sizeof header - 1));
    const char *type = npy_value(header, "descr"), *shape = npy_value(header, "shape");
    if (!*type || strncmp(type + 1, "<u2", 3) != 0)
        return fail("%s holds values of type %.*s, and a shard holds '<u2': save it with astype(numpy.uint16)",
                    shard->name, (int)strcspn(type, ",}"), type);
    char *after = NULL;
    int64_t count = *shape == '(' ? strtoll(shape + 1, &after, 10) : 0;
    if (!after || after == shape + 1 || after[strspn(after, "L, ")] != ')')
        return fail("%s has shape %.*s), and a shard has one dimension", shard->name, (int)strcspn(shape, ")"), shape);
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
    return size == INSPECTED_BYTES && any && any <= UINT16_MAX;
}

/* Nothing marks such a file, so rule out what else it could be. */
static Status parse_headerless(Shard *shard) {
    const unsigned char *bytes = shard->file.bytes;
    size_t size = smaller(shard->file.size, INSPECTED_BYTES);
    const char *kind = signature_describe(bytes, size);
    if (!kind && looks_like_text(bytes, size))
        kind =
            bytes[0] == '<' || memmem(bytes, size, "<html", 5) ? "an HTML page, as a failed download leaves" : "text";
    if (!kind && looks_wider(bytes, size)) kind = "made of 32-bit or 64-bit integers, and ids have 16 bits";
    if (!kind && size && !strcasecmp(shard->name + larger((int64_t)strlen(shard->name) - 4, 0), ".npy"))
        kind = "missing NumPy's header";
    if (!kind && shard->file.size % sizeof(Token)) kind = "cut short or not made of 16-bit ids, as its size is odd";
    if (kind) return fail("%s is not a token shard: it is %s", shard->name, kind);
    return set_extent(shard, 0, (int64_t)(shard->file.size / sizeof(Token)));
}

Status shard_open(const char *path, int vocab, Shard *shard) {
    *shard = (Shard){.name = memory_format("%s", path), .vocab = vocab};
    TRY(file_map(path, &shard->file));
    shard_expect_jumps(shard, true);
    const Mapping *file = &shard->file;
    if (signature_word(file->bytes, file->size, 0) == LLMC_SHARD) return parse_llmc(shard);
    return file->size >= 6 && !memcmp(file->bytes, "\x93NUMPY", 6) ? parse_npy(shard) : parse_headerless(shard);
}

void shard_close(Shard *shard) {
    free(shard->name);
    file_unmap(&shard->file);
    *shard = (Shard){0};
}

Status shard_read(const Shard *shard, int64_t start, int64_t count, int32_t *ids) {
    const unsigned char *bytes = shard->file.bytes + shard->offset + start * sizeof(Token);
    int32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        Token token;
        memcpy(&token, bytes + i * sizeof token, sizeof token); /* an .npy header may have any length */
        ids[i] = token;
        largest = ids[i] > largest ? ids[i] : largest;
    }
    for (int64_t i = 0; largest >= shard->vocab && i < count; i++)
        if (ids[i] >= shard->vocab)
            return fail("%s: id %d at token offset %lld is outside the vocabulary of %d; was it made with another "
                        "tokenizer?",
                        shard->name, ids[i], (long long)(start + i), shard->vocab);
    return OK;
}

void shard_release(const Shard *shard, int64_t start, int64_t count) {
    enum { HUGE_PAGE = 2 << 20 }; /* the most that one fault maps */
    int64_t first = (int64_t)(shard->offset + start * sizeof(Token));
    int64_t from = larger(first / HUGE_PAGE - 1, 0) * HUGE_PAGE;
    int64_t to = smaller(first + count * (int64_t)sizeof(Token) + HUGE_PAGE, (int64_t)shard->file.size);
    if (shard->file.size > HUGE_PAGE) madvise((void *)(shard->file.bytes + from), to - from, MADV_DONTNEED);
}

void shard_expect_jumps(const Shard *shard, bool jumps) {
    if (shard->file.size) madvise((void *)shard->file.bytes, shard->file.size, jumps ? MADV_RANDOM : MADV_NORMAL);
}

Status shard_write(const char *path, FILE *tokens, int64_t count) {
    const int32_t header[LLMC_HEADER_BYTES / sizeof(int32_t)] = {LLMC_SHARD, LLMC_SHARD_VERSION, (int32_t)count};
    AUTO(file_close_at) FILE *file = NULL;
    TRY(file_create(path, &file));
    fwrite(header, sizeof header, 1, file);
    Token block[1 << 15];
    for (size_t size; count && !ferror(file); count -= (int64_t)size) {
        size = fread(block, sizeof *block, smaller(count, COUNT_OF(block)), tokens);
        if (size == 0) return fail_errno("cannot read back the tokens for %s", path);
        fwrite(block, sizeof *block, size, file);
    }
    return file_finish(path, &file);
}
