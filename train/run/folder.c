#include "train/run/folder.h"

#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "schema/store_files.h"
#include "train/checkpoint/saved_files.h"
#include "train/checkpoint/saver.h"
#include "train/run/events.h"
#include "train/run/identity.h"

#define OTHER_WAYS "Choose another --output, or start over with --force."

static pm_path path_of(const pm_run_folder *folder, const char *name) {
    return pm_path_in(folder->options->output, name);
}

static bool has(const pm_run_folder *folder, const char *name) {
    return pm_path_exists(path_of(folder, name).text);
}

static bool has_model(const pm_run_folder *folder) {
    return has(folder, PM_MODEL_FOLDER "/" PM_WEIGHTS_FILE);
}

static bool has_record(const pm_run_folder *folder, pm_error *err) {
    pm_path path = path_of(folder, PM_RUN_STORE);
    pm_store_kind kind = PM_STORE_RUN;
    return pm_store_kind_of(path.text, &kind, err) &&
           (kind == PM_STORE_RUN || pm_fail(err, "%s: this store is no run's record", path.text));
}

// ---- Whose it is

// An empty folder is nobody's work, and is how a link to another disk begins.
static bool check_unused(const pm_run_folder *folder, const char *name, pm_error *err) {
    pm_path path = path_of(folder, name);
    if (!pm_path_exists(path.text)) return true;
    pm_listing listing = {0};
    bool is_folder = pm_is_folder(path.text);
    if (is_folder && !pm_list_folder(path.text, &listing, err)) return false;
    bool is_empty = is_folder && listing.count == 0;
    pm_listing_free(&listing);
    return is_empty || pm_fail(err,
                               "%s: a run would write here, and no run in %s wrote this. Move it "
                               "away, or choose another --output.",
                               path.text, folder->options->output);
}

// With no run.json that can be read, for the reason in `err`, only run.db can show a run.
static bool inspect_unnamed(pm_run_folder *folder, pm_error *err) {
    static const char *const written[] = {PM_RUN_STORE,   PM_RUN_STORE "-journal", PM_MODEL_FOLDER,
                                          PM_BEST_FOLDER, PM_CHECKPOINTS_FOLDER,   PM_PARENT_FILE};
    pm_error cause = *err;
    folder->holds_run = has_record(folder, err);
    if (folder->holds_run)
        return folder->options->force || pm_fail(err, "%s. " OTHER_WAYS, cause.message);
    if (!pm_path_is_missing(path_of(folder, PM_RUN_FILE).text))
        return pm_fail(err, "%s. Move it away, or choose another --output.", cause.message);
    for (size_t i = 0; i < PM_COUNT(written); i++)
        if (!check_unused(folder, written[i], err)) return false;
    return folder->options->lora_rank == PM_UNSET || check_unused(folder, PM_ADAPTER_FOLDER, err);
}

static bool is_up_to_date(const pm_run_folder *folder, const pm_train_summary *finished) {
    const pm_train_options *options = folder->options;
    if (finished->steps != folder->steps) return false;
    return options->save == PM_SAVE_NONE ||
           (strcmp(finished->model_type, pm_number_type_choices[options->save_type]) == 0 &&
            has_model(folder));
}

static bool check_identity(const pm_run_folder *folder, json_object *file, pm_error *err) {
    pm_settings saved = {0};
    bool ok = pm_identity_get(file, &saved, err);
    const char *key = ok ? pm_identity_difference(&saved, folder->identity) : NULL;
    if (key)
        ok = pm_fail(err, "%s: it holds another run, with %s %.200s, not %.200s. " OTHER_WAYS,
                     folder->options->output, key, pm_settings_find(&saved, key, "none"),
                     pm_settings_find(folder->identity, key, "none"));
    pm_settings_free(&saved);
    return ok;
}

static bool inspect_named(pm_run_folder *folder, json_object *file, pm_start *start,
                          pm_error *err) {
    folder->holds_run = true;
    folder->state = pm_run_file_state(file);
    if (!pm_run_file_marks(file, &folder->series, err)) return false;
    if (folder->options->force) return true;
    if (!check_identity(folder, file, err)) return false;
    start->summary = pm_summary_get(pm_json_member(file, "summary", json_type_object));
    start->summary.status = PM_RUN_UP_TO_DATE;
    if (is_up_to_date(folder, &start->summary)) start->kind = PM_START_UP_TO_DATE;
    return true;
}

// The length counts, since it shapes the schedule. The same command gives the same mark, as it
// gives the same bits.
static uint64_t mark_of(const pm_run_folder *folder) {
    return pm_settings_hash(folder->identity, (uint64_t)folder->steps) | 1;
}

