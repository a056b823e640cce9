// Reading and writing the keys of a config.json, for the families.
#pragma once

#include "train/hub/families/family.h"

// A setting of which only one value can be honoured, given as JSON. A list ends with a NULL key.
typedef struct {
    const char *key, *value;
} pm_fixed_setting;

// A setting that is absent or null has that value. `json` is the file or a part of it, or NULL.
bool pm_check_settings(const pm_config_file *file, json_object *json,
                       const pm_fixed_setting *settings, pm_error *err);

// With a `fallback` of 0, the key is required.
bool pm_read_size(const pm_config_file *file, json_object *json, const char *key, int64_t fallback,
                  int64_t *size, pm_error *err);
bool pm_read_epsilon(const pm_config_file *file, const char *key, float fallback, float *epsilon,
                     pm_error *err);

// A pair [least, most] that is [0, infinity] if absent. Infinity is `Infinity`, as Python writes
// it, or {"__float__": "Infinity"}, as transformers 5 does.
bool pm_read_limits(const pm_config_file *file, json_object *json, const char *key, float *least,
                    float *most, pm_error *err);
// Leaves out [0, infinity], since no spelling of it suits every reader.
void pm_put_limits(pm_json_writer *json, const char *key, float least, float most);

// Writes 1e-5 rather than the 9.99999974e-06 that widening gives.
void pm_put_float(pm_json_writer *json, const char *key, float value);
