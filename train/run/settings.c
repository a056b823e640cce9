#include "train/run/settings.h"

#include <float.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/memory.h"
#include "train/run/trainer.h"

void pm_settings_add(pm_settings *settings, const char *key, const char *format, ...) {
    pm_run_setting setting = {.key = strdup(key)};
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&setting.value, format, arguments) < 0) setting.value = NULL;
    va_end(arguments);
    pm_error unneeded;
    if (setting.key && setting.value &&
        pm_reserve((void *)&settings->items, &settings->capacity, settings->count + 1,
                   sizeof setting, &unneeded)) {
        settings->items[settings->count++] = setting;
        return;
    }
    settings->failed = true;
    free(setting.key);
    free(setting.value);
}

void pm_settings_add_int(pm_settings *settings, const char *key, int64_t value) {
    pm_settings_add(settings, key, "%" PRId64, value);
}

void pm_settings_add_real(pm_settings *settings, const char *key, double value) {
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    pm_settings_add(settings, key, "%s", text);
}

const char *pm_settings_find(const pm_settings *settings, const char *key, const char *fallback) {
    const char *value = pm_run_record_setting(
        &(pm_run_record){.settings = settings->items, .setting_count = settings->count}, key);
    return value ? value : fallback;
}

uint64_t pm_settings_hash(const pm_settings *settings, uint64_t seed) {
    for (size_t i = 0; i < settings->count; i++)
        seed =
            XXH3_64bits_withSeed(settings->items[i].value, strlen(settings->items[i].value), seed);
    return seed;
}

bool pm_settings_check(const pm_settings *settings, pm_error *err) {
    return !settings->failed || pm_fail(err, "out of memory for the run's settings");
}

void pm_settings_free(pm_settings *settings) {
    pm_run_record_free(
        &(pm_run_record){.settings = settings->items, .setting_count = settings->count});
    *settings = (pm_settings){0};
}

// ---- The settings of a run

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
