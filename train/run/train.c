#include "train/run/train.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/progress.h"
#include "train/checkpoint/paths.h"
#include "train/ranks/agreement.h"
#include "train/run/plan.h"

static bool is_lead(const pm_trainer *trainer) {
    return pm_ranks_index(trainer->ranks) == 0;
}

static pm_run_request request_of(const pm_trainer *trainer) {
    return (pm_run_request){trainer->options, &trainer->identity, trainer->recipe.schedule.steps};
}

static bool open_stores(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    double *weights = NULL;
    if (options->weights && !(weights = pm_train_parse_weights(options, err))) return false;
    pm_mixture_options stores = {options->stores, options->store_count, weights,
                                 options->validation_store};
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

static bool open_init(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    if (!options->init) return true;
    if (!(trainer->init = pm_saved_model_open(options->init, err))) return false;
    static const char *const written[] = {PM_MODEL_FOLDER, PM_BEST_FOLDER, PM_CHECKPOINTS_FOLDER};
    for (size_t i = 0; i < PM_COUNT(written); i++)
        if (lies_in(trainer->init->folder, pm_path_in(options->output, written[i]).text))
            return pm_fail(err,
                           "%s: this run would write over the model that it starts from. "
                           "Choose another --output.",
                           options->init);
    return pm_saved_model_check_tokenizer(trainer->init, trainer->mixture->tokenizer,
                                          options->stores[0], err);
}

static bool open_device(pm_trainer *trainer, pm_error *err) {
    trainer->device = pm_device_open((pm_device_choice)trainer->options->device,
                                     pm_ranks_local_index(trainer->ranks), err);
    if (!trainer->device || !trainer->options->profile) return trainer->device != NULL;
    trainer->device = trainer->profiler.device = pm_profile_open(trainer->device, err);
    if (trainer->device) pm_profile_record(trainer->device, false);
    return trainer->device != NULL;
}

// All that can be refused without touching the run's folder.
static bool prepare(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    return pm_train_check_options(options, err) && open_stores(trainer, err) &&
           open_init(trainer, err) && open_device(trainer, err) &&
           pm_choose_recipe(options, trainer->mixture, trainer->init, trainer->device->is_gpu,
                            &trainer->recipe, err) &&
           pm_describe_identity(options, trainer->mixture, trainer->init, &trainer->recipe,
                                &trainer->identity, err);
}

// A run that is up to date is found so without a lock, so that its folder may be read-only.
static bool claim_folder(pm_trainer *trainer, pm_start *start, pm_error *err) {
    const char *run = trainer->options->output;
    pm_run_request request = request_of(trainer);
    if (!pm_folder_inspect(&request, start, err)) return false;
    if (start->kind == PM_START_UP_TO_DATE) return true;
    return pm_make_folders(run, err) &&
           (trainer->lock = pm_lock_file(pm_path_in(run, PM_LOCK_FILE).text, run, err)) &&
           pm_folder_decide(&request, start, err);
}

static void take_up(pm_trainer *trainer, const pm_start *start) {
    trainer->summary.best_step = start->best_step;
    trainer->summary.best_loss = start->best_loss;
    if (start->kind == PM_START_FRESH) {
        trainer->position = (pm_position){
            .first_loss = NAN, .loss = NAN, .warmup_steps = trainer->recipe.schedule.warmup_steps};
        return;
    }
    trainer->position = start->position;
    trainer->recipe.schedule.warmup_steps = start->position.warmup_steps;
    trainer->checkpoint_step = trainer->summary.resumed_from = start->position.step;
    pm_note("resuming from %s",
            pm_checkpoint_path(trainer->options->output, start->position.step).text);
}

static bool open_engine(pm_trainer *trainer, pm_error *err) {
    pm_engine_options options;
    if (!pm_trainer_plan(trainer, &options, err)) return false;
    pm_summary_describe_plan(&trainer->summary, pm_note);
    pm_engine *engine = trainer->engine = pm_engine_open(trainer->device, &options, err);
    if (!engine) return false;
    if (trainer->position.step > 0)
        return pm_checkpoint_load(trainer->options->output, trainer->position.step,
                                  &trainer->recipe.model, engine, err);
    if (trainer->init)
        return pm_saved_model_load(trainer->init, (pm_flat){.engine = engine, .buffer = PM_WEIGHTS},
                                   err);
    return pm_engine_initialize(engine, (uint64_t)trainer->options->seed, err);
}

static bool begin_record(pm_trainer *trainer, pm_error *err) {
    pm_run_request request = request_of(trainer);
    if (!pm_trainer_describe(trainer, err) || !pm_folder_begin(&request, err)) return false;
    pm_trainer_check_disk(trainer);
    trainer->journal = pm_journal_open(trainer->options->output, trainer->position.step,
                                       trainer->settings.items, trainer->settings.count, err);
    return trainer->journal != NULL;
}

// A run that resumes from a checkpoint should find all the steps before it in run.db.
static void flush_journal(void *journal) {
    pm_journal_flush(journal);
}

static bool open_saver(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    pm_saver_options saving = {.run = options->output,
                               .model = &trainer->recipe.model,
                               .tokenizer = trainer->mixture->tokenizer,
                               .device = trainer->device,
                               .engine = trainer->engine,
                               .ranks = trainer->ranks,
                               .keep = options->keep,
                               .model_type = (pm_number_type)options->save_type,
                               .before_checkpoint = flush_journal,
                               .context = trainer->journal};
    if (!(trainer->saver = pm_saver_open(&saving, err))) return false;
    bool by_steps = options->save_every > 0 && options->save_every < trainer->recipe.schedule.steps;
    bool by_clock = options->save_minutes > 0 && 60 * options->save_minutes <= PM_LONG_RUN_SECONDS;
    if (options->save == PM_SAVE_ALL && (by_steps || by_clock)) pm_saver_reserve(trainer->saver);
    return true;
}

static void summarize_result(pm_trainer *trainer) {
    pm_train_summary *summary = &trainer->summary;
    summary->tokens = trainer->position.tokens;
    summary->skipped_steps = trainer->position.skipped_steps;
    summary->first_loss = trainer->position.first_loss;
    summary->loss = trainer->position.loss;
    pm_save_times times = pm_saver_times(trainer->saver);
    if (times.write_seconds > 0) {
        summary->save_stall_seconds = times.stall_seconds;
        summary->save_write_seconds = times.write_seconds;
    }
    if (trainer->options->save != PM_SAVE_NONE)
        (void)snprintf(summary->model_type, sizeof summary->model_type, "%s",
                       pm_number_type_choices[trainer->options->save_type]);
    if (!trainer->device->is_gpu) return;
    size_t free_bytes, total_bytes;
    trainer->device->kernels->memory(trainer->device, &free_bytes, &total_bytes);
    summary->measured_device_bytes = (double)(total_bytes - free_bytes);
}

// The saver goes first, since its thread uses the journal.
static bool end_record(pm_trainer *trainer, const char *state, pm_error *err) {
    pm_saver_close(trainer->saver);
    trainer->saver = NULL;
    pm_journal *journal = trainer->journal;
    trainer->journal = NULL;
    pm_profiler_note(&trainer->profiler);
    return pm_journal_close(journal, state, trainer->profiler.rows, trainer->profiler.count, err);
}

static bool run_to_end(pm_trainer *trainer, double started, pm_error *err) {
    bool ok = open_engine(trainer, err) && (!is_lead(trainer) || begin_record(trainer, err)) &&
              open_saver(trainer, err);
    trainer->summary.startup_seconds = pm_seconds() - started;
    if (!ok || !pm_trainer_run(trainer, err)) {
        pm_error later;
        if (!end_record(trainer, err->status > PM_EXIT_SIGNAL ? "stopped" : "failed", &later))
            pm_note("%s", later.message);
        return false;
    }
    summarize_result(trainer);
    if (!end_record(trainer, "finished", err)) return false;
    trainer->summary.seconds = pm_seconds() - started;
    if (!is_lead(trainer)) return true;
    const pm_train_options *options = trainer->options;
    pm_run_request request = request_of(trainer);
    return pm_checkpoint_prune(options->output, options->keep, err) &&
           pm_folder_finish(&request, &trainer->summary, err);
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

static bool agree_on_start(pm_trainer *trainer, pm_start *start, pm_error *err) {
    bool claims = is_lead(trainer) && !trainer->options->dry_run;
    return follow_lead(trainer, prepare(trainer, err), err) &&
           pm_ranks_check_settings(trainer->ranks, trainer->identity.items, trainer->identity.count,
                                   &trainer->all_ranks_failed, err) &&
           follow_lead(trainer, !claims || claim_folder(trainer, start, err), err) &&
           pm_ranks_broadcast(trainer->ranks, start, sizeof *start, err);
}

static bool run(pm_trainer *trainer, pm_error *err) {
    double started = pm_seconds();
    pm_start start = {0};
    if (!agree_on_start(trainer, &start, err)) return false;
    if (trainer->options->dry_run) {
        pm_engine_options unneeded;
        trainer->summary.status = PM_RUN_PLANNED;
        return pm_trainer_plan(trainer, &unneeded, err);
    }
    if (start.kind == PM_START_UP_TO_DATE) {
        trainer->summary = start.summary;
        return true;
    }
    take_up(trainer, &start);
    return run_to_end(trainer, started, err);
}

bool pm_train(const pm_train_options *options, pm_ranks *ranks, pm_train_summary *summary,
              bool *all_ranks_failed, pm_error *err) {
    bool folder_existed = pm_path_exists(options->output);
    pm_trainer trainer = {.options = options, .ranks = ranks, .summary = pm_summary_empty()};
    bool ok = run(&trainer, err);
    *summary = trainer.summary;
    *all_ranks_failed = trainer.all_ranks_failed;

    pm_unlock(trainer.lock);
    if (trainer.lock && !folder_existed) (void)rmdir(options->output); // only if it stayed empty
    // Closing an engine may wait for the other ranks, which a rank that fails alone must not do.
    if (ok || trainer.all_ranks_failed || pm_ranks_count(ranks) == 1) {
        pm_engine_close(trainer.engine);
        pm_device_close(trainer.device);
    }
    pm_settings_free(&trainer.settings);
    pm_settings_free(&trainer.identity);
    pm_saved_model_close(trainer.init);
    pm_mixture_close(trainer.mixture);
    return ok;
}
