// A config.json of any family, or an adapter_config.json. A model that passes its check has a name
// for each tensor, and is the same model after it is saved.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "train/hub/config.h"
#include "train/hub/manifest.h"
#include "train/hub/peft/config.h"

enum { MOST_LISTED_TENSORS = 1000 };

static void check_saving(const pm_model *model) {
    pm_error err;
    pm_config saved;
    const pm_tokenizer_record tokenizer = {"ids", .start_token = -1, .end_token = -1};
    char *text = pm_config_text(model, &tokenizer, PM_FP32, &err);
    json_object *json = text ? pm_json_parse(text, strlen(text), "saved", &err) : NULL;
    if (!json || !pm_config_parse(json, "saved", &saved, &err) ||
        pm_model_parameters(&saved.model) != pm_model_parameters(model) ||
        strcmp(pm_model_shape(&saved.model).text, pm_model_shape(model).text) != 0)
        abort();
    json_object_put(json);
    free(text);
}

static void check_model(const pm_config *config) {
    pm_error err;
    const pm_model *model = &config->model;
    if (model->layers < 1 || model->width < 1 || model->vocabulary < 1 || config->end_token < -1)
        abort();
    if (!pm_model_check(model, &err)) return;
    check_saving(model);
    pm_manifest manifest = {0};
    if (pm_model_tensor_count(model) <= MOST_LISTED_TENSORS &&
        !pm_manifest_of(model, PM_BASE_TENSORS, &manifest, &err))
        abort();
    for (size_t i = 0; i < manifest.count; i++)
        if (!manifest.tensors[i].name.text[0] || manifest.tensors[i].count < 1) abort();
    pm_manifest_free(&manifest);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pm_error err;
    pm_config config;
    json_object *json = pm_json_parse((const char *)data, size, "config.json", &err);
    if (json && pm_config_parse(json, "config.json", &config, &err)) check_model(&config);
    pm_adapter_config adapter;
    if (json && pm_adapter_config_parse(json, "adapter_config.json", &adapter, &err) &&
        (adapter.rank < 1 || !isfinite(adapter.scale)))
        abort();
    json_object_put(json);
    return 0;
}
