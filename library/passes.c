// Checks a call, and runs the layer's block on its memory.
#include <inttypes.h>

#include "common/memory.h"
#include "library/layer_private.h"
#include "train/model/linear.h"

typedef struct {
    const char *name;
    const void *data;
    bool optional;
} buffer;

static bool check_buffers(const buffer *each, size_t count, const char *prefix, pm_error *err) {
    for (const buffer *b = each; b < each + count; b++) {
        if (!b->data && !b->optional) return pm_fail_usage(err, "%s%s is NULL", prefix, b->name);
        if ((uintptr_t)b->data % PACKMAMBA_ALIGNMENT != 0)
            return pm_fail_usage(err, "%s%s must start at a multiple of %d bytes", prefix, b->name,
                                 PACKMAMBA_ALIGNMENT);
    }
    return true;
}

static bool check_call(const packmamba_layer *layer, const packmamba_call *call, bool needs_saved,
                       pm_error *err) {
    const buffer buffers[] = {{"x", call->x, false},
                              {"state", call->state, true},
                              {"saved", call->saved, !needs_saved},
                              {"scratch", call->scratch, false}};
    bool ok = pm_layer_check_tokens(call->tokens, err) &&
              check_buffers(buffers, PM_COUNT(buffers), "", err);
    for (int i = 0; ok && i < layer->tensor_count; i++)
        ok = check_buffers(&(buffer){layer->tensors[i].name, call->weights[i], false}, 1, "", err);
    return ok;
}

static bool check_gradients(const packmamba_layer *layer, const packmamba_gradients *gradients,
                            pm_error *err) {
    static const char prefix[] = "the gradient of ";
    const buffer buffers[] = {{"y", gradients->y, false},
                              {"next_state", gradients->next_state, true},
                              {"x", gradients->x, false},
                              {"state", gradients->state, true}};
    bool ok = check_buffers(buffers, PM_COUNT(buffers), prefix, err);
    for (int i = 0; ok && i < layer->tensor_count; i++) {
        const pm_tensor_spec *spec = &layer->tensors[i];
        ok = check_buffers(&(buffer){spec->name, gradients->weights[i], pm_is_matrix(spec)}, 1,
                           prefix, err);
    }
    return ok;
}

static bool check_offsets(const packmamba_call *call, pm_error *err) {
    const int64_t *offsets = call->offsets;
    if (!offsets || call->sequences < 1)
        return pm_fail_usage(err, "the offsets must hold at least 0 and the number of tokens");
    if (offsets[0] != 0)
        return pm_fail_usage(err, "offset 0 is %" PRId64 ", and must be 0", offsets[0]);
    for (int64_t i = 1; i <= call->sequences; i++)
        if (offsets[i] < offsets[i - 1])
            return pm_fail_usage(
                err, "offset %" PRId64 " is %" PRId64 ", below the %" PRId64 " before it", i,
                offsets[i], offsets[i - 1]);
    return offsets[call->sequences] == call->tokens ||
           pm_fail_usage(err,
                         "the last offset is %" PRId64 ", and must be the %" PRId64 " tokens of x",
                         offsets[call->sequences], call->tokens);
}

static bool find_batch(packmamba_layer *layer, const packmamba_call *call, pm_batch *batch,
                       pm_error *err) {
    if (!check_offsets(call, err) || !pm_reserve(&layer->offsets, &layer->offset_room,
                                                 (size_t)call->sequences + 1, sizeof(int32_t), err))
        return false;
    *batch = (pm_batch){.tokens = call->tokens, .offsets = layer->offsets};
    layer->offsets[0] = 0;
    for (int64_t i = 1; i <= call->sequences; i++)
        if (call->offsets[i] > call->offsets[i - 1])
            layer->offsets[++batch->segments] = (int32_t)call->offsets[i];
    return true;
}

typedef struct {
    pm_pass pass;
    pm_block block;
    pm_flow states;
} trip;

// Blocks write neither their weights, nor their input, nor the entering state.
static bool start(packmamba_layer *layer, const packmamba_call *call, trip *t, pm_error *err) {
    pm_device *device = layer->device;
    *t = (trip){
        .pass = {.device = device,
                 .model = &layer->model,
                 .purpose = call->saved ? PM_FOR_GRADIENTS : PM_FOR_OUTPUT,
                 .states = &t->states},
        .block = {.normed = {(void *)call->x, layer->model.width}, .redo = PM_RECOMPUTE_NONE},
        .states.entering = (float *)call->state};
    const pm_limits limits = pm_layer_limits(layer, call->tokens);
    if (!find_batch(layer, call, &t->pass.batch, err) ||
        !device->kernels->prepare(device, &limits, call->scratch, err))
        return false;
    device->kernels->load_batch(device, &t->pass.batch);
    pm_carver saved = {.memory = call->saved}, scratch = {.memory = call->scratch};
    pm_layer_place(layer, call->tokens, call->saved != NULL, &saved, &scratch, &t->block);
    for (int i = 0; i < layer->tensor_count; i++) {
        t->block.weights[i] = pm_weight_of(&layer->tensors[i], (void *)call->weights[i]);
        t->block.weights[i].fp32 = call->weights[i];
    }
    return true;
}

static bool forward(packmamba_layer *layer, const packmamba_call *call, void *y, float *next_state,
                    pm_error *err) {
    const buffer outputs[] = {{"y", y, false}, {"next_state", next_state, true}};
    trip t;
    if (!check_call(layer, call, false, err) ||
        !check_buffers(outputs, PM_COUNT(outputs), "", err) || !start(layer, call, &t, err))
        return false;
    t.block.output = (pm_rows){y, layer->model.width};
    t.states.leaving = next_state;
    layer->kind->forward(&t.pass, &t.block);
    return layer->device->kernels->is_sound(layer->device, err);
}

static bool backward(packmamba_layer *layer, const packmamba_call *call,
                     const packmamba_gradients *gradients, pm_error *err) {
    trip t;
    if (!check_call(layer, call, true, err) || !check_gradients(layer, gradients, err) ||
        !start(layer, call, &t, err))
        return false;
    const pm_flow state_gradients = {(float *)gradients->next_state, gradients->state};
    t.pass.state_gradients = &state_gradients;
    for (int i = 0; i < layer->tensor_count; i++)
        t.block.weights[i].gradient = gradients->weights[i];
    const int64_t width = layer->model.width;
    pm_deferred deferred = {0};
    layer->kind->backward(&t.pass, &t.block, (pm_rows){(void *)gradients->y, width},
                          (pm_rows){gradients->x, width}, &deferred);
    pm_run_deferred(layer->device, &deferred);
    return layer->device->kernels->is_sound(layer->device, err);
}

bool packmamba_forward(packmamba_layer *layer, const packmamba_call *call, void *y,
                       float *next_state, packmamba_error *error) {
    pm_error err;
    return pm_layer_report(forward(layer, call, y, next_state, &err), &err, error);
}

bool packmamba_backward(packmamba_layer *layer, const packmamba_call *call,
                        const packmamba_gradients *gradients, packmamba_error *error) {
    pm_error err;
    return pm_layer_report(backward(layer, call, gradients, &err), &err, error);
}
