#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "kernels/back_ends.h"
#include "kernels/kernels.h"

const char *const pm_device_choices[] = {"auto", "cpu", "cuda", NULL};

#ifndef PM_HAVE_CUDA
static pm_device *fail_without_cuda(pm_error *err) {
    pm_fail(err, "this build has no CUDA back end. Put nvcc on the PATH and run make again.");
    return NULL;
}
#define pm_cuda_open(local_rank, err) ((void)(local_rank), fail_without_cuda(err))
#define pm_cuda_borrow(stream, err) ((void)(stream), fail_without_cuda(err))
#define pm_cuda_imagine(card, err) ((void)(card), fail_without_cuda(err))
#define pm_cuda_has_gpu() false
#endif

// A job that has a GPU, or that Slurm gave one, must not spend its hours on the CPU.
static bool is_gpu_job(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (!*visible || strcmp(visible, "-1") == 0)) return false;
    const char *const allotted[] = {getenv("SLURM_JOB_GPUS"), getenv("SLURM_STEP_GPUS")};
    for (size_t i = 0; i < PM_COUNT(allotted); i++)
        if (allotted[i] && *allotted[i]) return true;
    return pm_cuda_has_gpu();
}

pm_device *pm_device_open(pm_device_choice choice, int local_rank, pm_error *err) {
    if (choice == PM_DEVICE_CPU) return pm_cpu_open(false, err);
    pm_error why = {0};
    pm_device *gpu = pm_cuda_open(local_rank, &why);
    if (gpu) return gpu;
    if (choice == PM_DEVICE_CUDA || is_gpu_job()) {
        pm_fail(err, "%s To go without the GPU, use --device cpu.", why.message);
        return NULL;
    }
    fprintf(stderr, "WARNING: falling back to the CPU, which is far slower than a GPU: %s\n",
            why.message);
    return pm_cpu_open(false, err);
}

pm_device *pm_device_borrow(pm_device_choice choice, void *cuda_stream, pm_error *err) {
    return choice == PM_DEVICE_CPU ? pm_cpu_open(true, err) : pm_cuda_borrow(cuda_stream, err);
}

pm_device *pm_device_imagine(const pm_card *card, pm_error *err) {
    return pm_cuda_imagine(card, err);
}

void pm_device_close(pm_device *device) {
    if (device) device->kernels->close(device);
}

bool pm_device_finish(pm_device *device, pm_error *err) {
    return device->kernels->wait(device, device->kernels->mark(device), err);
}

bool pm_ssd_takes(const pm_ssd_shape *shape) {
    return shape->groups > 0 && shape->heads > 0 && shape->heads % shape->groups == 0 &&
           shape->head_size > 0 && shape->head_size % PM_HEAD_UNIT == 0 &&
           (shape->states == PM_SSD_FEWER_STATES || shape->states == PM_SSD_MORE_STATES);
}
