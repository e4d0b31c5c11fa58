#include "report/chart.h"

#include <math.h>

#include "base/memory.h"
#include "report/canvas.h"

enum { CELL_WIDTH = 560, CELL_HEIGHT = 410, LONE_WIDTH = 900, LONE_HEIGHT = 600, MARGIN = 26, LINE_HEIGHT = 28 };
enum { INK = 0x1F2937, SOFT_INK = 0x4B5563, AXIS_INK = 0x9CA3AF, GRID_INK = 0xE8EAEE };
static const uint32_t series_inks[CHART_MAX_SERIES] = {0x2563EB, 0xEA6A0C, 0x0D9474, 0xB83DBA, 0x64748B, 0xC9A100};

static void merge_point(ChartPoint *into, ChartPoint point) {
    into->count += point.count;
    double weight = (double)point.count / (double)into->count;
    into->x += (point.x - into->x) * weight;
    into->y += (point.y - into->y) * weight;
    into->low = fmin(into->low, point.low);
    into->high = fmax(into->high, point.high);
}

void chart_add(ChartSeries *series, double x, double y) {
    if (!(fabs(x) <= 1e100 && fabs(y) <= 1e100)) return;
    ChartPoint point = {.x = x, .y = y, .low = y, .high = y, .count = 1};
    ChartPoint *points = series->points;
    if (points && arrlast(points).count < points[0].count) {
        merge_point(&arrlast(points), point);
        return;
    }
    if (arrlen(points) == CHART_MAX_POINTS) {
        for (int i = 0; i < CHART_MAX_POINTS / 2; i++) {
            points[i] = points[2 * i];
            merge_point(&points[i], points[2 * i + 1]);
        }
        arrsetlen(series->points, CHART_MAX_POINTS / 2);
    }
    arrput(series->points, point);
}

void chart_panel_close(ChartPanel *panel) {
    for (int i = 0; i < CHART_MAX_SERIES; i++) arrfree(panel->series[i].points);
}

/* An axis laid on the canvas. */
typedef struct {
    const ChartAxis *axis;
    Ticks ticks;
    float start, end; /* the pixels of the first and last tick */
} Scale;

typedef struct {
    const ChartPanel *panel;
    Scale x, y;
} Plot;

static float pixel_of(const Scale *scale, double value) {
    double low = scale->ticks.values[0], high = scale->ticks.values[scale->ticks.count - 1];
    double fraction = scale->axis->log ? log(value / low) / log(high / low) : (value - low) / (high - low);
    return scale->start + (float)fraction * (scale->end - scale->start);
}

static bool is_shown(const ChartPanel *panel, const ChartPoint *point) {
    return (!panel->x.log || point->x > 1e-100) && (!panel->y.log || point->low > 1e-100);
}

/* Chooses the panel's ticks. False if it has nothing to show. */
static bool plan_plot(const ChartPanel *panel, Plot *plot) {
    double left = INFINITY, right = -INFINITY, low = INFINITY, high = -INFINITY;
    for (int i = 0; i < CHART_MAX_SERIES; i++)
        EACH (point, panel->series[i].points) {
            if (!is_shown(panel, point)) continue;
            left = fmin(left, point->x);
            right = fmax(right, point->x);
            low = fmin(low, point->low);
            high = fmax(high, point->high);
        }
    if (left > right) return false;
    *plot = (Plot){.panel = panel,
                   .x = {.axis = &panel->x, .ticks = ticks_choose(&panel->x, left, right)},
                   .y = {.axis = &panel->y, .ticks = ticks_choose(&panel->y, low, high)}};
    return true;
}

static void write_label(Canvas *canvas, Spot at, float align, TextStyle style, const char *text) {
    if (text) canvas_text(canvas, at, align, style, text);
    canvas_paint(canvas, style == TEXT_BOLD ? INK : SOFT_INK, 1);
}

static void draw_rule(Canvas *canvas, Spot from, Spot to, bool is_axis) {
    canvas_stroke(canvas, from, to, 1);
    canvas_paint(canvas, is_axis ? AXIS_INK : GRID_INK, 1);
}

static float widest_label(const Scale *scale) {
    float width = 0;
    for (int i = 0; i < scale->ticks.count; i++)
        width = fmaxf(width, canvas_text_width(ticks_label(scale->ticks.values[i]).text));
    return width;
}

static void draw_grid(Canvas *canvas, const Scale *x, const Scale *y) {
    float spacing = (x->end - x->start) / (x->ticks.count - 1);
    int label_every = (int)ceilf((widest_label(x) + 12) / spacing);
    for (int i = x->ticks.count - 1; i >= 0; i--) {
        float at = roundf(pixel_of(x, x->ticks.values[i]));
        draw_rule(canvas, (Spot){at, y->start + 5}, (Spot){at, y->end}, i == 0);
        Words label = ticks_label(x->ticks.values[i]);
        if (i % label_every == 0) write_label(canvas, (Spot){at, y->start + 19}, 0.5F, TEXT_PLAIN, label.text);
    }
    for (int i = y->ticks.count - 1; i >= 0; i--) {
        float at = roundf(pixel_of(y, y->ticks.values[i]));
        draw_rule(canvas, (Spot){x->start - 5, at}, (Spot){x->end, at}, i == 0);
        write_label(canvas, (Spot){x->start - 9, at}, 1, TEXT_PLAIN, ticks_label(y->ticks.values[i]).text);
    }
}

