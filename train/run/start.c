// From the options to the position that a run starts at: all that --dry-run shares with training.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/progress.h"
#include "train/ranks/agreement.h"
#include "train/run/forecast.h"
#include "train/run/identity.h"

static bool open_stores(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    double *weights = NULL;
    if (options->weights && !(weights = pm_train_parse_weights(options, err))) return false;
    pm_mixture_options stores = {options->stores, options->store_count, weights,
                                 options->validation_stores.items,
                                 options->validation_stores.count};
    trainer->mixture = pm_mixture_open(&stores, err);
    free(weights);
    if (!trainer->mixture) return false;
    if (options->eval_every > 0 && trainer->mixture->validation_count == 0)
        pm_note("--eval-every has nothing to validate on: give --val-store, or pack with --val");
    return true;
}

static bool lies_in(const char *path, const char *folder) {
    char inner[PATH_MAX], outer[PATH_MAX];
    if (!realpath(path, inner) || !realpath(folder, outer)) return false;
    size_t length = strlen(outer);
    return strncmp(inner, outer, length) == 0 && (inner[length] == '/' || inner[length] == 0);
}

static bool check_source_stays(const char *source, const char *run, pm_error *err) {
    static const char *const written[] = {PM_MODEL_FOLDER, PM_ADAPTER_FOLDER, PM_BEST_FOLDER,
                                          PM_CHECKPOINTS_FOLDER};
    for (size_t i = 0; i < PM_COUNT(written); i++)
        if (lies_in(source, pm_path_in(run, written[i]).text))
            return pm_fail(err,
                           "%s: this run would write over the model that it starts from. "
                           "Choose another --output.",
                           source);
    return true;
}

static bool check_sources_stay(const pm_trainer *trainer, pm_error *err) {
    const pm_saved_model *init = trainer->init;
    const char *run = trainer->options->output, *parent = trainer->options->from;
    bool ok = (!parent || check_source_stays(parent, run, err)) &&
              check_source_stays(init->base_folder, run, err);
    for (int i = 0; ok && i < init->adapter_count; i++)
        ok = check_source_stays(init->adapters[i].folder, run, err);
    return ok;
}

static bool open_init(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    if (!options->init && !options->from) return true;
    trainer->init = options->from ? pm_branch_open_model(&trainer->branch, options, err)
                                  : pm_saved_model_open(options->init, err);
    if (!trainer->init || (!trainer->branch.parent_is_gone && !check_sources_stay(trainer, err)) ||
        !pm_saved_model_adopt_tokenizer(trainer->init, trainer->mixture->tokenizer,
                                        options->stores[0], err))
        return false;
    return !options->from || options->lora_rank != PM_UNSET || trainer->init->new_rows == 0 ||
           pm_fail(err,
                   "%s: a branch keeps its vocabulary. To add tokens, start from it with --init.",
                   options->from);
}

static bool open_branch(pm_trainer *trainer, pm_error *err) {
    if (!trainer->options->from) return true;
    trainer->inherited = *trainer->options;
    trainer->options = &trainer->inherited;
    return pm_branch_open(&trainer->branch, &trainer->inherited, err);
}

static bool open_device(pm_trainer *trainer, pm_error *err) {
    pm_card card;
    if (trainer->options->planned_gpu)
        return pm_forecast_card(trainer->options->planned_gpu, &card, err) &&
               (trainer->device = pm_device_imagine(&card, err));
    trainer->device = pm_device_open((pm_device_choice)trainer->options->device,
                                     pm_ranks_local_index(trainer->ranks), err);
    if (!trainer->device || !trainer->options->profile) return trainer->device != NULL;
    trainer->device = trainer->profiler.device = pm_profile_open(trainer->device, err);
    if (trainer->device) pm_profile_record(trainer->device, false);
    return trainer->device != NULL;
}

static bool settle_recipe(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    pm_branch *branch = &trainer->branch;
    if ((options->from && !pm_branch_find_place(branch, trainer->mixture, err)) ||
        !pm_choose_recipe(options, trainer->mixture, trainer->init, branch->origin,
                          trainer->device->is_gpu, &trainer->recipe, err))
        return false;
    if (options->from && !trainer->recipe.model.lora.rank) { // only its shape was wanted
        pm_saved_model_close(trainer->init);
        trainer->init = NULL;
    }
    return pm_describe_identity(options, trainer->mixture, trainer->init, &trainer->recipe,
                                &trainer->identity, err) &&
           (!options->from || pm_branch_settle(branch, &trainer->recipe, &trainer->identity, err));
}

