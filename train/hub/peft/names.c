#include "train/hub/peft/names.h"

#include <stdio.h>
#include <string.h>

#include "common/progress.h"
#include "train/hub/families/family.h"

static pm_tensor_name module_of(const pm_model *model, const pm_tensor *tensor) {
    pm_tensor_name name = pm_hub_name(model, tensor);
    char *last_dot = strrchr(name.text, '.');
    if (last_dot) *last_dot = '\0';
    const char *backbone = pm_family_of(model)->backbone_module;
    const char *inner = pm_after_prefix(name.text, "backbone.");
    return backbone && inner != name.text ? pm_name_tensor("%s.%s", backbone, inner) : name;
}

pm_tensor_name pm_peft_name(const pm_model *model, const pm_tensor *tensor, pm_tensor_part part) {
    static const char *const endings[] = {[PM_BASE] = "weight",
                                          [PM_LORA_A] = "lora_A.weight",
                                          [PM_LORA_B] = "lora_B.weight",
                                          [PM_ADDED_ROWS] = "token_adapter.trainable_tokens_delta"};
    const pm_tensor_name module = module_of(model, tensor);
    return pm_name_tensor("base_model.model.%s.%s", module.text, endings[part]);
}

pm_tensor_name pm_target_name(const pm_model *model, const pm_tensor *tensor) {
    const pm_tensor_name module = module_of(model, tensor);
    const char *last_dot = strrchr(module.text, '.');
    return pm_name_tensor("%s", last_dot ? last_dot + 1 : module.text);
}

static bool has(const pm_target_names *names, const char *name) {
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->each[i].text, name) == 0) return true;
    return false;
}

static void add(pm_target_names *names, pm_tensor_name name) {
    if (has(names, name.text) || names->count == PM_MOST_TARGETS) return;
    const size_t used = strlen(names->joined);
    snprintf(names->joined + used, sizeof names->joined - used, "%s%s", used ? "," : "", name.text);
    names->each[names->count++] = name;
}

pm_target_names pm_lora_target_names(const pm_model *model) {
    pm_target_names names = {0};
    for (int64_t index = 0, end = pm_model_tensor_count(model); index < end; index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        if (tensor.part == PM_LORA_A) add(&names, pm_target_name(model, &tensor));
    }
    return names;
}

bool pm_choose_lora_targets(pm_model *model, const char *list, pm_error *err) {
    pm_target_names wanted = {0}, known = {0};
    for (const char *at = list;; at++) {
        const int length = (int)strcspn(at, ",");
        add(&wanted, pm_name_tensor("%.*s", length, at));
        if (!*(at += length)) break;
    }
    const bool all = strcmp(list, "all") == 0;
    uint16_t targets[PM_MOST_KINDS] = {0};
    for (int64_t index = 0, end = pm_model_tensor_count(model); index < end; index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        if (tensor.role != PM_IN_BLOCK || !pm_is_matrix(&tensor.spec)) continue;
        const pm_tensor_name name = pm_target_name(model, &tensor);
        add(&known, name);
        if (all || has(&wanted, name.text))
            targets[pm_model_kind_at(model, tensor.block)] |= 1 << tensor.slot;
    }
    for (int i = 0; !all && i < wanted.count; i++)
        if (!has(&known, wanted.each[i].text))
            return pm_fail_usage(err,
                                 "--lora-targets: this model has no projection \"%s\". Choose "
                                 "among %s, or all.",
                                 wanted.each[i].text, known.joined);
    memcpy(model->lora.targets, targets, sizeof targets);
    return true;
}

// transformers' fused Mamba paths read these weights directly, past any adapter. PEFT 0.22 knows
// that of out_proj in most families, and refuses it there.
void pm_note_peft_limits(const pm_model *model) {
    const pm_target_names targets = pm_lora_target_names(model);
    pm_target_names bypassed = {0}, portable = {0};
    for (int i = 0; i < targets.count; i++) {
        const char *name = targets.each[i].text;
        const bool read_directly = strcmp(name, "out_proj") == 0 || strcmp(name, "x_proj") == 0 ||
                                   strcmp(name, "dt_proj") == 0;
        add(read_directly ? &bypassed : &portable, targets.each[i]);
    }
    if (bypassed.count == 0) return;
    const bool refuses = has(&bypassed, "out_proj") && strcmp(model->type, "granitemoehybrid") != 0;
    pm_note("PEFT will %s adapter/, because of %s: in transformers, use the merged model/. For an "
            "adapter that PEFT takes, train with --lora-targets %s.",
            refuses ? "refuse" : "load but partly ignore", refuses ? "out_proj" : bypassed.joined,
            portable.count ? portable.joined : "in_proj");
}
