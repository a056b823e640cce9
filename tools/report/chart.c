#include "tools/report/chart.h"

#include <math.h>
#include <stdio.h>

#include "tools/report/axis.h"

enum { MOST_DOTS = 25, HOVER_COLUMNS = 47, MOST_BAR_LABELS = 9 };

static const double LARGEST_DRAWN = 1e100;

void pm_curve_add(pm_curve *curve, double place, double value) {
    size_t per_point = (curve->total + PM_CURVE_POINTS - 1) / PM_CURVE_POINTS;
    pm_curve_point *point = &curve->points[curve->added++ / per_point];
    if (!(fabs(value) < LARGEST_DRAWN)) return;
    if (point->count++ == 0) point->low = point->high = value;
    point->last_place = place;
    point->place += (place - point->place) / (double)point->count;
    point->mean += (value - point->mean) / (double)point->count;
    point->low = fmin(point->low, value);
    point->high = fmax(point->high, value);
}

typedef struct {
    pm_axis across, up;
    bool merged;
    const char *unit;
} plot;

static bool fit_plot(const pm_line_chart *chart, const pm_curve *curves, size_t count,
                     plot *fitted) {
    double low = INFINITY, high = -INFINITY, first = 0, last = 0;
    for (size_t i = 0; i < count * PM_CURVE_POINTS; i++) {
        const pm_curve_point *point = &curves[i / PM_CURVE_POINTS].points[i % PM_CURVE_POINTS];
        if (point->count == 0) continue;
        low = fmin(low, point->low);
        high = fmax(high, point->high);
        first = fmin(first, point->place);
        last = fmax(last, point->last_place);
        fitted->merged |= point->count > 1;
    }
    if (low > high) return false;
    if (chart->from_zero) low = fmin(low, 0);
    fitted->across = pm_axis_across(first, last);
    fitted->up = pm_axis_up(low, high, low > 1 / LARGEST_DRAWN && high > 100 * low, false);
    return true;
}

static void put_place(pm_page *page, const plot *frame, double place, double value) {
    pm_page_markup(page, "%.1f,%.1f ", pm_axis_place(&frame->across, place),
                   pm_axis_place(&frame->up, value));
}

static void draw_band(pm_page *page, const plot *frame, const pm_curve_point *points) {
    pm_page_markup(page, "<polygon class=band points=\"");
    for (int i = 0; i < PM_CURVE_POINTS; i++) {
        if (points[i].count > 0) put_place(page, frame, points[i].place, points[i].high);
    }
    for (int i = PM_CURVE_POINTS - 1; i >= 0; i--) {
        if (points[i].count > 0) put_place(page, frame, points[i].place, points[i].low);
    }
    pm_page_markup(page, "\"/>\n");
}

static void draw_curve(pm_page *page, const plot *frame, const pm_curve *curve, size_t colour) {
    const pm_curve_point *points = curve->points;
    pm_page_markup(page, "<g class=c%zu>", colour % PM_COLOURS);
    if (curve->total > PM_CURVE_POINTS) draw_band(page, frame, points);
    pm_page_markup(page, "<polyline class=line points=\"");
    for (int i = 0; i < PM_CURVE_POINTS; i++) {
        if (points[i].count > 0) put_place(page, frame, points[i].place, points[i].mean);
    }
    pm_page_markup(page, "\"/>\n");
    for (size_t i = 0; i < curve->total && curve->total <= MOST_DOTS; i++) {
        if (points[i].count > 0)
            pm_page_markup(page, "<circle class=dot cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\"/>",
                           pm_axis_place(&frame->across, points[i].place),
                           pm_axis_place(&frame->up, points[i].mean));
    }
    pm_page_markup(page, "</g>\n");
}

static const pm_curve_point *nearest(const pm_curve *curve, double place) {
    const pm_curve_point *best = NULL;
    for (const pm_curve_point *point = curve->points; point < curve->points + PM_CURVE_POINTS;
         point++) {
        if (point->count > 0 && (!best || fabs(point->place - place) < fabs(best->place - place)))
            best = point;
    }
    return best;
}