// All that can be refused without touching the run's folder.
static bool prepare(pm_trainer *trainer, pm_error *err) {
    return open_branch(trainer, err) && pm_train_check_options(trainer->options, err) &&
           open_stores(trainer, err) && open_init(trainer, err) && open_device(trainer, err) &&
           settle_recipe(trainer, err);
}

// What rank 0 refuses, the others are likely to refuse too, and it is said once.
static bool follow_lead(pm_trainer *trainer, bool ok, pm_error *err) {
    int lead_status = ok ? PM_EXIT_DONE : err->status;
    if (!pm_ranks_broadcast(trainer->ranks, &lead_status, sizeof lead_status, err)) return false;
    if (lead_status == PM_EXIT_DONE) return ok;
    trainer->all_ranks_failed = true;
    if (ok) pm_fail(err, "rank 0 cannot start");
    err->status = lead_status;
    return false;
}

static bool decide(pm_trainer *trainer, pm_start *start, pm_error *err) {
    trainer->folder = (pm_run_folder){.options = trainer->options,
                                      .identity = &trainer->identity,
                                      .steps = trainer->recipe.schedule.steps};
    if (!pm_folder_decide(&trainer->folder, start, err)) return false;
    if (!trainer->options->from || start->kind != PM_START_FRESH) return true;
    start->kind = PM_START_BRANCHED;
    return pm_branch_check_parent(&trainer->branch, trainer->options, &start->position, err);
}

static bool agree_on_start(pm_trainer *trainer, pm_start *start, pm_error *err) {
    return follow_lead(trainer, prepare(trainer, err), err) &&
           pm_ranks_check_settings(trainer->ranks, trainer->identity.items, trainer->identity.count,
                                   &trainer->all_ranks_failed, err) &&
           follow_lead(trainer, !pm_trainer_leads(trainer) || decide(trainer, start, err), err) &&
           pm_ranks_broadcast(trainer->ranks, start, sizeof *start, err);
}

static void resume(pm_trainer *trainer, const pm_position *position) {
    trainer->position = *position;
    trainer->recipe.schedule.warmup_steps = position->warmup_steps;
    trainer->checkpoint_step = trainer->summary.resumed_from = position->step;
    pm_note("%s from %s", trainer->options->dry_run ? "it would resume" : "resuming",
            pm_checkpoint_path(trainer->options->output, position->step).text);
}

static void branch_off(pm_trainer *trainer, const pm_position *position) {
    trainer->position = *position;
    trainer->summary.resumed_from = position->step;
    pm_branch_note(&trainer->branch, trainer->options, &trainer->identity);
}

static void settle_precision(pm_trainer *trainer, const pm_start *start) {
    const int asked = trainer->options->precision;
    pm_position *position = &trainer->position;
    if (start->kind == PM_START_UP_TO_DATE) position->precision = start->summary.precision;
    if (asked == PM_UNSET || asked == (int)position->precision) return;
    const char *present = pm_precision_choices[position->precision];
    if (start->kind == PM_START_UP_TO_DATE || position->step == trainer->recipe.schedule.steps) {
        pm_note("its last step was in %s, and none is left to take in %s. Ask for more steps, or "
                "choose another --output.",
                present, pm_precision_choices[asked]);
        return;
    }
    position->precision = (pm_precision)asked;
    position->precision_step = position->step + 1;
    if (position->step > 0)
        pm_note("changed: precision %s, from %s, starting with step %" PRId64,
                pm_precision_choices[asked], present, position->precision_step);
}

bool pm_trainer_start(pm_trainer *trainer, pm_start *start, pm_error *err) {
    if (!agree_on_start(trainer, start, err)) return false;
    trainer->summary.best_step = start->best_step;
    trainer->summary.best_loss = start->best_loss;
    trainer->position = (pm_position){.first_loss = NAN, .loss = NAN};
    if (start->kind == PM_START_RESUMED) resume(trainer, &start->position);
    if (start->kind == PM_START_BRANCHED) branch_off(trainer, &start->position);
    trainer->position.warmup_steps = trainer->recipe.schedule.warmup_steps;
    trainer->position.mark = start->mark;
    settle_precision(trainer, start);
    return true;
}
