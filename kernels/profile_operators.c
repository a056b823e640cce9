// Each operator as the profiler runs it, with the bytes that it must move and its FLOPs.
#include "kernels/profile_private.h"

// The size of `activations` and `floats` columns, for every token of the batch.
static double batch_bytes(const pm_device *device, int64_t activations, int64_t floats) {
    return profiler_of(device)->tokens *
           ((double)activations * device->activation_bytes + (double)floats * sizeof(float));
}

static double saved_bytes(const pm_device *device, const pm_scan *op) {
    int64_t tokens = (int64_t)profiler_of(device)->tokens;
    return op->saved ? (double)PASS(scan_saved_bytes, tokens, op->channels) : 0;
}

static double result_bytes(const pm_device *device, const pm_matmul *op) {
    return (double)(op->m * op->n) * (op->fp32_out ? sizeof(float) : device->activation_bytes);
}

static cost with_products(const pm_device *device, cost total, const pm_products *products) {
    for (int i = 0; i < products->count; i++) {
        const pm_matmul *op = &products->each[i];
        double m = (double)op->m, n = (double)op->n, k = (double)op->k;
        total.name = products->name;
        total.bytes += (m + n) * k * (op->b_scale ? 1 : device->activation_bytes) +
                       result_bytes(device, op) * (1 + op->accumulate);
        total.flops += 2 * m * n * k;
        if (op->b_scale) total.fp8_flops += 2 * m * n * k;
    }
    return total;
}

void pm_profiled_matmul(pm_device *device, const pm_matmul *op) {
    cost all = with_products(device, (cost){0}, &(pm_products){op->name, op, 1});
    if (!all.name) all.name = "matmul";
    TIME_COST(all, PASS(matmul, op));
}

// It goes by the second's name, and what the two share counts once.
void pm_profiled_matmul_pair(pm_device *device, const pm_matmul *first, const pm_matmul *second) {
    const pm_matmul both[] = {*first, *second};
    cost all = with_products(device, (cost){0}, &(pm_products){second->name, both, 2});
    if (first->out.data == second->out.data) all.bytes -= 2 * result_bytes(device, first);
    if (first->a.data == second->a.data)
        all.bytes -= (double)(first->m * first->k) * device->activation_bytes;
    TIME_COST(all, PASS(matmul_pair, first, second));
}

void pm_profiled_quantize(pm_device *device, const pm_quantize *op) {
    const double row_bytes = (double)op->columns * (device->activation_bytes + 1) + sizeof(float);
    TIME("quantize", (double)op->tokens * row_bytes, 0, PASS(quantize, op));
}

void pm_profiled_quantize_weight(pm_device *device, const pm_quantize_weight *op) {
    TIME("quantize_weight", (double)(op->outputs * op->inputs) * (device->activation_bytes + 2), 0,
         PASS(quantize_weight, op));
}

