// The precision of the large products in training. kernels/fp8.h has the recipe for FP8.
#pragma once

typedef enum { PM_PRECISION_BF16, PM_PRECISION_FP8 } pm_precision;
extern const char *const pm_precision_choices[]; // for --precision

// Any name but FP8's is the default, which files leave unsaid.
pm_precision pm_precision_named(const char *name);
