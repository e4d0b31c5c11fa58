#include "report/tensorboard.h"

#include <inttypes.h>
#include <time.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"

#define FILE_PREFIX "events.out.tfevents."

/* Field numbers and values of TensorBoard's protocol buffers. */
enum { WIRE_INTEGER = 0, WIRE_DOUBLE = 1, WIRE_BYTES = 2, WIRE_FLOAT = 5 };
enum { EVENT_WALL_TIME = 1, EVENT_STEP = 2, EVENT_FILE_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION_LOG = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SIMPLE = 2, VALUE_TENSOR = 8, VALUE_METADATA = 9 };
enum { METADATA_PLUGIN = 1, PLUGIN_NAME = 1, TENSOR_TYPE = 1, TENSOR_STRING = 8, TYPE_STRING = 7 };
enum { SESSION_STATUS = 1, STATUS_START = 1 };

struct Tensorboard {
    Path path;
    FILE *file;
    int64_t sample_step;
    int samples; /* written so far at sample_step */
};

typedef char *Bytes; /* a growable array */

static void append_varint(Bytes *to, uint64_t value) {
    for (; value >= 0x80; value >>= 7) arrput(*to, (char)(value | 0x80));
    arrput(*to, (char)value);
}

static void put_integer(Bytes *message, int field, uint64_t value) {
    append_varint(message, field << 3 | WIRE_INTEGER);
    append_varint(message, value);
}

static void put_field(Bytes *message, int field, int wire, const void *bytes, size_t size) {
    append_varint(message, field << 3 | wire);
    if (wire == WIRE_BYTES) append_varint(message, size);
    memory_append(message, bytes, size);
}

static void put_string(Bytes *message, int field, const char *text) {
    put_field(message, field, WIRE_BYTES, text, strlen(text));
}

static void put_bytes(Bytes *message, int field, Bytes inner) {
    put_field(message, field, WIRE_BYTES, inner, arrlen(inner));
}

/* Writes the bytes and then their CRC-32C, masked as the format asks. */
static void write_checked(FILE *file, const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t at = 0; at < size; at++) {
        crc ^= ((const uint8_t *)bytes)[at];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xA282EAD8U;
    fwrite(bytes, 1, size, file);
    fwrite(&masked, sizeof masked, 1, file);
}

static Status write_event(Tensorboard *board, int64_t step, int field, const void *content, size_t content_size) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double wall_time = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;

    AUTO_ARRAY Bytes event = NULL;
    put_field(&event, EVENT_WALL_TIME, WIRE_DOUBLE, &wall_time, sizeof wall_time);
    put_integer(&event, EVENT_STEP, step);
    put_field(&event, field, WIRE_BYTES, content, content_size);

    uint64_t size = arrlen(event);
    write_checked(board->file, &size, sizeof size);
    write_checked(board->file, event, size);
    return fflush(board->file) || ferror(board->file) ? fail_errno("cannot write %s", board->path.text) : OK;
}

static void put_scalars(Bytes *summary, const char *event, const json_t *record) {
    const char *field;
    json_t *content;
    json_object_foreach ((json_t *)record, field, content) {
        if (!json_is_number(content) || !strcmp(field, "step")) continue;
        AUTO_FREE char *tag = memory_format("%s/%s", event, field);
        float number = (float)json_number_value(content);
        AUTO_ARRAY Bytes value = NULL;
        put_string(&value, VALUE_TAG, tag);
        put_field(&value, VALUE_SIMPLE, WIRE_FLOAT, &number, sizeof number);
        put_bytes(summary, SUMMARY_VALUE, value);
    }
}

/* A JSON string as one line of HTML text, allocated. */
static char *as_html(const json_t *string) {
    AUTO_FREE char *text = text_printable(json_string_value(string), json_string_length(string));
    char *html = memory_zeroed(5 * strlen(text) + 1, 1); /* a byte grows to at most &#NN; */
    char *end = html;
    for (const char *c = text; *c; c++) end += sprintf(end, strchr("&<>\n\t", *c) ? "&#%d;" : "%c", *c);
    return html;
}

