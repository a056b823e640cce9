// The page for one run, or several overlaid.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "tools/report/run_set.h"

enum { RECENT_STEPS = 10 };

// ---- Headline figures

enum { STATE, STEPS, TOKENS, LOSS, BEST_VALIDATION, SPEED, TIME, HEADLINES };

static const char *const headline_labels[HEADLINES] = {
    "State", "Steps", "Tokens", "Recent loss", "Best validation loss", "Tokens/s", "Training time"};

static double recent_loss(const pm_run_record *run) {
    size_t steps = PM_MIN(RECENT_STEPS, (run->step_count + RECENT_STEPS - 1) / RECENT_STEPS);
    double sum = 0, count = 0;
    for (size_t i = run->step_count - steps; i < run->step_count; i++) {
        if (!isfinite(run->steps[i].loss)) continue;
        sum += run->steps[i].loss;
        count++;
    }
    return count > 0 ? sum / count : NAN;
}

static void put_headlines(pm_page *page, const pm_run_record *run, bool as_tiles) {
    double tokens = 0, seconds = 0, best = NAN;
    for (size_t i = 0; i < run->step_count; i++) {
        tokens += (double)run->steps[i].tokens;
        seconds += run->steps[i].seconds;
    }
    for (size_t i = 0; i < run->eval_count; i++) best = fmin(best, run->evals[i].loss);
    const pm_figure figures[HEADLINES] = {
        [STEPS] = pm_show_count(run->step_count ? run->steps[run->step_count - 1].step : 0),
        [TOKENS] = pm_show_short(pm_run_count(run, "from_tokens") + tokens),
        [LOSS] = pm_show_short(recent_loss(run)),
        [BEST_VALIDATION] = pm_show_short(best),
        [SPEED] = pm_show_short(seconds > 0 ? tokens / seconds : NAN),
        [TIME] = pm_show_duration(seconds),
    };
    for (int i = 0; i < HEADLINES; i++) {
        const char *text = i == STATE ? pm_run_record_setting(run, "state") : figures[i].text;
        if (as_tiles)
            pm_page_tile(page, headline_labels[i], text);
        else
            pm_page_element(page, "td", text);
    }
}

static void put_name(pm_page *page, const pm_run_set *runs, size_t index, const char *tag) {
    pm_page_markup(page, "<%s><i class=\"key c%zu\"></i>", tag, index % PM_COLOURS);
    pm_page_text(page, runs->names[index]);
    pm_page_markup(page, "</%s>", tag);
}

static void put_overview(pm_page *page, const pm_run_set *runs) {
    if (runs->count == 1) {
        pm_page_markup(page, "<div class=tiles>\n");
        put_headlines(page, &runs->records[0], true);
        pm_page_markup(page, "</div>\n");
        return;
    }
    pm_page_markup(page, "<section class=\"card wide\"><table><tr><th>Run</th>");
    for (int i = 0; i < HEADLINES; i++) pm_page_element(page, "th", headline_labels[i]);
    for (size_t i = 0; i < runs->count; i++) {
        pm_page_markup(page, "</tr>\n<tr>");
        put_name(page, runs, i, "td");
        put_headlines(page, &runs->records[i], false);
    }
    pm_page_markup(page, "</tr></table></section>\n");
}

static void put_skipped(pm_page *page, const pm_run_record *run, const char *name) {
    int64_t count = 0, first = 0;
    for (size_t i = 0; i < run->step_count; i++) {
        if (run->steps[i].skipped && count++ == 0) first = run->steps[i].step;
    }
    if (count == 0) return;
    pm_page_markup(page, "<section class=\"card wide\">");
    pm_page_element(page, "b", name);
    pm_page_markup(page, " skipped %s of its steps as not finite, first step %s.</section>\n",
                   pm_show_count(count).text, pm_show_count(first).text);
}

// ---- Tables

static void put_rate(pm_page *page, double amount, double seconds) {
    pm_page_element(page, "td",
                    amount > 0 && seconds > 0 ? pm_show_short(amount / seconds).text : NULL);
}