void pm_profiled_quantize_transposed(pm_device *device, const pm_quantize_transposed *op) {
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
    return fp8_bytes(device, fp8, profiler_of(device)->tokens, columns);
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
void pm_profiled_embedding_forward(pm_device *device, const pm_embedding *op) {
    TIME("embedding_forward", batch_bytes(device, 0, op->width), 0, PASS(embedding_forward, op));
}

void pm_profiled_embedding_backward(pm_device *device, const pm_embedding_gradients *gradients) {
    TIME("embedding_backward", batch_bytes(device, 0, gradients->width), 0,
         PASS(embedding_backward, gradients));
}

void pm_profiled_norm_forward(pm_device *device, const pm_norm *op) {
    const double bytes =
        batch_bytes(device, op->width, op->width + 1) + batch_fp8_bytes(device, op->fp8, op->width);
    TIME("norm_forward", bytes, 0, PASS(norm_forward, op));
}

void pm_profiled_norm_backward(pm_device *device, const pm_norm *op,
                               const pm_norm_gradients *gradients) {
    double bytes = batch_bytes(device, op->width * (gradients->narrowed ? 3 : 2),
                               op->width * (gradients->fresh_residual ? 1 : 2) + 1);
    bytes += batch_fp8_bytes(device, gradients->fp8, op->width);
    cost all = with_products(device, (cost){"norm_backward", bytes, 0, 0}, &gradients->beside);
    TIME_COST(all, PASS(norm_backward, op, gradients));
}

void pm_profiled_conv_forward(pm_device *device, const pm_conv *op) {
    const cost alone = {"conv_forward", batch_bytes(device, 2 * op->channels, 0), 0, 0};
    const cost all = op->mode == PM_FULL ? with_fused(device, alone, op->product, op->channels)
                                         : (cost){.name = "conv_summary"};
    TIME_COST(all, PASS(conv_forward, op));
}

void pm_profiled_conv_backward(pm_device *device, const pm_conv *op,
                               const pm_conv_gradients *gradients) {
    const cost alone = {"conv_backward", batch_bytes(device, 3 * op->channels, 0), 0, 0};
    const cost all = gradients->mode == PM_FULL
                         ? with_fused(device, alone, gradients->u_product, 2 * op->channels)
                         : (cost){.name = "conv_summary"};
    TIME_COST(all, PASS(conv_backward, op, gradients));
}

void pm_profiled_softplus(pm_device *device, const pm_softplus *op) {
    const cost alone = {op->product ? op->product->name : "softplus",
                        batch_bytes(device, 2 * op->channels, 0), 0, 0};
    const cost all = with_fused(device, alone, op->product, 2 * op->channels);
    TIME_COST(all, PASS(softplus, op));
}

void pm_profiled_scan_forward(pm_device *device, const pm_scan *op) {
    int64_t summary_columns = 2 * op->channels + PM_STATES;
    double bytes = batch_bytes(device, summary_columns, 0);
    if (op->mode == PM_FULL) bytes = 2 * bytes + saved_bytes(device, op);
    TIME(op->mode == PM_FULL ? "scan_forward" : "scan_summary", bytes, 0, PASS(scan_forward, op));
}

void pm_profiled_scan_backward(pm_device *device, const pm_scan *op,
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
    const int64_t tokens = (int64_t)profiler_of(device)->tokens;
    const int64_t columns =
        wide * s->heads * s->head_size + thin * (2 * s->groups * s->states + s->heads);
    const bool saves = op->saved && wide > 1;
    return batch_bytes(device, columns, 0) + (saves ? (double)PASS(ssd_saved_bytes, tokens, s) : 0);
}

void pm_profiled_ssd_forward(pm_device *device, const pm_ssd *op) {
    const bool full = op->mode == PM_FULL;
    TIME(full ? "ssd_forward" : "ssd_summary", ssd_bytes(device, op, full ? 2 : 1, 1), 0,
         PASS(ssd_forward, op));
}

void pm_profiled_ssd_backward(pm_device *device, const pm_ssd *op,
                              const pm_ssd_gradients *gradients) {
    const bool full = gradients->mode == PM_FULL;
    TIME(full ? "ssd_backward" : "ssd_summary", ssd_bytes(device, op, full ? 3 : 1, 1 + full), 0,
         PASS(ssd_backward, op, gradients));
}

void pm_profiled_gated_norm_forward(pm_device *device, const pm_gated_norm *op) {
    const double bytes = batch_bytes(device, 3 * op->channels, op->groups) +
                         batch_fp8_bytes(device, op->fp8, op->channels);
    TIME("gated_norm_forward", bytes, 0, PASS(gated_norm_forward, op));
}

void pm_profiled_gated_norm_backward(pm_device *device, const pm_gated_norm *op,
                                     const pm_gated_norm_gradients *gradients) {
    TIME("gated_norm_backward", batch_bytes(device, 5 * op->channels, op->groups), 0,
         PASS(gated_norm_backward, op, gradients));
}

static double part_norm_bytes(const pm_device *device, const pm_part_norm *op, int passes) {
    int64_t columns = 0;
    for (int i = 0; i < PM_NORM_PARTS; i++) columns += op->widths[i];
    return batch_bytes(device, passes * columns, PM_NORM_PARTS);
}

void pm_profiled_part_norm_forward(pm_device *device, const pm_part_norm *op) {
    TIME("part_norm_forward", part_norm_bytes(device, op, 2), 0, PASS(part_norm_forward, op));
}

void pm_profiled_part_norm_backward(pm_device *device, const pm_part_norm *op, pm_rows gradient) {
    TIME("part_norm_backward", part_norm_bytes(device, op, 3), 0,
         PASS(part_norm_backward, op, gradient));
}

static double activation_bytes(const pm_device *device, const pm_activation *op) {
    const int64_t columns = (op->kind == PM_SWIGLU ? 3 : 2) * op->channels;
    return (double)(op->tokens * columns) * (double)device->activation_bytes;
}

void pm_profiled_activation_forward(pm_device *device, const pm_activation *op) {
    const double copy_bytes = fp8_bytes(device, op->fp8, (double)op->tokens, op->channels);
    TIME("activation_forward", activation_bytes(device, op) + copy_bytes, 0,
         PASS(activation_forward, op));
}

void pm_profiled_activation_backward(pm_device *device, const pm_activation *op,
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
    const profiler *p = profiler_of(device);
    return 2 * (p->pairs + p->tokens * (double)op->past) *
           (double)(op->shape.heads * op->shape.head_size);
}

void pm_profiled_attention_forward(pm_device *device, const pm_attention *op) {
    TIME("attention_forward", attention_bytes(device, op), 2 * attention_flops(device, op),
         PASS(attention_forward, op));
}

void pm_profiled_attention_backward(pm_device *device, const pm_attention *op,
                                    const pm_attention_gradients *gradients) {
    TIME("attention_backward", 2 * attention_bytes(device, op), 5 * attention_flops(device, op),
         PASS(attention_backward, op, gradients));
}

void pm_profiled_loss(pm_device *device, const pm_loss *op) {
    double logit_bytes = (double)op->tokens * (double)op->vocabulary * device->activation_bytes;
    TIME("loss", logit_bytes * (1 + op->gradient), 0, PASS(loss, op));
}

void pm_profiled_adamw(pm_device *device, const pm_adamw *op) {
    TIME("adamw", (double)op->count * 7 * sizeof(float), 0, PASS(adamw, op));
}

void pm_profiled_sum(pm_device *device, const float *values, int64_t count, bool squares,
                     double *total) {
    TIME("sum", (double)count * sizeof(float), 0, PASS(sum, values, count, squares, total));
}

void pm_profiled_multiply_add(pm_device *device, float *to, const float *factors,
                              const float *terms, int64_t count) {
    TIME("multiply_add", (double)count * sizeof(float) * 4, 0,
         PASS(multiply_add, to, factors, terms, count));
}

void pm_profiled_split(pm_device *device, pm_halves to, const float *from, int64_t count) {
    TIME("convert", (double)count * 2 * sizeof(float), 0, PASS(split, to, from, count));
}

void pm_profiled_join(pm_device *device, const pm_join *op) {
    TIME("convert", (double)(op->runs * op->count) * 2 * sizeof(float), 0, PASS(join, op));
}
