// Maths:  P = exp(scale q k' - log sum);  dS = P (dout v' - out . dout);
//         dq = scale dS k;  dk = scale dS' q;  dv = P' dout.
// Shapes: as in forward.cu; a key head's gradients sum over its group of query heads.
// Split:  one kernel owns queries and walks the keys; the next owns keys and walks the queries.
//         Both compute P and dS: seven products for FlashAttention's five, and no atomics.
// Bytes:  writes each gradient once; the walked side comes from the cache once for each block.
// Floor:  the tensor cores, and the shared memory that feeds them.
#include "kernels/cuda/attention/attention.cuh"

namespace attention {
namespace {

// Turns a score into its weight, and the weight's gradient into the score's.
DEV void replay(float &score, float &slope, float rate, Floats2 row_terms) {
    score = fast_exp2(fmaf(rate, score, -row_terms[0]));
    slope = score * (slope - row_terms[1]);
}

// ---- Queries. In both kernels, the sums and a step's two products fill 192 registers.

template <int SIZE> struct QueryShared {
    static constexpr int BANDS = SPAN_TOKENS / WARPS / BAND, STEP = SIZE == 128 ? 32 : 64;
    Tile<SIZE, SPAN_TOKENS> q, dout;
    Tile<SIZE, STEP> k[2], v[2];
};

// Also leaves them for the keys' kernel.
template <int SIZE>
DEV Floats2 find_row_terms(const Problem &p, const Span &span, int head, int query) {
    const int token = span.start + PM_MIN(query, span.length - 1);
    float sum = 0;
    UNROLLED(turn, SIZE / 32) {
        const int column = head * SIZE + 32 * turn + 8 * (lane() % 4);
        const Pairs4 out = *p.out.at<Pairs4>(token, column);
        const Pairs4 dout = *p.dout.at<Pairs4>(token, column);
        UNROLLED(i, 8) sum = fmaf(unpack(out[i / 2], i % 2), unpack(dout[i / 2], i % 2), sum);
    }
    const Floats2 terms{LOG2E * p.log_sums[int64_t(token) * p.heads + head],
                        across_row(sum, Add{})};
    if (query < span.length && lane() % 4 == 0)
        p.row_terms[int64_t(head) * p.tokens + token] = terms;
    return terms;
}

template <int SIZE> __global__ void __launch_bounds__(THREADS, 2) queries_kernel(const Problem p) {
    await_turn();
    constexpr int BANDS = QueryShared<SIZE>::BANDS, STEP = QueryShared<SIZE>::STEP;
    QueryShared<SIZE> &shared = *dynamic_shared<QueryShared<SIZE>>();
    const Span span = p.spans[blockIdx.x / p.heads];
    const int head = blockIdx.x % p.heads, first_row = threadIdx.x / WARP * BANDS * BAND;
    const int first = span.first + first_row; // of this warp's queries
    const int end = PM_MIN(span.first + SPAN_TOKENS, span.length);
    const int own_end = first < span.length ? first + BANDS * BAND : 0;
    const auto fetch_step = [&](int key) {
        fetch(shared.k[key / STEP % 2], {p.k, span.start, end, head / p.group * SIZE}, key);
        fetch(shared.v[key / STEP % 2], {p.v, span.start, end, head / p.group * SIZE}, key);
        commit_copies();
    };
    fetch(shared.q, {p.q, span.start, end, head * SIZE}, span.first);
    fetch(shared.dout, {p.dout, span.start, end, head * SIZE}, span.first);
    fetch_step(0);
    Floats2 terms[BANDS][2];
    UNROLLED(band, BANDS)
        UNROLLED(half, 2)
            terms[band][half] = find_row_terms<SIZE>(p, span, head, first + row_of(band, 2 * half));

    Sums<BANDS, SIZE> dq{};
    for (int key = 0; key < end; key += STEP) {
        await_tiles();
        if (key + STEP < end) fetch_step(key + STEP);
        if (key >= own_end) continue;
        Sums<BANDS, STEP> scores{}, slopes{};
        multiply_rows<BANDS>(scores, shared.q, first_row, shared.k[key / STEP % 2]);
        hide_future<true>(scores, key - first);
        multiply_rows<BANDS>(slopes, shared.dout, first_row, shared.v[key / STEP % 2]);
        UNROLLED(band, BANDS)
            UNROLLED(n, STEP / 8)
                UNROLLED(e, 4)
                    replay(scores[band][n][e], slopes[band][n][e], p.scale * LOG2E,
                           terms[band][e / 2]);
        add_weighted(dq, slopes, shared.k[key / STEP % 2]);
    }
    store({p.dq, span.start, end, head * SIZE}, span.first, dq, p.scale, shared.q, first_row);
}

// ---- Keys

template <int SIZE> struct KeyShared {
    static constexpr int BANDS = SIZE == 128 ? 1 : 2, STEP = SIZE == 128 ? 64 : 32;
    static constexpr int KEYS = WARPS * BANDS * BAND, PARTS = SPAN_TOKENS / KEYS;
    Tile<SIZE, KEYS> k, v;
    Tile<SIZE, STEP> q[2], dout[2];
    Floats2 terms[2][STEP];
};

// A block's way through the queries from its first key on, in one head of the group after another.
struct Walk {
    int head, query, buffer;

