#include "kernels/profile.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

// Calls are timed long before their marks expire, and half at a time, so the queue stays full.
enum { MOST_MARK_AGE = PM_LIVE_MARKS / 2, MOST_PENDING = MOST_MARK_AGE };

typedef struct {
    pm_profile_row *row;
    pm_mark start, end;
} timed_call;

typedef struct {
    pm_device device;
    pm_device *inner;
    bool recording;
    double tokens, pairs; // of the loaded batch; a pair is a token and one that it attends to
    pm_profile profile;
    pm_mark newest;
    int64_t started, settled; // calls
    timed_call pending[MOST_PENDING];
} profiler;

static pm_device *inner_of(const pm_device *device) {
    return ((const profiler *)device)->inner;
}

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

typedef struct {
    const char *name;
    double bytes, flops, fp8_flops;
} cost;

static timed_call begin(pm_device *device, cost all) {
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

static void end(pm_device *device, timed_call call) {
    profiler *p = (profiler *)device;
    if (!call.row) return;
    call.end = set_mark(device);
    p->pending[p->started++ % MOST_PENDING] = call;
}

#define PASS(function, ...) inner_of(device)->kernels->function(inner_of(device), __VA_ARGS__)
#define TIME_COST(all, call)                                                                       \
    do {                                                                                           \
        timed_call timed = begin(device, all);                                                     \
        call;                                                                                      \
        end(device, timed);                                                                        \
    } while (0)
#define TIME(name, bytes, flops, call) TIME_COST(((cost){name, bytes, flops, 0}), call)

// The size of `activations` and `floats` columns, for every token of the batch.
static double batch_bytes(const pm_device *device, int64_t activations, int64_t floats) {
    return ((const profiler *)device)->tokens *
           ((double)activations * device->activation_bytes + (double)floats * sizeof(float));
}

static double saved_bytes(const pm_device *device, const pm_scan *op) {
    int64_t tokens = (int64_t)((const profiler *)device)->tokens;
    return op->saved ? (double)PASS(scan_saved_bytes, tokens, op->channels) : 0;
}

static void close_device(pm_device *device) {
    pm_device_close(inner_of(device));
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
    TIME("load_batch", batch_bytes(device, 0, 2), 0, PASS(load_batch, batch));
}

static cost with_products(const pm_device *device, cost total, const pm_products *products) {
    for (int i = 0; i < products->count; i++) {
        const pm_matmul *op = &products->each[i];
        double m = (double)op->m, n = (double)op->n, k = (double)op->k;
        double out_bytes = m * n * (op->fp32_out ? sizeof(float) : device->activation_bytes);
        total.name = products->name;
        total.bytes += (m + n) * k * (op->b_scale ? 1 : device->activation_bytes) +
                       out_bytes * (1 + op->accumulate);
        total.flops += 2 * m * n * k;
        if (op->b_scale) total.fp8_flops += 2 * m * n * k;
    }
    return total;
}

static void matmul(pm_device *device, const pm_matmul *op) {
    cost all = with_products(device, (cost){0}, &(pm_products){op->name, op, 1});
    if (!all.name) all.name = "matmul";
    TIME_COST(all, PASS(matmul, op));
}

static void quantize(pm_device *device, const pm_quantize *op) {
    const double row_bytes = (double)op->columns * (device->activation_bytes + 1) + sizeof(float);
    TIME("quantize", (double)op->tokens * row_bytes, 0, PASS(quantize, op));
}

static void quantize_weight(pm_device *device, const pm_quantize_weight *op) {
    TIME("quantize_weight", (double)(op->outputs * op->inputs) * (device->activation_bytes + 2), 0,
         PASS(quantize_weight, op));
}

static void quantize_transposed(pm_device *device, const pm_quantize_transposed *op) {
    const double row_bytes =
        (double)op->columns * (device->activation_bytes + 1) + 2 * sizeof(float);
    TIME("quantize_transposed", (double)op->tokens * row_bytes, 0, PASS(quantize_transposed, op));
}

// What an operator's `fp8` member adds to its bytes. It saves some if it stands alone.
static double fp8_bytes(const pm_device *device, pm_fp8_rows fp8, double tokens, int64_t columns) {
    if (!fp8.values.data) return 0;
    const double saved = fp8.alone ? (double)device->activation_bytes : 0;
    return tokens * ((double)columns * (1 - saved) + sizeof(float));
}

static double batch_fp8_bytes(const pm_device *device, pm_fp8_rows fp8, int64_t columns) {
    return fp8_bytes(device, fp8, ((const profiler *)device)->tokens, columns);
}

// For an operator that may carry a product. The `inner_columns` that pass between the two never
// reach memory where they are fused.
static cost with_fused(const pm_device *device, cost alone, const pm_matmul *product,
                       int64_t inner_columns) {
    if (!product) return alone;
    alone.bytes -= batch_bytes(device, inner_columns, 0);
    return with_products(device, alone, &(pm_products){alone.name, product, 1});
}

// Ids recur, so the table's rows are left out of the count.
static void embedding_forward(pm_device *device, const pm_embedding *op) {
    TIME("embedding_forward", batch_bytes(device, 0, op->width), 0, PASS(embedding_forward, op));
}

static void embedding_backward(pm_device *device, const pm_embedding_gradients *gradients) {
    TIME("embedding_backward", batch_bytes(device, 0, gradients->width), 0,
         PASS(embedding_backward, gradients));
}

static void norm_forward(pm_device *device, const pm_norm *op) {
    const double bytes =
        batch_bytes(device, op->width, op->width + 1) + batch_fp8_bytes(device, op->fp8, op->width);
    TIME("norm_forward", bytes, 0, PASS(norm_forward, op));
}

static void norm_backward(pm_device *device, const pm_norm *op,
                          const pm_norm_gradients *gradients) {
    double bytes = batch_bytes(device, op->width * (gradients->narrowed ? 3 : 2),
                               op->width * (gradients->fresh_residual ? 1 : 2) + 1);
    bytes += batch_fp8_bytes(device, gradients->fp8, op->width);
    cost all = with_products(device, (cost){"norm_backward", bytes, 0, 0}, &gradients->beside);
    TIME_COST(all, PASS(norm_backward, op, gradients));
}

static void conv_forward(pm_device *device, const pm_conv *op) {
    const cost alone = {"conv_forward", batch_bytes(device, 2 * op->channels, 0), 0, 0};
    const cost all = op->mode == PM_FULL ? with_fused(device, alone, op->product, op->channels)
                                         : (cost){.name = "conv_summary"};
    TIME_COST(all, PASS(conv_forward, op));
}

static void conv_backward(pm_device *device, const pm_conv *op,
                          const pm_conv_gradients *gradients) {
    const cost alone = {"conv_backward", batch_bytes(device, 3 * op->channels, 0), 0, 0};
    const cost all = gradients->mode == PM_FULL
                         ? with_fused(device, alone, gradients->u_product, 2 * op->channels)
                         : (cost){.name = "conv_summary"};
    TIME_COST(all, PASS(conv_backward, op, gradients));
}

static void softplus(pm_device *device, const pm_softplus *op) {
    const cost alone = {op->product ? op->product->name : "softplus",
                        batch_bytes(device, 2 * op->channels, 0), 0, 0};
    const cost all = with_fused(device, alone, op->product, 2 * op->channels);
    TIME_COST(all, PASS(softplus, op));
}

static void scan_forward(pm_device *device, const pm_scan *op) {
    int64_t summary_columns = 2 * op->channels + PM_STATES;
    double bytes = batch_bytes(device, summary_columns, 0);
    if (op->mode == PM_FULL) bytes = 2 * bytes + saved_bytes(device, op);
    TIME(op->mode == PM_FULL ? "scan_forward" : "scan_summary", bytes, 0, PASS(scan_forward, op));
}

static void scan_backward(pm_device *device, const pm_scan *op,
                          const pm_scan_gradients *gradients) {
    bool full = gradients->mode == PM_FULL;
    int64_t full_columns = (gradients->out_is_kept ? 7 : 8) * op->channels + 4 * PM_STATES;
    double bytes = full ? batch_bytes(device, full_columns, 0) + saved_bytes(device, op)
                        : batch_bytes(device, 3 * op->channels + PM_STATES, 0);
    TIME(full ? "scan_backward" : "scan_summary", bytes, 0, PASS(scan_backward, op, gradients));
}

// With `wide` arrays like x, and `thin` times B, C and dt.
static double ssd_bytes(const pm_device *device, const pm_ssd *op, int wide, int thin) {
    const pm_ssd_shape *s = &op->shape;
    const int64_t tokens = (int64_t)((const profiler *)device)->tokens;
    const int64_t columns =
        wide * s->heads * s->head_size + thin * (2 * s->groups * s->states + s->heads);
    const bool saves = op->saved && wide > 1;
    return batch_bytes(device, columns, 0) + (saves ? (double)PASS(ssd_saved_bytes, tokens, s) : 0);
}

static void ssd_forward(pm_device *device, const pm_ssd *op) {
    const bool full = op->mode == PM_FULL;
    TIME(full ? "ssd_forward" : "ssd_summary", ssd_bytes(device, op, full ? 2 : 1, 1), 0,
         PASS(ssd_forward, op));
}

static void ssd_backward(pm_device *device, const pm_ssd *op, const pm_ssd_gradients *gradients) {
    const bool full = gradients->mode == PM_FULL;
    TIME(full ? "ssd_backward" : "ssd_summary", ssd_bytes(device, op, full ? 3 : 1, 1 + full), 0,
         PASS(ssd_backward, op, gradients));
}

static void gated_norm_forward(pm_device *device, const pm_gated_norm *op) {
    const double bytes = batch_bytes(device, 3 * op->channels, op->groups) +
                         batch_fp8_bytes(device, op->fp8, op->channels);
    TIME("gated_norm_forward", bytes, 0, PASS(gated_norm_forward, op));
}

static void gated_norm_backward(pm_device *device, const pm_gated_norm *op,
                                const pm_gated_norm_gradients *gradients) {
    TIME("gated_norm_backward", batch_bytes(device, 5 * op->channels, op->groups), 0,
         PASS(gated_norm_backward, op, gradients));
}

static double part_norm_bytes(const pm_device *device, const pm_part_norm *op, int passes) {
    int64_t columns = 0;
    for (int i = 0; i < PM_NORM_PARTS; i++) columns += op->widths[i];
    return batch_bytes(device, passes * columns, PM_NORM_PARTS);
}

static void part_norm_forward(pm_device *device, const pm_part_norm *op) {
    TIME("part_norm_forward", part_norm_bytes(device, op, 2), 0, PASS(part_norm_forward, op));
}

static void part_norm_backward(pm_device *device, const pm_part_norm *op, pm_rows gradient) {
    TIME("part_norm_backward", part_norm_bytes(device, op, 3), 0,
         PASS(part_norm_backward, op, gradient));
}

static double activation_bytes(const pm_device *device, const pm_activation *op) {
    const int64_t columns = (op->kind == PM_SWIGLU ? 3 : 2) * op->channels;
    return (double)(op->tokens * columns) * (double)device->activation_bytes;
}

static void activation_forward(pm_device *device, const pm_activation *op) {
    const double copy_bytes = fp8_bytes(device, op->fp8, (double)op->tokens, op->channels);
    TIME("activation_forward", activation_bytes(device, op) + copy_bytes, 0,
         PASS(activation_forward, op));
}

static void activation_backward(pm_device *device, const pm_activation *op,
                                const pm_activation_gradients *gradients) {
    const int64_t inputs = (op->kind == PM_SWIGLU ? 2 : 1) * op->channels;
    const double copy_bytes = fp8_bytes(device, gradients->fp8, (double)op->tokens, inputs);
    TIME("activation_backward", 2 * activation_bytes(device, op) + copy_bytes, 0,
         PASS(activation_backward, op, gradients));
}

// Of q, k, v and the output.
static double attention_bytes(const pm_device *device, const pm_attention *op) {
    return batch_bytes(device, 2 * (op->shape.heads + op->shape.key_heads) * op->shape.head_size,
                       op->shape.heads);
}

// Of one product. As in FlashAttention's figures, forward counts as two and backward as five.
static double attention_flops(const pm_device *device, const pm_attention *op) {
    const profiler *p = (const profiler *)device;
    return 2 * (p->pairs + p->tokens * (double)op->past) *
           (double)(op->shape.heads * op->shape.head_size);
}

static void attention_forward(pm_device *device, const pm_attention *op) {
    TIME("attention_forward", attention_bytes(device, op), 2 * attention_flops(device, op),
         PASS(attention_forward, op));
}

static void attention_backward(pm_device *device, const pm_attention *op,
                               const pm_attention_gradients *gradients) {
    TIME("attention_backward", 2 * attention_bytes(device, op), 5 * attention_flops(device, op),
         PASS(attention_backward, op, gradients));
}

static void loss(pm_device *device, const pm_loss *op) {
    double logit_bytes = (double)op->tokens * (double)op->vocabulary * device->activation_bytes;
    TIME("loss", logit_bytes * (1 + op->gradient), 0, PASS(loss, op));
}

static void adamw(pm_device *device, const pm_adamw *op) {
    TIME("adamw", (double)op->count * 7 * sizeof(float), 0, PASS(adamw, op));
}

static void sum(pm_device *device, const float *values, int64_t count, bool squares,
                double *total) {
    TIME("sum", (double)count * sizeof(float), 0, PASS(sum, values, count, squares, total));
}

static void multiply_add(pm_device *device, float *to, const float *factors, const float *terms,
                         int64_t count) {
    TIME("multiply_add", (double)count * sizeof(float) * 4, 0,
         PASS(multiply_add, to, factors, terms, count));
}

static void split(pm_device *device, pm_halves to, const float *from, int64_t count) {
    TIME("convert", (double)count * 2 * sizeof(float), 0, PASS(split, to, from, count));
}

static void join(pm_device *device, const pm_join *op) {
    TIME("convert", (double)(op->runs * op->count) * 2 * sizeof(float), 0, PASS(join, op));
}

#define ENTRY(name, ...) name,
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
