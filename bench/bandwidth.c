/* How near one row of cached decoding comes to the memory's limit, for GPT-2 124M on the CPU. The limit is the fastest
 * plain sum over the same weights. A virtual machine's bandwidth changes by the second, so the two take turns. */
#include <omp.h>

#include "base/clock.h"
#include "base/memory.h"
#include "model/cpu/kernels.h"
#include "report/records.h"
#include "train/bench.h"

enum { TURNS = 21, TOKENS = 8, MOST_STREAMS = 8 };

/* Reads `streams` runs side by side. */
VECTORISED float sum_in_streams(const float *values, int64_t count, int streams) {
    float lanes[LANES] = {0};
    int64_t run = count / streams / LANES * LANES;
    for (int64_t at = 0; at < run; at += LANES)
        for (int stream = 0; stream < streams; stream++)
            EACH_LANE (i, LANES) lanes[i] += values[stream * run + at + i];
    return fold_sum(lanes);
}

static double seconds_to_read(const Model *model, int streams) {
    const float *weights = model->spaces[SPACE_WEIGHTS];
    int64_t share = model->params.elements / omp_get_max_threads() / LANES * LANES;
    double start = clock_seconds();
#pragma omp parallel
    for (int token = 0; token < TOKENS; token++) {
        volatile float sum = sum_in_streams(weights + omp_get_thread_num() * share, share, streams);
        (void)sum;
    }
    return (clock_seconds() - start) / TOKENS;
}

typedef struct {
    double token, limit; /* seconds */
} Turn;

static int by_ratio(const void *first, const void *second) {
    const Turn *a = first, *b = second;
    return (a->limit * b->token > b->limit * a->token) - (a->limit * b->token < b->limit * a->token);
}

/* A round's first token also pays for the prompt, so the clock starts after it. */
static Status note_time(void *times) {
    arrput(*(double **)times, clock_seconds());
    return OK;
}

static Status take_turn(Bench *bench, Turn *turn) {
    AUTO_ARRAY double *times = NULL;
    Padding padding;
    TRY(sampler_run(bench->sampler, 1, note_time, &times, &padding));
    *turn = (Turn){times ? (arrlast(times) - times[0]) / TOKENS : NAN, INFINITY};
    for (int streams = 1; streams <= MOST_STREAMS; streams *= 2)
        turn->limit = fmin(turn->limit, seconds_to_read(&bench->model, streams));
    return OK;
}

int main(void) {
    Settings settings = {.preset = PRESET_GPT2,
                         .sampling = {.kind = SAMPLER_CACHED, .samples = 1, .max_new_tokens = 1 + TOKENS},
                         .machine.device = DEVICE_CPU};
    settings.sampling.choice = (Choice){.temperature = 1, .top_k = 50, .top_p = 1, .repetition_penalty = 1};
    AUTO(bench_close) Bench bench;
    Turn turns[TURNS];
    Status status = bench_open(&bench, &settings, 50257, false);
    for (int i = 0; i < TURNS && status == OK; i++) status = take_turn(&bench, &turns[i]);
    if (status != OK) return fprintf(stderr, "%s\n", status_message()), status;
    qsort(turns, TURNS, sizeof *turns, by_ratio);
    json_auto_t *median =
        json_pack("{sf sf}", "ms", 1e3 * turns[TURNS / 2].token, "limit_ms", 1e3 * turns[TURNS / 2].limit);
    record_print(median, stdout);
    return 0;
}
