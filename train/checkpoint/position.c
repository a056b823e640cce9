#include "train/checkpoint/position.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "train/checkpoint/paths.h"

void pm_run_mark_put(pm_json_writer *writer, const char *key, uint64_t mark) {
    char digits[17];
    (void)snprintf(digits, sizeof digits, "%016" PRIx64, mark);
    pm_json_put_text(writer, key, digits);
}

uint64_t pm_run_mark_of(json_object *value) {
    if (!json_object_is_type(value, json_type_string)) return 0;
    return strtoull(json_object_get_string(value), NULL, 16);
}

bool pm_position_write(const char *path, const pm_position *position, pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_int(&writer, "step", position->step);
    pm_json_put_int(&writer, "tokens", position->tokens);
    pm_json_put_int(&writer, "skipped_steps", position->skipped_steps);
    pm_json_put_real(&writer, "first_loss", position->first_loss);
    pm_json_put_real(&writer, "loss", position->loss);
    pm_json_put_int(&writer, "warmup_steps", position->warmup_steps);
    if (position->precision_step > 0) {
        pm_json_put_text(&writer, "precision", pm_precision_choices[position->precision]);
        pm_json_put_int(&writer, "precision_step", position->precision_step);
    }
    pm_json_put_int(&writer, "micro_tokens", position->micro_tokens);
    pm_json_put_text(&writer, "recompute", pm_recompute_choices[position->recompute]);
    pm_json_put_int(&writer, "ranks", position->ranks);
    pm_json_put_bool(&writer, "on_gpu", position->on_gpu);
    pm_run_mark_put(&writer, "mark", position->mark);
    pm_json_close_object(&writer);
    return pm_write_json_file(path, &writer, err);
}

static pm_recompute recompute_named(const char *name) {
    for (int i = 0; pm_recompute_choices[i]; i++)
        if (strcmp(pm_recompute_choices[i], name) == 0) return (pm_recompute)i;
    return PM_RECOMPUTE_AUTO;
}

static bool is_count(int64_t value) {
    return value >= 0 && value < INT64_MAX / 2;
}

bool pm_position_read(const char *path, pm_position *position, pm_error *err) {
    json_object *saved = pm_json_read(path, err);
    if (!saved) return false;
    *position = (pm_position){
        .mark = pm_run_mark_of(pm_json_member(saved, "mark", json_type_string)),
        .step = pm_json_int(saved, "step", -1),
        .tokens = pm_json_int(saved, "tokens", -1),
        .skipped_steps = pm_json_int(saved, "skipped_steps", -1),
        .first_loss = pm_json_real(saved, "first_loss", NAN),
        .loss = pm_json_real(saved, "loss", NAN),
        .warmup_steps = pm_json_int(saved, "warmup_steps", -1),
        .precision = pm_precision_named(pm_json_text(saved, "precision", "")),
        .precision_step = pm_json_int(saved, "precision_step", 0),
        .micro_tokens = pm_json_int(saved, "micro_tokens", -1),
        .recompute = recompute_named(pm_json_text(saved, "recompute", "")),
        .ranks = pm_json_int(saved, "ranks", 0),
        .on_gpu = pm_json_bool(saved, "on_gpu", false),
    };
    json_object_put(saved);
    if (is_count(position->step) && is_count(position->tokens) &&
        is_count(position->skipped_steps) && is_count(position->warmup_steps) &&
        is_count(position->precision_step) && is_count(position->micro_tokens))
        return true;
    return pm_fail(err, "%s: a count is missing or out of range", path);
}
