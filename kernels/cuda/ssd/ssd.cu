#include "kernels/cuda/runtime/device.cuh"

size_t ssd_saved_bytes(const pm_device *, int64_t, const pm_ssd_shape *) {
    return 0;
}

void ssd_forward(pm_device *device, const pm_ssd *) {
    require(cuda_device(device), false, "the SSD runs only on the CPU. Use --device cpu.");
}

void ssd_backward(pm_device *device, const pm_ssd *op, const pm_ssd_gradients *) {
    ssd_forward(device, op);
}
