// Weights, gradients and optimizer state between host and device. To the caller, each buffer is
// whole, however it is sharded.
#include <inttypes.h>
#include <stdlib.h>

#include "common/memory.h"
#include "kernels/moments.h"
#include "train/engine/engine_private.h"

static bool check_range(const pm_engine *engine, pm_flat_buffer buffer, int64_t offset,
                        int64_t count, pm_error *err) {
    if (buffer != PM_WEIGHTS && !engine->options.training)
        return pm_fail(err, "this engine was not opened for training");
    const int64_t *zones = engine->totals.zone_counts;
    const int64_t frozen = zones[PM_FROZEN_SMALL] + zones[PM_FROZEN_MATRIX];
    const int64_t all = zones[PM_TRAINED] + (buffer == PM_WEIGHTS ? frozen : 0);
    if (offset >= 0 && count >= 0 && count <= all - offset) return true;
    return pm_fail(err, "%" PRId64 " values from %" PRId64 " do not fit a model of %" PRId64, count,
                   offset, all);
}

static void copy(pm_engine *engine, void *to, const void *from, int64_t bytes) {
    if (bytes > 0) engine->kernels->copy(engine->device, to, from, (size_t)bytes);
}

// ---- Weights, which are split, and so pass through the logits' memory

static void read_weights(pm_engine *engine, int64_t offset, int64_t count, float *values) {
    const pm_buffers *b = &engine->buffers;
    for (int64_t done = 0, part; done < count; done += part) {
        const pm_stored_weights stored = pm_weights_from(engine, offset + done);
        part = PM_MIN(PM_MIN(b->logits_floats, stored.count), count - done);
        engine->kernels->join(engine->device, &(pm_join){b->logits, stored.values, part, 1, 0});
        copy(engine, values + done, b->logits, part * (int64_t)sizeof(float));
    }
}

static void write_weights(pm_engine *engine, int64_t offset, int64_t count, const float *values) {
    const pm_buffers *b = &engine->buffers;
    for (int64_t done = 0, part; done < count; done += part) {
        const pm_stored_weights stored = pm_weights_from(engine, offset + done);
        part = PM_MIN(PM_MIN(b->logits_floats, stored.count), count - done);
        copy(engine, b->logits, values + done, part * (int64_t)sizeof(float));
        engine->kernels->split(engine->device, stored.values, b->logits, part);
    }
    engine->copies = PM_COPIES_STALE;
}

// ---- Gradients and moments, of which a rank owns its slices

typedef struct {
    char *values;
    int64_t value_bytes;
    bool only_slices; // end to end, as the moments are
} sharded;

static sharded sharded_of(const pm_engine *engine, pm_flat_buffer buffer) {
    const pm_buffers *b = &engine->buffers;
    if (buffer == PM_GRADIENTS) return (sharded){(char *)b->gradients, sizeof(float), false};
    return (sharded){buffer == PM_MOMENTUM ? b->momentum : b->variance,
                     pm_moment_bytes(&engine->options), true};
}

// Brings all ranks' slices of one bucket together, and returns where they are.
static const char *gather(pm_engine *engine, sharded from, const pm_bucket *bucket) {
    const int64_t size = from.value_bytes;
    if (engine->shards.ranks == 1) return from.values + bucket->start * size;
    char *whole = from.only_slices ? engine->buffers.gathered : from.values + bucket->start * size;
    if (from.only_slices) {
        const char *slice = from.values + bucket->moment_start * size;
        if (engine->gathered_from == slice) return whole;
        engine->gathered_from = slice;
        copy(engine, whole + (bucket->slice_start - bucket->start) * size, slice,
             bucket->slice_count * size);
    }
    engine->links->start_all_gather(engine->links, (float *)whole,
                                    bucket->slice_count * size / (int64_t)sizeof(float));
    engine->links->join(engine->links);
    return whole;
}

static void read_sharded(pm_engine *engine, sharded from, int64_t offset, int64_t count, char *to) {
    const int64_t size = from.value_bytes;
    for (int64_t at = offset, end; at < offset + count; at = end) {
        const pm_bucket bucket = pm_bucket_of(&engine->shards, at / engine->shards.bucket_count);
        end = PM_MIN(offset + count, bucket.start + bucket.count);
        const char *whole = gather(engine, from, &bucket);
        if (to)
            copy(engine, to + (at - offset) * size, whole + (at - bucket.start) * size,
                 (end - at) * size);
    }
}

