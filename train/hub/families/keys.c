#include "train/hub/families/keys.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool pm_check_settings(const pm_config_file *file, json_object *json,
                       const pm_fixed_setting *settings, pm_error *err) {
    for (; settings->key; settings++) {
        json_object *value = json ? json_object_object_get(json, settings->key) : NULL;
        if (!value) continue;
        const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN);
        if (!text) return pm_fail(err, "%s: out of memory", file->path);
        if (strcmp(text, settings->value) != 0)
            return pm_fail(err, "%s: \"%s\" is %.100s, and only a model with %s can be loaded",
                           file->path, settings->key, text, settings->value);
    }
    return true;
}

bool pm_read_size(const pm_config_file *file, json_object *json, const char *key, int64_t fallback,
                  int64_t *size, pm_error *err) {
    *size = json && json_object_object_get(json, key) ? pm_json_int(json, key, 0) : fallback;
    if (*size >= 1 && *size <= INT32_MAX) return true;
    return pm_fail(err, "%s: \"%s\" must be a whole number from 1 up", file->path, key);
}

bool pm_read_epsilon(const pm_config_file *file, const char *key, float fallback, float *epsilon,
                     pm_error *err) {
    *epsilon = json_object_object_get(file->json, key) ? (float)pm_json_real(file->json, key, 0)
                                                       : fallback;
    if (*epsilon > 0 && *epsilon < 1) return true;
    return pm_fail(err, "%s: \"%s\" must be a number between 0 and 1", file->path, key);
}

static float limit_at(json_object *pair, size_t index) {
    json_object *value = json_object_array_get_idx(pair, index);
    if (json_object_is_type(value, json_type_double) || json_object_is_type(value, json_type_int))
        return (float)json_object_get_double(value);
    return strcmp(pm_json_text(value, "__float__", ""), "Infinity") == 0 ? INFINITY : NAN;
}

bool pm_read_limits(const pm_config_file *file, json_object *json, const char *key, float *least,
                    float *most, pm_error *err) {
    json_object *pair = json ? json_object_object_get(json, key) : NULL;
    *least = 0;
    *most = INFINITY;
    if (!pair) return true;
    if (json_object_is_type(pair, json_type_array) && json_object_array_length(pair) == 2) {
        *least = limit_at(pair, 0);
        *most = limit_at(pair, 1);
        if (*least >= 0 && *least < *most) return true;
    }
    return pm_fail(err, "%s: \"%s\" must be two rising numbers from 0 up, such as [0, Infinity]",
                   file->path, key);
}

void pm_put_limits(pm_json_writer *json, const char *key, float least, float most) {
    if (least == 0 && isinf(most)) return;
    pm_json_open_array(json, key);
    pm_put_float(json, NULL, least);
    if (isinf(most)) {
        pm_json_open_object(json, NULL);
        pm_json_put_text(json, "__float__", "Infinity");
        pm_json_close_object(json);
    } else {
        pm_put_float(json, NULL, most);
    }
    pm_json_close_array(json);
}

void pm_put_float(pm_json_writer *json, const char *key, float value) {
    char text[32];
    snprintf(text, sizeof text, "%.7g", (double)value);
    pm_json_put_real(json, key, strtof(text, NULL) == value ? strtod(text, NULL) : (double)value);
}
