// Maths:  out = softmax(scale q k') v over the keys up to each query, as in FlashAttention-2.
// Shapes: q, out [tokens, heads x size]; k, v [past + tokens, key heads x size], all bf16.
// Split:  a block owns 128 queries of one head and walks the keys by 64, with a running softmax.
// Bytes:  reads q and writes out once; k and v come from the cache once for each block.
// Floor:  the tensor cores, through mma.sync.
#include "kernels/cuda/attention/attention.cuh"

namespace attention {
namespace {

constexpr int BANDS = SPAN_TOKENS / WARPS / BAND, STEP = 64;

template <int SIZE> struct Shared {
    Tile<SIZE, SPAN_TOKENS> q;
    Tile<SIZE, STEP> k, v;
};

// Of a lane's rows so far: the largest score, and its own columns' share of the sum of weights.
struct Softmax {
    float largest[BANDS][2], sum[BANDS][2];
};

// Turns a step's scores into weights, and brings the earlier sums to the same scale.
template <int UNITS>
DEV void advance(Softmax &softmax, Sums<BANDS, STEP> &scores, Floats4 (&out)[BANDS][UNITS],
                 float rate) {
    UNROLLED(band, BANDS)
        UNROLLED(half, 2) {
            float largest = softmax.largest[band][half];
            UNROLLED(n, STEP / 8)
                UNROLLED(i, 2) largest = fmaxf(largest, scores[band][n][2 * half + i]);
            largest = across_row(largest, Larger{});
            const float kept = fast_exp2(rate * (softmax.largest[band][half] - largest));
            float sum = kept * softmax.sum[band][half];
            UNROLLED(n, STEP / 8)
                UNROLLED(i, 2) {
                    float &score = scores[band][n][2 * half + i];
                    sum += score = fast_exp2(fmaf(rate, score, -rate * largest));
                }
            UNROLLED(n, UNITS)
                UNROLLED(i, 2) out[band][n][2 * half + i] *= kept;
            softmax.largest[band][half] = largest;
            softmax.sum[band][half] = sum;
        }
}

template <int UNITS>
DEV void finish(const Problem &p, const Span &span, int head, int first, const Softmax &softmax,
                Floats4 (&out)[BANDS][UNITS]) {
    UNROLLED(band, BANDS)
        UNROLLED(half, 2) {
            const float sum = across_row(softmax.sum[band][half], Add{});
            const float inverse = fast_reciprocal(sum);
            UNROLLED(n, UNITS)
                UNROLLED(i, 2) out[band][n][2 * half + i] *= inverse;
            const int query = first + row_of(band, 2 * half);
            if (p.log_sums && query < span.length && lane() % 4 == 0)
                p.log_sums[int64_t(span.start + query) * p.heads + head] =
                    fmaf(p.scale, softmax.largest[band][half], logf(sum));
        }
}

// A step's values arrive while its scores are computed, and the next keys while they are applied.
template <int SIZE> __global__ void __launch_bounds__(THREADS, 2) forward_kernel(const Problem p) {
    await_turn();
    Shared<SIZE> &shared = *dynamic_shared<Shared<SIZE>>();
    const Span span = p.spans[blockIdx.x / p.heads];
    const int head = blockIdx.x % p.heads, first_row = threadIdx.x / WARP * BANDS * BAND;
    const int first = span.first + first_row; // of this warp's queries
    const int end = p.past + PM_MIN(span.first + SPAN_TOKENS, span.length);
    const int own_end = first < span.length ? p.past + first + BANDS * BAND : 0;
    const Head k{p.k, span.start, end, head / p.group * SIZE}, v{p.v, k.start, end, k.column};
    fetch(shared.q, {p.q, span.start, span.length, head * SIZE}, span.first);
    fetch(shared.k, k, 0);
    commit_copies();

    Sums<BANDS, SIZE> out{};
    Softmax softmax{};
    UNROLLED(band, BANDS)
        UNROLLED(half, 2) softmax.largest[band][half] = -INFINITY;
    for (int key = 0; key < end; key += STEP) {
        await_tiles();
        fetch(shared.v, v, key);
        commit_copies();
        Sums<BANDS, STEP> scores{};
        if (key < own_end) multiply_rows<BANDS>(scores, shared.q, first_row, shared.k);
        await_tiles();
        if (key + STEP < end) fetch(shared.k, k, key + STEP);
        commit_copies();
        if (key >= own_end) continue;
        hide_future<true>(scores, key - p.past - first);
        advance(softmax, scores, out, p.scale * LOG2E);
        add_weighted(out, scores, shared.v);
    }
    finish(p, span, head, first, softmax, out);
    store({p.out, span.start, span.length, head * SIZE}, span.first, out, 1, shared.q, first_row);
}

template <int SIZE> void start(Device &device, const Problem &p) {
    static_assert(sizeof(Shared<SIZE>) <= LEAST_SHARED_BYTES);
    launch(device, "attention", forward_kernel<SIZE>, int64_t(device.batch.span_count) * p.heads,
           THREADS, sizeof(Shared<SIZE>), p);
}

} // namespace

Problem problem_of(Device &device, const pm_attention &op, const pm_attention_gradients &d) {
    require(device, op.shape.heads <= device.limits.attention_heads,
            "attention has more heads than planned");
    return {device.batch.spans,
            device.batch.tokens,
            int(op.shape.heads),
            int(op.shape.heads / op.shape.key_heads),
            int(op.past),
            op.scale,
            op.q,
            op.k,
            op.v,
            op.out,
            d.q,
            d.k,
            d.v,
            d.out,
            op.log_sums,
            reinterpret_cast<Floats2 *>(device.work)};
}

} // namespace attention

int64_t most_spans(int64_t tokens, int64_t segments) {
    return segments + tokens / SPAN_TOKENS;
}

void plan_spans(const pm_batch &from, Span *spans, Batch &batch) {
    batch.span_count = 0;
    for (int64_t segment = 0; segment < from.segments; segment++) {
        const int start = from.offsets[segment], length = from.offsets[segment + 1] - start;
        for (int first = 0; first < length; first += SPAN_TOKENS)
            spans[batch.span_count++] = {start, length, first};
    }
    std::sort(spans, spans + batch.span_count, [](const Span &a, const Span &b) {
        return a.first != b.first ? a.first > b.first : a.start < b.start;
    });
}

void attention_forward(pm_device *base, const pm_attention *op) {
    using namespace attention;
    Device &device = cuda_device(base);
    (op->shape.head_size == PM_SMALL_HEAD
         ? start<PM_SMALL_HEAD>
         : start<PM_LARGE_HEAD>)(device, problem_of(device, *op, {}));
}
