// Weights, gradients and optimizer state between host and device. To the caller, each buffer is
// whole, however it is sharded.
#include <inttypes.h>

#include "common/memory.h"
#include "train/engine/engine_private.h"

// NULL for the weights, which are split.
static float *buffer_of(const pm_engine *engine, pm_flat_buffer buffer) {
    const pm_buffers *b = &engine->buffers;
    float *const buffers[] = {
        [PM_MOMENTUM] = b->momentum, [PM_VARIANCE] = b->variance, [PM_GRADIENTS] = b->gradients};
    return buffers[buffer];
}

static bool check_range(const pm_engine *engine, pm_flat_buffer buffer, int64_t offset,
                        int64_t count, pm_error *err) {
    if (buffer != PM_WEIGHTS && !buffer_of(engine, buffer))
        return pm_fail(err, "this engine was not opened for training");
    const int64_t flat_count = pm_model_flat_count(&engine->model);
    if (offset >= 0 && count >= 0 && count <= flat_count - offset) return true;
    return pm_fail(err, "%" PRId64 " values from %" PRId64 " do not fit a model of %" PRId64, count,
                   offset, flat_count);
}

static void copy_floats(pm_engine *engine, float *to, const float *from, int64_t count) {
    if (count > 0) engine->kernels->copy(engine->device, to, from, (size_t)count * sizeof(float));
}

static void read_weights(pm_engine *engine, int64_t offset, int64_t count, float *values) {
    const pm_buffers *b = &engine->buffers;
    for (int64_t done = 0; done < count; done += b->logits_floats) {
        const int64_t part = PM_MIN(b->logits_floats, count - done);
        const pm_join join = {b->logits, pm_halves_at(engine->device, b->weights, offset + done),
                              part, 1, 0};
        engine->kernels->join(engine->device, &join);
        copy_floats(engine, values + done, b->logits, part);
    }
}

static void write_weights(pm_engine *engine, int64_t offset, int64_t count, const float *values) {
    const pm_buffers *b = &engine->buffers;
    for (int64_t done = 0; done < count; done += b->logits_floats) {
        const int64_t part = PM_MIN(b->logits_floats, count - done);
        copy_floats(engine, b->logits, values + done, part);
        engine->kernels->split(engine->device,
                               pm_halves_at(engine->device, b->weights, offset + done), b->logits,
                               part);
    }
    engine->copies_are_current = false;
}

// Brings all ranks' slices of one bucket together, and returns where they are.
static const float *gather(pm_engine *engine, pm_flat_buffer buffer, const pm_bucket *bucket) {
    float *whole = engine->buffers.gradients + bucket->start;
    if (buffer != PM_GRADIENTS) {
        const float *slice = buffer_of(engine, buffer) + bucket->moment_start;
        whole = engine->buffers.gathered;
        if (engine->gathered_from == slice) return whole;
        engine->gathered_from = slice;
        copy_floats(engine, whole + (bucket->slice_start - bucket->start), slice,
                    bucket->slice_count);
    }
    engine->links->start_all_gather(engine->links, whole, bucket->slice_count);
    engine->links->join(engine->links);
    return whole;
}

bool pm_engine_read(pm_engine *engine, pm_flat_buffer buffer, int64_t offset, int64_t count,
                    float *values, pm_error *err) {
    if (!check_range(engine, buffer, offset, count, err)) return false;
    if (buffer == PM_WEIGHTS) {
        if (values) read_weights(engine, offset, count, values);
        return pm_engine_finish(engine, err);
    }
    if (engine->shards.ranks == 1) {
        if (values) copy_floats(engine, values, buffer_of(engine, buffer) + offset, count);
        return pm_engine_finish(engine, err);
    }
    for (int64_t at = offset; at < offset + count;) {
        const pm_bucket bucket = pm_bucket_of(&engine->shards, at / engine->shards.bucket_count);
        const int64_t end = PM_MIN(offset + count, bucket.start + bucket.count);
        const float *whole = gather(engine, buffer, &bucket);
        if (values)
            copy_floats(engine, values + (at - offset), whole + (at - bucket.start), end - at);
        at = end;
    }
    return pm_engine_finish(engine, err);
}

static void write_slices(pm_engine *engine, float *moments, int64_t offset, int64_t count,
                         const float *values) {
    const int64_t bucket_count = engine->shards.bucket_count;
    for (int64_t index = offset / bucket_count; index * bucket_count < offset + count; index++) {
        const pm_bucket bucket = pm_bucket_of(&engine->shards, index);
        const int64_t first = PM_MAX(offset, bucket.slice_start);
        const int64_t end = PM_MIN(offset + count, bucket.slice_start + bucket.slice_count);
        if (first < end)
            copy_floats(engine, moments + bucket.moment_start + (first - bucket.slice_start),
                        values + (first - offset), end - first);
    }
    engine->gathered_from = NULL;
}

bool pm_engine_write(pm_engine *engine, pm_flat_buffer buffer, int64_t offset, int64_t count,
                     const float *values, pm_error *err) {
    if (!check_range(engine, buffer, offset, count, err)) return false;
    if (buffer == PM_MOMENTUM || buffer == PM_VARIANCE)
        write_slices(engine, buffer_of(engine, buffer), offset, count, values);
    else if (buffer == PM_WEIGHTS)
        write_weights(engine, offset, count, values);
    else
        copy_floats(engine, buffer_of(engine, buffer) + offset, values, count);
    return pm_engine_finish(engine, err);
}

bool pm_engine_initialize(pm_engine *engine, uint64_t seed, pm_error *err) {
    const pm_model *model = &engine->model;
    const int64_t tensors = pm_model_tensor_count(model);
    int64_t largest = 0;
    for (int64_t index = 0; index < tensors; index++)
        largest = PM_MAX(largest, pm_model_tensor(model, index).count);

    float *values = engine->kernels->allocate(engine->device, PM_PINNED_MEMORY,
                                              (size_t)largest * sizeof(float), err);
    bool ok = values != NULL;
    for (int64_t index = 0; ok && index < tensors; index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        pm_model_initial_values(model, index, seed, values);
        ok = pm_engine_write(engine, PM_WEIGHTS, tensor.offset, tensor.count, values, err);
    }
    engine->kernels->release(engine->device, PM_PINNED_MEMORY, values);
    return ok;
}
