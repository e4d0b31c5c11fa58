#include "eval/hellaswag.h"

#include "base/memory.h"
#include "base/progress.h"
#include "base/stop.h"
#include "eval/loss.h"
#include "model/plan_cache.h"

enum { SHORTEST_ROW = 32, SCORED_MULTIPLE = 16 };

typedef struct {
    int index;  /* item x HELLASWAG_ENDINGS + ending */
    int length; /* of the inputs: the context and the ending, less its last token */
} Row;

typedef struct {
    Request request;
    int first, count; /* of the sorted rows */
} MicroBatch;

struct Hellaswag {
    HellaswagItem *items;
    int seq;
    Row *rows;
    MicroBatch *micro_batches;
    PlanCache plans;
};

static int longest_first(const void *left, const void *right) {
    const Row *a = left, *b = right;
    return a->length != b->length ? b->length - a->length : a->index - b->index;
}

static const Token *ending_of(const Hellaswag *benchmark, int index) {
    return benchmark->items[index / HELLASWAG_ENDINGS].endings[index % HELLASWAG_ENDINGS];
}

Status hellaswag_load(const char *path, const Tokenizer *tokenizer, Model *model, int seq, Hellaswag **handle) {
    Hellaswag *benchmark = memory_zeroed(1, sizeof *benchmark);
    *handle = benchmark;
    benchmark->seq = seq;
    benchmark->plans.model = model;
    TRY(hellaswag_open(path, tokenizer, model->config.vocab, &benchmark->items));
    int cut = 0;
    for (int index = 0; index < arrlen(benchmark->items) * HELLASWAG_ENDINGS; index++) {
        int64_t ending = arrlen(ending_of(benchmark, index));
        int64_t length = arrlen(benchmark->items[index / HELLASWAG_ENDINGS].context) + ending - 1;
        if (ending > seq)
            return fail("%s, item %d: an ending of %d tokens does not fit in rows of %d", path,
                        index / HELLASWAG_ENDINGS + 1, (int)ending, seq);
        cut += length > seq;
        arrput(benchmark->rows, ((Row){index, (int)smaller(length, seq)}));
    }
    if (cut)
        notice("%s: %d endings are scored without the start of their context, since rows hold %d tokens", path, cut,
               seq);
    if (benchmark->rows) qsort(benchmark->rows, arrlen(benchmark->rows), sizeof(Row), longest_first);
    return OK;
}

void hellaswag_unload(Hellaswag **handle) {
    Hellaswag *benchmark = *handle;
    if (!benchmark) return;
    plan_cache_close(&benchmark->plans);
    hellaswag_close(&benchmark->items);
    arrfree(benchmark->rows);
    arrfree(benchmark->micro_batches);
    free(benchmark);
    *handle = NULL;
}

static int bucket_of(const Hellaswag *benchmark, int row) {
    return plan_bucket(larger(benchmark->rows[row].length, SHORTEST_ROW), benchmark->seq);
}

static int count_targets(const Hellaswag *benchmark, int first, int count) {
    int targets = 0;
    for (int i = first; i < first + count; i++) targets += (int)arrlen(ending_of(benchmark, benchmark->rows[i].index));
    return targets;
}

/* Adds micro-batches from row `next` on, until the rows' length bucket changes. Returns the shape that they share. */
static Request add_micro_batches(Hellaswag *benchmark, int *next, int64_t tokens) {
    int total = (int)arrlen(benchmark->rows);
    int seq = bucket_of(benchmark, *next);
    int known = (int)arrlen(benchmark->micro_batches);
    Request request = {.rows = (int)smaller(tokens / seq, total - *next), .seq = seq, .losses = true};
    for (; *next < total && bucket_of(benchmark, *next) == seq; *next += request.rows) {
        MicroBatch micro_batch = {.first = *next, .count = (int)smaller(request.rows, total - *next)};
        int targets = count_targets(benchmark, micro_batch.first, micro_batch.count);
        request.scored = (int)larger(request.scored, round_up(targets, SCORED_MULTIPLE));
        arrput(benchmark->micro_batches, micro_batch);
    }
    for (int i = known; i < arrlen(benchmark->micro_batches); i++) benchmark->micro_batches[i].request = request;
    return request;
}

