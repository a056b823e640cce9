// A new model's shape, as a command line chooses it.
#pragma once

#include "common/options.h"
#include "train/model/model.h"

typedef enum { PM_ARCH_MAMBA, PM_ARCH_MAMBA2 } pm_arch;
extern const char *const pm_arch_choices[]; // for --arch

enum { PM_SIZE_TINY, PM_SIZE_130M }; // the defaults on the CPU and on a GPU

typedef struct {
    int arch; // a pm_arch
    int size; // an index into pm_model_sizes
    bool arch_given, size_given;
    int64_t layers, width; // 0: those of `size`
    const char *config;    // a file, a folder or a name in the Hugging Face cache; or NULL
} pm_model_choice;

// The rows of --arch and --config in a command's table of options.
// clang-format off
#define PM_ARCH_OPTIONS(choice)                                                                    \
    {"arch", PM_OPTION_CHOICE, &(choice).arch, NULL, "The architecture (default: mamba).",         \
     .choices = pm_arch_choices, .given = &(choice).arch_given},                                   \
    {"config", PM_OPTION_PATH, (void *)&(choice).config, "FILE|DIR|NAME",                          \
     .help = "A new model in the shape of this config.json, or of that in a folder or in the "     \
             "local Hugging Face cache."}
// clang-format on

// Refuses options that contradict each other, as wrong usage.
bool pm_check_model_choice(const pm_model_choice *choice, pm_error *err);

// The model has room for `vocab_size` ids, and has passed pm_model_check. With 0, it has the
// configuration's vocabulary or the published one.
bool pm_choose_model(const pm_model_choice *choice, int64_t vocab_size, pm_model *model,
                     pm_error *err);

// "130m", "custom" or the configuration's path.
const char *pm_model_choice_name(const pm_model_choice *choice);
