#include "tools/report/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "schema/store_kind.h"
#include "tools/store/sink.h"

enum { LARGEST_REPORT_BYTES = 64 << 20 };

typedef struct {
    char markup[80];
} report_origin;

static bool describe_origin(const pm_report_options *options, report_origin *origin,
                            pm_error *err) {
    unsigned long long hash = 0;
    for (size_t i = 0; i < options->input_count; i++) {
        char *path = realpath(options->inputs[i], NULL);
        if (!path) return pm_fail_errno(err, "%s", options->inputs[i]);
        hash = XXH3_64bits_withSeed(path, strlen(path), hash);
        free(path);
    }
    (void)snprintf(origin->markup, sizeof origin->markup,
                   "<meta name=packmamba-inputs content=%016llx>", hash);
    return true;
}

// Gives the input that is a corpus or pack store, if one is.
static bool find_store(const pm_report_options *options, const char **store, pm_error *err) {
    for (size_t i = 0; i < options->input_count; i++) {
        pm_store_kind kind = PM_STORE_RUN;
        const char *path = options->inputs[i];
        if (!pm_is_folder(path) && !pm_store_kind_of(path, &kind, err)) return false;
        if (kind != PM_STORE_RUN) *store = path;
    }
    return !*store || options->input_count == 1 ||
           pm_fail_usage(err, "%s: a store needs a report of its own; only runs are overlaid",
                         *store);
}

static bool is_outdated(const char *path, const report_origin *origin, const pm_buffer *html,
                        bool *outdated, pm_error *err) {
    struct stat status;
    pm_buffer old = {0};
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size > LARGEST_REPORT_BYTES)
        return true;
    bool ok = pm_read_file(path, LARGEST_REPORT_BYTES, &old, err);
    *outdated =
        ok && old.size > 0 && strstr(old.data, origin->markup) && strcmp(old.data, html->data) != 0;
    pm_buffer_free(&old);
    return ok;
}

static bool save(const pm_report_options *options, const report_origin *origin,
                 const pm_buffer *html, pm_error *err) {
    pm_sink sink = {0};
    bool outdated = false;
    bool ok = is_outdated(options->output, origin, html, &outdated, err) &&
              pm_sink_open(&sink, options->output, "", options->force || outdated, err) &&
              pm_sink_write(&sink, html->data, html->size, err) && pm_sink_commit(&sink, err);
    if (ok) pm_note(sink.output ? "wrote %s" : "%s is up to date", options->output);
    pm_sink_close(&sink);
    return ok;
}

bool pm_write_report(const pm_report_options *options, pm_error *err) {
    pm_page page = {0};
    report_origin origin;
    const char *store = NULL;
    bool ok = find_store(options, &store, err) && describe_origin(options, &origin, err) &&
              (store ? pm_report_store(&page, origin.markup, store, err)
                     : pm_report_runs(&page, origin.markup, options, err)) &&
              pm_page_end(&page, err) && save(options, &origin, &page.html, err);
    pm_buffer_free(&page.html);
    return ok;
}