// Under the pointer, a column shows the nearest place and the value of each curve that is there.
static void draw_readout(pm_page *page, const plot *frame, const pm_curve *curves, size_t count,
                         int column) {
    double span = (frame->across.high - frame->across.low) / HOVER_COLUMNS;
    double middle = frame->across.low + (column + 0.5) * span, place = INFINITY;
    for (size_t i = 0; i < count; i++) {
        const pm_curve_point *point = nearest(&curves[i], middle);
        if (point && fabs(point->place - middle) < fabs(place - middle)) place = point->place;
    }
    int width = (PM_PLOT_RIGHT - PM_PLOT_LEFT) / HOVER_COLUMNS;
    pm_page_markup(page,
                   "<g class=hover><rect x=\"%d\" width=\"%d\" height=\"%d\"/>"
                   "<path d=\"M%.1f %dV%d\"/><text class=start x=%d y=12>%s %s",
                   PM_PLOT_LEFT + column * width, width, PM_PLOT_BOTTOM,
                   pm_axis_place(&frame->across, place), PM_PLOT_TOP, PM_PLOT_BOTTOM, PM_PLOT_LEFT,
                   frame->unit, pm_show_count(llround(fmax(fmin(place, 1e18), -1e18))).text);
    for (size_t i = 0; i < count; i++) {
        const pm_curve_point *point = nearest(&curves[i], place);
        if (point && fabs(point->place - place) <= span)
            pm_page_markup(page, "<tspan class=c%zu dx=12>%s</tspan>", i % PM_COLOURS,
                           pm_show_short(point->mean).text);
    }
    pm_page_markup(page, "</text></g>\n");
}

void pm_draw_lines(pm_page *page, const pm_line_chart *chart, const pm_curve *curves,
                   size_t count) {
    plot frame = {.unit = chart->unit};
    if (!fit_plot(chart, curves, count, &frame)) return;
    char note[64];
    (void)snprintf(note, sizeof note, "by %s%s%s", chart->unit,
                   frame.merged ? ": mean and range" : "",
                   frame.up.logarithmic ? ", log scale" : "");
    pm_page_open_card(page, chart->title, note, false);
    pm_chart_open(page, chart->title, &frame.across, &frame.up);
    for (size_t i = 0; i < count; i++) draw_curve(page, &frame, &curves[i], i);
    for (int column = 0; column < HOVER_COLUMNS; column++)
        draw_readout(page, &frame, curves, count, column);
    pm_page_markup(page, "</svg>");
    if (chart->caveat) pm_page_element(page, "b", chart->caveat);
    pm_page_close_card(page);
}

void pm_draw_histogram(pm_page *page, const char *title, const char *noun,
                       const pm_histogram *histogram, const int64_t *values) {
    pm_bucket_range range = pm_histogram_range(histogram);
    int bars = PM_MAX(range.end - range.first, MOST_BAR_LABELS);
    int label_every = (int)pm_ceil_div(bars, MOST_BAR_LABELS);
    if (label_every > 1) label_every += label_every % 2; // so that labels are powers of two
    double tallest = 1, width = (double)(PM_PLOT_RIGHT - PM_PLOT_LEFT) / bars;
    for (int i = range.first; i < range.end; i++) tallest = fmax(tallest, (double)values[i]);
    pm_axis up = pm_axis_up(0, tallest, false, true);
    pm_page_open_card(page, title, noun, false);
    pm_chart_open(page, title, NULL, &up);
    for (int i = range.first; i < range.end; i++) {
        double left = PM_PLOT_LEFT + (i - range.first) * width;
        double height =
            values[i] > 0 ? fmax(1, PM_PLOT_BOTTOM - pm_axis_place(&up, (double)values[i])) : 0;
        pm_figure low = pm_show_count(pm_bucket_low(i));
        pm_page_markup(page,
                       "<rect class=\"bar c0\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\""
                       " rx=\"2\"><title>%s to %s: %s %s</title></rect>\n",
                       left + 1, PM_PLOT_BOTTOM - height, width - 2, height, low.text,
                       pm_show_count(pm_bucket_high(i)).text, pm_show_count(values[i]).text, noun);
        if (i % label_every == 0)
            pm_page_markup(page, "<text x=%.1f y=%d>%s</text>\n", left + width / 2,
                           PM_PLOT_BOTTOM + 18, low.text);
    }
    pm_page_markup(page, "</svg>");
    pm_page_close_card(page);
}
