/* Window w of a shard is its tokens w * seq to (w + 1) * seq inclusive. Windows are numbered across the shards. */
#include "data/loader.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

enum { FEISTEL_ROUNDS = 8, FEWEST_HALF_BITS = 3 };

struct Loader {
    Shard *shards;   /* growable, the dataset's */
    int32_t *window; /* room for seq + 1 tokens */
    int64_t *firsts; /* growable: each shard's first window */
    int64_t windows, dropped;
    int seq;
    RowOrder order;
    uint64_t stream;
};

/* Maps `index` through a permutation of 0 to count - 1 that the key picks. A Feistel network permutes all numbers of
 * some even bit width, and applying it again until the result is in range (cycle walking) keeps the map one to one.
 * Stored runs depend on every detail. */
static int64_t permute(uint64_t key, int64_t count, int64_t index) {
    int half = FEWEST_HALF_BITS;
    while ((count - 1) >> 2 * half) half++;
    uint64_t mask = (UINT64_C(1) << half) - 1, value = index;
    do {
        for (int round = 0; round < FEISTEL_ROUNDS; round++) {
            uint64_t left = value >> half, right = value & mask;
            value = right << half | ((left ^ random_bits(random_bits(key, round), right)) & mask);
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

Status loader_open(const Dataset *dataset, int seq, RowOrder order, uint64_t seed, Loader **opened) {
    AUTO(loader_close) Loader *loader = memory_zeroed(1, sizeof *loader);
    *loader = (Loader){
        .shards = dataset_shards(dataset), .seq = seq, .order = order, .stream = random_bits(seed, RANDOM_ORDER)};
    loader->window = memory_zeroed(seq + 1, sizeof *loader->window);
    int64_t longest = 0;
    EACH (shard, loader->shards) {
        int64_t targets = larger(shard->layout.count - 1, 0);
        int64_t windows = order == ROWS_WITH_TAILS || shard->needs_last_row ? divide_up(targets, seq) : targets / seq;
        arrput(loader->firsts, loader->windows);
        loader->windows += windows;
        loader->dropped += windows ? larger(targets - windows * seq, 0) : shard->layout.count;
        longest = larger(longest, shard->layout.count);
    }
    if (loader->windows == 0)
        return fail("%s: %s token%s present%s, and one row needs %s", dataset_name(dataset), text_count(longest).text,
                    longest == 1 ? "" : "s", arrlen(loader->shards) > 1 ? " in the longest shard" : "",
                    text_count(order == ROWS_WITH_TAILS ? 2 : (int64_t)seq + 1).text);
    *opened = loader;
    loader = NULL;
    return OK;
}

void loader_close(Loader **loader) {
    if (!*loader) return;
    arrfree((*loader)->firsts);
    free((*loader)->window);
    free(*loader);
    *loader = NULL;
}

int64_t loader_epoch_rows(const Loader *loader) { return loader->windows; }
int64_t loader_dropped_tokens(const Loader *loader) { return loader->dropped; }

/* Returns the last shard that starts at or before the window, which skips shards that have no windows. */
static int64_t find_shard(const Loader *loader, int64_t window) {
    int64_t low = 0, high = arrlen(loader->firsts);
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (loader->firsts[middle] <= window)
            low = middle;
        else
            high = middle;
    }
    return low;
}

Status loader_read(const Loader *loader, int64_t row, int32_t *inputs, int32_t *targets) {
    int64_t epoch = row / loader->windows, window = row % loader->windows;
    if (loader->order == ROWS_SHUFFLED) window = permute(random_bits(loader->stream, epoch), loader->windows, window);
    int64_t index = find_shard(loader, window);
    Shard *shard = &loader->shards[index];
    int64_t start = (window - loader->firsts[index]) * loader->seq;
    if (shard->needs_last_row)
        start = smaller(start, shard->layout.count - 1 - loader->seq); /* it overlaps the one before */
    int64_t count = smaller(shard->layout.count - 1 - start, loader->seq);

    TRY(shard_read(shard, start, count + 1, loader->window));
    for (int64_t i = 0; i < loader->seq; i++) {
        inputs[i] = i < count ? loader->window[i] : 0;
        targets[i] = i < count ? loader->window[i + 1] : NO_TARGET;
    }
    return OK;
}