/* TensorBoard keeps one value for a tag and step, so the samples of a step are numbered. Markdown leaves a one-line
 * <pre> block alone, and unlike a code fence it still protects the text when the reader turns Markdown off. */
static void put_sample(Bytes *summary, int number, const json_t *record) {
    AUTO_FREE char *prompt = as_html(json_object_get(record, "prompt"));
    AUTO_FREE char *text = as_html(json_object_get(record, "text"));
    AUTO_FREE char *html = memory_format("<pre><strong>%s</strong>%s</pre>", prompt, text);
    AUTO_FREE char *tag = memory_format("sample/%d", number);

    AUTO_ARRAY Bytes plugin = NULL, metadata = NULL, tensor = NULL, value = NULL;
    put_string(&plugin, PLUGIN_NAME, "text");
    put_bytes(&metadata, METADATA_PLUGIN, plugin);
    put_integer(&tensor, TENSOR_TYPE, TYPE_STRING);
    put_string(&tensor, TENSOR_STRING, html);
    put_string(&value, VALUE_TAG, tag);
    put_bytes(&value, VALUE_TENSOR, tensor);
    put_bytes(&value, VALUE_METADATA, metadata);
    put_bytes(summary, SUMMARY_VALUE, value);
}

/* Files are read in the order of their names, so the new one must sort last even if the clock stood still or went
 * back, as it may when a run resumes on another node. */
static Status name_next_file(const char *run, Path *path) {
    AUTO_STRINGS char **names = NULL;
    TRY(folder_list(run, &names));
    int64_t seconds = time(NULL), earlier;
    EACH (name, names)
        if (sscanf(*name, FILE_PREFIX "%18" SCNd64, &earlier) == 1) seconds = larger(seconds, earlier + 1);
    *path = path_join(run, path_format(FILE_PREFIX "%010" PRId64 ".ingot", seconds).text);
    return OK;
}

static Status start_file(Tensorboard *board, const char *run, int64_t first_step) {
    static const char version[] = "brain.Event:2";
    TRY(name_next_file(run, &board->path));
    TRY(file_create(board->path.text, &board->file));
    TRY(write_event(board, 0, EVENT_FILE_VERSION, version, strlen(version)));
    AUTO_ARRAY Bytes session = NULL; /* a new run has one too: TensorBoard takes only later starts as restarts */
    put_integer(&session, SESSION_STATUS, STATUS_START);
    return write_event(board, first_step, EVENT_SESSION_LOG, session, arrlen(session));
}

Status tensorboard_open(const char *run, int64_t first_step, Tensorboard **board) {
    *board = memory_zeroed(1, sizeof **board);
    Status status = start_file(*board, run, first_step);
    if (status != OK) {
        file_close_at(&(*board)->file);
        free(*board);
        *board = NULL;
    }
    return status;
}

Status tensorboard_record(Tensorboard *board, const json_t *record) {
    static const char *const measured[] = {"train", "val", "hellaswag", "padding"};
    const char *event = json_string_value(json_object_get(record, "event"));
    if (!event || !json_is_integer(json_object_get(record, "step"))) return OK;
    int64_t step = json_integer_value(json_object_get(record, "step"));

    AUTO_ARRAY Bytes summary = NULL;
    for (int i = 0; i < COUNT_OF(measured); i++)
        if (!strcmp(event, measured[i])) put_scalars(&summary, event, record);
    if (!strcmp(event, "sample")) {
        if (step != board->sample_step) board->samples = 0;
        board->sample_step = step;
        put_sample(&summary, ++board->samples, record);
    }
    return summary ? write_event(board, step, EVENT_SUMMARY, summary, arrlen(summary)) : OK;
}

Status tensorboard_close(Tensorboard **board) {
    if (!*board) return OK;
    Status status = file_finish((*board)->path.text, &(*board)->file);
    free(*board);
    *board = NULL;
    return status;
}
