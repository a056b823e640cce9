#include <inttypes.h>
#include <string.h>

#include "kernels/cpu/lanes.h"

INLINED float find_largest(const float *logits, int64_t count) {
    lanes tops;
    EACH_LANE(i) tops[i] = -INFINITY;
    int64_t at = 0;
    for (; at + PM_CPU_TILE <= count; at += PM_CPU_TILE)
        EACH_LANE(i) tops[i] = choose(logits[at + i] > tops[i], logits[at + i], tops[i]);
    float largest = -INFINITY;
    for (; at < count; at++) largest = PM_MAX(largest, logits[at]);
    for (int i = 0; i < PM_CPU_TILE; i++) largest = PM_MAX(largest, tops[i]);
    return largest;
}

// With `keep`, each term replaces its logit.
INLINED double sum_exponentials(float *logits, int64_t count, float largest, bool keep) {
    double sums[PM_CPU_TILE] = {0}, total = 0;
    int64_t at = 0;
    for (; at + PM_CPU_TILE <= count; at += PM_CPU_TILE) {
        lanes terms;
        EACH_LANE(i) terms[i] = exp_nonpositive(logits[at + i] - largest);
        EACH_LANE(i) sums[i] += terms[i];
        if (keep)
            EACH_LANE(i) logits[at + i] = terms[i];
    }
    for (; at < count; at++) {
        float term = exp_nonpositive(logits[at] - largest);
        total += term;
        if (keep) logits[at] = term;
    }
    for (int i = 0; i < PM_CPU_TILE; i++) total += sums[i];
    return total;
}

VECTORISED static void score_token(const pm_loss *op, int64_t row, int32_t target) {
    float *logits = pm_cpu_row(op->logits, row);
    int64_t count = op->vocabulary;
    if (target == PM_NO_TARGET) {
        op->losses[row] = op->hits[row] = 0;
        if (op->gradient) memset(logits, 0, (size_t)count * sizeof(float));
        return;
    }
    float largest = find_largest(logits, count), wanted = logits[target];
    op->hits[row] = wanted >= largest && wanted > find_largest(logits, target) ? 1 : 0;
    double total = sum_exponentials(logits, count, largest, op->gradient);
    op->losses[row] = (float)(log(total) + ((double)largest - wanted));
    if (!op->gradient) return;
    float factor = (float)(op->gradient_scale / total);
    float d_wanted = (float)((logits[target] / total - 1) * op->gradient_scale);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) logits[i] *= factor;
    logits[target] = d_wanted;
}

static bool check_targets(const pm_cpu *cpu, const pm_loss *op, pm_error *err) {
    if (op->first < 0 || op->first + op->tokens > cpu->tokens)
        return pm_fail(err, "loss: tokens %" PRId64 " to %" PRId64 " are outside the batch",
                       op->first, op->first + op->tokens);
    for (int64_t token = op->first; token < op->first + op->tokens; token++)
        if (cpu->targets[token] < PM_NO_TARGET || cpu->targets[token] >= op->vocabulary)
            return pm_fail(err, "loss: target %d is outside the vocabulary of %" PRId64,
                           cpu->targets[token], op->vocabulary);
    return true;
}

void pm_cpu_loss(pm_device *device, const pm_loss *op) {
    pm_cpu *cpu = pm_cpu_if_sound(device);
    if (!cpu) return;
    cpu->failed = !check_targets(cpu, op, &cpu->failure);
    if (cpu->failed) return;
#pragma omp parallel for
    for (int64_t row = 0; row < op->tokens; row++)
        score_token(op, row, cpu->targets[op->first + row]);
}
