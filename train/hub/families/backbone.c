#include "train/hub/families/backbone.h"

#include <string.h>

pm_tensor_name pm_backbone_name(const pm_model *model, const pm_tensor *tensor) {
    (void)model;
    switch (tensor->role) {
    case PM_EMBEDDING:
        return pm_name_tensor("backbone.embeddings.weight");
    case PM_BLOCK_NORM:
        return pm_name_tensor("backbone.layers.%d.norm.weight", (int)tensor->block);
    case PM_IN_BLOCK:
        return pm_name_tensor("backbone.layers.%d.mixer.%s", (int)tensor->block, tensor->spec.name);
    case PM_LAST_NORM:
        return pm_name_tensor("backbone.norm_f.weight");
    default:
        return pm_name_tensor("lm_head.weight");
    }
}

// The state-spaces format has no s in `embeddings`, and a model without a head saves no prefix.
pm_tensor_name pm_backbone_respell(const char *stored) {
    const char *inner = pm_after_prefix(stored, "backbone.");
    if (strcmp(inner, "embedding.weight") == 0) inner = "embeddings.weight";
    const bool in_backbone = inner != stored || pm_after_prefix(stored, "layers.") != stored ||
                             pm_after_prefix(stored, "embeddings.") != stored ||
                             pm_after_prefix(stored, "norm_f.") != stored;
    return pm_name_tensor("%s%s", in_backbone ? "backbone." : "", inner);
}
