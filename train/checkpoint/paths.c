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

pm_path pm_checkpoint_path(const char *run, int64_t step) {
    pm_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/" PM_CHECKPOINTS_FOLDER "/step-%08" PRId64, run,
                   step);
    return path;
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

static pm_path replaced_path(const char *run, const char *name) {
    pm_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/.replaced-%s", run, name);
    return path;
}

static bool move(const char *from, const char *to, pm_error *err) {
    return rename(from, to) == 0 || pm_fail_errno(err, "%s: cannot rename to %s", from, to);
}

// A folder cannot be renamed over another, and a cluster's file system cannot swap two.
bool pm_publish_draft(const char *run, const char *name, pm_error *err) {
    pm_path path = pm_path_in(run, name), replaced = replaced_path(run, name);
    if (pm_path_exists(path.text) && !move(path.text, replaced.text, err)) return false;
    return pm_publish(pm_path_in(run, PM_DRAFT_FOLDER).text, path.text, err) &&
           pm_discard(run, replaced.text, err);
}

bool pm_discard(const char *run, const char *path, pm_error *err) {
    if (!pm_path_exists(path)) return true;
    pm_path draft = pm_path_in(run, PM_DRAFT_FOLDER);
    return pm_remove_tree(draft.text, err) && move(path, draft.text, err) &&
           pm_remove_tree(draft.text, err);
}

static bool settle_replacement(const char *run, const char *name, pm_error *err) {
    pm_path path = pm_path_in(run, name), replaced = replaced_path(run, name);
    if (!pm_path_exists(replaced.text)) return true;
    if (pm_path_exists(path.text)) return pm_discard(run, replaced.text, err);
    return move(replaced.text, path.text, err);
}

bool pm_tidy_run(const char *run, pm_error *err) {
    return pm_remove_tree(pm_path_in(run, PM_DRAFT_FOLDER).text, err) &&
           settle_replacement(run, PM_MODEL_FOLDER, err) &&
           settle_replacement(run, PM_BEST_FOLDER, err);
}
