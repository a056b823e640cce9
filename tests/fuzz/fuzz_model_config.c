#include <math.h>
#include <stdlib.h>

#include "train/hub/config.h"
#include "train/hub/peft/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pm_error err;
    pm_config config;
    json_object *json = pm_json_parse((const char *)data, size, "config.json", &err);
    if (json && pm_config_parse(json, "config.json", &config, &err) &&
        (config.model.layers < 1 || config.model.width < 1 || config.model.vocabulary < 1 ||
         config.end_token < -1))
        abort();
    pm_adapter_config adapter;
    if (json && pm_adapter_config_parse(json, "adapter_config.json", &adapter, &err) &&
        (adapter.rank < 1 || !isfinite(adapter.scale)))
        abort();
    json_object_put(json);
    return 0;
}
