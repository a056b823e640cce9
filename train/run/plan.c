#include "train/run/plan.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

#include "common/options.h"
#include "common/progress.h"

static pm_engine_options requested_options(const pm_trainer *trainer) {
    const pm_mixture *mixture = trainer->mixture;
    int64_t batch_tokens = PM_MIN(trainer->recipe.order.batch_tokens, mixture->tokens);
    int64_t step_tokens = batch_tokens - 1 + mixture->longest_chain;
    return (pm_engine_options){
        .model = trainer->recipe.model,
        .training = true,
        .step_tokens =
            mixture->source_count > 1 ? step_tokens : PM_MIN(step_tokens, mixture->tokens),
        .longest_document = mixture->longest_chain,
        .micro_tokens = trainer->options->micro_tokens,
        .recompute = (pm_recompute)trainer->options->recompute,
        .memory_limit_bytes = trainer->options->memory_limit_bytes,
        .ranks = trainer->ranks,
    };
}

static bool may_keep_plan(const pm_trainer *trainer, const pm_engine_options *asked) {
    const pm_position *saved = &trainer->position;
    return saved->step > 0 && saved->ranks == pm_ranks_count(trainer->ranks) &&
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

bool pm_trainer_plan(pm_trainer *trainer, pm_engine_options *options, pm_error *err) {
    pm_memory_plan plan;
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
    (void)snprintf(summary->device, sizeof summary->device, "%s", trainer->device->name);
    return true;
}

static bool add_paths(pm_settings *settings, const char *key, const char *const *paths,
                      size_t count, pm_error *err) {
    pm_buffer list = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = pm_buffer_printf(&list, err, "%s%s", i ? ", " : "", paths[i]);
    if (ok && count > 0) pm_settings_add(settings, key, "%s", list.data);
    pm_buffer_free(&list);
    return ok;
}

static bool describe_inputs(const pm_trainer *trainer, pm_settings *settings, pm_error *err) {
    const pm_train_options *options = trainer->options;
    const pm_text_list *held = &options->validation_stores;
    bool ok = add_paths(settings, "stores", (const char *const *)options->stores,
                        options->store_count, err) &&
              add_paths(settings, "val_store", held->items, held->count, err);
    if (options->from) {
        pm_settings_add(settings, "from", "%s", options->from);
        pm_settings_add_int(settings, "from_step", trainer->recipe.origin.step);
        pm_settings_add_int(settings, "from_tokens", trainer->recipe.origin.tokens);
    }
    if (options->init) pm_settings_add(settings, "init", "%s", options->init);
    pm_settings_add(settings, "tokenizer", "%s", trainer->mixture->tokenizer->name);
    return ok;
}

bool pm_trainer_describe(pm_trainer *trainer, pm_error *err) {
    const pm_train_options *options = trainer->options;
    const pm_train_summary *summary = &trainer->summary;
    pm_settings *settings = &trainer->settings;
    for (size_t i = 0; i < trainer->identity.count; i++)
        pm_settings_add(settings, trainer->identity.items[i].key, "%s",
                        trainer->identity.items[i].value);
    pm_settings_add(settings, "state", "running");
    pm_settings_add(settings, "version", "%s", pm_version());
    pm_settings_add(settings, "device", "%s", summary->device);
    pm_settings_add(settings, "recompute", "%s", summary->recompute);
    pm_settings_add(settings, "save", "%s", pm_save_choices[options->save]);
    pm_settings_add(settings, "save_dtype", "%s", pm_number_type_choices[options->save_type]);
    pm_settings_add_real(settings, "save_minutes", options->save_minutes);
    const struct {
        const char *key;
        int64_t value;
    } counts[] = {
        {"parameters", summary->parameters},
        {"steps", summary->steps},
        {"warmup_steps", summary->warmup_steps},
        {"resumed_from", summary->resumed_from},
        {"ranks", summary->ranks},
        {"micro_tokens", summary->micro_tokens},
        {"device_bytes", summary->device_bytes},
        {"memory_limit", options->memory_limit_bytes},
        {"max_skipped", options->most_skipped},
        {"save_every", options->save_every},
        {"keep", options->keep},
        {"eval_every", trainer->recipe.eval_every},
    };
    for (size_t i = 0; i < PM_COUNT(counts); i++)
        pm_settings_add_int(settings, counts[i].key, counts[i].value);
    return describe_inputs(trainer, settings, err) && pm_settings_check(settings, err);
}

// A new checkpoint is written before the oldest goes. Saves by the clock cannot be foreseen.
static int64_t checkpoints_to_come(const pm_trainer *trainer) {
    const pm_train_options *options = trainer->options;
    if (options->save != PM_SAVE_ALL) return 0;
    if (options->save_every == 0 || trainer->position.step > 0) return 1;
    return 1 + PM_MIN(options->keep, (trainer->summary.steps - 1) / options->save_every);
}

void pm_trainer_check_disk(const pm_trainer *trainer) {
    const pm_train_options *options = trainer->options;
    struct statvfs disk;
    if (options->save == PM_SAVE_NONE || statvfs(options->output, &disk) != 0) return;
    double parameters = (double)trainer->summary.parameters;
    double models = trainer->mixture->validation_count > 0 ? 2 : 1;
    double needed = models * parameters * (double)pm_number_bytes(options->save_type);
    needed +=
        (double)checkpoints_to_come(trainer) * PM_CHECKPOINT_BUFFERS * sizeof(float) * parameters;
    double free_bytes = (double)disk.f_bavail * (double)disk.f_frsize;
    if (free_bytes < needed)
        pm_note("warning: saving needs at least %s, but the disk of %s has %s free. Make room, or "
                "see --save.",
                pm_show_bytes(needed).text, options->output, pm_show_bytes(free_bytes).text);
}