/* Each length bucket gets one shape, so that there are few plans to compile. */
Status hellaswag_plan(Hellaswag *benchmark, int rows) {
    arrfree(benchmark->micro_batches);
    for (int next = 0; next < arrlen(benchmark->rows);) {
        Request shape = add_micro_batches(benchmark, &next, (int64_t)rows * benchmark->seq);
        TRY(plan_cache_reserve(&benchmark->plans, &shape));
    }
    return OK;
}

Status hellaswag_bind(Hellaswag *benchmark) {
    const Plan *plan;
    EACH (micro_batch, benchmark->micro_batches) TRY(plan_cache_get(&benchmark->plans, &micro_batch->request, &plan));
    return OK;
}

/* Writes a row's inputs at `start`, and appends its targets and their places at index *scored. Only the ending's
 * tokens are targets; the context's last token predicts the first of them. */
static void fill_row(const Hellaswag *benchmark, Row row, int32_t start, Batch *batch, int32_t *places, int *scored) {
    const Token *context = benchmark->items[row.index / HELLASWAG_ENDINGS].context;
    const Token *ending = ending_of(benchmark, row.index);
    int64_t ending_at = row.length + 1 - arrlen(ending);
    for (int32_t i = 0; i < row.length; i++) {
        batch->inputs[start + i] = i < ending_at ? context[arrlen(context) - ending_at + i] : ending[i - ending_at];
        if (i + 1 < ending_at) continue;
        places[*scored] = start + i;
        batch->targets[*scored] = ending[i + 1 - ending_at];
        ++*scored;
    }
}

static Status score_micro_batch(Hellaswag *benchmark, const MicroBatch *micro_batch, double *sums) {
    const Plan *plan;
    TRY(plan_cache_get(&benchmark->plans, &micro_batch->request, &plan));
    int seq = micro_batch->request.seq, scored = 0;
    const Row *rows = benchmark->rows + micro_batch->first;
    AUTO(batch_close) Batch batch = batch_open(larger(plan->tokens.rows, plan->places.rows));
    AUTO_FREE int32_t *places = memory_zeroed(plan->places.rows, sizeof *places);
    for (int64_t i = 0; i < plan->places.rows; i++) batch.targets[i] = NO_TARGET;
    for (int i = 0; i < micro_batch->count; i++) fill_row(benchmark, rows[i], i * seq, &batch, places, &scored);
    TRY(model_write(benchmark->plans.model, plan, plan->places, places));
    TRY(model_losses(benchmark->plans.model, plan, batch.inputs, batch.targets, batch.losses));
    for (int i = 0; i < scored; i++) {
        if (!isfinite(batch.losses[i])) return fail("cannot score HellaSwag: the model's logits are not finite");
        sums[rows[places[i] / seq].index] += batch.losses[i];
    }
    return OK;
}

/* Returns the fraction of items whose right ending has the lowest loss, either summed or averaged over its tokens.
 * A tie goes to the first ending. */
static double accuracy(const Hellaswag *benchmark, const double *sums, bool per_token) {
    int right = 0;
    EACH (item, benchmark->items) {
        int best = 0;
        double lowest = INFINITY;
        for (int ending = 0; ending < HELLASWAG_ENDINGS; ending++) {
            double loss = *sums++ / (per_token ? (double)arrlen(item->endings[ending]) : 1);
            if (loss < lowest) {
                best = ending;
                lowest = loss;
            }
        }
        right += best == item->label;
    }
    return right / (double)arrlen(benchmark->items);
}

Status hellaswag_score(Hellaswag *benchmark, json_t **record) {
    AUTO_FREE double *sums = memory_zeroed(arrlen(benchmark->rows), sizeof *sums);
    int64_t count = arrlen(benchmark->micro_batches);
    for (int64_t i = 0; i < count; i++) {
        TRY(stop_check());
        progress_show((double)i / (double)count, "HellaSwag");
        if (i % ranks()->count == ranks()->rank) TRY(score_micro_batch(benchmark, &benchmark->micro_batches[i], sums));
    }
    ranks_all_reduce(sums, arrlen(benchmark->rows), ALL_REDUCE_SUM_DOUBLES);
    *record = json_pack("{ss sf sf sI}", "event", "hellaswag", "acc", accuracy(benchmark, sums, false), "acc_norm",
                        accuracy(benchmark, sums, true), "examples", (json_int_t)arrlen(benchmark->items));
    return OK;
}
