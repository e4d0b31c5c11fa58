#include "train/hellaswag.h"

#include "base/memory.h"
#include "base/progress.h"
#include "model/plan_cache.h"
#include "train/evaluate.h"
#include "train/stop.h"

enum { SHORTEST_ROW = 32 };

typedef struct {
    int index;  /* item x HELLASWAG_ENDINGS + ending */
    int length; /* of the inputs: the context and the ending, less its last token */
} Row;

typedef struct {
    Request request;
    int first, count; /* of the sorted rows */
} Pass;

struct Hellaswag {
    HellaswagItem *items;
    int seq;
    Row *rows;
    Pass *passes;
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
    Hellaswag *benchmark = *handle = memory_zeroed(1, sizeof *benchmark);
    benchmark->seq = seq, benchmark->plans.model = model;
    TRY(hellaswag_open(path, tokenizer, model->config.vocab, &benchmark->items));
    int cut = 0;
    for (int index = 0; index < arrlen(benchmark->items) * HELLASWAG_ENDINGS; index++) {
        int64_t ending = arrlen(ending_of(benchmark, index)),
                length = arrlen(benchmark->items[index / HELLASWAG_ENDINGS].context) + ending - 1;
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
    arrfree(benchmark->passes);
    free(benchmark);
    *handle = NULL;
}

Status hellaswag_plan(Hellaswag *benchmark, int rows) {
    int total = (int)arrlen(benchmark->rows);
    Request request = {0};
    arrfree(benchmark->passes);
    for (int first = 0; first < total; first += request.rows) {
        int seq = plan_bucket(larger(benchmark->rows[first].length, SHORTEST_ROW), benchmark->seq);
        if (seq != request.seq) { /* one shape for each length, so that there are few to compile */
            request = (Request){(int)smaller((int64_t)rows * benchmark->seq / seq, total - first), seq, .losses = true};
            TRY(plan_cache_reserve(&benchmark->plans, &request));
        }
        arrput(benchmark->passes, ((Pass){request, first, (int)smaller(request.rows, total - first)}));
    }
    return OK;
}

Status hellaswag_bind(Hellaswag *benchmark) {
    const Plan *plan;
    EACH (pass, benchmark->passes) TRY(plan_cache_get(&benchmark->plans, &pass->request, &plan));
    return OK;
}

/* Only the ending's tokens are targets. The first is predicted from the context's last token. */
static void fill_row(const Hellaswag *benchmark, Row row, int32_t *inputs, int32_t *targets) {
    const Token *context = benchmark->items[row.index / HELLASWAG_ENDINGS].context,
                *ending = ending_of(benchmark, row.index);
    int64_t ending_at = row.length + 1 - arrlen(ending);
    for (int64_t i = 0; i < row.length; i++) {
        inputs[i] = i < ending_at ? context[arrlen(context) - ending_at + i] : ending[i - ending_at];
        if (i + 1 >= ending_at) targets[i] = ending[i + 1 - ending_at];
    }
}

static Status score_pass(Hellaswag *benchmark, const Pass *pass, double *sums) {
    const Plan *plan;
    TRY(plan_cache_get(&benchmark->plans, &pass->request, &plan));
    int64_t seq = pass->request.seq;
    const Row *rows = benchmark->rows + pass->first;
    AUTO(batch_close) Batch batch = batch_open(plan->tokens.rows);
    for (int64_t i = 0; i < plan->tokens.rows; i++) batch.targets[i] = NO_TARGET;
    for (int i = 0; i < pass->count; i++) fill_row(benchmark, rows[i], batch.inputs + i * seq, batch.targets + i * seq);
    TRY(model_losses(benchmark->plans.model, plan, batch.inputs, batch.targets, batch.losses));
    for (int64_t i = 0; i < pass->count * seq; i++) {
        if (!isfinite(batch.losses[i])) return fail("cannot score HellaSwag: the model's logits are not finite");
        sums[rows[i / seq].index] += batch.losses[i];
    }
    return OK;
}

/* The share of items whose label has the lowest loss, summed or for each token. A tie goes to the first ending. */
static double accuracy(const Hellaswag *benchmark, const double *sums, bool per_token) {
    int right = 0;
    EACH (item, benchmark->items) {
        int best = 0;
        double lowest = INFINITY;
        for (int ending = 0; ending < HELLASWAG_ENDINGS; ending++) {
            double loss = *sums++ / (per_token ? (double)arrlen(item->endings[ending]) : 1);
            if (loss < lowest) best = ending, lowest = loss;
        }
        right += best == item->label;
    }
    return right / (double)arrlen(benchmark->items);
}

Status hellaswag_score(Hellaswag *benchmark, json_t **record) {
    AUTO_FREE double *sums = memory_zeroed(arrlen(benchmark->rows), sizeof *sums);
    EACH (pass, benchmark->passes) {
        TRY(stop_check());
        progress_show((double)(pass - benchmark->passes) / (double)arrlen(benchmark->passes), "HellaSwag");
        if ((pass - benchmark->passes) % ranks()->count == ranks()->rank) TRY(score_pass(benchmark, pass, sums));
    }
    ranks_combine(sums, arrlen(benchmark->rows), SUM_OF_DOUBLES);
    *record = json_pack("{ss sf sf sI}", "event", "hellaswag", "acc", accuracy(benchmark, sums, false), "acc_norm",
                        accuracy(benchmark, sums, true), "examples", (json_int_t)arrlen(benchmark->items));
    return OK;
}
