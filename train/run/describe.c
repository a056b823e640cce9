// All that run.db records about a run: its identity, its plan and the rest of its options.
#include <inttypes.h>
#include <stdio.h>

#include "common/memory.h"
#include "train/run/trainer.h"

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

static void describe_precision(const pm_position *position, pm_settings *settings) {
    if (position->precision_step == 0) return;
    char key[64];
    (void)snprintf(key, sizeof key, PM_RUN_PRECISION_KEY "%" PRId64, position->precision_step);
    pm_settings_add(settings, key, "%s", pm_precision_choices[position->precision]);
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
    describe_precision(&trainer->position, settings);
    return describe_inputs(trainer, settings, err) && pm_settings_check(settings, err);
}
