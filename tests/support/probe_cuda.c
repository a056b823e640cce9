// Exits with 0 if the CUDA back end opens here. Otherwise says why not, so that tests can skip.
// Prints "fp8" if the GPU can run that.
#include <stdio.h>

#include "kernels/kernels.h"

int main(void) {
    pm_error err;
    pm_device *device = pm_device_open(PM_DEVICE_CUDA, 0, &err);
    if (!device) return pm_print_error("CUDA", &err);
    if (device->has_fp8) puts("fp8");
    pm_device_close(device);
    return PM_EXIT_DONE;
}
