// A list of named values, as text.
#pragma once

#include "schema/run.h"

// Start from {0}. Owns its strings.
typedef struct {
    pm_run_setting *items;
    size_t count, capacity;
    bool failed;
} pm_settings;

// Running out of memory is reported once, by pm_settings_check.
void pm_settings_add(pm_settings *settings, const char *key, const char *format, ...) PM_PRINTF(3);
void pm_settings_add_int(pm_settings *settings, const char *key, int64_t value);
void pm_settings_add_real(pm_settings *settings, const char *key, double value); // loses no bit

const char *pm_settings_find(const pm_settings *settings, const char *key, const char *fallback);
uint64_t pm_settings_hash(const pm_settings *settings, uint64_t seed); // of the values, in order

bool pm_settings_check(const pm_settings *settings, pm_error *err);
void pm_settings_free(pm_settings *settings);
