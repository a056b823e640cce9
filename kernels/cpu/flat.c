// Operators on flat arrays: the optimizer, sums and the carried states' arithmetic.
#include "kernels/cpu/lanes.h"
#include "kernels/moments.h"

typedef struct {
    float clip, step_size, variance_correction;
} adamw_factors;

VECTORISED static void update_block(const pm_adamw *op, adamw_factors factors, int64_t block,
                                    float *momentum, float *variance) {
    int64_t first = block * PM_PARAMETER_BLOCK;
    float *weights = (float *)op->weights.rounded + first, roots[PM_PARAMETER_BLOCK];
    const float *gradients = op->gradients + first;
    float beta1 = op->beta1, beta2 = op->beta2, epsilon = op->epsilon;
    float kept = op->decays[block] ? 1 - op->rate * op->weight_decay : 1;
#pragma omp simd
    for (int i = 0; i < PM_PARAMETER_BLOCK; i++) {
        float gradient = gradients[i] * factors.clip;
        momentum[i] = beta1 * momentum[i] + (1 - beta1) * gradient;
        variance[i] = beta2 * variance[i] + (1 - beta2) * gradient * gradient;
    }
    // On its own, because a call that may set errno keeps its loop from being vectorised.
    for (int i = 0; i < PM_PARAMETER_BLOCK; i++) roots[i] = sqrtf(variance[i]);
#pragma omp simd
    for (int i = 0; i < PM_PARAMETER_BLOCK; i++) {
        float spread = roots[i] * factors.variance_correction + epsilon;
        weights[i] = weights[i] * kept - factors.step_size * momentum[i] / spread;
    }
}

static void update_bf16_block(const pm_adamw *op, adamw_factors factors, int64_t block) {
    const int64_t first = block * PM_PARAMETER_BLOCK;
    uint16_t *stored[] = {(uint16_t *)op->momentum + first, (uint16_t *)op->variance + first};
    float moments[2][PM_PARAMETER_BLOCK];
    for (int which = 0; which < 2; which++)
        for (int i = 0; i < PM_PARAMETER_BLOCK; i++)
            moments[which][i] = pm_widen_moment(stored[which][i]);
    update_block(op, factors, block, moments[0], moments[1]);
    for (int i = 0; i < PM_PARAMETER_BLOCK; i++) {
        const uint32_t noise = pm_rounding_noise(op->step_key, op->first_index + first + i);
        stored[0][i] = pm_round_moment(moments[0][i], noise);
        stored[1][i] = pm_round_moment(moments[1][i], noise >> 16);
    }
}

void pm_cpu_adamw(pm_device *device, const pm_adamw *op) {
    if (!pm_cpu_if_sound(device) || !isfinite(*op->gradient_squares)) return;
    double clip = op->clip_norm / (sqrt(*op->gradient_squares) + 1e-6);
    adamw_factors factors = {
        .clip = op->clip_norm > 0 && clip < 1 ? (float)clip : 1,
        .step_size = (float)(op->rate / (1 - pow(op->beta1, (double)op->step))),
        .variance_correction = (float)(1 / sqrt(1 - pow(op->beta2, (double)op->step))),
    };
#pragma omp parallel for
    for (int64_t block = 0; block < op->count / PM_PARAMETER_BLOCK; block++) {
        const int64_t first = block * PM_PARAMETER_BLOCK;
        if (op->bf16_moments)
            update_bf16_block(op, factors, block);
        else
            update_block(op, factors, block, (float *)op->momentum + first,
                         (float *)op->variance + first);
    }
}

VECTORISED static double sum_part(const float *values, int64_t count, bool squares) {
    double sums[PM_CPU_TILE] = {0}, total = 0;
    int64_t at = 0;
    for (; at + PM_CPU_TILE <= count; at += PM_CPU_TILE) {
        if (squares)
            EACH_LANE(i) sums[i] += (double)values[at + i] * values[at + i];
        else
            EACH_LANE(i) sums[i] += values[at + i];
    }
    for (; at < count; at++) total += squares ? (double)values[at] * values[at] : values[at];
    for (int i = 0; i < PM_CPU_TILE; i++) total += sums[i];
    return total;
}

void pm_cpu_sum(pm_device *device, const float *values, int64_t count, bool squares,
                double *total) {
    if (!pm_cpu_if_sound(device)) return;
    double sums[PM_CPU_PARTS];
#pragma omp parallel for
    for (int part = 0; part < PM_CPU_PARTS; part++) {
        int64_t first = count * part / PM_CPU_PARTS, end = count * (part + 1) / PM_CPU_PARTS;
        sums[part] = sum_part(values + first, end - first, squares);
    }
    for (int part = 0; part < PM_CPU_PARTS; part++) *total += sums[part];
}

void pm_cpu_multiply_add(pm_device *device, float *to, const float *factors, const float *terms,
                         int64_t count) {
    if (!pm_cpu_if_sound(device)) return;
    for (int64_t i = 0; i < count; i++) to[i] = factors[i] * to[i] + terms[i];
}
