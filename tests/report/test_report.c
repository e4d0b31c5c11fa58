#include <math.h>

#include <stb_image.h>

#include "base/random.h"
#include "report/chart.h"
#include "report/report.h"
#include "tests/support/support.h"

enum { FIRST_INK = 0x2563EB, SECOND_INK = 0xEA6A0C };

#define STEP_1 "{\"event\": \"train\", \"step\": 1, \"loss\": 5.5, \"tokens_per_s\": 900, \"mfu\": null}"
#define STEP_3 "{\"event\": \"train\", \"step\": 3, \"loss\": 4.5, \"tokens_per_s\": 900, \"mfu\": null}"

/* Where a PNG has pixels of exactly one colour. */
typedef struct {
    int width, height, count;
    double x, y; /* their mean */
} Ink;

static Ink find_ink(const char *path, uint32_t color) {
    Ink ink = {0};
    AUTO_FREE uint8_t *pixels = stbi_load(path, &ink.width, &ink.height, NULL, 3);
    assert_non_null(pixels);
    const uint8_t *pixel = pixels;
    for (int y = 0; y < ink.height; y++)
        for (int x = 0; x < ink.width; x++, pixel += 3)
            if ((uint32_t)(pixel[0] << 16 | pixel[1] << 8 | pixel[2]) == color) ink.count++, ink.x += x, ink.y += y;
    ink.x /= ink.count;
    ink.y /= ink.count;
    return ink;
}

static void draw(const char *metrics) {
    write_text("metrics.jsonl", metrics);
    assert_ok(report_write("."));
}

static void assert_ticks(ChartAxis axis, double low, double high, const char *expected) {
    Ticks ticks = ticks_choose(&axis, low, high);
    char labels[MAX_TICKS * sizeof(Words)], *end = labels;
    for (int i = 0; i < ticks.count; i++) end += sprintf(end, " %s", ticks_label(ticks.values[i]).text);
    assert_string_equal(labels + 1, expected);
}

static void ticks_are_round(void **state) {
    (void)state;
    assert_ticks((ChartAxis){0}, 3.28, 10.9, "2 4 6 8 10 12");
    assert_ticks((ChartAxis){0}, -0.3, 0.3, "-0.3 -0.2 -0.1 0 0.1 0.2 0.3");
    assert_ticks((ChartAxis){0}, 4, 4, "3.8 3.9 4 4.1 4.2");
    assert_ticks((ChartAxis){.from_zero = true, .whole = true}, 1, 1, "0 1");
    assert_ticks((ChartAxis){.from_zero = true, .reach = 1.8e6}, 5, 9, "0 500k 1M 1.5M 2M");
    assert_ticks((ChartAxis){.log = true}, 64, 1024, "50 100 200 500 1k 2k");
    assert_ticks((ChartAxis){.log = true}, 0.3, 37513, "0.1 1 10 100 1k 10k 100k");
    assert_ticks((ChartAxis){.log = true}, 1, 1, "0.5 1 2");
}

static void ticks_enclose_any_range(void **state) {
    (void)state;
    for (int i = 0; i < 20000; i++) {
        ChartAxis axis = {.log = i % 2, .whole = i % 3 == 0, .from_zero = i % 5 == 0};
        double low = pow(10, 140 * random_unit(1, i) - 90) * (axis.log || i % 7 ? 1 : -1);
        double high = low + fabs(low) * pow(10, 60 * random_unit(2, i) - 20), slack = (high - low + fabs(low)) * 1e-8;
        Ticks ticks = ticks_choose(&axis, low, high);
        assert_in_range(ticks.count, 2, MAX_TICKS);
        assert_true(ticks.values[0] <= low + slack && ticks.values[ticks.count - 1] >= high - slack);
    }
}

static void a_million_points_keep_their_mean_and_their_spike(void **state) {
    (void)state;
    AUTO(chart_panel_close) ChartPanel panel = {0};
    for (int x = 0; x < 1000000; x++) chart_add(&panel.series[0], x, x == 777777 ? 1000003 : 3);
    chart_add(&panel.series[0], 1e6, NAN);
    assert_in_range(arrlen(panel.series[0].points), CHART_MAX_POINTS / 2, CHART_MAX_POINTS);
    double count = 0, sum = 0;
    EACH (point, panel.series[0].points) {
        count += point->count;
        sum += point->y * point->count;
        assert_true(point->low == 3 && point->high == (fabs(point->x - 777777) < 512 ? 1000003 : 3));
    }
    assert_true(count == 1e6 && fabs(sum - 4e6) < 1e-3);
}

