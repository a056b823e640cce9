#include "train/checkpoint/series.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/progress.h"
#include "train/checkpoint/saved_files.h"

#define SOUND "step"
#define DAMAGED "damaged"
#define REMOVING ".removing"

static bool has_mark(const pm_series *series, uint64_t mark) {
    for (size_t i = 0; i < series->mark_count; i++)
        if (series->marks[i] == mark) return true;
    return false;
}

bool pm_series_add_mark(pm_series *series, uint64_t mark, pm_error *err) {
    if (has_mark(series, mark)) return true;
    if (!pm_reserve(&series->marks, &series->mark_capacity, series->mark_count + 1, sizeof mark,
                    err))
        return false;
    series->marks[series->mark_count++] = mark;
    return true;
}

pm_path pm_series_draft(const pm_series *series) {
    return pm_path_in(series->run, PM_CHECKPOINTS_FOLDER "/.partial-step");
}

// ---- Listing

typedef struct {
    int64_t *steps; // newest first
    size_t count;
} step_list;

static int newest_first(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

// 0 for a name that is not `prefix` and a step.
static int64_t step_named(const char *prefix, const char *name) {
    const char *dash = strchr(name, '-');
    int64_t step = dash ? strtoll(dash + 1, NULL, 10) : 0;
    pm_path path = pm_numbered_path("", prefix, step);
    return step > 0 && strcmp(strrchr(path.text, '/') + 1, name) == 0 ? step : 0;
}

static bool list_steps(const char *run, const char *prefix, step_list *list, pm_error *err) {
    *list = (step_list){0};
    pm_path folder = pm_path_in(run, PM_CHECKPOINTS_FOLDER);
    if (pm_path_is_missing(folder.text)) return true;
    pm_listing listing;
    if (!pm_list_folder(folder.text, &listing, err)) return false;
    list->steps = pm_allocate(listing.count, sizeof *list->steps, err);
    for (size_t i = 0; list->steps && i < listing.count; i++) {
        int64_t step = step_named(prefix, listing.names[i]);
        if (step > 0) list->steps[list->count++] = step;
    }
    pm_listing_free(&listing);
    if (!list->steps) return false;
    qsort(list->steps, list->count, sizeof *list->steps, newest_first);
    return true;
}

typedef bool step_action(const pm_series *series, const char *prefix, int64_t step, pm_error *err);

static bool for_each_step(const pm_series *series, const char *prefix, int64_t after,
                          step_action *act, pm_error *err) {
    step_list list;
    bool ok = list_steps(series->run, prefix, &list, err);
    for (size_t i = 0; ok && i < list.count && list.steps[i] > after; i++)
        ok = act(series, prefix, list.steps[i], err);
    free(list.steps);
    return ok;
}

bool pm_series_newest(const char *run, int64_t *step, pm_error *err) {
    step_list list;
    bool ok = list_steps(run, SOUND, &list, err);
    *step = list.count > 0 ? list.steps[0] : 0;
    free(list.steps);
    return ok;
}

// ---- Checking

static bool check_mark(const pm_series *series, const char *prefix, int64_t step, pm_error *err) {
    pm_path folder = pm_numbered_path(series->run, prefix, step);
    pm_position position;
    pm_check_result result = pm_checkpoint_check(folder.text, PM_CHECK_POSITION, &position, err);
    if (result != PM_CHECK_SOUND) return result == PM_CHECK_DAMAGED;
    if (!has_mark(series, position.mark))
        return pm_fail(err,
                       "%s: this checkpoint is of another run than the one in %s. Move it away; "
                       "--from starts a new run from it.",
                       folder.text, series->run);
    return position.step == step ||
           pm_fail(err, "%s: it holds step %" PRId64 ". Give it back its name, or move it away.",
                   folder.text, position.step);
}

bool pm_series_check_marks(const pm_series *series, pm_error *err) {
    return for_each_step(series, SOUND, 0, check_mark, err);
}

bool pm_series_find(const pm_series *series, pm_position *position, pm_error *err) {
    *position = (pm_position){0};
    step_list list;
    if (!list_steps(series->run, SOUND, &list, err)) return false;
    pm_check_result result = list.count > 0 ? PM_CHECK_DAMAGED : PM_CHECK_SOUND;
    for (size_t i = 0; i < list.count && result == PM_CHECK_DAMAGED; i++) {
        if (i > 0)
            pm_note("a checkpoint is damaged (%s); falling back to that of step %" PRId64,
                    err->message, list.steps[i]);
        result = pm_checkpoint_check(pm_checkpoint_path(series->run, list.steps[i]).text,
                                     PM_CHECK_ALL_FILES, position, err);
    }
    free(list.steps);
    if (result == PM_CHECK_SOUND) return true;
    pm_error cause = *err;
    if (result == PM_CHECK_FAILED)
        return pm_fail(err, "%s. The checkpoint may well be sound: run again.", cause.message);
    return pm_fail(
        err, "%s: every checkpoint is damaged (%s). Restore a copy, or start over with --force.",
        series->run, cause.message);
}

// ---- Removing

// Takes the first name that is free, since what has one may be all that is left of something.
static bool rename_as(const char *from, const pm_series *series, const char *prefix, int64_t step,
                      pm_path *to, pm_error *err) {
    *to = pm_numbered_path(series->run, prefix, step);
    size_t length = strlen(to->text);
    for (int number = 2; pm_path_exists(to->text); number++)
        (void)snprintf(to->text + length, sizeof to->text - length, "-%d", number);
    return rename(from, to->text) == 0 ||
           pm_fail_errno(err, "%s: cannot rename to %s", from, to->text);
}

static bool set_aside(const pm_series *series, const char *prefix, int64_t step, pm_error *err) {
    pm_path aside;
    if (!rename_as(pm_numbered_path(series->run, prefix, step).text, series, DAMAGED, step, &aside,
                   err))
        return false;
    pm_note("moved the damaged checkpoint to %s, which you may delete", aside.text);
    return true;
}

bool pm_series_set_aside(const pm_series *series, int64_t step, pm_error *err) {
    return for_each_step(series, SOUND, step, set_aside, err);
}

// Of a checkpoint that the user has moved elsewhere and linked to, only the link goes.
static bool finish_removal(const pm_series *series, const char *prefix, int64_t step,
                           pm_error *err) {
    pm_path folder = pm_numbered_path(series->run, prefix, step), kept;
    if (pm_is_link(folder.text)) return pm_remove_tree(folder.text, err);
    if (!pm_remove_saved_files(folder.text, err)) return false;
    if (pm_path_is_missing(folder.text)) return true;
    if (!rename_as(folder.text, series, "kept", step, &kept, err)) return false;
    pm_note("removed the checkpoint of step %" PRId64 "; the other files in it are now in %s", step,
            kept.text);
    return true;
}

// It loses its name at once, however long its files take to go.
static bool discard(const pm_series *series, const char *prefix, int64_t step, pm_error *err) {
    pm_path folder = pm_numbered_path(series->run, prefix, step), removing;
    if (!pm_path_exists(pm_path_in(folder.text, PM_POSITION_FILE).text) &&
        !pm_path_exists(pm_path_in(folder.text, PM_CHECKSUMS_FILE).text))
        return true;
    return rename_as(folder.text, series, REMOVING, step, &removing, err) &&
           finish_removal(series, REMOVING, step, err);
}

bool pm_series_prune(const pm_series *series, int64_t keep, pm_error *err) {
    step_list list;
    bool ok = list_steps(series->run, SOUND, &list, err);
    int64_t ours = 0;
    for (size_t i = 0; ok && (int64_t)list.count > keep && i < list.count; i++) {
        pm_position position;
        pm_check_result result = pm_checkpoint_check(
            pm_checkpoint_path(series->run, list.steps[i]).text, PM_CHECK_POSITION, &position, err);
        ok = result != PM_CHECK_FAILED;
        if (result == PM_CHECK_SOUND && has_mark(series, position.mark) && ++ours > keep)
            ok = discard(series, SOUND, list.steps[i], err);
    }
    free(list.steps);
    return ok;
}

bool pm_series_clear(const pm_series *series, pm_error *err) {
    return for_each_step(series, SOUND, 0, discard, err) &&
           for_each_step(series, DAMAGED, 0, discard, err);
}

// Release 0.1.0 had one draft for all that it saved.
bool pm_series_tidy(const pm_series *series, pm_error *err) {
    return pm_remove_tree(pm_series_draft(series).text, err) &&
           pm_remove_saved_files(pm_path_in(series->run, ".partial").text, err) &&
           for_each_step(series, REMOVING, 0, finish_removal, err);
}