// Writes nothing. `start->summary` has no steps unless the folder's run was finished.
static bool inspect(pm_run_folder *folder, pm_start *start, pm_error *err) {
    *start = (pm_start){.kind = PM_START_FRESH, .mark = mark_of(folder), .best_loss = INFINITY};
    folder->series.mark_count = 0;
    folder->state = (pm_run_state){0};
    json_object *file = pm_run_file_read(folder->options->output, err);
    bool ok = file ? inspect_named(folder, file, start, err) : inspect_unnamed(folder, err);
    json_object_put(file);
    return ok;
}

// ---- What would be lost

static bool spares_stores(const pm_run_folder *folder, const char *name, pm_error *err) {
    const pm_train_options *options = folder->options;
    pm_path path = path_of(folder, name);
    pm_footprint footprint = pm_footprint_of(path.text);
    for (size_t i = 0; i < options->store_count; i++)
        if (!pm_footprint_spares(&footprint, options->stores[i], err)) return false;
    for (size_t i = 0; i < options->validation_stores.count; i++)
        if (!pm_footprint_spares(&footprint, options->validation_stores.items[i], err))
            return false;
    return true;
}

static bool check_replaceable(const pm_run_folder *folder, pm_error *err) {
    if (!spares_stores(folder, PM_RUN_STORE, err) || !spares_stores(folder, PM_RUN_FILE, err))
        return false;
    bool knows_marks = folder->series.mark_count > 0 || !folder->holds_run;
    return pm_check_model_is_ours(path_of(folder, PM_MODEL_FOLDER).text, err) &&
           pm_check_model_is_ours(path_of(folder, PM_BEST_FOLDER).text, err) &&
           (folder->options->lora_rank == PM_UNSET ||
            pm_check_model_is_ours(path_of(folder, PM_ADAPTER_FOLDER).text, err)) &&
           (!knows_marks || pm_series_check_marks(&folder->series, err));
}

// Training a finished run again from its start is right only where that loses nothing.
static bool check_fresh_start(const pm_run_folder *folder, const pm_start *start, pm_error *err) {
    int64_t finished_steps = start->summary.steps;
    if (finished_steps == 0 || (finished_steps == folder->steps && !has_model(folder))) return true;
    return pm_fail(err,
                   "%s: it holds a finished run of %" PRId64 " steps, but no checkpoint to go on "
                   "from. " OTHER_WAYS,
                   folder->options->output, finished_steps);
}

// The model is further on than any checkpoint after --save model, or if those were deleted.
static bool check_length(const pm_run_folder *folder, const pm_start *start, pm_error *err) {
    int64_t reached =
        PM_MAX(start->position.step, has_model(folder) ? folder->state.model_steps : 0);
    return reached <= folder->steps ||
           pm_fail(err,
                   "%s: its run has reached step %" PRId64 ", but %" PRId64 " steps are asked for. "
                   "Ask for more, or start over with --force.",
                   folder->options->output, reached, folder->steps);
}

// An empty file becomes a new store.
static bool check_record(const pm_run_folder *folder, pm_error *err) {
    pm_path path = path_of(folder, PM_RUN_STORE);
    struct stat status;
    if (stat(path.text, &status) != 0 || status.st_size == 0 || has_record(folder, err))
        return true;
    pm_error cause = *err;
    return pm_fail(err, "%s. Training can go on without its earlier record: move it away.",
                   cause.message);
}

static bool find_place(const pm_run_folder *folder, pm_start *start, pm_error *err) {
    if (!check_record(folder, err) || !pm_series_find(&folder->series, &start->position, err) ||
        !pm_read_best(folder->options->output, &start->best_step, &start->best_loss, err))
        return false;
    if (start->position.step > 0) start->kind = PM_START_RESUMED;
    return (start->kind == PM_START_RESUMED || check_fresh_start(folder, start, err)) &&
           check_length(folder, start, err);
}

// ---- Taking it

// What making the folder and its lock would come to.
static bool check_writable(const char *run, pm_error *err) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s", run);
    char *nearest = path;
    while (pm_path_is_missing(nearest) && strcmp(nearest, ".") != 0) nearest = dirname(nearest);
    if (!pm_is_folder(nearest))
        return pm_fail(err, "%s: is a file or a broken link, where a folder is needed", nearest);
    return access(nearest, W_OK) == 0 || pm_fail_errno(err, "%s: cannot write", run);
}

