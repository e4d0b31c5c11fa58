#include "data/tokenizer/added_tokens.h"

#include <unictype.h>
#include <unistr.h>

#include "base/memory.h"

static int32_t child_of(const AddedTokens *added, int32_t node, uint8_t byte) {
    int32_t child = added->nodes[node].child;
    while (child && added->nodes[child].byte != byte) child = added->nodes[child].sibling;
    return child;
}

static int32_t add_node(AddedTokens *added, uint8_t byte, int32_t sibling) {
    arrput(added->nodes, ((TrieNode){.sibling = sibling, .id = -1, .byte = byte}));
    return (int32_t)arrlen(added->nodes) - 1;
}

static void add_name(AddedTokens *added, Trie *trie, const uint8_t *name, int id) {
    if (!trie->roots[*name]) {
        trie->roots[*name] = add_node(added, *name, 0);
        trie->root_count++;
        trie->last_root = *name;
    }
    int32_t node = trie->roots[*name];
    while (*++name) {
        int32_t child = child_of(added, node, *name);
        if (!child) {
            child = add_node(added, *name, added->nodes[node].child);
            added->nodes[node].child = child;
        }
        node = child;
    }
    added->nodes[node].id = id;
}

AddedTokens added_tokens_open(const Vocabulary *vocabulary) {
    AddedTokens added = {.vocabulary = vocabulary};
    add_node(&added, 0, 0); /* so that no real node has index 0 */
    EACH (entry, vocabulary->entries) {
        if (!entry->added) continue;
        Trie *trie = &added.tries[entry->normalized ? ADDED_NORMALIZED : ADDED_VERBATIM];
        add_name(&added, trie, (const uint8_t *)entry->name, (int)(entry - vocabulary->entries));
        added.longest = larger(added.longest, strlen(entry->name));
        added.looks_around |= entry->lstrip || entry->rstrip || entry->single_word;
    }
    return added;
}

void added_tokens_close(AddedTokens *added) { arrfree(added->nodes); }

typedef struct {
    int id;             /* of the longest name found, or -1 */
    const uint8_t *end; /* of that name */
    bool may_grow;      /* the text ends inside a longer name */
} Walk;

/* Follows the names that start at `at`, which is before `end`. */
static Walk walk_from(const AddedTokens *added, const Trie *trie, const uint8_t *at, const uint8_t *end) {
    Walk walk = {.id = -1};
    for (int32_t node = trie->roots[*at++]; node; node = child_of(added, node, *at++)) {
        if (added->nodes[node].id >= 0) walk = (Walk){.id = added->nodes[node].id, .end = at};
        if (at < end) continue;
        walk.may_grow = added->nodes[node].child != 0;
        break;
    }
    return walk;
}

/* Whether a name that starts at `at` lies across the cut, or touches it and depends on the other side. */
static bool minds_cut(const AddedTokens *added, Walk walk, const uint8_t *at, const uint8_t *cut) {
    if (at == cut) return added->looks_around && (walk.may_grow || walk.id >= 0);
    if (walk.may_grow || walk.id < 0) return walk.may_grow;
    const VocabularyEntry *entry = &added->vocabulary->entries[walk.id];
    return walk.end > cut || (walk.end == cut && (entry->rstrip || entry->single_word));
}

bool added_tokens_allow_cut(const AddedTokens *added, const uint8_t *start, const uint8_t *cut, const uint8_t *end) {
    for (const uint8_t *at = cut - smaller(added->longest, cut - start); at <= cut && at < end; at++)
        for (const Trie *trie = added->tries; trie < added->tries + ADDED_PASSES; trie++)
            if (minds_cut(added, walk_from(added, trie, at, end), at, cut)) return false;
    return true;
}

/* What \w matches in the tokenizers library. */
static bool is_word_character(ucs4_t c) {
    uint32_t categories = UC_CATEGORY_MASK_M | UC_CATEGORY_MASK_Nd | UC_CATEGORY_MASK_Pc;
    return uc_is_property_alphabetic(c) || uc_is_general_category_withtable(c, categories) ||
           uc_is_property_join_control(c);
}

/* Each steps over one character if it passes the test, and else returns NULL. */
static const uint8_t *step_back(const uint8_t *at, const uint8_t *start, bool (*test)(ucs4_t)) {
    ucs4_t c;
    const uint8_t *before = at > start ? u8_prev(&c, at, start) : NULL;
    return before && test(c) ? before : NULL;
}

static const uint8_t *step_on(const uint8_t *at, const uint8_t *end, bool (*test)(ucs4_t)) {
    ucs4_t c;
    int size = at < end ? u8_mbtoucr(&c, at, end - at) : 0;
    return size > 0 && test(c) ? at + size : NULL;
}

static bool stays_text(const AddedSearch *search, AddedMatch match) {
    const Vocabulary *vocabulary = search->added->vocabulary;
    const VocabularyEntry *entry = &vocabulary->entries[match.id];
    if (entry->special && search->specials == SPECIALS_AS_TEXT) return true;
    bool separates = match.id == vocabulary->end_of_text || !strcmp(entry->name, END_OF_TEXT);
    if (separates && search->specials == SPECIALS_BUT_END_OF_TEXT) return true;
    return entry->single_word && (step_back(match.start, search->start, is_word_character) ||
                                  step_on(match.end, search->end, is_word_character));
}

static AddedMatch with_stripped_space(const AddedSearch *search, AddedMatch match) {
    const VocabularyEntry *entry = &search->added->vocabulary->entries[match.id];
    const uint8_t *further;
    if (entry->lstrip && match.start < search->taken) match.start = search->taken;
    while (entry->lstrip && (further = step_back(match.start, search->taken, uc_is_property_white_space)))
        match.start = further;
    while (entry->rstrip && (further = step_on(match.end, search->end, uc_is_property_white_space)))
        match.end = further;
    return match;
}

/* The next byte that starts a name, or NULL. GPT-2 has one such byte, which memchr finds at almost no cost. */
static const uint8_t *find_root(const Trie *trie, const uint8_t *at, const uint8_t *end) {
    if (at >= end || trie->root_count == 0) return NULL;
    if (trie->root_count == 1) return memchr(at, trie->last_root, end - at);
    for (; at < end; at++)
        if (trie->roots[*at]) return at;
    return NULL;
}

AddedSearch added_search(const AddedTokens *added, AddedPass pass, Specials specials, const uint8_t *start,
                         const uint8_t *end) {
    return (AddedSearch){.added = added,
                         .trie = &added->tries[pass],
                         .specials = specials,
                         .start = start,
                         .end = end,
                         .next = start,
                         .taken = start};
}

bool added_search_next(AddedSearch *search, AddedMatch *match) {
    for (const uint8_t *at; (at = find_root(search->trie, search->next, search->end));) {
        Walk walk = walk_from(search->added, search->trie, at, search->end);
        /* A name that stays text is passed over whole, so no other is found inside it. */
        search->next = walk.id < 0 ? at + 1 : walk.end;
        if (walk.id < 0) continue;
        *match = (AddedMatch){.id = (Token)walk.id, .start = at, .end = walk.end};
        if (stays_text(search, *match)) continue;
        *match = with_stripped_space(search, *match);
        if (match->start >= match->end) continue; /* white space that the last token has stripped */
        search->taken = match->end;
        return true;
    }
    return false;
}
