#include "train/run/train.h"

#include <stdio.h>

#include "common/progress.h"
#include "train/run/adapters.h"
#include "train/run/forecast.h"

static pm_engine_options requested_options(const pm_trainer *trainer) {
    const pm_mixture *mixture = trainer->mixture;
    int64_t batch_tokens = PM_MIN(trainer->recipe.order.batch_tokens, mixture->tokens);
    int64_t step_tokens = batch_tokens - 1 + mixture->longest_chain;
    // Validation needs no room for a document that it may cut.
    const int64_t longest_whole = pm_model_needs_whole_documents(&trainer->recipe.model)
                                      ? mixture->longest_validation_chain
                                      : 0;
    return (pm_engine_options){
        .model = trainer->recipe.model,
        .training = true,
        .bf16_moments = trainer->options->moments == PM_MOMENTS_BF16,
        .fp8 = trainer->position.precision == PM_PRECISION_FP8,
        .step_tokens =
            mixture->source_count > 1 ? step_tokens : PM_MIN(step_tokens, mixture->tokens),
        .longest_document = PM_MAX(mixture->longest_chain, longest_whole),
        .micro_tokens = trainer->options->micro_tokens,
        .recompute = (pm_recompute)trainer->options->recompute,
        .memory_limit_bytes = trainer->options->memory_limit_bytes,
        .ranks = trainer->ranks,
    };
}

// Another precision has other needs of memory, and rounds differently anyway.
static bool may_keep_plan(const pm_trainer *trainer, const pm_engine_options *asked) {
    const pm_position *saved = &trainer->position;
    return saved->step > 0 && saved->precision_step <= saved->step &&
           (!asked->fp8 || trainer->device->has_fp8) &&
           saved->ranks == pm_ranks_count(trainer->ranks) &&
           saved->on_gpu == trainer->device->is_gpu &&
           (asked->micro_tokens == 0 || asked->micro_tokens == saved->micro_tokens) &&
           (asked->recompute == PM_RECOMPUTE_AUTO || asked->recompute == saved->recompute);
}

static bool choose_plan(pm_trainer *trainer, pm_engine_options *options, pm_memory_plan *plan,
                        pm_error *err) {
    *options = requested_options(trainer);
    if (may_keep_plan(trainer, options)) {
        pm_engine_options kept = *options;
        kept.micro_tokens = trainer->position.micro_tokens;
        kept.recompute = trainer->position.recompute;
        if (pm_plan_memory(trainer->device, &kept, plan, err)) return true;
        pm_note("the checkpoint's memory plan does not fit here; another one rounds differently");
    }
    return pm_plan_memory(trainer->device, options, plan, err);
}

static void summarize_recipe(const pm_recipe *recipe, pm_train_summary *summary) {
    summary->parameters = pm_model_parameters(&recipe->model);
    summary->trained_parameters = pm_model_totals_of(&recipe->model).trained_parameters;
    summary->lora_rank = recipe->model.lora.rank;
    (void)snprintf(summary->arch, sizeof summary->arch, "%s", recipe->model.type);
    summary->layers = recipe->model.layers;
    summary->width = recipe->model.width;
    summary->vocabulary = recipe->model.vocabulary;
    summary->steps = recipe->schedule.steps;
    summary->epoch_steps = recipe->epoch_steps;
    summary->batch_tokens = recipe->order.batch_tokens;
    summary->warmup_steps = recipe->schedule.warmup_steps;
    summary->rate = recipe->schedule.peak_rate;
}

static void summarize_memory(const pm_memory_plan *plan, pm_train_summary *summary) {
    (void)snprintf(summary->recompute, sizeof summary->recompute, "%s",
                   pm_recompute_choices[plan->recompute]);
    summary->micro_tokens = plan->micro_tokens;
    summary->parameter_bytes = plan->parameter_bytes;
    summary->optimizer_bytes = plan->optimizer_bytes;
    summary->activation_bytes = plan->activation_bytes;
    summary->scratch_bytes = plan->scratch_bytes;
    summary->context_bytes = plan->context_bytes;
    summary->device_bytes = plan->device_bytes;
    summary->host_bytes = plan->host_bytes;
}

// Collective. Keeps the plan of the checkpoint, if there is one and it still suits, since another
// plan would round differently. Records the plan in the position and the summary.
static bool make_plan(pm_trainer *trainer, pm_engine_options *options, pm_error *err) {
    pm_memory_plan plan;
    pm_note_adapters(&trainer->recipe.model, trainer->init);
    if (!choose_plan(trainer, options, &plan, err)) return false;
    pm_position *position = &trainer->position;
    position->micro_tokens = options->micro_tokens = plan.micro_tokens;
    position->recompute = options->recompute = plan.recompute;
    position->ranks = pm_ranks_count(trainer->ranks);
    position->on_gpu = trainer->device->is_gpu;

    pm_train_summary *summary = &trainer->summary;
    summarize_recipe(&trainer->recipe, summary);
    summarize_memory(&plan, summary);
    summary->ranks = position->ranks;
    summary->precision = position->precision;
    (void)snprintf(summary->device, sizeof summary->device, "%s", trainer->device->name);
    if (!pm_trainer_leads(trainer)) return true;
    pm_forecast_disk(trainer);
    return pm_forecast_data(trainer, err);
}