// Another trainer may have finished between the first look and the lock.
static bool take_lock(pm_run_folder *folder, pm_start *start, pm_error *err) {
    const char *run = folder->options->output;
    pm_path lock = path_of(folder, PM_LOCK_FILE);
    if (!check_writable(run, err)) return false;
    if (folder->options->dry_run) return pm_check_unlocked(lock.text, run, err);
    return pm_make_folders(run, err) && (folder->lock = pm_lock_file(lock.text, run, err)) &&
           inspect(folder, start, err) &&
           (!folder->holds_run || pm_tidy_saves(&folder->series, err));
}

// A run that is up to date is found so without a lock, so that its folder may be read-only.
bool pm_folder_decide(pm_run_folder *folder, pm_start *start, pm_error *err) {
    const char *run = folder->series.run = folder->options->output;
    folder->existed = !pm_path_is_missing(run);
    if (!inspect(folder, start, err)) return false;
    if (start->kind != PM_START_UP_TO_DATE && !take_lock(folder, start, err)) return false;
    if (start->kind == PM_START_UP_TO_DATE) return true;
    return check_replaceable(folder, err) &&
           (folder->options->force || find_place(folder, start, err));
}

static bool remove_event_files(const char *run, pm_error *err) {
    pm_listing listing;
    bool ok = pm_list_folder(run, &listing, err);
    for (size_t i = 0; ok && i < listing.count; i++)
        if (pm_is_our_event_file(listing.names[i]))
            ok = pm_remove_tree(pm_path_in(run, listing.names[i]).text, err);
    pm_listing_free(&listing);
    return ok;
}

// The identity goes first: what a crash leaves is then still a run, but one that nothing resumes.
static bool clear(pm_run_folder *folder, pm_error *err) {
    char record[PATH_MAX];
    pm_path adapter = path_of(folder, PM_ADAPTER_FOLDER);
    folder->state = (pm_run_state){0};
    bool ok = pm_run_file_write(&folder->series, &(pm_settings){0}, folder->state, NULL, err) &&
              pm_remove_saved_files(path_of(folder, PM_MODEL_FOLDER).text, err) &&
              pm_remove_saved_files(path_of(folder, PM_BEST_FOLDER).text, err) &&
              (!pm_is_saved_adapter(adapter.text) || pm_remove_saved_files(adapter.text, err)) &&
              pm_series_clear(&folder->series, err) &&
              pm_remove_tree(path_of(folder, PM_PARENT_FILE).text, err) &&
              pm_follow_links(path_of(folder, PM_RUN_STORE).text, record, err) &&
              pm_store_remove(record, err) && remove_event_files(folder->options->output, err);
    folder->series.mark_count = 0;
    return ok;
}

static bool fail_lost(const pm_run_folder *folder, pm_error *err) {
    return pm_fail(err,
                   "%s: the folder was removed, moved or taken by another trainer, so this run "
                   "stops and writes nothing more",
                   folder->options->output);
}

bool pm_folder_begin(pm_run_folder *folder, const pm_start *start, pm_error *err) {
    if (!pm_lock_holds(folder->lock)) return fail_lost(folder, err);
    if (folder->options->force && folder->holds_run && !clear(folder, err)) return false;
    uint64_t *trainer = &folder->state.trainer;
    if (getrandom(trainer, sizeof *trainer, 0) != sizeof *trainer)
        return pm_fail_errno(err, "cannot draw a random number");
    return pm_series_add_mark(&folder->series, start->mark, err) &&
           pm_run_file_write(&folder->series, folder->identity, folder->state, NULL, err) &&
           (start->kind != PM_START_RESUMED ||
            pm_series_set_aside(&folder->series, start->position.step, err));
}

// By the file's content, since some file systems have neither locks nor lasting inode numbers. A
// failure to read it is no reason to end a run.
bool pm_folder_check_held(const pm_run_folder *folder, pm_error *err) {
    json_object *file = pm_run_file_read(folder->options->output, &(pm_error){0});
    bool held = file ? pm_run_file_state(file).trainer == folder->state.trainer
                     : !pm_path_is_missing(path_of(folder, PM_RUN_FILE).text);
    json_object_put(file);
    return held || fail_lost(folder, err);
}

bool pm_folder_finish(pm_run_folder *folder, const pm_train_summary *summary, pm_error *err) {
    pm_run_state finished = {.model_steps =
                                 *summary->model_type ? folder->steps : folder->state.model_steps};
    return pm_folder_check_held(folder, err) &&
           pm_series_prune(&folder->series, folder->options->keep, err) &&
           pm_run_file_write(&folder->series, folder->identity, finished, summary, err);
}

void pm_folder_close(pm_run_folder *folder) {
    bool made = folder->lock && !folder->existed && pm_lock_holds(folder->lock);
    pm_unlock(folder->lock);
    if (made) (void)rmdir(folder->options->output);
    free(folder->series.marks);
}
