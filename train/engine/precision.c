#include "train/engine/precision.h"

#include <string.h>

const char *const pm_precision_choices[] = {"bf16", "fp8", NULL};

pm_precision pm_precision_named(const char *name) {
    return strcmp(name, pm_precision_choices[PM_PRECISION_FP8]) == 0 ? PM_PRECISION_FP8
                                                                     : PM_PRECISION_BF16;
}
