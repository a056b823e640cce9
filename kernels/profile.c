// The wrapping device: it times calls between marks, and passes on all that is no operator.
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "kernels/profile_private.h"

// A device keeps its failure, so the caller's own wait reports one that this meets.
static void settle(profiler *p, int64_t until) {
    pm_error ignored;
    if (until > p->settled &&
        p->inner->kernels->wait(p->inner, p->pending[(until - 1) % MOST_PENDING].end, &ignored)) {
        for (int64_t i = p->settled; i < until; i++) {
            const timed_call *call = &p->pending[i % MOST_PENDING];
            call->row->seconds +=
                p->inner->kernels->seconds_between(p->inner, call->start, call->end);
        }
    }
    p->settled = until;
}

static pm_mark set_mark(pm_device *device) {
    profiler *p = (profiler *)device;
    if (p->started > p->settled &&
        p->newest - p->pending[p->settled % MOST_PENDING].start >= MOST_MARK_AGE)
        settle(p, (p->settled + p->started + 1) / 2);
    p->newest = p->inner->kernels->mark(p->inner);
    return p->newest;
}

// The profiler's own marks may have pushed the caller's out; a later one serves as well.
static bool wait_for_mark(pm_device *device, pm_mark mark, pm_error *err) {
    profiler *p = (profiler *)device;
    return p->inner->kernels->wait(p->inner, PM_MAX(mark, p->newest - PM_LIVE_MARKS + 1), err);
}

static pm_profile_row *find_row(pm_profile *profile, const char *name) {
    for (size_t i = 0; i < profile->count; i++)
        if (strcmp(profile->rows[i].name, name) == 0) return &profile->rows[i];
    if (profile->count == PM_PROFILE_MAX_ROWS) return &profile->rows[profile->count - 1];
    pm_profile_row *row = &profile->rows[profile->count++];
    row->name = profile->count == PM_PROFILE_MAX_ROWS ? "other" : name;
    return row;
}

timed_call pm_profile_begin(pm_device *device, cost all) {
    profiler *p = (profiler *)device;
    if (!p->recording) return (timed_call){0};
    pm_profile_row *row = find_row(&p->profile, all.name);
    row->is_matmul = all.flops > 0;
    row->calls++;
    row->bytes += all.bytes;
    row->flops += all.flops;
    row->fp8_flops += all.fp8_flops;
    return (timed_call){.row = row, .start = set_mark(device)};
}

void pm_profile_end(pm_device *device, timed_call call) {
    profiler *p = (profiler *)device;
    if (!call.row) return;
    call.end = set_mark(device);
    p->pending[p->started++ % MOST_PENDING] = call;
}

static void close_device(pm_device *device) {
    pm_device_close(profiler_of(device)->inner);
    free(device);
}

static void memory(pm_device *device, size_t *free_bytes, size_t *total_bytes) {
    PASS(memory, free_bytes, total_bytes);
}

static void *allocate(pm_device *device, pm_memory_kind kind, size_t bytes, pm_error *err) {
    return PASS(allocate, kind, bytes, err);
}

static void release(pm_device *device, pm_memory_kind kind, void *block) {
    PASS(release, kind, block);
}

static double seconds_between(pm_device *device, pm_mark from, pm_mark to) {
    return PASS(seconds_between, from, to);
}

static void phase(pm_device *device, const char *name) {
    PASS(phase, name);
}

static size_t scratch_bytes(const pm_device *device, const pm_limits *limits) {
    return PASS(scratch_bytes, limits);
}

static bool is_sound(pm_device *device, pm_error *err) {
    return PASS(is_sound, err);
}

static size_t scan_saved_bytes(const pm_device *device, int64_t tokens, int64_t channels) {
    return PASS(scan_saved_bytes, tokens, channels);
}

static size_t ssd_saved_bytes(const pm_device *device, int64_t tokens, const pm_ssd_shape *shape) {
    return PASS(ssd_saved_bytes, tokens, shape);
}

static bool prepare(pm_device *device, const pm_limits *limits, void *scratch, pm_error *err) {
    return PASS(prepare, limits, scratch, err);
}

static void copy(pm_device *device, void *to, const void *from, size_t bytes) {
    TIME("copy", 2.0 * bytes, 0, PASS(copy, to, from, bytes));
}

static void zero(pm_device *device, void *block, size_t bytes) {
    TIME("zero", (double)bytes, 0, PASS(zero, block, bytes));
}

static void load_batch(pm_device *device, const pm_batch *batch) {
    profiler *p = (profiler *)device;
    p->tokens = (double)batch->tokens;
    p->pairs = 0;
    for (int64_t i = 0; i < batch->segments; i++) {
        const double length = batch->offsets[i + 1] - batch->offsets[i];
        p->pairs += length * (length + 1) / 2;
    }
    TIME("load_batch", p->tokens * 2 * sizeof(int32_t), 0, PASS(load_batch, batch));
}

#define ENTRY(name, ...) pm_profiled_##name,
// Without designators, so that the compiler names an entry that is missing here.
static const pm_kernels profiled_kernels = {
    close_device,       memory,          allocate, release,         copy,  zero,
    set_mark,           wait_for_mark,   is_sound, seconds_between, phase, scratch_bytes,
    scan_saved_bytes,   ssd_saved_bytes, prepare,  load_batch,
    PM_OPERATORS(ENTRY) // brings its own commas
};

pm_device *pm_profile_open(pm_device *inner, pm_error *err) {
    profiler *p = pm_allocate(1, sizeof *p, err);
    if (!p) {
        pm_device_close(inner);
        return NULL;
    }
    p->device = *inner;
    p->device.kernels = &profiled_kernels;
    p->inner = inner;
    p->recording = true;
    return &p->device;
}

void pm_profile_record(pm_device *device, bool on) {
    ((profiler *)device)->recording = on;
}

static int slowest_first(const void *left, const void *right) {
    const pm_profile_row *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

bool pm_profile_take(pm_device *device, pm_profile *profile, pm_error *err) {
    profiler *p = (profiler *)device;
    settle(p, p->started);
    *profile = p->profile;
    p->profile = (pm_profile){0};
    qsort(profile->rows, profile->count, sizeof profile->rows[0], slowest_first);
    for (size_t i = 0; i < profile->count; i++) profile->seconds += profile->rows[i].seconds;
    return pm_device_finish(device, err);
}
