#include "tools/store/sink.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/outputs.h"
#include "schema/store_kind.h"

// Every input of a sink's command is a store.
static bool spares_stores(const char *output, pm_error *err) {
    char target[PATH_MAX], draft[PATH_MAX + sizeof PM_WRITING_SUFFIX];
    if (!pm_follow_links(output, target, err)) return false;
    (void)snprintf(draft, sizeof draft, "%s" PM_WRITING_SUFFIX, target);
    const char *written[] = {output, draft};
    for (size_t i = 0; i < PM_COUNT(written); i++)
        if (pm_store_kind_of(written[i], &(pm_store_kind){0}, err))
            return pm_fail(err, "%s: this is a store. Give -o another name.", written[i]);
    return true;
}

bool pm_sink_open(pm_sink *sink, const char *prefix, const char *suffix, bool force,
                  pm_error *err) {
    struct stat status;
    *sink = (pm_sink){.path = pm_format(err, "%s%s", prefix, suffix)};
    if (!sink->path) return false;
    // An empty file is nobody's work: a shell or mktemp made it for us.
    bool exists = stat(sink->path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
    if (!spares_stores(sink->path, err)) return false;
    if (exists && !force && !pm_is_stream(sink->path)) {
        sink->existing = fopen(sink->path, "rbe");
        return sink->existing || pm_fail_errno(err, "%s", sink->path);
    }
    sink->output = pm_output_open(sink->path, err);
    return sink->output != NULL;
}

static bool fail_different(const pm_sink *sink, pm_error *err) {
    if (ferror(sink->existing)) return pm_fail_errno(err, "%s", sink->path);
    return pm_fail(err,
                   "%s: it exists, and holds something else. "
                   "Add --force to replace it, or give -o another name.",
                   sink->path);
}

bool pm_sink_write(pm_sink *sink, const void *bytes, size_t size, pm_error *err) {
    if (sink->output) return pm_output_write(sink->output, bytes, size, err);
    char found[4096];
    for (size_t at = 0; at < size; at += sizeof found) {
        size_t part = PM_MIN(size - at, sizeof found);
        if (fread(found, 1, part, sink->existing) != part ||
            memcmp(found, (const char *)bytes + at, part) != 0)
            return fail_different(sink, err);
    }
    return true;
}

bool pm_sink_commit(pm_sink *sink, pm_error *err) {
    if (sink->output) return pm_output_commit(sink->output, err);
    return (fgetc(sink->existing) == EOF && !ferror(sink->existing)) || fail_different(sink, err);
}

void pm_sink_close(pm_sink *sink) {
    if (sink->existing) (void)fclose(sink->existing);
    pm_output_close(sink->output);
    free(sink->path);
}
