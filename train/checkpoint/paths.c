#include "train/checkpoint/paths.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"

pm_path pm_path_in(const char *folder, const char *name) {
    pm_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

pm_path pm_numbered_path(const char *run, const char *prefix, int64_t step) {
    pm_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/" PM_CHECKPOINTS_FOLDER "/%s-%08" PRId64, run,
                   prefix, step);
    return path;
}

pm_path pm_checkpoint_path(const char *run, int64_t step) {
    return pm_numbered_path(run, "step", step);
}

bool pm_write_json_file(const char *path, pm_json_writer *writer, pm_error *err) {
    char *text = pm_json_finish(writer, err);
    if (!text) return false;
    size_t length = strlen(text);
    text[length] = '\n';
    bool ok = pm_write_file(path, text, length + 1, err);
    free(text);
    return ok;
}
