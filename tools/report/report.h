// One self-contained HTML page for some runs, or for one store.
#pragma once

#include "tools/report/page.h"

typedef enum { PM_BY_STEP, PM_BY_TOKENS } pm_report_unit;
extern const char *const pm_report_units[]; // for --by

typedef struct {
    char *const *inputs; // run folders or their run.db; or one corpus or pack store
    size_t input_count;
    const char *output;
    int unit; // a pm_report_unit: what runs' charts go by
    bool force;
} pm_report_options;

// An earlier report of the same paths is replaced, since a run goes on; any other file needs
// `force`.
bool pm_write_report(const pm_report_options *options, pm_error *err);

// Each begins the page, with `origin` as pm_page_begin takes it, and leaves it to be ended.
bool pm_report_runs(pm_page *page, const char *origin, const pm_report_options *options,
                    pm_error *err);
bool pm_report_store(pm_page *page, const char *origin, const char *path, pm_error *err);
