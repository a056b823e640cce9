#include "train/run/folder.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/files.h"
#include "train/checkpoint/paths.h"
#include "train/checkpoint/saver.h"
#include "train/run/events.h"

enum { RUN_FORMAT = 1 };

#define OTHER_WAYS "Choose another --output, or start over with --force."

// What a run writes beside run.json and its event files.
static const char *const run_entries[] = {PM_MODEL_FOLDER, PM_BEST_FOLDER, PM_CHECKPOINTS_FOLDER,
                                          PM_RUN_STORE "-journal", PM_RUN_STORE};

static bool has(const char *run, const char *name) {
    return pm_path_exists(pm_path_in(run, name).text);
}

static bool check_unused(const char *run, pm_error *err) {
    for (size_t i = 0; i < PM_COUNT(run_entries); i++)
        if (has(run, run_entries[i]))
            return pm_fail(err, "%s: it holds %s, but no " PM_RUN_FILE " to say of which run. %s",
                           run, run_entries[i], OTHER_WAYS);
    return true;
}

static bool check_identity(const pm_run_request *request, json_object *saved, pm_error *err) {
    const char *run = request->options->output;
    int64_t format = pm_json_int(saved, "format", 0);
    if (format != RUN_FORMAT)
        return pm_fail(err, "%s/" PM_RUN_FILE ": %s wrote this. " OTHER_WAYS, run,
                       format > RUN_FORMAT ? "a newer PackMamba" : "another program");
    json_object *identity = pm_json_member(saved, "identity", json_type_object);
    for (size_t i = 0; i < request->identity->count; i++) {
        const pm_run_setting *wanted = &request->identity->items[i];
        const char *found = pm_json_text(identity, wanted->key, "missing");
        if (strcmp(found, wanted->value) != 0)
            return pm_fail(err, "%s: it holds another run, with %s %.200s, not %.200s. " OTHER_WAYS,
                           run, wanted->key, found, wanted->value);
    }
    return true;
}

static bool is_up_to_date(const pm_run_request *request, const pm_train_summary *finished) {
    const pm_train_options *options = request->options;
    if (finished->steps != request->steps) return false;
    return options->save == PM_SAVE_NONE ||
           (strcmp(finished->model_type, pm_number_type_choices[options->save_type]) == 0 &&
            has(options->output, PM_MODEL_FOLDER "/" PM_WEIGHTS_FILE));
}

// `start->summary` has no steps unless the folder's run was finished.
bool pm_folder_inspect(const pm_run_request *request, pm_start *start, pm_error *err) {
    const char *run = request->options->output;
    *start = (pm_start){.kind = PM_START_FRESH, .best_loss = INFINITY};
    if (request->options->force) return true;
    if (!has(run, PM_RUN_FILE)) return check_unused(run, err);
    json_object *saved = pm_json_read(pm_path_in(run, PM_RUN_FILE).text, err);
    if (!saved) {
        pm_error cause = *err;
        return pm_fail(err, "%s. " OTHER_WAYS, cause.message);
    }
    bool ok = check_identity(request, saved, err);
    start->summary = pm_summary_get(pm_json_member(saved, "summary", json_type_object));
    start->summary.status = PM_RUN_UP_TO_DATE;
    if (ok && is_up_to_date(request, &start->summary)) start->kind = PM_START_UP_TO_DATE;
    json_object_put(saved);
    return ok;
}

// Training a finished run again from step 0 is right only where that loses nothing.
static bool check_fresh_start(const pm_run_request *request, const pm_start *start, pm_error *err) {
    const char *run = request->options->output;
    int64_t finished_steps = start->summary.steps;
    if (finished_steps == 0 || (finished_steps == request->steps && !has(run, PM_MODEL_FOLDER)))
        return true;
    return pm_fail(err,
                   "%s: it holds a finished run of %" PRId64 " steps, but no checkpoint to go on "
                   "from. " OTHER_WAYS,
                   run, finished_steps);
}

bool pm_folder_decide(const pm_run_request *request, pm_start *start, pm_error *err) {
    const char *run = request->options->output;
    if (!pm_tidy_run(run, err) || !pm_folder_inspect(request, start, err)) return false;
    if (request->options->force || start->kind == PM_START_UP_TO_DATE) return true;
    if (!pm_checkpoint_find(run, &start->position, err) ||
        !pm_read_best(run, &start->best_step, &start->best_loss, err))
        return false;
    if (start->position.step == 0) return check_fresh_start(request, start, err);
    start->kind = PM_START_RESUMED;
    int64_t reached = start->position.step;
    return reached <= request->steps ||
           pm_fail(err,
                   "%s: its run has reached step %" PRId64 ", but %" PRId64 " steps are asked for. "
                   "Ask for more, or start over with --force.",
                   run, reached, request->steps);
}

static bool write_run_file(const pm_run_request *request, const pm_train_summary *summary,
                           pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_int(&writer, "format", RUN_FORMAT);
    pm_json_open_object(&writer, "identity");
    for (size_t i = 0; i < request->identity->count; i++)
        pm_json_put_text(&writer, request->identity->items[i].key,
                         request->identity->items[i].value);
    pm_json_close_object(&writer);
    if (summary) {
        pm_json_open_object(&writer, "summary");
        pm_summary_put(&writer, summary);
        pm_json_close_object(&writer);
    }
    pm_json_close_object(&writer);
    return pm_write_json_file(pm_path_in(request->options->output, PM_RUN_FILE).text, &writer, err);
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

// run.json goes first: what a crash leaves is then taken for nobody's run.
static bool clear(const char *run, pm_error *err) {
    if (!pm_remove_tree(pm_path_in(run, PM_RUN_FILE).text, err)) return false;
    for (size_t i = 0; i < PM_COUNT(run_entries); i++)
        if (!pm_discard(run, pm_path_in(run, run_entries[i]).text, err)) return false;
    return remove_event_files(run, err);
}

bool pm_folder_begin(const pm_run_request *request, pm_error *err) {
    if (request->options->force && !clear(request->options->output, err)) return false;
    return write_run_file(request, NULL, err);
}

bool pm_folder_finish(const pm_run_request *request, const pm_train_summary *summary,
                      pm_error *err) {
    return write_run_file(request, summary, err);
}