static void put_profile(pm_page *page, const pm_run_set *runs, size_t index) {
    const pm_run_record *run = &runs->records[index];
    if (run->operator_count == 0) return;
    pm_page_open_card(page, "Profile", runs->count > 1 ? runs->names[index] : NULL, true);
    pm_page_markup(page,
                   "<table><tr><th>Operator</th><th>Calls</th><th>Seconds</th><th>Bytes/s</th>"
                   "<th>FLOP/s</th><th>Share</th><th></th></tr>\n");
    for (const pm_run_operator *row = run->profile; row < run->profile + run->operator_count;
         row++) {
        pm_page_markup(page, "<tr>");
        pm_page_element(page, "td", row->name);
        pm_page_element(page, "td", pm_show_count(row->calls).text);
        pm_page_markup(page, "<td>%.3f</td>", row->seconds);
        put_rate(page, row->bytes, row->seconds);
        put_rate(page, row->flops, row->seconds);
        pm_page_share(page, row->share, (int)(index % PM_COLOURS));
        pm_page_markup(page, "</tr>\n");
    }
    pm_page_markup(page, "</table>");
    pm_page_close_card(page);
}

// A key gets its row from the first run that has it, `owner`.
static void put_setting(pm_page *page, const pm_run_set *runs, size_t owner,
                        const pm_run_setting *setting) {
    bool differs = false;
    for (size_t i = 0; i < runs->count; i++) {
        const char *value = pm_run_record_setting(&runs->records[i], setting->key);
        if (value && i < owner) return;
        differs |= !value || !setting->value || strcmp(value, setting->value) != 0;
    }
    pm_page_markup(page, differs ? "<tr class=differs>" : "<tr>");
    pm_page_element(page, "td", setting->key);
    for (size_t i = 0; i < runs->count; i++)
        pm_page_element(page, "td", pm_run_record_setting(&runs->records[i], setting->key));
    pm_page_markup(page, "</tr>\n");
}

static void put_settings(pm_page *page, const pm_run_set *runs) {
    pm_page_open_card(page, "Settings", runs->count > 1 ? "differences in bold" : NULL, true);
    pm_page_markup(page, "<table class=facts>");
    if (runs->count > 1) {
        pm_page_markup(page, "<tr><th></th>");
        for (size_t i = 0; i < runs->count; i++) put_name(page, runs, i, "th");
        pm_page_markup(page, "</tr>\n");
    }
    for (size_t owner = 0; owner < runs->count; owner++) {
        const pm_run_record *run = &runs->records[owner];
        for (size_t i = 0; i < run->setting_count; i++)
            put_setting(page, runs, owner, &run->settings[i]);
    }
    pm_page_markup(page, "</table>");
    pm_page_close_card(page);
}

static bool put_runs(pm_page *page, const char *origin, const pm_run_set *runs, pm_error *err) {
    pm_page_begin(page, origin, runs->count == 1 ? runs->names[0] : "Runs compared",
                  "training report");
    put_overview(page, runs);
    for (size_t i = 0; i < runs->count; i++) put_skipped(page, &runs->records[i], runs->names[i]);
    if (!pm_put_run_charts(page, runs, err)) return false;
    for (size_t i = 0; i < runs->count; i++) put_profile(page, runs, i);
    put_settings(page, runs);
    return true;
}

static bool read_run(const char *name, pm_run_record *record, pm_error *err) {
    if (!pm_is_folder(name)) return pm_run_record_read(name, record, err);
    char *path = pm_format(err, "%s/run.db", name);
    bool ok = path &&
              (pm_path_exists(path) ||
               pm_fail(err, "%s: this folder holds no run.db. Name the one that pm-train -o wrote.",
                       name)) &&
              pm_run_record_read(path, record, err);
    free(path);
    return ok;
}

bool pm_report_runs(pm_page *page, const char *origin, const pm_report_options *options,
                    pm_error *err) {
    char *const *paths = options->inputs;
    size_t count = options->input_count;
    pm_run_set runs = {paths, pm_allocate(count, sizeof(pm_run_record), err), 0,
                       (pm_report_unit)options->unit};
    if (!runs.records) return false;
    while (runs.count < count && read_run(paths[runs.count], &runs.records[runs.count], err))
        runs.count++;
    bool ok = runs.count == count && put_runs(page, origin, &runs, err);
    for (size_t i = 0; i < runs.count; i++) pm_run_record_free(&runs.records[i]);
    free(runs.records);
    return ok;
}
