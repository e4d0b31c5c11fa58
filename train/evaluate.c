#include "train/evaluate.h"

#include "base/memory.h"
#include "base/progress.h"
#include "base/text.h"
#include "train/records.h"
#include "train/stop.h"

Batch batch_open(int64_t tokens) {
    return (Batch){memory_zeroed(tokens, sizeof(int32_t)), memory_zeroed(tokens, sizeof(int32_t)),
                   memory_zeroed(tokens, sizeof(float))};
}

void batch_close(Batch *batch) {
    free(batch->inputs);
    free(batch->targets);
    free(batch->losses);
}

Status batch_read(Batch *batch, const Plan *plan, const Loader *loader, int64_t *row) {
    for (int64_t at = 0; at < plan->tokens.rows; at += plan->request.seq)
        TRY(loader_read(loader, (*row)++, batch->inputs + at, batch->targets + at));
    return OK;
}

Status evaluate_loss(Model *model, const Plan *plan, const Loader *loader, int64_t most_tokens, json_t **record) {
    int64_t seq = plan->request.seq, size = plan->tokens.rows, rows = loader_epoch_rows(loader), row = 0, tokens = 0;
    int64_t wanted = most_tokens ? smaller(most_tokens, rows * seq) : rows * seq;
    AUTO(batch_close) Batch batch = batch_open(size);
    double sum = 0;
    for (int64_t pass = 0; row < rows && tokens < wanted; pass++) {
        TRY(stop_check());
        progress_show((double)tokens / (double)wanted, "validating");
        for (int64_t at = 0; at < size; at += seq) {
            bool has_row = row < rows && tokens < wanted;
            if (has_row) TRY(loader_read(loader, row++, batch.inputs + at, batch.targets + at));
            for (int32_t *target = batch.targets + at; target < batch.targets + at + seq; target++) {
                if (!has_row || tokens == wanted) *target = NO_TARGET;
                tokens += *target != NO_TARGET;
            }
        }
        if (pass % ranks()->count != ranks()->rank) continue;
        TRY(model_losses(model, plan, batch.inputs, batch.targets, batch.losses));
        for (int64_t i = 0; i < size; i++) sum += batch.losses[i];
    }
    ranks_combine(&sum, 1, SUM_OF_DOUBLES);
    double loss = sum / (double)tokens;
    *record = json_pack("{ss so so sI}", "event", "val", "loss", record_number(loss), "perplexity",
                        record_number(exp(loss)), "tokens", (json_int_t)tokens);
    return OK;
}

static double field(const json_t *record, const char *name) {
    const json_t *value = json_object_get(record, name);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

char *evaluation_words(const json_t *record) {
    if (json_object_get(record, "acc"))
        return memory_format("HellaSwag acc %.4f, acc_norm %.4f, on %s examples", field(record, "acc"),
                             field(record, "acc_norm"), text_count((int64_t)field(record, "examples")).text);
    return memory_format("loss %.4f, perplexity %.2f, on %s tokens", field(record, "loss"), field(record, "perplexity"),
                         text_count((int64_t)field(record, "tokens")).text);
}
