#include "train/model/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/memory.h"
#include "common/random.h"
#include "common/threads.h"
#include "kernels/kernels.h"

const char *const pm_model_size_names[] = {"tiny", "130m", "370m", "790m", "1.4b", "2.8b", NULL};
const pm_model_size pm_model_sizes[] = {
    {2, 64, 1e-2},       {24, 768, 3e-3},  {48, 1024, 1.5e-3},
    {48, 1536, 1.25e-3}, {48, 2048, 1e-3}, {64, 2560, 4.8e-4},
};

// These keep every count of elements and of bytes far inside 64 bits.
enum { MOST_LAYERS = 4096, MOST_WIDTH = 1 << 16, MOST_CHANNELS = 1 << 18, MOST_ROWS = 1 << 24 };

pm_model pm_model_of(int64_t layers, int64_t width, int64_t vocab_size) {
    return (pm_model){.layers = layers,
                      .width = width,
                      .channels = 2 * width,
                      .dt_rank = pm_ceil_div(width, 16),
                      .vocabulary = pm_round_up(vocab_size, 8),
                      .norm_epsilon = 1e-5F};
}

static bool check_size(const char *what, int64_t size, int64_t unit, int64_t most, pm_error *err) {
    if (size < unit || size > most)
        return pm_fail(err,
                       "the model's %s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64,
                       what, size, unit, most);
    if (size % unit != 0)
        return pm_fail(err,
                       "the model's %s is %" PRId64 ", and must be a multiple of %" PRId64
                       ", such as %" PRId64,
                       what, size, unit, pm_round_up(size, unit));
    return true;
}

bool pm_model_check(const pm_model *model, pm_error *err) {
    if (!(model->norm_epsilon > 0 && isfinite(model->norm_epsilon)))
        return pm_fail(err, "the model's norm epsilon is %g, and must be above 0",
                       (double)model->norm_epsilon);
    return check_size("number of layers", model->layers, 1, MOST_LAYERS, err) &&
           check_size("width", model->width, PM_WIDTH_UNIT, MOST_WIDTH, err) &&
           check_size("inner width", model->channels, 2L * PM_WIDTH_UNIT, MOST_CHANNELS, err) &&
           check_size("time step rank", model->dt_rank, 1, MOST_WIDTH, err) &&
           check_size("vocabulary", model->vocabulary, 1, MOST_ROWS, err);
}

typedef enum { ONES, UNIFORM, NORMAL, LOG_OF_STATE, TIME_STEP } start;

typedef struct {
    const char *name;
    int64_t shape[3]; // 0 past the rank
    bool decays;
    start start;
    double scale; // a uniform's bound, or a normal's deviation
} definition;

static definition layer_definition(const pm_model *model, int64_t which) {
    const int64_t width = model->width, channels = model->channels, rank = model->dt_rank;
    const definition table[PM_LAYER_TENSORS] = {
        [PM_NORM] = {"norm.weight", {width}, false, ONES, 0},
        [PM_IN_PROJ] =
            {"mixer.in_proj.weight", {2 * channels, width}, true, UNIFORM, 1 / sqrt((double)width)},
        [PM_CONV_WEIGHT] = {"mixer.conv1d.weight", {channels, 1, PM_CONV_TAPS}, true, UNIFORM, 0.5},
        [PM_CONV_BIAS] = {"mixer.conv1d.bias", {channels}, false, UNIFORM, 0.5},
        [PM_X_PROJ] = {"mixer.x_proj.weight",
                       {rank + 2L * PM_STATES, channels},
                       true,
                       UNIFORM,
                       1 / sqrt((double)channels)},
        [PM_DT_PROJ] =
            {"mixer.dt_proj.weight", {channels, rank}, true, UNIFORM, 1 / sqrt((double)rank)},
        [PM_DT_BIAS] = {"mixer.dt_proj.bias", {channels}, false, TIME_STEP, 0},
        [PM_A_LOG] = {"mixer.A_log", {channels, PM_STATES}, false, LOG_OF_STATE, 0},
        [PM_SKIP] = {"mixer.D", {channels}, false, ONES, 0},
        [PM_OUT_PROJ] = {"mixer.out_proj.weight",
                         {width, channels},
                         true,
                         UNIFORM,
                         1 / sqrt((double)(channels * model->layers))},
    };
    return table[which];
}

static int64_t last_norm_index(const pm_model *model) {
    return 1 + model->layers * PM_LAYER_TENSORS;
}