// The --init model, and over it the checkpoint's tensors or new ones. Without LoRA one is enough.
static bool load_weights(const pm_trainer *trainer, pm_error *err) {
    const pm_model *model = &trainer->recipe.model;
    bool goes_on = trainer->position.step > 0;
    if (model->lora.rank || (trainer->init && !goes_on)) {
        pm_flat weights = {.engine = trainer->engine, .buffer = PM_WEIGHTS};
        if (!pm_saved_model_load_as(trainer->init, model, weights, err)) return false;
        if (!model->lora.rank) return true;
    }
    if (!goes_on) return pm_engine_initialize(trainer->engine, trainer->recipe.order.seed, err);
    pm_path own = pm_checkpoint_path(trainer->options->output, trainer->checkpoint_step);
    return pm_checkpoint_load(trainer->checkpoint_step > 0 ? own.text : trainer->options->from,
                              model, trainer->engine, err);
}

static bool open_engine(pm_trainer *trainer, pm_error *err) {
    pm_engine_options options;
    if (!make_plan(trainer, &options, err)) return false;
    pm_summary_describe_plan(&trainer->summary, pm_note);
    trainer->engine = pm_engine_open(trainer->device, &options, err);
    return trainer->engine && load_weights(trainer, err);
}

static bool begin_record(pm_trainer *trainer, const pm_start *start, pm_error *err) {
    if (!pm_trainer_describe(trainer, err) || !pm_folder_begin(&trainer->folder, start, err) ||
        !pm_branch_keep(&trainer->branch, trainer->options, err))
        return false;
    trainer->journal = pm_journal_open(&trainer->folder, trainer->position.step,
                                       trainer->settings.items, trainer->settings.count, err);
    return trainer->journal != NULL;
}

static bool holds_folder(void *context, pm_error *err) {
    const pm_trainer *trainer = context;
    return pm_folder_check_held(&trainer->folder, err);
}

// A run that resumes from a checkpoint should find all the steps before it in run.db.
static char *prepare_checkpoint(void *context, const pm_position *position, pm_error *err) {
    pm_trainer *trainer = context;
    pm_journal_flush(trainer->journal);
    return pm_recipe_file_text(&trainer->recipe_writer, position, err);
}

static bool open_saver(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    trainer->recipe_writer = (pm_recipe_writer){options, trainer->mixture, &trainer->recipe,
                                                .identity = &trainer->identity};
    pm_saver_options saving = {.series = &trainer->folder.series,
                               .model = &trainer->recipe.model,
                               .base = trainer->recipe.model.lora.rank ? trainer->init : NULL,
                               .tokenizer = trainer->mixture->tokenizer,
                               .device = trainer->device,
                               .engine = trainer->engine,
                               .ranks = trainer->ranks,
                               .keep = options->keep,
                               .model_type = (pm_number_type)options->save_type,
                               .may_write = holds_folder,
                               .before_checkpoint = prepare_checkpoint,
                               .context = trainer};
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

static bool run_to_end(pm_trainer *trainer, const pm_start *start, double started, pm_error *err) {
    bool ok = open_engine(trainer, err) &&
              (!pm_trainer_leads(trainer) || begin_record(trainer, start, err)) &&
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
    return !pm_trainer_leads(trainer) || pm_folder_finish(&trainer->folder, &trainer->summary, err);
}

static bool describe_plan(pm_trainer *trainer, const pm_start *start, pm_error *err) {
    pm_engine_options unneeded;
    trainer->summary.status = PM_RUN_PLANNED;
    if (start->kind == PM_START_UP_TO_DATE) {
        trainer->summary.status = PM_RUN_PLANNED_UP_TO_DATE;
        trainer->recipe.schedule.warmup_steps = start->summary.warmup_steps;
        pm_note("%s is up to date, so it would train nothing", trainer->options->output);
    } else if (trainer->options->force && trainer->folder.holds_run) {
        pm_note("it would delete the run in %s", trainer->options->output);
    }
    return make_plan(trainer, &unneeded, err) &&
           (!pm_trainer_leads(trainer) || pm_forecast_time(trainer, err));
}

static bool run(pm_trainer *trainer, pm_error *err) {
    double started = pm_seconds();
    pm_start start = {0};
    if (!pm_trainer_start(trainer, &start, err)) return false;
    if (trainer->options->dry_run) return describe_plan(trainer, &start, err);
    if (start.kind != PM_START_UP_TO_DATE) return run_to_end(trainer, &start, started, err);
    trainer->summary = start.summary;
    return true;
}

bool pm_train(const pm_train_options *options, pm_ranks *ranks, pm_train_summary *summary,
              bool *all_ranks_failed, pm_error *err) {
    pm_trainer trainer = {.options = options, .ranks = ranks, .summary = pm_summary_empty()};
    bool ok = run(&trainer, err);
    *summary = trainer.summary;
    *all_ranks_failed = trainer.all_ranks_failed;

    pm_folder_close(&trainer.folder);
    // Closing an engine may wait for the other ranks, which a rank that fails alone must not do.
    if (ok || trainer.all_ranks_failed || pm_ranks_count(ranks) == 1) {
        pm_engine_close(trainer.engine);
        pm_device_close(trainer.device);
    }
    pm_recipe_writer_free(&trainer.recipe_writer);
    pm_branch_close(&trainer.branch);
    pm_settings_free(&trainer.settings);
    pm_settings_free(&trainer.identity);
    pm_saved_model_close(trainer.init);
    pm_mixture_close(trainer.mixture);
    return ok;
}
