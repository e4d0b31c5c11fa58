#include "train/journal.h"

#include <stdarg.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/progress.h"
#include "base/ranks.h"
#include "base/text.h"
#include "train/records.h"

static void write_line(FILE *to, const char *prefix, const char *line) {
    if (!ranks_is_first()) return;
    fprintf(to, "%s%s\n", prefix, line);
    fflush(to);
}

static void take_notice(void *context, const char *line) {
    Journal *journal = context;
    progress_clear();
    write_line(stderr, "ingot: ", line);
    if (journal->log || !ranks_is_first())
        write_line(journal->log, "ingot: ", line);
    else
        arrput(journal->early, memory_format("%s", line));
}

void journal_start(Journal *journal) {
    *journal = (Journal){.resumed = json_object()};
    notice_listen(take_notice, journal);
}

/* Walks back over the lines, since steps only grow. A kill may have torn the last one. */
static Status drop_records_after(Journal *journal, int64_t step) {
    AUTO(file_unmap) Mapping file = {0};
    TRY(file_map(journal->metrics_path.text, &file));
    const char *bytes = (const char *)file.bytes;
    size_t keep = 0;
    for (const char *end = memrchr(bytes, '\n', file.size), *before; end; end = before) {
        before = memrchr(bytes, '\n', end - bytes);
        const char *start = before ? before + 1 : bytes, *event;
        json_auto_t *record = json_loadb(start, end - start, JSON_ALLOW_NUL, NULL);
        json_int_t its_step;
        if (json_unpack(record, "{ss sI}", "event", &event, "step", &its_step) || its_step > step) continue;
        if (!keep && !strcmp(event, "sample")) continue; /* a round that lacks its padding record is drawn again */
        keep = larger(keep, end + 1 - bytes);
        if (its_step < step) break;
        json_object_set_new(journal->resumed, event, json_true());
    }
    return truncate(journal->metrics_path.text, (off_t)keep) ? fail_errno("cannot write %s", journal->metrics_path.text)
                                                             : OK;
}

static Status open_to_append(const char *path, FILE **file) {
    *file = fopen(path, "ae");
    return *file ? OK : fail_errno("cannot write %s", path);
}

Status journal_open(Journal *journal, const char *run, int64_t step) {
    journal->log_path = path_join(run, "train.log");
    journal->metrics_path = path_join(run, METRICS_FILE);
    TRY(open_to_append(journal->log_path.text, &journal->log));
    EACH (line, journal->early) write_line(journal->log, "ingot: ", *line);
    TRY(open_to_append(journal->metrics_path.text, &journal->metrics));
    TRY(drop_records_after(journal, step));
    return tensorboard_open(run, step + 1, &journal->board);
}

void journal_close(Journal *journal) {
    notice_listen(NULL, NULL);
    if (journal->board) tensorboard_close(&journal->board);
    file_close_at(&journal->log);
    file_close_at(&journal->metrics);
    memory_free_strings_at(&journal->early);
    json_decref(journal->resumed);
}

void journal_say(Journal *journal, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) return;
    AUTO_FREE char *line = text_printable(text, length);
    free(text);
    progress_clear();
    write_line(stdout, "", line);
    clearerr(stdout); /* a run outlives its console, and the log has the line */
    write_line(journal->log, "", line);
}

Status journal_record(Journal *journal, int64_t step, json_t *record) {
    json_auto_t *stamped = json_pack("{sO sI}", "event", json_object_get(record, "event"), "step", (json_int_t)step);
    json_object_update_new(stamped, record);
    if (!ranks_is_first()) return OK;
    record_print(stamped, journal->metrics);
    if (fflush(journal->metrics) || ferror(journal->metrics))
        return fail_errno("cannot write %s", journal->metrics_path.text);
    return tensorboard_record(journal->board, stamped);
}

Status journal_sync(Journal *journal) {
    return fsync(fileno(journal->metrics)) ? fail_errno("cannot write %s", journal->metrics_path.text) : OK;
}

void journal_note_failure(Journal *journal) {
    AUTO_FREE char *line = text_printable(status_message(), strlen(status_message()));
    write_line(journal->log, "ingot: ", line);
}