static void logarithmic_axes_put_the_geometric_mean_halfway(void **state) {
    (void)state;
    char every_byte[256]; /* as a title, which also runs off the image */
    for (int i = 0; i < COUNT_OF(every_byte); i++) every_byte[i] = (char)(i + 1);
    AUTO(chart_panel_close) ChartPanel panel = {.title = every_byte, .x.log = true, .y.log = true};
    assert_refused(chart_write("chart.png", &panel, 1), "nothing to draw");
    panel.series[0].style = panel.series[1].style = CHART_MARKERS;
    chart_add(&panel.series[0], 1, 10);
    chart_add(&panel.series[0], 100, 1e5);
    chart_add(&panel.series[0], 0, -1);
    chart_add(&panel.series[1], 10, 1e3);
    assert_ok(chart_write("chart.png", &panel, 1));
    Ink ends = find_ink("chart.png", FIRST_INK), middle = find_ink("chart.png", SECOND_INK);
    assert_in_range(ends.count, 60, 100); /* two dots and no line */
    assert_true(fabs(ends.x - middle.x) < 1 && fabs(ends.y - middle.y) < 1);
}

static void the_report_has_a_panel_for_what_the_run_measured(void **state) {
    (void)state;
    draw(STEP_1 "\n");
    Ink lone = find_ink("report.png", FIRST_INK);
    assert_true(lone.count > 0 && lone.width > 2 * lone.height);
    assert_int_equal(find_ink("report.png", SECOND_INK).count, 0);

    draw(STEP_1 "\n{\"event\": \"val\", \"step\": 1, \"loss\": 5}\n"
                "{\"event\": \"hellaswag\", \"step\": 1, \"acc\": 0.25, \"acc_norm\": 1e308}\n"
                "{\"event\": \"padding\", \"step\": 1, \"overhead\": 840.2, \"attention_overhead\": 0, \"ms\": 0,"
                " \"wall_share\": 0.1}\n");
    Ink full = find_ink("report.png", SECOND_INK);
    assert_true(full.count > 0 && full.width > lone.width && full.height == 2 * lone.height);
    assert_entries(".", "metrics.jsonl report.png");
}

static void nulls_unknowns_and_a_torn_line_change_nothing(void **state) {
    (void)state;
    draw(STEP_1 "\n" STEP_3);
    assert_shell(0, "mv report.png clean.png");
    draw("\xEF\xBB\xBF" STEP_1 "\r\n\r\n"
         "{\"event\": \"train\", \"step\": 2, \"loss\": null, \"skipped\": true}\n"
         "{\"event\": \"sample\", \"step\": 2, \"text\": \"\\u0000\"}\n"
         "{\"event\": \"unknown\", \"step\": 9, \"loss\": 1}\n{\"event\": \"val\", \"loss\": 1}\n[]\n" STEP_3 "\n"
         "{\"event\": \"train\", \"step\": 4, \"loss\": 3");
    assert_shell(0, "cmp report.png clean.png");
}

static void failures_name_the_cause_and_keep_the_old_report(void **state) {
    (void)state;
    assert_refused(report_write("."), "no metrics to plot: cannot read ./metrics.jsonl");
    write_text("report.png", "old");
    write_text("metrics.jsonl", "");
    assert_refused(report_write("."), "holds no steps yet");
    write_text("metrics.jsonl", STEP_1 "\n{\"event\n" STEP_3 "\n");
    assert_refused(report_write("."), "metrics.jsonl, line 2: not valid JSON");
    assert_shell(0, "grep -x old report.png && rm report.png");

    write_text("metrics.jsonl", STEP_1);
    assert_shell(0, "ingot plot . && cp report.png before");
    assert_shell(1, "ulimit -f 1; ingot plot .");
    assert_contains(shell_errors(), "cannot write ./report.png");
    assert_shell(0, "cmp before report.png && test ! -e .ingot-picture");
}

static void refreshing_reads_each_byte_once_and_draws_the_same(void **state) {
    (void)state;
    const char whole[] = STEP_1 "\n" STEP_3 "\n";
    draw(whole);
    assert_shell(0, "mv report.png whole.png");
    AUTO(report_close) Report *report = NULL;
    const size_t sizes[] = {sizeof STEP_1 - 1, sizeof STEP_1 + 20, sizeof whole - 1};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        assert_ok(file_write("metrics.jsonl", whole, sizes[i]));
        if (i) flip_bit("metrics.jsonl", 0); /* reading the first line again would fail */
        assert_ok(report_refresh(&report, "."));
    }
    assert_shell(0, "cmp report.png whole.png && echo oops >>metrics.jsonl");
    assert_refused(report_refresh(&report, "."), "line 3: not valid JSON");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ticks_are_round),
        cmocka_unit_test(ticks_enclose_any_range),
        cmocka_unit_test(a_million_points_keep_their_mean_and_their_spike),
        scratch_test(logarithmic_axes_put_the_geometric_mean_halfway),
        scratch_test(the_report_has_a_panel_for_what_the_run_measured),
        scratch_test(nulls_unknowns_and_a_torn_line_change_nothing),
        scratch_test(failures_name_the_cause_and_keep_the_old_report),
        scratch_test(refreshing_reads_each_byte_once_and_draws_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
