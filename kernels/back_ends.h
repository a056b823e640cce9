// How each back end is opened. Callers use pm_device_open.
#pragma once

#include "kernels/cards.h"

pm_device *pm_cpu_open(bool borrowed, pm_error *err);

// In builds with PM_HAVE_CUDA.
pm_device *pm_cuda_open(int local_rank, pm_error *err);
pm_device *pm_cuda_borrow(void *stream, pm_error *err);
pm_device *pm_cuda_imagine(const pm_card *card, pm_error *err);
bool pm_cuda_has_gpu(void); // false only without a driver or a card; true for an unusable one
