/* One thread reads the next batch of passages while the others tokenize the current one. */
#include "data/readers/documents.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/progress.h"
#include "base/text.h"

enum { BATCH_BYTES = 8 << 20, BATCH_JOBS = 4096 };

typedef struct {
    const Documents *documents;
    int64_t file;
    Passage passage;
    bool found_records;
    Token *tokens; /* growable */
    char *error;   /* kept so that the earliest error in the files is reported, whichever thread met it */
} Job;

typedef struct {
    const Documents *documents;
    Reader *reader; /* of file `index`, or NULL between files */
    int64_t index;
    int64_t finished_bytes, total_bytes; /* of the files as stored; the total is 0 where a pipe hides it */
    int64_t tokens;
} Cursor;

static void cursor_close(Cursor *cursor) {
    reader_close(&cursor->reader);
    progress_clear();
}

static void batch_close(Job **batch) {
    EACH (job, *batch) {
        passage_close(&job->passage);
        arrfree(job->tokens);
        free(job->error);
    }
    arrfree(*batch);
}

static int64_t stored_bytes(const Documents *documents) {
    int64_t total = 0;
    for (int64_t i = 0; i < documents->file_count; i++) {
        struct stat about;
        const char *path = documents->files[i];
        if ((strcmp(path, "-") != 0 ? stat(path, &about) : fstat(STDIN_FILENO, &about)) || !S_ISREG(about.st_mode))
            return 0;
        total += about.st_size;
    }
    return total;
}

/* Leaves the passage empty after the last file. */
static Status next_passage(Cursor *cursor, Passage *passage) {
    const Documents *documents = cursor->documents;
    for (; cursor->index < documents->file_count; cursor->index++) {
        if (!cursor->reader)
            TRY(reader_open(documents->files[cursor->index], documents->mode, documents->field, documents->tokenizer,
                            &cursor->reader));
        TRY(reader_next(cursor->reader, passage));
        if (passage->text) break;
        cursor->finished_bytes += reader_offset(cursor->reader);
        reader_close(&cursor->reader);
    }
    return OK;
}

static Job *read_batch(Cursor *cursor) {
    Job *batch = NULL;
    for (int64_t bytes = 0; bytes < BATCH_BYTES && arrlen(batch) < BATCH_JOBS;) {
        Job job = {.documents = cursor->documents};
        if (next_passage(cursor, &job.passage)) {
            job.error = memory_format("%s", status_message());
            reader_close(&cursor->reader);
            cursor->index = cursor->documents->file_count;
        }
        if (!job.passage.text && !job.error) break;
        job.file = cursor->index;
        bytes += arrlen(job.passage.text);
        arrput(batch, job);
    }
    return batch;
}

static Specials specials_of(ReadMode mode) {
    if (mode == READ_EXACT) return SPECIALS_AS_IDS;
    return mode == READ_FORMAT_1 ? SPECIALS_AS_TEXT : SPECIALS_BUT_END_OF_TEXT;
}

/* A prompt starts with the tokenizer's bos token, so training must show it at the start of each document too. */
static void start_document(const Documents *documents, Token **tokens) {
    Token end_of_text = tokenizer_end_of_text(documents->tokenizer);
    arrput(*tokens, end_of_text);
    EACH (token, tokenizer_opening(documents->tokenizer))
        if (*token != end_of_text && documents->mode != READ_FORMAT_1) arrput(*tokens, *token);
}

static void encode_piece(void *context, Piece piece) {
    Job *job = context;
    const Documents *documents = job->documents;
    job->found_records |= piece.is_field;
    if (piece.starts_document && documents->mode != READ_EXACT) start_document(documents, &job->tokens);
    tokenizer_encode(documents->tokenizer, piece.text.start, excerpt_size(piece.text), specials_of(documents->mode),
                     &job->tokens);
}

static Status encode_passage(Job *job) {
    const Passage *passage = &job->passage;
    if (job->documents->mode != READ_EXACT) TRY(bookmark_check(&passage->start, passage_text(passage)));
    return passage_visit_documents(passage, encode_piece, job);
}

static Status deliver_batch(Cursor *cursor, const Job *batch, TokenSink *sink, void *context) {
    EACH (job, batch) {
        if (job->error) return fail("%s", job->error);
        if (job->tokens) TRY(sink(context, job->file, job->tokens, arrlen(job->tokens)));
        if (job->found_records && cursor->documents->found_records) *cursor->documents->found_records = true;
        cursor->tokens += arrlen(job->tokens);
    }
    if (cursor->documents->quiet) return OK;
    int64_t done = cursor->finished_bytes + (cursor->reader ? reader_offset(cursor->reader) : 0);
    AUTO_FREE char *label = memory_format("tokenizing: %s tokens", text_count(cursor->tokens).text);
    progress_show(cursor->total_bytes ? (double)done / (double)cursor->total_bytes : -1, label);
    return OK;
}

Status documents_encode(const Documents *documents, TokenSink *sink, void *context) {
    AUTO(cursor_close) Cursor cursor = {.documents = documents, .total_bytes = stored_bytes(documents)};
    json_object_seed(0); /* Jansson asks for this before threads make objects */
    AUTO(batch_close) Job *next = read_batch(&cursor);
    while (next) {
        AUTO(batch_close) Job *batch = next;
#pragma omp parallel if (arrlen(batch) > 1)
        {
#pragma omp single nowait
            next = read_batch(&cursor);
#pragma omp for schedule(dynamic)
            for (int64_t i = 0; i < arrlen(batch); i++)
                if (!batch[i].error && encode_passage(&batch[i]))
                    batch[i].error = memory_format("%s", status_message());
        }
        TRY(deliver_batch(&cursor, batch, sink, context));
    }
    return OK;
}
