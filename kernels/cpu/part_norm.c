#include "kernels/cpu/norm.h"

void pm_cpu_part_norm_forward(pm_device *device, const pm_part_norm *op) {
    const pm_cpu *cpu = pm_cpu_if_sound(device);
    if (!cpu) return;
#pragma omp parallel for
    for (int64_t token = 0; token < cpu->tokens; token++) {
        float *values = pm_cpu_row(op->rows, token);
        for (int part = 0; part < PM_NORM_PARTS; values += op->widths[part++]) {
            const float inverse_rms = inverse_rms_of(values, op->widths[part], op->epsilon);
            for (int64_t i = 0; i < op->widths[part]; i++) values[i] *= inverse_rms;
            op->inverse_rms[token * PM_NORM_PARTS + part] = inverse_rms;
        }
    }
}

void pm_cpu_part_norm_backward(pm_device *device, const pm_part_norm *op, pm_rows gradient) {
    const pm_cpu *cpu = pm_cpu_if_sound(device);
    if (!cpu) return;
#pragma omp parallel for
    for (int64_t token = 0; token < cpu->tokens; token++) {
        const float *unit = pm_cpu_row(op->rows, token);
        float *d = pm_cpu_row(gradient, token);
        for (int part = 0; part < PM_NORM_PARTS; part++) {
            const int64_t width = op->widths[part];
            const float inverse_rms = op->inverse_rms[token * PM_NORM_PARTS + part];
            const float overlap = dot(d, unit, width) / (float)width;
            for (int64_t i = 0; i < width; i++) d[i] = inverse_rms * (d[i] - unit[i] * overlap);
            unit += width;
            d += width;
        }
    }
}
