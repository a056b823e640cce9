#include "kernels/cpu/lanes.h"

void pm_cpu_embedding_forward(pm_device *device, const pm_embedding *op) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "embedding", op->width);
    if (!cpu) return;
    const float *table = op->table.rounded;
#pragma omp parallel for
    for (int64_t token = 0; token < cpu->tokens; token++) {
        const float *from = table + cpu->ids[token] * op->width;
        float *to = op->residual + token * op->width;
#pragma omp simd
        for (int64_t i = 0; i < op->width; i++) to[i] = op->scale * from[i];
    }
}

// A thread owns columns, so the tokens of one id are added in their order.
void pm_cpu_embedding_backward(pm_device *device, const pm_embedding_gradients *gradients) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "embedding", gradients->width);
    if (!cpu) return;
    int64_t width = gradients->width;
#pragma omp parallel for
    for (int64_t first = 0; first < width; first += PM_CPU_TILE) {
        for (int64_t token = 0; token < cpu->tokens; token++) {
            const int64_t row = cpu->ids[token] - gradients->first_id;
            if (row < 0) continue;
            float *to = gradients->table + row * width + first;
            const float *from = gradients->residual + token * width + first;
            EACH_LANE(i) to[i] += gradients->scale * from[i];
        }
    }
}
