// Maths:  residual[t] = scale table[ids[t]]; backward adds each token's gradient to its id's row.
// Shapes: table [vocabulary, width], residual [tokens, width], both fp32.
// Split:  backward gives a block one strip of the tokens sorted by id, so it needs no atomics.
// Bytes:  reads and writes [tokens, width] about once.
// Floor:  memory bandwidth.
#include <string.h>

#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int THREADS = 256, MOST_STRIP_THREADS = 1024;

__global__ void gather_kernel(const pm_embedding op, const int32_t *ids, int tokens) {
    await_turn();
    const int64_t first = 4 * (blockIdx.x * int64_t(THREADS) + threadIdx.x);
    const int64_t token = first / op.width;
    if (token >= tokens) return;
    Floats4 values = Halves4(op.table, ids[token] * op.width + first % op.width).load();
    UNROLLED(c, 4) values[c] *= op.scale;
    floats4(op.residual + first) = values;
}

// Sums rows of `from`: those that `places` lists, or without it the strip's own range.
__global__ void __launch_bounds__(MOST_STRIP_THREADS, 1)
    add_strips_kernel(const Strip *strips, const int32_t *places, const float *from, float *table,
                      float *partial_rows, int64_t width, int64_t first_id, float scale) {
    await_turn();
    const Strip strip = strips[blockIdx.x];
    if (strip.row >= 0 && strip.row < first_id) return;
    float *to = (strip.row < 0 ? partial_rows + ~strip.row * width
                               : table + (strip.row - first_id) * width);
    for (int column = 4 * threadIdx.x; column < width; column += 4 * blockDim.x) {
        Floats4 total{};
        if (strip.row >= 0) total = floats4(to + column);
#pragma unroll 8
        for (int i = strip.begin; i < strip.end; i++) {
            const Floats4 term = floats4(from + (places ? places[i] : i) * width + column);
            UNROLLED(c, 4) total[c] += scale * term[c];
        }
        floats4(to + column) = total;
    }
}

// A stable radix sort of the tokens' places.
void sort_by_id(const int32_t *ids, int tokens, int32_t *sorted, int32_t *spare) {
    constexpr int BITS = 9, DIGITS = 1 << BITS;
    uint32_t used_bits = 0;
    for (int t = 0; t < tokens; t++) sorted[t] = t, used_bits |= ids[t];
    for (int shift = 0; shift < 32 && used_bits >> shift; shift += BITS) {
        int next[DIGITS + 1] = {};
        for (int t = 0; t < tokens; t++) next[(ids[t] >> shift & (DIGITS - 1)) + 1]++;
        for (int digit = 0; digit < DIGITS; digit++) next[digit + 1] += next[digit];
        for (int i = 0; i < tokens; i++)
            spare[next[ids[sorted[i]] >> shift & (DIGITS - 1)]++] = sorted[i];
        memcpy(sorted, spare, tokens * sizeof *sorted);
    }
}

} // namespace

// An id with several strips has more than STRIP_TOKENS tokens, and only its last strip is short.
int64_t most_partial_rows(int64_t tokens) {
    return 2 * tokens / STRIP_TOKENS;
}

size_t embedding_work_bytes(const pm_limits &limits) {
    return most_partial_rows(limits.tokens) * limits.width * sizeof(float);
}

void plan_strips(const pm_batch &from, int32_t *by_id, int32_t *spare, Strip *strips, Strip *totals,
                 Batch &batch) {
    const int tokens = from.tokens;
    sort_by_id(from.ids, tokens, by_id, spare);
    batch.strip_count = batch.total_count = 0;
    for (int begin = 0, end = 0, partial_rows = 0; begin < tokens; begin = end) {
        const int id = from.ids[by_id[begin]], first_row = partial_rows;
        while (end < tokens && from.ids[by_id[end]] == id) end++;
        if (end - begin <= STRIP_TOKENS) {
            strips[batch.strip_count++] = {begin, end, id};
            continue;
        }
        for (int at = begin; at < end; at += STRIP_TOKENS)
            strips[batch.strip_count++] = {at, PM_MIN(at + STRIP_TOKENS, end), ~partial_rows++};
        totals[batch.total_count++] = {first_row, partial_rows, id};
    }
}

void embedding_forward(pm_device *base, const pm_embedding *op) {
    Device &device = cuda_device(base);
    const Batch &batch = device.batch;
    launch(device, "embedding", gather_kernel, pm_ceil_div(batch.tokens * op->width, 4 * THREADS),
           THREADS, 0, *op, batch.ids, batch.tokens);
}

void embedding_backward(pm_device *base, const pm_embedding_gradients *gradients) {
    Device &device = cuda_device(base);
    const Batch &batch = device.batch;
    float *partial_rows = reinterpret_cast<float *>(device.work);
    const int threads = PM_MIN(pm_round_up(gradients->width / 4, WARP), MOST_STRIP_THREADS);
    launch(device, "embedding gradient", add_strips_kernel, batch.strip_count, threads, 0,
           batch.strips, batch.by_id, gradients->residual, gradients->table, partial_rows,
           gradients->width, gradients->first_id, gradients->scale);
    launch(device, "embedding gradient", add_strips_kernel, batch.total_count, threads, 0,
           batch.totals, nullptr, partial_rows, gradients->table, nullptr, gradients->width,
           gradients->first_id, 1.f);
}
