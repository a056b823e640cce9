#include "train/hub/manifest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "train/hub/families/family.h"
#include "train/hub/peft/names.h"

bool pm_manifest_of(const pm_model *model, pm_tensor_choice choice, pm_manifest *manifest,
                    pm_error *err) {
    const size_t count = (size_t)pm_model_tensor_count(model);
    *manifest = (pm_manifest){.model = model};
    manifest->tensors = pm_allocate(count, sizeof *manifest->tensors, err);
    manifest->in_model =
        manifest->tensors ? pm_allocate(count, sizeof *manifest->in_model, err) : NULL;
    if (!manifest->in_model) return false;
    for (size_t index = 0; index < count; index++) {
        const pm_tensor tensor = pm_model_tensor(model, (int64_t)index);
        if (choice == PM_BASE_TENSORS ? tensor.part != PM_BASE : tensor.zone != PM_TRAINED)
            continue;
        pm_stored_tensor *listed = &manifest->tensors[manifest->count];
        *listed = (pm_stored_tensor){.name = tensor.part == PM_BASE
                                                 ? pm_hub_name(model, &tensor)
                                                 : pm_peft_name(model, &tensor, tensor.part),
                                     .rank = tensor.rank,
                                     .count = tensor.count};
        memcpy(listed->shape, tensor.spec.shape, sizeof tensor.spec.shape);
        manifest->in_model[manifest->count++] = tensor;
    }
    return true;
}

void pm_manifest_free(pm_manifest *manifest) {
    free(manifest->tensors);
    free(manifest->in_model);
    *manifest = (pm_manifest){0};
}

typedef struct {
    char text[PM_MAX_RANK * 24];
} shape_text;

static shape_text show_shape(const pm_stored_tensor *tensor) {
    shape_text shown = {{0}};
    size_t size = 0;
    for (int i = 0; i < tensor->rank; i++)
        size += (size_t)snprintf(shown.text + size, sizeof shown.text - size, "%s%" PRId64,
                                 i ? ", " : "", tensor->shape[i]);
    return shown;
}

static bool lists(const pm_manifest *manifest, const char *name) {
    for (size_t i = 0; i < manifest->count; i++)
        if (strcmp(manifest->tensors[i].name.text, name) == 0) return true;
    return false;
}

bool pm_manifest_matches(const pm_manifest *manifest, const pm_tensor_index *stored,
                         const char *place, pm_error *err) {
    const char *title = pm_family_of(manifest->model)->title;
    const int64_t layers = manifest->model->layers;
    for (size_t i = 0; i < manifest->count; i++) {
        const pm_stored_tensor *wanted = &manifest->tensors[i];
        const pm_stored_tensor *found = pm_tensor_index_find(stored, wanted->name.text);
        if (!found)
            return pm_fail(err, "%s: no tensor %s, which a %s of %" PRId64 " layers has", place,
                           wanted->name.text, title, layers);
        if (found->rank != wanted->rank ||
            memcmp(found->shape, wanted->shape, (size_t)wanted->rank * sizeof *wanted->shape) != 0)
            return pm_fail(err, "%s: %s has shape [%s], but this model's is [%s]", place,
                           wanted->name.text, show_shape(found).text, show_shape(wanted).text);
    }
    if (stored->tensor_count == manifest->count) return true;
    size_t extra = 0;
    while (lists(manifest, stored->tensors[extra].name.text)) extra++;
    return pm_fail(err, "%s: holds %s, which a %s of %" PRId64 " layers does not have", place,
                   stored->tensors[extra].name.text, title, layers);
}