static void write_sharded(pm_engine *engine, sharded to, int64_t offset, int64_t count,
                          const char *from) {
    const int64_t bucket_count = engine->shards.bucket_count, size = to.value_bytes;
    if (!to.only_slices) copy(engine, to.values + offset * size, from, count * size);
    for (int64_t index = offset / bucket_count;
         to.only_slices && index * bucket_count < offset + count; index++) {
        const pm_bucket bucket = pm_bucket_of(&engine->shards, index);
        const int64_t first = PM_MAX(offset, bucket.slice_start);
        const int64_t end = PM_MIN(offset + count, bucket.slice_start + bucket.slice_count);
        if (first < end)
            copy(engine, to.values + (bucket.moment_start + first - bucket.slice_start) * size,
                 from + (first - offset) * size, (end - first) * size);
    }
    engine->gathered_from = NULL;
}

// bf16 values arrive in the first half of `values`.
static void widen_in_place(float *values, int64_t count) {
    for (int64_t i = count; i-- > 0;) {
        uint16_t moment;
        memcpy(&moment, (char *)values + i * (int64_t)sizeof moment, sizeof moment);
        values[i] = pm_widen_moment(moment);
    }
}

bool pm_engine_read(pm_engine *engine, pm_flat_buffer buffer, int64_t offset, int64_t count,
                    float *values, pm_error *err) {
    if (!check_range(engine, buffer, offset, count, err)) return false;
    if (buffer == PM_WEIGHTS) {
        if (values) read_weights(engine, offset, count, values);
        return pm_engine_finish(engine, err);
    }
    const sharded from = sharded_of(engine, buffer);
    read_sharded(engine, from, offset, count, (char *)values);
    if (!pm_engine_finish(engine, err)) return false;
    if (values && from.value_bytes != sizeof(float)) widen_in_place(values, count);
    return true;
}

bool pm_engine_write(pm_engine *engine, pm_flat_buffer buffer, int64_t offset, int64_t count,
                     const float *values, pm_error *err) {
    if (!check_range(engine, buffer, offset, count, err)) return false;
    if (buffer == PM_WEIGHTS) {
        write_weights(engine, offset, count, values);
        return pm_engine_finish(engine, err);
    }
    const sharded to = sharded_of(engine, buffer);
    uint16_t *narrow = NULL;
    if (to.value_bytes != sizeof(float)) {
        if (!(narrow = pm_allocate((size_t)count, sizeof *narrow, err))) return false;
        for (int64_t i = 0; i < count; i++) narrow[i] = pm_round_moment(values[i], 0x8000);
    }
    write_sharded(engine, to, offset, count, narrow ? (const char *)narrow : (const char *)values);
    const bool ok = pm_engine_finish(engine, err);
    free(narrow);
    return ok;
}

// ---- Starting values

// Added tokens' rows start as they are in the frozen table, which is the tensor before.
static bool find_start(pm_engine *engine, int64_t index, uint64_t seed, float *values,
                       pm_error *err) {
    const pm_tensor tensor = pm_model_tensor(&engine->model, index);
    if (tensor.part != PM_ADDED_ROWS) {
        pm_model_initial_values(&engine->model, index, seed, values);
        return true;
    }
    const pm_tensor table = pm_model_tensor(&engine->model, index - 1);
    return pm_engine_read(engine, PM_WEIGHTS, table.offset + table.count - tensor.count,
                          tensor.count, values, err);
}

bool pm_engine_initialize(pm_engine *engine, uint64_t seed, pm_error *err) {
    const pm_model *model = &engine->model;
    const int64_t tensors = pm_model_tensor_count(model);
    int64_t largest = 0;
    for (int64_t index = 0; index < tensors; index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        if (tensor.zone == PM_TRAINED) largest = PM_MAX(largest, tensor.count);
    }

    float *values = engine->kernels->allocate(engine->device, PM_PINNED_MEMORY,
                                              (size_t)largest * sizeof(float), err);
    bool ok = values != NULL;
    for (int64_t index = 0; ok && index < tensors; index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        if (tensor.zone == PM_TRAINED)
            ok = find_start(engine, index, seed, values, err) &&
                 pm_engine_write(engine, PM_WEIGHTS, tensor.offset, tensor.count, values, err);
    }
    engine->kernels->release(engine->device, PM_PINNED_MEMORY, values);
    return ok;
}
