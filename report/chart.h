/* Line charts as a PNG: panels of named series on linear or logarithmic axes.
 *
 *     AUTO(chart_panel_close) ChartPanel panel = {.title = "Loss", .x.label = "step", .series = {{.name = "train"}}};
 *     chart_add(&panel.series[0], step, loss);
 *     TRY(chart_write("loss.png", &panel, 1));
 */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"
#include "report/ticks.h"

enum { CHART_MAX_SERIES = 6, CHART_MAX_POINTS = 1024 };

typedef struct {
    double x, y;      /* the means of the values that it stands for */
    double low, high; /* their least and greatest y */
    int64_t count;
} ChartPoint;

/* Markers on a line are left out where they would crowd, and a lone point always has one. */
typedef enum { CHART_LINE, CHART_MARKERS, CHART_LINE_AND_MARKERS } ChartStyle;

typedef struct {
    const char *name; /* for the legend; NULL to stay out of it */
    ChartStyle style;
    ChartPoint *points; /* filled by chart_add */
} ChartSeries;

typedef struct {
    const char *title;
    ChartAxis x, y;
    ChartSeries series[CHART_MAX_SERIES]; /* each index has its colour; those without points are left out */
} ChartPanel;

/* Appends a point, unless it is NaN or beyond 1e100. Memory is bounded: past CHART_MAX_POINTS, neighbours merge into
 * their mean, and their range is drawn as a band, so that a spike still shows. */
void chart_add(ChartSeries *series, double x, double y);
void chart_panel_close(ChartPanel *panel);

/* Replaces `path` with a grid of the panels that have points, and fails if none has. The first panel is widened to
 * fill any spare cells. */
Status chart_write(const char *path, const ChartPanel *panels, int count);