    DEV Walk next(int step, int first, int length) const {
        const bool turns = query + step >= length;
        return {head + turns, turns ? first : query + step, buffer ^ 1};
    }
};

template <int SIZE>
DEV void fetch_queries(KeyShared<SIZE> &shared, const Problem &p, const Span &span, Walk at) {
    fetch(shared.q[at.buffer], {p.q, span.start, span.length, at.head * SIZE}, at.query);
    fetch(shared.dout[at.buffer], {p.dout, span.start, span.length, at.head * SIZE}, at.query);
    const int query = at.query + threadIdx.x, token = span.start + PM_MIN(query, span.length - 1);
    if (threadIdx.x < KeyShared<SIZE>::STEP)
        copy_async<8>(&shared.terms[at.buffer][threadIdx.x],
                      p.row_terms + int64_t(at.head) * p.tokens + token, query < span.length);
    commit_copies();
}

// The early keys have the most work, so each span stands for the one as far from the other end.
template <int SIZE> __global__ void __launch_bounds__(THREADS, 2) keys_kernel(const Problem p) {
    await_turn();
    using Shared = KeyShared<SIZE>;
    constexpr int BANDS = Shared::BANDS, STEP = Shared::STEP;
    Shared &shared = *dynamic_shared<Shared>();
    const unsigned key_heads = p.heads / p.group, index = blockIdx.x / Shared::PARTS;
    const Span span = p.spans[index / key_heads];
    const int key_head = index % key_heads, first_row = threadIdx.x / WARP * BANDS * BAND;
    const int first = (span.length - 1) / SPAN_TOKENS * SPAN_TOKENS - span.first +
                      blockIdx.x % Shared::PARTS * Shared::KEYS;
    if (first >= span.length) return;
    const auto own = [&](Rows rows) {
        return Head{rows, span.start, span.length, key_head * SIZE};
    };
    fetch(shared.k, own(p.k), first);
    fetch(shared.v, own(p.v), first);
    Walk next{key_head * p.group, first, 0};
    fetch_queries(shared, p, span, next);

    Sums<BANDS, SIZE> dk{}, dv{};
    for (const int end = next.head + p.group; next.head < end;) {
        const Walk at = next;
        next = at.next(STEP, first, span.length);
        await_tiles();
        if (next.head < end) fetch_queries(shared, p, span, next);
        if (PM_MIN(at.query + STEP, span.length) <= first + first_row) continue;
        Sums<BANDS, STEP> scores{}, slopes{};
        multiply_rows<BANDS>(scores, shared.k, first_row, shared.q[at.buffer]);
        hide_future<false>(scores, at.query - first - first_row);
        multiply_rows<BANDS>(slopes, shared.v, first_row, shared.dout[at.buffer]);
        UNROLLED(n, STEP / 8)
            UNROLLED(e, 4)
                UNROLLED(band, BANDS)
                    replay(scores[band][n][e], slopes[band][n][e], p.scale * LOG2E,
                           shared.terms[at.buffer][column_of(n, e)]);
        add_weighted(dv, scores, shared.dout[at.buffer]);
        add_weighted(dk, slopes, shared.q[at.buffer]);
    }
    store(own(p.dk), first, dk, p.scale, shared.k, first_row);
    store(own(p.dv), first, dv, 1, shared.v, first_row);
}

template <int SIZE> void start(Device &device, const Problem &p) {
    static_assert(sizeof(QueryShared<SIZE>) <= LEAST_SHARED_BYTES);
    static_assert(sizeof(KeyShared<SIZE>) <= LEAST_SHARED_BYTES);
    const int64_t spans = device.batch.span_count;
    launch(device, "attention's query gradients", queries_kernel<SIZE>, spans * p.heads, THREADS,
           sizeof(QueryShared<SIZE>), p);
    launch(device, "attention's key gradients", keys_kernel<SIZE>,
           spans * (p.heads / p.group) * KeyShared<SIZE>::PARTS, THREADS, sizeof(KeyShared<SIZE>),
           p);
}

} // namespace
} // namespace attention

size_t attention_work_bytes(const pm_limits &limits) {
    return limits.tokens * limits.attention_heads * sizeof(Floats2);
}

void attention_backward(pm_device *base, const pm_attention *op,
                        const pm_attention_gradients *gradients) {
    using namespace attention;
    Device &device = cuda_device(base);
    (op->shape.head_size == PM_SMALL_HEAD
         ? start<PM_SMALL_HEAD>
         : start<PM_LARGE_HEAD>)(device, problem_of(device, *op, *gradients));
}
