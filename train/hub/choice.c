#include "train/hub/choice.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/files.h"
#include "common/hub_cache.h"
#include "common/memory.h"
#include "train/hub/config.h"
#include "train/hub/folder.h"

enum { PUBLISHED_VOCAB_SIZE = 50277 };

const char *const pm_arch_choices[] = {"mamba", "mamba2", NULL};

bool pm_check_model_choice(const pm_model_choice *choice, pm_error *err) {
    const bool sized = choice->layers || choice->width;
    if (choice->config && (choice->arch_given || choice->size_given || sized))
        return pm_fail_usage(err,
                             "--config gives the architecture and its sizes. Leave out --arch, "
                             "--model, --layers and --width.");
    if (sized && (choice->size_given || !choice->layers || !choice->width))
        return pm_fail_usage(err, "give either --model, or --layers and --width together");
    if (pm_model_sizes[choice->size].only_mamba2 && choice->arch != PM_ARCH_MAMBA2)
        return pm_fail_usage(err, "--model %s is a size of Mamba-2. Give --arch mamba2.",
                             pm_model_size_names[choice->size]);
    return true;
}

static bool read_model(const char *path, int64_t vocab_size, pm_model *model, pm_error *err) {
    pm_config config = {0};
    json_object *json = pm_json_read(path, err);
    const bool parsed = json && pm_config_parse(json, path, &config, err);
    json_object_put(json);
    if (!parsed) return false;
    *model = config.model;
    model->vocabulary = pm_round_up(model->vocabulary, config.vocabulary_unit);
    if (vocab_size > model->vocabulary)
        return pm_fail(err,
                       "%s: \"vocab_size\" is %" PRId64 ", but the tokenizer has %" PRId64
                       " tokens. Raise it in a copy of this file, or use the model's tokenizer.",
                       path, config.model.vocabulary, vocab_size);
    return pm_model_check(model, err) || pm_fail_at(err, "%s", path);
}

static bool find_model(const char *name, int64_t vocab_size, pm_model *model, pm_error *err) {
    char *path = pm_find_path_or_name(name, err);
    if (path && pm_is_folder(path)) {
        char *folder = pm_find_model_folder(path, err);
        const char *file = folder ? pm_config_name(folder) : NULL;
        free(path);
        path = folder ? pm_format(err, "%s/%s", folder, file ? file : PM_CONFIG_FILE) : NULL;
        free(folder);
    }
    const bool ok = path && read_model(path, vocab_size, model, err);
    free(path);
    return ok;
}

bool pm_choose_model(const pm_model_choice *choice, int64_t vocab_size, pm_model *model,
                     pm_error *err) {
    if (choice->config) return find_model(choice->config, vocab_size, model, err);
    const int64_t layers = choice->layers ? choice->layers : pm_model_sizes[choice->size].layers;
    const int64_t width = choice->width ? choice->width : pm_model_sizes[choice->size].width;
    if (vocab_size == 0) vocab_size = PUBLISHED_VOCAB_SIZE;
    *model = choice->arch == PM_ARCH_MAMBA2 ? pm_mamba2_model_of(layers, width, vocab_size)
                                            : pm_mamba1_model_of(layers, width, vocab_size);
    return pm_model_check(model, err);
}

const char *pm_model_choice_name(const pm_model_choice *choice) {
    if (choice->config) return choice->config;
    return choice->layers ? "custom" : pm_model_size_names[choice->size];
}
