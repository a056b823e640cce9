#include "train/run/settings.h"

#include <float.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/memory.h"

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
