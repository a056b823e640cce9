// The runs of one page. Private to runs.c, which lays the page out, and run_charts.c.
#pragma once

#include "schema/run.h"
#include "tools/report/report.h"

typedef struct {
    char *const *names;
    pm_run_record *records;
    size_t count;
    pm_report_unit unit;
} pm_run_set;

// A count in a run's settings; 0 if it has none.
double pm_run_count(const pm_run_record *run, const char *key);

bool pm_put_run_charts(pm_page *page, const pm_run_set *runs, pm_error *err);
