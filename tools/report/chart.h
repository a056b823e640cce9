// Line charts over steps or tokens, and histograms, each as a card of a page.
#pragma once

#include "schema/histogram.h"
#include "tools/report/page.h"

enum { PM_CURVE_POINTS = 400 };

// Neighbouring steps merged: the line goes through the mean, and a band keeps spikes in sight.
typedef struct {
    double place, last_place; // along the chart: the mean of the steps', and the furthest
    double mean, low, high;
    int64_t count; // of finite values; a point with none is not drawn
} pm_curve_point;

// Start from {.total = the number of values to come}.
typedef struct {
    size_t total, added;
    pm_curve_point points[PM_CURVE_POINTS];
} pm_curve;

void pm_curve_add(pm_curve *curve, double place, double value);

typedef struct {
    const char *title;
    bool from_zero;     // else it fits the values, on a log scale if they span two powers of ten
    const char *unit;   // of the places
    const char *caveat; // a sentence to show under the chart, or NULL
} pm_line_chart;

// Curve i gets colour i. Writes nothing if there is no finite value.
void pm_draw_lines(pm_page *page, const pm_line_chart *chart, const pm_curve *curves, size_t count);

// Each bar is `values` of a bucket; `noun` says what they count.
void pm_draw_histogram(pm_page *page, const char *title, const char *noun,
                       const pm_histogram *histogram, const int64_t *values);
