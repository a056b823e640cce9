// The curves of one run, or of several overlaid.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/report/chart.h"
#include "tools/report/run_set.h"

enum { MOST_STORE_CHARTS = 12 };

const char *const pm_report_units[] = {"step", "tokens", NULL};

double pm_run_count(const pm_run_record *run, const char *key) {
    const char *text = pm_run_record_setting(run, key);
    return text ? (double)strtoll(text, NULL, 10) : 0;
}

// Turns a run's steps, asked for in rising order, into places along a chart.
typedef struct {
    const pm_run_record *run;
    pm_report_unit unit;
    size_t passed;
    double tokens; // a branch's go on from its parent's
} ruler;

static ruler ruler_of(const pm_run_set *runs, size_t index) {
    const pm_run_record *run = &runs->records[index];
    return (ruler){run, runs->unit, .tokens = pm_run_count(run, "from_tokens")};
}

static double place_of(ruler *self, int64_t step) {
    if (self->unit == PM_BY_STEP) return (double)step;
    const pm_run_record *run = self->run;
    for (; self->passed < run->step_count && run->steps[self->passed].step <= step; self->passed++)
        self->tokens += (double)run->steps[self->passed].tokens;
    return self->tokens;
}

typedef enum { OF_LOSS, OF_VALIDATION, OF_RATE, OF_NORM, OF_SPEED, OF_ACCURACY, MEASURES } measure;

static const pm_line_chart charts[MEASURES] = {
    [OF_LOSS] = {.title = "Training loss"},
    [OF_VALIDATION] = {.title = "Validation loss"},
    [OF_RATE] = {"Learning rate", .from_zero = true},
    [OF_NORM] = {.title = "Gradient norm"},
    [OF_SPEED] = {"Tokens per second", .from_zero = true},
    [OF_ACCURACY] = {"Training accuracy", .from_zero = true},
};

static double measure_step(const pm_run_step *step, measure which) {
    switch (which) {
    case OF_LOSS:
        return step->loss;
    case OF_RATE:
        return step->rate;
    case OF_NORM:
        return step->gradient_norm;
    case OF_SPEED:
        return step->seconds > 0 ? (double)step->tokens / step->seconds : NAN;
    default:
        return step->accuracy;
    }
}

static void trace(ruler along, measure which, pm_curve *curve) {
    const pm_run_record *run = along.run;
    *curve = (pm_curve){.total = which == OF_VALIDATION ? run->eval_count : run->step_count};
    for (size_t i = 0; i < curve->total; i++) {
        if (which == OF_VALIDATION)
            pm_curve_add(curve, place_of(&along, run->evals[i].step), run->evals[i].loss);
        else
            pm_curve_add(curve, place_of(&along, run->steps[i].step),
                         measure_step(&run->steps[i], which));
    }
}

static void trace_store(ruler along, const char *store, pm_curve *curve) {
    const pm_run_source_eval *rows = along.run->source_evals;
    size_t count = along.run->source_eval_count;
    *curve = (pm_curve){0};
    for (size_t i = 0; i < count; i++) curve->total += strcmp(rows[i].source, store) == 0;
    for (size_t i = 0; i < count; i++)
        if (strcmp(rows[i].source, store) == 0)
            pm_curve_add(curve, place_of(&along, rows[i].step), rows[i].loss);
}

static bool validation_sets_differ(const pm_run_set *runs) {
    const char *first = NULL;
    for (size_t i = 0; i < runs->count; i++) {
        const char *set = pm_run_record_setting(&runs->records[i], "val_fingerprints");
        if (!set || runs->records[i].eval_count == 0) continue;
        if (first && strcmp(first, set) != 0) return true;
        first = set;
    }
    return false;
}

// Whether a run has validated on several stores at once; else the pooled chart says it all.
static bool has_several_stores(const pm_run_set *runs) {
    for (const pm_run_record *run = runs->records; run < runs->records + runs->count; run++)
        for (size_t i = 1; i < run->source_eval_count; i++)
            if (run->source_evals[i].step == run->source_evals[i - 1].step) return true;
    return false;
}

// Gives the count, which is one too many if some are left out.
static size_t list_stores(const pm_run_set *runs, const char *stores[MOST_STORE_CHARTS]) {
    size_t count = 0;
    for (const pm_run_record *run = runs->records; run < runs->records + runs->count; run++) {
        for (size_t i = 0; i < run->source_eval_count; i++) {
            size_t known = 0;
            while (known < count && strcmp(stores[known], run->source_evals[i].source) != 0)
                known++;
            if (known == MOST_STORE_CHARTS) return count + 1;
            if (known == count) stores[count++] = run->source_evals[i].source;
        }
    }
    return count;
}

static void put_store_charts(pm_page *page, const pm_run_set *runs, pm_curve *curves) {
    const char *stores[MOST_STORE_CHARTS];
    size_t count = has_several_stores(runs) ? list_stores(runs, stores) : 0;
    for (size_t store = 0; store < PM_MIN(count, MOST_STORE_CHARTS); store++) {
        char title[256];
        (void)snprintf(title, sizeof title, "Validation loss on %s", stores[store]);
        pm_line_chart chart = {title, .unit = pm_report_units[runs->unit]};
        if (validation_sets_differ(runs))
            chart.caveat = "The runs' stores are matched by path only.";
        for (size_t i = 0; i < runs->count; i++)
            trace_store(ruler_of(runs, i), stores[store], &curves[i]);
        pm_draw_lines(page, &chart, curves, runs->count);
    }
    if (count > MOST_STORE_CHARTS)
        pm_page_markup(page,
                       "<section class=\"card wide\">Only the first %d validation stores have a "
                       "chart. The table source_evals of run.db has them all.</section>\n",
                       MOST_STORE_CHARTS);
}

bool pm_put_run_charts(pm_page *page, const pm_run_set *runs, pm_error *err) {
    pm_curve *curves = pm_allocate(runs->count, sizeof *curves, err);
    if (!curves) return false;
    for (int which = 0; which < MEASURES; which++) {
        pm_line_chart chart = charts[which];
        chart.unit = pm_report_units[runs->unit];
        if (which == OF_VALIDATION && validation_sets_differ(runs))
            chart.caveat =
                "These runs have different validation sets, so their losses are not comparable.";
        for (size_t i = 0; i < runs->count; i++)
            trace(ruler_of(runs, i), (measure)which, &curves[i]);
        pm_draw_lines(page, &chart, curves, runs->count);
    }
    put_store_charts(page, runs, curves);
    free(curves);
    return true;
}
