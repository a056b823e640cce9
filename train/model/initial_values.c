// How tensors start. A seed fixes every value.
#include <math.h>

#include "common/memory.h"
#include "common/threads.h"
#include "train/model/tensors.h"

double pm_start_zeros(const pm_tensor_spec *tensor, int64_t element, pm_random *random) {
    (void)tensor, (void)element, (void)random;
    return 0;
}

double pm_start_ones(const pm_tensor_spec *tensor, int64_t element, pm_random *random) {
    (void)tensor, (void)element, (void)random;
    return 1;
}

double pm_start_uniform(const pm_tensor_spec *tensor, int64_t element, pm_random *random) {
    (void)element;
    return tensor->scale * (2 * pm_random_unit(random) - 1);
}

double pm_start_normal(const pm_tensor_spec *tensor, int64_t element, pm_random *random) {
    (void)element;
    return tensor->scale * pm_random_normal(random);
}

double pm_start_time_step(const pm_tensor_spec *tensor, int64_t element, pm_random *random) {
    (void)tensor, (void)element;
    return log(expm1(0.001 * pow(100, pm_random_unit(random))));
}

// Each run of this many values has a random stream of its own, so that cores can share a tensor.
enum { RUN_VALUES = 1 << 17 };

typedef struct {
    pm_tensor tensor;
    uint64_t seed, first_stream;
    float *values;
} filling;

static void fill_run(void *context, size_t run) {
    const filling *job = context;
    const pm_tensor_spec *spec = &job->tensor.spec;
    pm_random random = pm_random_start(job->seed, job->first_stream + run);
    const int64_t first = (int64_t)run * RUN_VALUES;
    const int64_t end = PM_MIN(first + RUN_VALUES, job->tensor.count);
    for (int64_t i = first; i < end; i++) job->values[i] = (float)spec->start(spec, i, &random);
}

void pm_model_initial_values(const pm_model *model, int64_t index, uint64_t seed, float *values) {
    filling job = {pm_model_tensor(model, index), seed, (uint64_t)(index + 1) << 32, NULL};
    job.values = values;
    pm_parallel_for((size_t)pm_ceil_div(job.tensor.count, RUN_VALUES), fill_run, &job);
}
