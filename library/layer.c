// Opens a layer, and says what it needs.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "library/layer_private.h"

_Static_assert((int)PACKMAMBA_MOST_TENSORS == (int)PM_BLOCK_TENSORS, "a call holds any block's");

enum { MOST_TOKENS = 1 << 26 };

int packmamba_version(void) {
    return PACKMAMBA_VERSION;
}

bool pm_layer_report(bool ok, const pm_error *err, packmamba_error *error) {
    if (ok) return true;
    error->bad_argument = err->status == PM_EXIT_USAGE;
    (void)snprintf(error->message, sizeof error->message, "%s", err->message);
    return false;
}

static bool describe_mamba1(const packmamba_shape *shape, pm_model *model, pm_error *err) {
    *model = pm_mamba1_model_of(1, shape->width, 1);
    model->mamba1 = (pm_mamba1_sizes){.channels = shape->channels, .dt_rank = shape->dt_rank};
    return shape->states == PM_STATES ||
           pm_fail(err, "the model's state size is %" PRId64 ", and must be %d", shape->states,
                   PM_STATES);
}

static bool describe_mamba2(const packmamba_shape *shape, pm_model *model, pm_error *err) {
    if (!pm_check_size("head size", shape->head_size, PM_HEAD_UNIT, PM_MOST_CHANNELS, err) ||
        !pm_check_size("inner width", shape->channels, shape->head_size, PM_MOST_CHANNELS, err))
        return false;
    *model = pm_mamba2_model_of(1, shape->width, 1);
    model->norm_epsilon = (float)shape->epsilon;
    model->mamba2 = (pm_mamba2_sizes){shape->channels / shape->head_size,
                                      shape->head_size,
                                      shape->states,
                                      shape->groups,
                                      (float)shape->least_dt,
                                      (float)shape->most_dt};
    if (!(model->norm_epsilon > 0 && isfinite(model->norm_epsilon)))
        return pm_fail(err, "the norm's epsilon is %g, and must be above 0", shape->epsilon);
    return (shape->least_dt >= 0 && shape->least_dt < shape->most_dt) ||
           pm_fail(err, "the time step's limits are %g and %g, and must rise from 0 or more",
                   shape->least_dt, shape->most_dt);
}

// With no norm before it, the block takes any width.
static bool describe(const packmamba_shape *shape, packmamba_layer *layer, pm_error *err) {
    if (shape->generation != 1 && shape->generation != 2)
        return pm_fail(err, "the generation is %" PRId64 ", and must be 1 or 2", shape->generation);
    if (!pm_check_size("width", shape->width, 1, PM_MOST_WIDTH, err) ||
        !(shape->generation == 1 ? describe_mamba1 : describe_mamba2)(shape, &layer->model, err))
        return false;
    layer->kind = layer->model.kinds[0];
    if (!layer->kind->check(&layer->model, err)) return false;
    layer->tensor_count = layer->kind->tensors(&layer->model, layer->tensors);
    return true;
}

static packmamba_layer *open_on(pm_device_choice choice, const packmamba_shape *shape, void *stream,
                                packmamba_error *error) {
    pm_error err;
    packmamba_layer *layer = pm_allocate(1, sizeof *layer, &err);
    if (layer && describe(shape, layer, &err))
        layer->device = pm_device_borrow(choice, stream, &err);
    else if (layer)
        err.status = PM_EXIT_USAGE;
    if (pm_layer_report(layer && layer->device, &err, error)) return layer;
    packmamba_close(layer);
    return NULL;
}

packmamba_layer *packmamba_open_cpu(const packmamba_shape *shape, packmamba_error *error) {
    return open_on(PM_DEVICE_CPU, shape, NULL, error);
}

packmamba_layer *packmamba_open_cuda(const packmamba_shape *shape, void *stream,
                                     packmamba_error *error) {
    return open_on(PM_DEVICE_CUDA, shape, stream, error);
}

void packmamba_close(packmamba_layer *layer) {
    if (!layer) return;
    pm_device_close(layer->device);
    free(layer->offsets);
    free(layer);
}

int packmamba_tensors(const packmamba_layer *layer, packmamba_tensor each[PACKMAMBA_MOST_TENSORS]) {
    for (int i = 0; i < layer->tensor_count; i++) {
        const pm_tensor_spec *spec = &layer->tensors[i];
        each[i] = (packmamba_tensor){.name = spec->name, .is_matrix = pm_is_matrix(spec)};
        memcpy(each[i].shape, spec->shape, sizeof each[i].shape);
    }
    return layer->tensor_count;
}

bool pm_layer_check_tokens(int64_t tokens, pm_error *err) {
    return (tokens >= 1 && tokens <= MOST_TOKENS) ||
           pm_fail_usage(err, "a call takes 1 to %d tokens, not %" PRId64, MOST_TOKENS, tokens);
}

pm_limits pm_layer_limits(const packmamba_layer *layer, int64_t tokens) {
    pm_limits limits = {.tokens = tokens};
    layer->kind->raise_limits(&layer->model, &limits);
    return limits;
}

void pm_layer_place(const packmamba_layer *layer, int64_t tokens, bool training, pm_carver *saved,
                    pm_carver *scratch, pm_block *block) {
    const pm_device *device = layer->device;
    const pm_limits limits = pm_layer_limits(layer, tokens);
    const pm_array_specs arrays = layer->kind->arrays(&layer->model, device, tokens);
    pm_carve(scratch, (int64_t)device->kernels->scratch_bytes(device, &limits));
    for (int i = 0; i < PM_BLOCK_ARRAYS; i++) {
        const pm_array_spec *array = &arrays.each[i];
        if (!training && array->use != PM_ACTIVATION) continue;
        const bool kept =
            training && array->use != PM_TEMPORARY && array->shared_from > PM_RECOMPUTE_NONE;
        block->arrays[i] = pm_carve(kept ? saved : scratch, array->bytes);
    }
}

bool packmamba_sizes_for(const packmamba_layer *layer, int64_t tokens, packmamba_sizes *sizes,
                         packmamba_error *error) {
    pm_error err;
    if (!pm_layer_report(pm_layer_check_tokens(tokens, &err), &err, error)) return false;
    pm_carver saved = {0}, inference = {0}, training = {0};
    pm_block unused;
    pm_layer_place(layer, tokens, false, &saved, &inference, &unused);
    pm_layer_place(layer, tokens, true, &saved, &training, &unused);
    *sizes = (packmamba_sizes){saved.used_bytes, inference.used_bytes, training.used_bytes,
                               layer->kind->state(&layer->model).floats};
    return true;
}
