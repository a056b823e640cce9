// Makes FP8 operands, as kernels/fp8.h defines them.
#include "kernels/cpu/lanes.h"
#include "kernels/fp8_values.h"

// Sizes are compared by their bits, among which a NaN's are the largest.
INLINED uint32_t size_bits(float value) {
    return bits_of(fabsf(value));
}

VECTORISED static uint32_t largest_size_bits(const float *row, int64_t count) {
    uint32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < count; i++) largest = PM_MAX(largest, size_bits(row[i]));
    return largest;
}

static float floored_scale(float scale) {
    return scale < PM_LEAST_SCALE ? PM_LEAST_SCALE : scale;
}

VECTORISED static void round_row(uint8_t *to, const float *from, int64_t count, float scale) {
    const float factor = 1 / scale;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) to[i] = pm_round_e4m3(from[i] * factor);
}

void pm_cpu_quantize(pm_device *device, const pm_quantize *op) {
    if (!pm_cpu_if_sound(device)) return;
#pragma omp parallel for
    for (int64_t token = 0; token < op->tokens; token++) {
        const float *row = pm_cpu_row(op->from, token);
        const float largest = float_of(largest_size_bits(row, op->columns));
        op->to.scales[token] = floored_scale(largest / PM_E4M3_LARGEST);
        round_row(pm_cpu_fp8_row(op->to.values, token), row, op->columns, op->to.scales[token]);
    }
}

void pm_cpu_fill_fp8(pm_device *device, pm_fp8_rows to, pm_rows from, int64_t tokens,
                     int64_t columns) {
    if (to.values.data) pm_cpu_quantize(device, &(pm_quantize){tokens, columns, from, to});
}

void pm_cpu_quantize_weight(pm_device *device, const pm_quantize_weight *op) {
    if (!pm_cpu_if_sound(device)) return;
    uint32_t largest = 0;
#pragma omp parallel for reduction(max : largest)
    for (int64_t output = 0; output < op->outputs; output++) {
        const uint32_t of_row = largest_size_bits(pm_cpu_row(op->from, output), op->inputs);
        largest = PM_MAX(largest, of_row);
    }
    *op->scale = floored_scale(float_of(largest) / PM_E4M3_LARGEST);
#pragma omp parallel for
    for (int64_t output = 0; output < op->outputs; output++) {
        uint8_t *row = pm_cpu_fp8_row(op->values, output);
        round_row(row, pm_cpu_row(op->from, output), op->inputs, *op->scale);
        for (int64_t input = 0; input < op->inputs; input++)
            pm_cpu_fp8_row(op->transposed, input)[output] = row[input];
    }
}

VECTORISED static void transpose_tile(const pm_quantize_transposed *op, int64_t first) {
    const int64_t count = PM_MIN(PM_CPU_TILE, op->columns - first);
    for (int64_t token = 0; token < op->tokens; token++) {
        const float *x = pm_cpu_row(op->x, token) + first;
        const float factor = op->dy_scales[token] / *op->scale;
        uint8_t values[PM_CPU_TILE];
#pragma omp simd
        for (int64_t i = 0; i < count; i++) values[i] = pm_round_e5m2(x[i] * factor);
        for (int64_t i = 0; i < count; i++)
            pm_cpu_fp8_row(op->transposed, first + i)[token] = values[i];
    }
}

void pm_cpu_quantize_transposed(pm_device *device, const pm_quantize_transposed *op) {
    if (!pm_cpu_if_sound(device)) return;
    uint32_t largest = 0;
    for (int64_t token = 0; token < op->tokens; token++)
        largest = PM_MAX(largest, size_bits(op->x_scales[token] * op->dy_scales[token]));
    *op->scale = floored_scale(float_of(largest) * (PM_E4M3_LARGEST / PM_E5M2_LARGEST));
#pragma omp parallel for
    for (int64_t first = 0; first < op->columns; first += PM_CPU_TILE) transpose_tile(op, first);
}
