// GPUs that a run can be planned for where there is none, as on a login node.
#pragma once

#include "kernels/kernels.h"

// Memory is what CUDA reports. The rates are the data sheet's: dense bf16, and one way for links.
typedef struct {
    const char *name;
    double memory_bytes;
    int multiprocessors;
    double flops_per_second, memory_bytes_per_second, link_bytes_per_second;
    bool has_fp8; // see pm_device
} pm_card;

extern const pm_card pm_cards[]; // ends with a NULL name
// The card that the cost model was measured on.
#define PM_MEASURED_CARD (&pm_cards[0])

// The card that `name` means, be it one of ours or the driver's, such as "NVIDIA A100-SXM4-40GB".
// NULL if there is none.
const pm_card *pm_card_named(const char *name);

// The data sheet's dense bf16 rate for the device that the driver calls `name`. NaN if it is not
// known, as for the CPU or a MIG slice.
double pm_data_sheet_flops(const char *name);

// Answers for memory and sizes as the real card would, and can do nothing else. It needs a build
// with CUDA, but no driver.
pm_device *pm_device_imagine(const pm_card *card, pm_error *err);
