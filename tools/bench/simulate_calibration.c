// A cost model as JSON.
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "common/memory.h"
#include "tools/bench/simulate.h"

enum { MOST_MICRO_TOKENS = 1 << 26 };

static const struct {
    const char *key;
    size_t offset;
} fields[] = {
    {"step_seconds", offsetof(pm_costs, step)},
    {"micro_batch_seconds", offsetof(pm_costs, micro_batch)},
    {"token_seconds", offsetof(pm_costs, token)},
    {"long_token_seconds", offsetof(pm_costs, long_token)},
    {"replay_token_seconds", offsetof(pm_costs, replay_token)},
    {"spread_token_seconds", offsetof(pm_costs, spread_token)},
    {"long_share", offsetof(pm_costs, long_share)},
    {"pair_seconds", offsetof(pm_costs, pair)},
};

static double *field_of(pm_costs *costs, size_t index) {
    return (double *)((char *)costs + fields[index].offset);
}

void pm_put_calibration(pm_json_writer *writer, const pm_calibration *calibration) {
    pm_costs costs = calibration->costs;
    pm_json_put_text(writer, "model", pm_model_choice_name(&calibration->choice));
    pm_json_put_text(writer, "arch", calibration->model.type);
    pm_json_put_text(writer, "config", calibration->choice.config);
    pm_json_put_int(writer, "parameters", pm_model_parameters(&calibration->model));
    pm_json_put_int(writer, "micro_tokens", calibration->micro_tokens);
    pm_json_open_object(writer, "costs");
    for (size_t i = 0; i < PM_COUNT(fields); i++)
        pm_json_put_real(writer, fields[i].key, *field_of(&costs, i));
    pm_json_close_object(writer);
}

static bool find_choice(const char *const *choices, const char *name, int *index) {
    for (*index = 0; choices[*index]; ++*index)
        if (strcmp(choices[*index], name) == 0) return true;
    return false;
}

// Returns the key that is missing or out of range, or NULL.
static const char *take_calibration(json_object *root, pm_calibration *calibration) {
    *calibration = (pm_calibration){.micro_tokens = pm_json_int(root, "micro_tokens", 0)};
    pm_model_choice *choice = &calibration->choice;
    (void)snprintf(calibration->config, sizeof calibration->config, "%s",
                   pm_json_text(root, "config", ""));
    if (*calibration->config)
        choice->config = calibration->config;
    else if (!find_choice(pm_model_size_names, pm_json_text(root, "model", ""), &choice->size))
        return "model";
    else if (!find_choice(pm_arch_choices, pm_json_text(root, "arch", "mamba"), &choice->arch))
        return "arch";
    if (calibration->micro_tokens < 1 || calibration->micro_tokens > MOST_MICRO_TOKENS)
        return "micro_tokens";
    json_object *costs = pm_json_member(root, "costs", json_type_object);
    for (size_t i = 0; i < PM_COUNT(fields); i++) {
        const bool optional = fields[i].offset == offsetof(pm_costs, pair); // only attention has it
        const double value = pm_json_real(costs, fields[i].key, optional ? 0 : NAN);
        if (!(value >= 0 && value < 1e6)) return fields[i].key;
        *field_of(&calibration->costs, i) = value;
    }
    return calibration->costs.token > 0 ? NULL : "token_seconds";
}

bool pm_read_calibration(const char *path, pm_calibration *calibration, pm_error *err) {
    json_object *root = pm_json_read(path, err);
    if (!root) return false;
    const char *bad_key = take_calibration(root, calibration);
    json_object_put(root);
    if (bad_key)
        return pm_fail(
            err,
            "%s: \"%s\" is missing or out of range. Make this file with pm-bench costs --json.",
            path, bad_key);
    return pm_choose_model(&calibration->choice, 0, &calibration->model, err) ||
           pm_fail_at(err, "%s", path);
}
