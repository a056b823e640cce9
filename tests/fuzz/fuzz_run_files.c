// The input is tried as a run's run.json, and as the copy of its parent's recipe.json that a branch
// keeps. A recipe that --from accepts gives steps of the stores' own chains, at a finite rate.
#include <math.h>

#include "tests/fuzz/folder.h"
#include "train/run/branch.h"
#include "train/run/identity.h"
#include "train/run/run_file.h"

#define STORE "tests/fuzz/seeds/store/packs.db"

enum { MOST_STEPS_DEALT_AGAIN = 1000 };

static void read_run_file(const char *run) {
    pm_error err;
    pm_series series = {.run = run};
    pm_settings identity = {0};
    json_object *file = pm_run_file_read(run, &err);
    if (!file) return;
    (void)pm_run_file_state(file);
    if (!pm_run_file_marks(file, &series, &err) || !pm_identity_get(file, &identity, &err) ||
        pm_identity_difference(&identity, &identity))
        abort();
    pm_settings_free(&identity);
    free(series.marks);
    json_object_put(file);
}

static void take_steps(const pm_recipe *recipe, const pm_mixture *mixture) {
    pm_error err;
    pm_order *order = pm_order_open(&recipe->order, &err);
    pm_order_step step;
    for (int i = 0; i < 4; i++) {
        if (!order || !pm_order_next(order, &step, &err) || step.count == 0) abort();
        for (size_t chain = 0; chain < step.count; chain++)
            if (step.chains[chain] < 0 || step.chains[chain] >= mixture->chains) abort();
    }
    pm_order_close(order);
    const double first = pm_schedule_rate(&recipe->schedule, recipe->origin.step + 1);
    const double last = pm_schedule_rate(&recipe->schedule, recipe->schedule.steps);
    if (!(isfinite(first) && first >= 0 && isfinite(last) && last >= 0)) abort();
}

// Without a place in the data, all the parent's steps are dealt again, however many.
static bool is_slow(const pm_branch *branch) {
    return !pm_json_member(branch->file, "data", json_type_object) &&
           branch->origin.step > MOST_STEPS_DEALT_AGAIN;
}

static void branch_off(const char *run, char *const *stores, const pm_mixture *mixture) {
    pm_error err;
    pm_train_options options = pm_train_defaults();
    options.output = run;
    options.from = "no-such-checkpoint";
    options.stores = stores;
    options.store_count = mixture->training_count;
    pm_branch branch = {0};
    pm_recipe recipe;
    pm_settings identity = {0};
    if (pm_branch_open(&branch, &options, &err) && pm_train_check_options(&options, &err) &&
        !is_slow(&branch) && pm_branch_find_place(&branch, mixture, &err) &&
        pm_choose_recipe(&options, mixture, NULL, branch.origin, false, &recipe, &err) &&
        pm_describe_identity(&options, mixture, NULL, &recipe, &identity, &err) &&
        pm_branch_settle(&branch, &recipe, &identity, &err))
        take_steps(&recipe, mixture);
    pm_settings_free(&identity);
    pm_branch_close(&branch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char *const stores[] = {STORE, STORE};
    static const double weights[] = {3, 1};
    static pm_mixture *mixtures[2]; // of one store, and of both
    const pm_path run = in_scratch("run");
    place_file(run.text, PM_RUN_FILE, (pm_view){(const char *)data, size});
    place_file(run.text, PM_PARENT_FILE, (pm_view){(const char *)data, size});
    read_run_file(run.text);
    for (size_t i = 0; i < PM_COUNT(mixtures); i++) {
        const pm_mixture_options options = {stores, i + 1, .weights = i ? weights : NULL};
        if (!mixtures[i] && !(mixtures[i] = pm_mixture_open(&options, &(pm_error){0}))) abort();
        branch_off(run.text, stores, mixtures[i]);
    }
    return 0;
}
