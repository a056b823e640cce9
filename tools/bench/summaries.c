// One block of each kind runs on zeros, as the first of two ranks whose messages go nowhere. The
// profile tells its summaries from its other operators.
#include "tools/bench/summaries.h"

#include <stdlib.h>
#include <string.h>

#include "common/carver.h"
#include "common/memory.h"
#include "tools/bench/machine.h"
#include "train/engine/buffers.h"
#include "train/model/linear.h"
#include "train/model/state.h"

enum { REPEATS = 4 };

typedef struct {
    pm_pass pass;
    pm_block block;
    pm_flow states, state_gradients;
    pm_rows d_out, d_normed;
    pm_carver carver;
} rig;

static float *take_floats(rig *r, int64_t count) {
    return pm_carve(&r->carver, count * (int64_t)sizeof(float));
}

static void take_block(rig *r, const pm_block_kind *kind) {
    const pm_pass *pass = &r->pass;
    pm_tensor_spec specs[PM_BLOCK_TENSORS];
    for (int i = 0, count = kind->tensors(pass->model, specs); i < count; i++) {
        pm_weight *weight = &r->block.weights[i];
        *weight = pm_weight_of(&specs[i], NULL);
        weight->fp32 = weight->operand.data = take_floats(r, weight->outputs * weight->inputs);
        weight->gradient = take_floats(r, weight->outputs * weight->inputs);
    }
    const pm_array_specs arrays = kind->arrays(pass->model, pass->device, pass->batch.tokens);
    for (int i = 0; i < PM_BLOCK_ARRAYS; i++)
        r->block.arrays[i] = pm_carve(&r->carver, arrays.each[i].bytes);
}

static void lay_out(rig *r, int kind) {
    const pm_model *model = r->pass.model;
    const pm_state_spec state = pm_block_state(model, kind);
    const int64_t values = r->pass.batch.tokens * model->width;
    r->carver.used_bytes = 0;
    take_block(r, model->kinds[kind]);
    pm_rows *const rows[] = {&r->block.normed, &r->d_out, &r->d_normed};
    for (size_t i = 0; i < PM_COUNT(rows); i++)
        *rows[i] = (pm_rows){take_floats(r, values), model->width};
    r->pass.residual = take_floats(r, values);
    float **const states[] = {&r->states.entering,          &r->states.leaving,
                              &r->state_gradients.entering, &r->state_gradients.leaving,
                              &r->pass.relay.summaries[0],  &r->pass.relay.summaries[1],
                              &r->pass.relay.zeros,         &r->block.decays};
    for (size_t i = 0; i < PM_COUNT(states); i++) *states[i] = take_floats(r, 2 * state.floats);
}

// NOLINTNEXTLINE(readability-non-const-parameter): it stands for a swap
static void swap_nothing(pm_links *links, const float *sent, int to, float *received, int from,
                         int64_t count) {
    (void)links, (void)sent, (void)to, (void)received, (void)from, (void)count;
}

static bool profile_block(const rig *r, const pm_block_kind *kind, pm_profile *profile,
                          pm_error *err) {
    pm_device *device = r->pass.device;
    device->kernels->zero(device, r->carver.memory, (size_t)r->carver.used_bytes);
    device->kernels->load_batch(device, &r->pass.batch);
    for (int repeat = 0; repeat <= REPEATS; repeat++) {
        pm_deferred never_run = {0};
        pm_profile_record(device, repeat > 0);
        kind->forward(&r->pass, &r->block);
        kind->backward(&r->pass, &r->block, r->d_out, r->d_normed, &never_run);
    }
    pm_profile_record(device, false);
    return pm_profile_take(device, profile, err);
}

static bool add_kind(pm_device *device, const pm_model *model, int kind, pm_batch batch,
                     double *seconds, pm_error *err) {
    pm_links links = {.swap = swap_nothing};
    rig r = {.pass = {device, model, batch, PM_FOR_GRADIENTS, .states = &r.states,
                      .state_gradients = &r.state_gradients,
                      .relay = {.count = 2, .links = &links}},
             .block.redo = PM_RECOMPUTE_NONE};
    lay_out(&r, kind);
    r.carver.memory =
        device->kernels->allocate(device, PM_DEVICE_MEMORY, (size_t)r.carver.used_bytes, err);
    if (!r.carver.memory) return false;
    lay_out(&r, kind);
    pm_profile profile;
    const bool ok = profile_block(&r, model->kinds[kind], &profile, err);
    const double blocks = (double)pm_model_blocks_of_kind(model, kind);
    for (size_t i = 0; ok && i < profile.count; i++)
        if (strstr(profile.rows[i].name, "_summary"))
            *seconds += blocks * profile.rows[i].seconds / REPEATS / (double)batch.tokens;
    device->kernels->release(device, PM_DEVICE_MEMORY, r.carver.memory);
    return ok;
}

bool pm_time_summaries(pm_device *device, const pm_model *model, int64_t tokens, double *seconds,
                       pm_error *err) {
    const pm_limits limits = pm_limits_of(model, tokens);
    const int32_t offsets[] = {0, (int32_t)tokens};
    int32_t *ids = pm_allocate((size_t)tokens, sizeof *ids, err);
    void *scratch = ids ? pm_prepared_scratch(device, &limits, err) : NULL;
    bool ok = scratch != NULL;
    *seconds = 0;
    for (int kind = 0; ok && kind < model->kind_count; kind++)
        if (pm_block_state(model, kind).floats > 0)
            ok = add_kind(device, model, kind, (pm_batch){tokens, 1, offsets, ids, ids}, seconds,
                          err);
    device->kernels->release(device, PM_DEVICE_MEMORY, scratch);
    free(ids);
    return ok;
}