static definition definition_of(const pm_model *model, int64_t index) {
    const int64_t rows = model->vocabulary, width = model->width;
    if (index == 0)
        return (definition){"backbone.embeddings.weight", {rows, width}, false, NORMAL, 0.02};
    if (index < last_norm_index(model))
        return layer_definition(model, (index - 1) % PM_LAYER_TENSORS);
    if (index == last_norm_index(model))
        return (definition){"backbone.norm_f.weight", {width}, false, ONES, 0};
    return (definition){"lm_head.weight", {rows, width}, true, NORMAL, 0.02};
}

static int64_t count_of(definition tensor) {
    return tensor.shape[0] * PM_MAX(tensor.shape[1], 1) * PM_MAX(tensor.shape[2], 1);
}

static int64_t room_of(definition tensor) {
    return pm_round_up(count_of(tensor), PM_PARAMETER_BLOCK);
}

pm_model_offsets pm_model_offsets_of(const pm_model *model) {
    pm_model_offsets offsets = {0};
    const int64_t layers_start = room_of(definition_of(model, 0));
    for (int which = 0; which < PM_LAYER_TENSORS; which++) {
        offsets.first_layer[which] = layers_start + offsets.layer_stride;
        offsets.layer_stride += room_of(layer_definition(model, which));
    }
    offsets.last_norm = layers_start + model->layers * offsets.layer_stride;
    if (model->untied_head)
        offsets.head = offsets.last_norm + room_of(definition_of(model, last_norm_index(model)));
    return offsets;
}

int64_t pm_model_tensor_count(const pm_model *model) {
    return last_norm_index(model) + (model->untied_head ? 2 : 1);
}

pm_tensor pm_model_tensor(const pm_model *model, int64_t index) {
    const definition defined = definition_of(model, index);
    const pm_model_offsets offsets = pm_model_offsets_of(model);
    pm_tensor tensor = {.count = count_of(defined), .decays = defined.decays};
    for (; tensor.rank < 3 && defined.shape[tensor.rank]; tensor.rank++)
        tensor.shape[tensor.rank] = defined.shape[tensor.rank];

    if (index > 0 && index < last_norm_index(model)) {
        const int layer = (int)((index - 1) / PM_LAYER_TENSORS);
        tensor.offset =
            offsets.first_layer[(index - 1) % PM_LAYER_TENSORS] + layer * offsets.layer_stride;
        (void)snprintf(tensor.name, sizeof tensor.name, "backbone.layers.%d.%s", layer,
                       defined.name);
        return tensor;
    }
    if (index > 0)
        tensor.offset = index == last_norm_index(model) ? offsets.last_norm : offsets.head;
    (void)snprintf(tensor.name, sizeof tensor.name, "%s", defined.name);
    return tensor;
}

int64_t pm_model_parameters(const pm_model *model) {
    int64_t parameters = 0;
    for (int64_t index = 0; index < pm_model_tensor_count(model); index++)
        parameters += count_of(definition_of(model, index));
    return parameters;
}

int64_t pm_model_flat_count(const pm_model *model) {
    const pm_tensor last = pm_model_tensor(model, pm_model_tensor_count(model) - 1);
    return pm_round_up(last.offset + last.count, PM_PARAMETER_BLOCK);
}

// Each run of this many values has a random stream of its own, so that cores can share a tensor.
enum { RUN_VALUES = 1 << 17 };

typedef struct {
    definition tensor;
    uint64_t seed, first_stream;
    float *values;
} filling;

// The bias under which softplus gives a time step that is log-uniform on 0.001 to 0.1.
static double time_step_bias(pm_random *random) {
    return log(expm1(0.001 * pow(100, pm_random_unit(random))));
}

static double starting_value(const definition *tensor, int64_t index, pm_random *random) {
    switch (tensor->start) {
    case UNIFORM:
        return tensor->scale * (2 * pm_random_unit(random) - 1);
    case NORMAL:
        return tensor->scale * pm_random_normal(random);
    case LOG_OF_STATE:
        return log((double)(index % PM_STATES + 1));
    case TIME_STEP:
        return time_step_bias(random);
    default:
        return 1;
    }
}

static void fill_run(void *context, size_t run) {
    const filling *job = context;
    pm_random random = pm_random_start(job->seed, job->first_stream + run);
    const int64_t first = (int64_t)run * RUN_VALUES;
    const int64_t end = PM_MIN(first + RUN_VALUES, count_of(job->tensor));
    for (int64_t i = first; i < end; i++)
        job->values[i] = (float)starting_value(&job->tensor, i, &random);
}

void pm_model_initial_values(const pm_model *model, int64_t index, uint64_t seed, float *values) {
    filling job = {definition_of(model, index), seed, (uint64_t)(index + 1) << 32, NULL};
    job.values = values;
    pm_parallel_for((size_t)pm_ceil_div(count_of(job.tensor), RUN_VALUES), fill_run, &job);
}
