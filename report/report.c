#include "report/report.h"

#include <inttypes.h>
#include <math.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/text.h"
#include "report/chart.h"
#include "report/png.h"
#include "report/records.h"

enum { LOSS, THROUGHPUT, HELLASWAG, OVERHEAD, ROUND_TIME, WALL_SHARE, PANEL_COUNT };

static const ChartPanel empty_panels[PANEL_COUNT] = {
    [LOSS] = {.title = "Loss", .y = {.label = "nats per token"}},
    [THROUGHPUT] = {.title = "Throughput", .y = {.label = "tokens per second", .from_zero = true}},
    [HELLASWAG] = {.title = "HellaSwag", .y = {.label = "accuracy, percent"}},
    [OVERHEAD] = {.title = "Padding overhead", .y = {.label = "computed / useful", .log = true}},
    [ROUND_TIME] = {.title = "Time of a sampling round", .y = {.label = "milliseconds", .from_zero = true}},
    [WALL_SHARE] = {.title = "Sampling's share of the run", .y = {.label = "percent of wall time", .from_zero = true}},
};

static const struct {
    const char *event, *field;
    int panel, series;
    const char *name;
    double factor;
} curves[] = {
    {"train", "loss", LOSS, 0, "train", 1},
    {"val", "loss", LOSS, 1, "validation", 1},
    {"train", "tokens_per_s", THROUGHPUT, 0, "train", 1},
    {"hellaswag", "acc", HELLASWAG, 0, "acc", 100},
    {"hellaswag", "acc_norm", HELLASWAG, 1, "acc_norm", 100},
    {"padding", "overhead", OVERHEAD, 0, "positions", 1},
    {"padding", "attention_overhead", OVERHEAD, 1, "attention", 1},
    {"padding", "ms", ROUND_TIME, 0, "latest", 1},
    {"padding", "wall_share", WALL_SHARE, 0, "so far", 100},
};

struct Report {
    ChartPanel panels[PANEL_COUNT];
    double latest[COUNT_OF(curves)];
    double last_step;
    bool has_points;
    int64_t bytes_read, lines_read;
};

void report_close(Report **report) {
    for (int i = 0; *report && i < PANEL_COUNT; i++) chart_panel_close(&(*report)->panels[i]);
    free(*report);
    *report = NULL;
}

static ChartSeries *series_of(Report *report, int curve) {
    return &report->panels[curves[curve].panel].series[curves[curve].series];
}

static void take_record(Report *report, const json_t *record) {
    const char *event = json_string_value(json_object_get(record, "event"));
    double step = json_number_value(json_object_get(record, "step"));
    if (!event || !json_is_number(json_object_get(record, "step")) || step < 0 || step > 0x1p63) return;
    for (int i = 0; i < COUNT_OF(curves); i++) {
        const json_t *value = strcmp(event, curves[i].event) ? NULL : json_object_get(record, curves[i].field);
        if (!json_is_number(value)) continue;
        report->latest[i] = json_number_value(value) * curves[i].factor;
        chart_add(series_of(report, i), step, report->latest[i]);
        if (step > report->last_step) report->last_step = step;
        report->has_points = true;
    }
}

static Status read_metrics(Report *report, const char *path) {
    AUTO(file_close_at) FILE *file = fopen(path, "re");
    if (!file || fseeko(file, report->bytes_read, SEEK_SET))
        return fail_errno("no metrics to plot: cannot read %s", path);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0;) {
        ssize_t start = (ssize_t)text_mark_bytes(line, length);
        start += strspn(line + start, " \t\r\n");
        json_error_t error;
        json_auto_t *record = json_loadb(line + start, length - start, JSON_ALLOW_NUL, &error);
        bool ended = line[length - 1] == '\n';
        if (!record && !ended) break; /* torn by a kill, or the run is writing it now */
        if (!record && start < length)
            return fail("%s, line %" PRId64 ": not valid JSON: %s", path, report->lines_read + 1, error.text);
        take_record(report, record);
        report->bytes_read += length;
        report->lines_read += ended;
    }
    if (!feof(file)) return fail_errno("cannot read %s", path);
    return report->has_points ? OK : fail("no metrics to plot: %s holds no steps yet", path);
}

/* A legend's entry: the curve's name and its latest value. */
static char *name_with_value(const char *name, double value) {
    if (fabs(value) >= 1e3 && fabs(value) < 1e9) return memory_format("%s: %s", name, text_count(llround(value)).text);
    return memory_format("%s: %.4g", name, value);
}

static Status draw_report(Report *report, const char *path) {
    AUTO_STRINGS char **names = NULL;
    for (int i = 0; i < COUNT_OF(curves); i++) {
        arrput(names, name_with_value(curves[i].name, report->latest[i]));
        series_of(report, i)->name = names[i];
        series_of(report, i)->style = strcmp(curves[i].event, "train") ? CHART_LINE_AND_MARKERS : CHART_LINE;
    }
    for (int i = 0; i < PANEL_COUNT; i++)
        report->panels[i].x =
            (ChartAxis){.label = "step", .from_zero = true, .whole = true, .reach = report->last_step};
    return chart_write(path, report->panels, PANEL_COUNT);
}

Status report_refresh(Report **report, const char *run) {
    if (!*report) {
        *report = memory_zeroed(1, sizeof **report);
        memcpy((*report)->panels, empty_panels, sizeof empty_panels);
    }
    TRY(read_metrics(*report, path_join(run, METRICS_FILE).text));
    Path picture = path_join(run, REPORT_FILE);
    if (path_entry_kind(picture.text) && !png_is_ours(picture.text)) TRY(path_set_aside(picture.text));
    return draw_report(*report, picture.text);
}

Status report_write(const char *run) {
    AUTO(report_close) Report *report = NULL;
    return report_refresh(&report, run);
}
