#include "data/provenance.h"

#include <unistr.h>

#include "base/memory.h"

bool provenance_find_tokenizer(const char *shard, Path *folder) {
    if (!path_name_matches(shard, "*.bin")) return false;
    Path real;
    if (path_entry_kind(shard) == S_IFLNK && realpath(shard, real.text)) {
        *folder = path_parent(real.text);
        if (tokenizer_in_folder(folder->text)) return true;
    }
    *folder = path_parent(shard);
    return tokenizer_in_folder(folder->text);
}

static bool is_bytes(const Tokenizer *tokenizer) { return !strcmp(tokenizer_name(tokenizer), "bytes"); }

uint64_t provenance_mark(const Tokenizer *tokenizer) {
    return is_bytes(tokenizer) || !strcmp(tokenizer_name(tokenizer), "gpt2") ? 0 : tokenizer_fingerprint(tokenizer);
}

/* Whether the first ids are the bytes of a text, which no BPE leaves unmerged for so long. */
static Status starts_with_bytes_of_text(Shard *shard, bool *is_text) {
    enum { MOST_IDS = 1024, FEWEST_IDS = 64, FEWEST_DIFFERENT = 4, END_OF_TEXT = 256, CUT_CHARACTER = 3 };
    int32_t ids[MOST_IDS];
    int64_t count = smaller(shard->layout.count, MOST_IDS);
    TRY(shard_read(shard, 0, count, ids));
    *is_text = false;
    uint8_t bytes[MOST_IDS];
    bool seen[END_OF_TEXT] = {false}, has_gap = false;
    int different = 0;
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] > END_OF_TEXT || ids[i] < '\t') return OK;
        bytes[i] = ids[i] == END_OF_TEXT ? '\n' : ids[i];
        has_gap |= bytes[i] == '\n' || bytes[i] == ' ' || bytes[i] >= 0x80;
        different += !seen[bytes[i]];
        seen[bytes[i]] = true;
    }
    if (count < FEWEST_IDS || different < FEWEST_DIFFERENT || !has_gap) return OK;
    int64_t first = 0; /* a shard may start and end inside a character */
    while (first < CUT_CHARACTER && (bytes[first] & 0xC0) == 0x80) first++;
    const uint8_t *invalid = u8_check(bytes + first, count - first);
    *is_text = !invalid || invalid >= bytes + count - CUT_CHARACTER;
    return OK;
}

static Status check_recorded(ProvenanceCheck *check, const char *shard, const Path *folder) {
    if (!strcmp(folder->text, check->passed.text)) return OK;
    AUTO(tokenizer_close) Tokenizer *recorded = NULL;
    TRY(tokenizer_open_folder(folder->text, &recorded));
    if (!tokenizer_reads_ids_of(check->tokenizer, recorded))
        return fail(
            "%s was prepared with the %s tokenizer saved in %s, whose ids differ from those of the %s tokenizer "
            "in use",
            shard, tokenizer_name(recorded), folder->text, tokenizer_name(check->tokenizer));
    check->passed = *folder;
    return OK;
}

static Status check_characters(const ProvenanceCheck *check, const char *shard) {
    if (!path_name_matches(shard, "@(train|val).bin") ||
        !path_exists(path_join(path_parent(shard).text, "meta.pkl").text))
        return OK;
    if (!check->takes_characters)
        return fail("%s has a meta.pkl beside it, so its ids are nanoGPT's characters, which no tokenizer here reads. "
                    "Give the text itself as data, with --tokenizer bytes for a new model",
                    shard);
    notice("%s has a meta.pkl beside it, so its ids are nanoGPT's characters and samples will not read as text", shard);
    return OK;
}

Status provenance_check(ProvenanceCheck *check, Shard *shard) {
    const char *in_use = tokenizer_name(check->tokenizer);
    TRY(check_characters(check, shard->name));
    Path folder;
    if (shard->layout.has_llmc_header && provenance_find_tokenizer(shard->name, &folder))
        TRY(check_recorded(check, shard->name, &folder));
    if (shard->layout.tokenizer_mark && shard->layout.tokenizer_mark != tokenizer_fingerprint(check->tokenizer))
        return fail("%s was prepared with a BPE tokenizer whose ids differ from those of the %s tokenizer in use; "
                    "--tokenizer takes the folder that it was prepared in",
                    shard->name, in_use);
    /* Bytes with added tokens have another name, but the same ids for bytes. */
    AUTO_ARRAY Token *probe = NULL;
    tokenizer_encode(check->tokenizer, " e", 2, SPECIALS_AS_TEXT, &probe);
    bool is_text = false;
    if (probe[0] != ' ' && !shard->layout.tokenizer_mark) TRY(starts_with_bytes_of_text(shard, &is_text));
    if (!is_text) return OK;
    return fail("%s was prepared with the bytes tokenizer, whose ids differ from those of the %s tokenizer in use",
                shard->name, in_use);
}
