/* Usage: checkpoint MODEL RUN. Times reading a model, saving it as a checkpoint in RUN, and verifying that. */
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoints/run.h"
#include "checkpoints/source.h"

static double started;

static void lap(const char *what, size_t bytes) {
    double seconds = clock_seconds() - started;
    printf("%-22s %10s %9s %6.2f GB/s\n", what, text_bytes(bytes).text, text_duration(seconds).text,
           (double)bytes / seconds / 1e9);
    started = clock_seconds();
}

/* What the disk can do: as many bytes as a checkpoint has, with no checks and no hash. */
static Status write_plainly(const char *path, const float *weights, size_t bytes) {
    FILE *file;
    TRY(file_create(path, &file));
    for (int i = 0; i <= MOMENTS; i++) fwrite(weights, 1, bytes, file);
    return file_finish(path, &file);
}

static Status measure(const char *model, const char *run) {
    AUTO(source_close) Source *source = NULL;
    AUTO(tokenizer_close) Tokenizer *tokenizer = NULL;
    TRY(source_open(model, &source));
    TRY(source_open_tokenizer(source_tokenizer_folder(source) ? source_tokenizer_folder(source) : "bytes", &tokenizer));
    AUTO(params_close) Params params = params_open(source_config(source));
    size_t bytes = params.learned * sizeof(float), all_bytes = (1 + MOMENTS) * bytes;
    float *weights;
    TRY(memory_map(params.elements * sizeof *weights, (void **)&weights));
    memset(weights, 0, bytes); /* page faults are no part of reading */

    started = clock_seconds();
    EACH (param, params.list) TRY(source_read(source, param, weights + param->offset));
    lap("read the weights", bytes);

    json_auto_t *trainer = json_object();
    TRY(run_save(run, &(Snapshot){1, source_config(source), &params, tokenizer, weights, {weights, weights}, trainer},
                 0));
    lap("save a checkpoint", all_bytes);

    AUTO(checkpoint_close) Checkpoint checkpoint = {0};
    TRY(run_find_checkpoint(run, &checkpoint));
    lap("verify it", all_bytes);

    Path plain = path_join(run, "plain");
    TRY(write_plainly(plain.text, weights, bytes));
    lap("plain write and sync", all_bytes);
    unlink(plain.text);
    return OK;
}

int main(int count, char **arguments) {
    Status status = count == 3 && !path_exists(arguments[2]) ? measure(arguments[1], arguments[2])
                                                             : fail_usage("usage: checkpoint MODEL NEW_FOLDER");
    if (status != OK) fprintf(stderr, "%s\n", status_message());
    return status;
}
