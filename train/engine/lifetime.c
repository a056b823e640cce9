// Opening and closing an engine: all its memory is taken here.
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "train/engine/engine_private.h"
#include "train/model/state.h"

bool pm_engine_wait(pm_engine *engine, pm_mark mark, pm_error *err) {
    return pm_links_check(engine->links, err) && engine->kernels->wait(engine->device, mark, err) &&
           pm_links_check(engine->links, err);
}

bool pm_engine_finish(pm_engine *engine, pm_error *err) {
    return pm_engine_wait(engine, engine->kernels->mark(engine->device), err);
}

static void *pin(pm_engine *engine, size_t bytes, pm_error *err) {
    return engine->kernels->allocate(engine->device, PM_PINNED_MEMORY, bytes, err);
}

static bool take_host_memory(pm_engine *engine, pm_error *err) {
    const size_t tokens = (size_t)engine->plan.micro_tokens;
    const size_t readback_count = PM_MAX(2 * tokens, (size_t)engine->model.vocabulary);
    const size_t stages = (size_t)pm_model_blocks(&engine->model) + 1;
    engine->stages = pm_allocate(stages, sizeof *engine->stages, err);
    engine->ids = engine->stages ? pm_allocate(3 * tokens + 1, sizeof(int32_t), err) : NULL;
    if (!engine->ids) return false;
    engine->targets = engine->ids + tokens;
    engine->segment_offsets = engine->targets + tokens;

    engine->results = pin(engine, (PM_QUEUED_STEPS + 1) * sizeof(pm_totals), err);
    if (!engine->results) return false;
    engine->readback = pin(engine, readback_count * sizeof(float), err);
    if (!engine->readback) return false;
    if (engine->plan.host_bytes == 0) return true;
    engine->kept_states = pin(engine, (size_t)engine->plan.host_bytes, err);
    return engine->kept_states != NULL;
}

static bool take_device_memory(pm_engine *engine, pm_error *err) {
    const pm_memory_plan *plan = &engine->plan;
    const pm_buffers *b = &engine->buffers;
    engine->memory = engine->kernels->allocate(
        engine->device, PM_DEVICE_MEMORY, (size_t)(plan->device_bytes - plan->context_bytes), err);
    if (!engine->memory) return false;
    engine->buffers =
        pm_place_buffers(engine->device, &engine->options, plan, engine->memory, engine->stages);

    // No operator writes the gaps between tensors, so they are zeroed only here.
    engine->kernels->zero(engine->device, engine->memory,
                          (size_t)(plan->parameter_bytes + plan->optimizer_bytes));
    engine->kernels->zero(engine->device, b->fed_states.entering, pm_flow_bytes(&engine->model));
    if (b->zeros)
        engine->kernels->zero(engine->device, b->zeros,
                              (size_t)pm_model_state(&engine->model).recurrence_floats *
                                  sizeof(float));
    const pm_limits limits = pm_limits_of(&engine->model, plan->micro_tokens);
    return engine->kernels->prepare(engine->device, &limits, b->scratch, err);
}

static bool mark_decaying_blocks(pm_engine *engine, pm_error *err) {
    if (!engine->options.training) return true;
    const size_t blocks = (size_t)(engine->shards.count / PM_PARAMETER_BLOCK);
    uint8_t *decays = pm_allocate(blocks, 1, err);
    if (!decays) return false;
    for (int64_t index = 0; index < pm_model_tensor_count(&engine->model); index++) {
        const pm_tensor tensor = pm_model_tensor(&engine->model, index);
        if (tensor.zone != PM_TRAINED) continue;
        memset(decays + tensor.offset / PM_PARAMETER_BLOCK, tensor.spec.decays,
               (size_t)pm_ceil_div(tensor.count, PM_PARAMETER_BLOCK));
    }
    engine->kernels->copy(engine->device, engine->buffers.decays, decays, blocks);
    const bool ok = pm_engine_finish(engine, err);
    free(decays);
    return ok;
}

static bool open_links(pm_engine *engine, pm_error *err) {
    if (!pm_ranks_launched(engine->options.ranks)) return true;
    const int64_t largest =
        PM_MAX(engine->shards.bucket_count, 2 * pm_model_state(&engine->model).recurrence_floats);
    engine->links = pm_links_open(engine->options.ranks, engine->device, largest, err);
    return engine->links != NULL;
}

pm_engine *pm_engine_open(pm_device *device, const pm_engine_options *options, pm_error *err) {
    pm_memory_plan plan;
    if (!pm_plan_memory(device, options, &plan, err)) return NULL;
    pm_engine *engine = pm_allocate(1, sizeof *engine, err);
    if (!engine) return NULL;
    *engine = (pm_engine){
        .device = device,
        .kernels = device->kernels,
        .options = *options,
        .model = options->model,
        .totals = pm_model_totals_of(&options->model),
        .plan = plan,
        .costs = options->costs ? *options->costs
                                : pm_costs_of(&options->model, device->is_gpu, options->fp8),
        .shards = pm_shards_of(&options->model, options->ranks),
    };
    engine->costs.whole_documents = pm_model_needs_whole_documents(&options->model);
    // The links come last: closing them needs the other ranks, which may not share a failure.
    if (take_host_memory(engine, err) && take_device_memory(engine, err) &&
        pm_bind_weights(engine, err) && mark_decaying_blocks(engine, err) &&
        open_links(engine, err))
        return engine;
    pm_engine_close(engine);
    return NULL;
}

void pm_engine_close(pm_engine *engine) {
    if (!engine) return;
    if (engine->links) engine->links->close(engine->links);
    engine->kernels->release(engine->device, PM_DEVICE_MEMORY, engine->memory);
    engine->kernels->release(engine->device, PM_DEVICE_MEMORY, engine->cache.memory);
    engine->kernels->release(engine->device, PM_PINNED_MEMORY, engine->kept_states);
    engine->kernels->release(engine->device, PM_PINNED_MEMORY, engine->results);
    engine->kernels->release(engine->device, PM_PINNED_MEMORY, engine->readback);
    free(engine->ids);
    free(engine->stages);
    free(engine->joins);
    free(engine);
}

const pm_memory_plan *pm_engine_plan(const pm_engine *engine) {
    return &engine->plan;
}