static float pen_of(const ChartSeries *series) { return arrlen(series->points) > 200 ? 1.6F : 2.4F; }

static bool has_markers(const Plot *plot, const ChartSeries *series) {
    bool roomy = arrlen(series->points) * 10 < plot->x.end - plot->x.start;
    return series->style == CHART_MARKERS || arrlen(series->points) == 1 || (series->style != CHART_LINE && roomy);
}

/* Extends a series' line to `to`, and marks that point. */
static void stroke_point(Canvas *canvas, const Plot *plot, const ChartSeries *series, Spot from, Spot to) {
    if (series->style != CHART_MARKERS) canvas_stroke(canvas, from, to, pen_of(series));
    if (has_markers(plot, series)) canvas_stroke(canvas, to, to, 8);
}

static void draw_series(Canvas *canvas, const Plot *plot, const ChartSeries *series, uint32_t ink) {
    float band_pen = 1 + (plot->x.end - plot->x.start) / arrlen(series->points);
    EACH (point, series->points) {
        if (point->count == 1 || !is_shown(plot->panel, point)) continue;
        float x = pixel_of(&plot->x, point->x);
        canvas_stroke(canvas, (Spot){x, pixel_of(&plot->y, point->low)}, (Spot){x, pixel_of(&plot->y, point->high)},
                      band_pen);
    }
    canvas_paint(canvas, ink, 0.25F);

    Spot last = {NAN, NAN};
    EACH (point, series->points) {
        if (!is_shown(plot->panel, point)) continue;
        Spot spot = {pixel_of(&plot->x, point->x), pixel_of(&plot->y, point->y)};
        stroke_point(canvas, plot, series, isnan(last.x) ? spot : last, spot);
        last = spot;
    }
    canvas_paint(canvas, ink, 1);
}

/* Starts on the line at `y`, wraps at the plot's edge, and returns the last line's y. */
static float draw_legend(Canvas *canvas, const Plot *plot, float y) {
    enum { KEY_WIDTH = 32, GAP = 20 };
    float x = plot->x.start;
    for (int i = 0; i < CHART_MAX_SERIES; i++) {
        const ChartSeries *series = &plot->panel->series[i];
        if (!series->points || !series->name) continue;
        float width = KEY_WIDTH + canvas_text_width(series->name);
        if (x > plot->x.start && x + width > plot->x.end + MARGIN) {
            x = plot->x.start;
            y += LINE_HEIGHT;
        }
        stroke_point(canvas, plot, series, (Spot){x, y + 1}, (Spot){x + 11, y + 1});
        stroke_point(canvas, plot, series, (Spot){x + 22, y + 1}, (Spot){x + 11, y + 1});
        canvas_paint(canvas, series_inks[i], 1);
        write_label(canvas, (Spot){x + KEY_WIDTH, y}, 0, TEXT_PLAIN, series->name);
        x += width + GAP;
    }
    return y;
}

static void draw_plot(Canvas *canvas, Plot *plot, Spot corner, Spot size) {
    const ChartPanel *panel = plot->panel;
    Scale *x = &plot->x, *y = &plot->y;
    x->start = corner.x + MARGIN + LINE_HEIGHT + fmaxf(widest_label(y), 48) + 4;
    x->end = corner.x + size.x - MARGIN;
    write_label(canvas, (Spot){x->start, corner.y + MARGIN}, 0, TEXT_BOLD, panel->title);
    y->end = draw_legend(canvas, plot, corner.y + MARGIN + LINE_HEIGHT) + 24;
    y->start = corner.y + size.y - 70;

    draw_grid(canvas, x, y);
    write_label(canvas, (Spot){(x->start + x->end) / 2, y->start + 44}, 0.5F, TEXT_PLAIN, panel->x.label);
    write_label(canvas, (Spot){corner.x + MARGIN, (y->start + y->end) / 2}, 0.5F, TEXT_UPWARD, panel->y.label);
    for (int i = 0; i < CHART_MAX_SERIES; i++)
        if (panel->series[i].points) draw_series(canvas, plot, &panel->series[i], series_inks[i]);
}

Status chart_write(const char *path, const ChartPanel *panels, int count) {
    AUTO_FREE Plot *plots = memory_zeroed(count, sizeof *plots);
    int shown = 0;
    for (int i = 0; i < count; i++) shown += plan_plot(&panels[i], &plots[shown]);
    if (!shown) return fail("nothing to draw in %s", path);

    int columns = shown == 1 ? 1 : shown <= 4 ? 2 : 3, rows = divide_up(shown, columns);
    int spare = rows * columns - shown; /* cells that go to the first panel */
    int width = shown == 1 ? LONE_WIDTH : CELL_WIDTH, height = shown == 1 ? LONE_HEIGHT : CELL_HEIGHT;
    AUTO(canvas_close) Canvas canvas = canvas_open(columns * width + MARGIN / 2, rows * height);
    for (int i = 0; i < shown; i++) {
        int cell = i ? i + spare : 0, row = cell / columns, span = i ? 1 : 1 + spare;
        draw_plot(&canvas, &plots[i], (Spot){cell % columns * width, row * height}, (Spot){span * width, height});
    }
    return canvas_write(&canvas, path);
}
