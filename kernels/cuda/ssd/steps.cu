// Maths:  step = clamp(softplus(dt + dt_bias)), and from it `sum` and `key`: see ssd.cuh. Backward,
//         the gradient of a token's exponent is all the flow that passes it.
// Shapes: dt [tokens, heads] bf16; sums and keys [heads, tokens] fp32.
// Split:  a block takes one chunk of 16 heads, which it turns in shared memory; a warp, one head.
// Bytes:  10 for each token and head forward, 20 backward.
// Floor:  latency.
#include "kernels/cuda/ssd/ssd.cuh"

namespace {

constexpr int HEADS = 16, THREADS = HEADS * WARP;
constexpr int TURNS = SSD_CHUNK / WARP; // a lane has every 32nd token

// A token that decays by more has forgotten all the same. The bound keeps a chunk's sums so small
// that their differences are still exact enough.
constexpr float LEAST_EXPONENT = -48;

using Tile = float[HEADS][SSD_CHUNK + 1];

struct Place {
    int chunk_index, first_head, head, lane;
    Chunk chunk;
    float bias, rate; // the second is A log2(e)

    DEV explicit Place(const Ssd &ssd) : lane(threadIdx.x % WARP) {
        const int across = (ssd.heads + HEADS - 1) / HEADS;
        chunk_index = blockIdx.x / across;
        first_head = blockIdx.x % across * HEADS;
        head = min(first_head + int(threadIdx.x / WARP), ssd.heads - 1);
        bias = ssd.dt_bias[head];
        rate = -LOG2E * fast_exp2(LOG2E * ssd.a_log[head]);
        chunk = ssd.chunks[chunk_index];
    }
    DEV bool has_head() const { // of its own
        return head == first_head + int(threadIdx.x / WARP);
    }
    // In memory, neighbouring threads take neighbouring heads. Calls visit(i, element) for each of
    // the thread's elements that exists.
    template <class Visit> DEV void each(const Ssd &ssd, Rows rows, Visit visit) const {
        const int column = first_head + threadIdx.x % HEADS;
        UNROLLED(i, TURNS) {
            const int token = i * WARP + threadIdx.x / HEADS;
            if (token < chunk.length && column < ssd.heads)
                visit(i, *rows.at<bf16>(chunk.start + token, column));
        }
    }
    DEV static float &in_tile(Tile &tile, int i) {
        return tile[threadIdx.x % HEADS][i * WARP + threadIdx.x / HEADS];
    }
    DEV Array<Pair, TURNS> load(const Ssd &ssd) const {
        Array<Pair, TURNS> dt{};
        each(ssd, ssd.dt, [&](int i, bf16 value) { dt[i] = value; });
        return dt;
    }
    DEV static void turn(const Array<Pair, TURNS> &dt, Tile &tile) {
        UNROLLED(i, TURNS) in_tile(tile, i) = unpack(dt[i], 0);
        __syncthreads();
    }
};

struct Step {
    float size, exponent; // the second is log2 of the decay
    bool clamped, forgets;

    DEV Step(const Ssd &ssd, const Place &me, float dt) {
        const float free = softplus(dt + me.bias);
        clamped = free < ssd.least_step || free > ssd.most_step;
        size = !clamped ? free : free < ssd.least_step ? ssd.least_step : ssd.most_step;
        exponent = me.rate * size;
        forgets = exponent < LEAST_EXPONENT;
        if (forgets) exponent = LEAST_EXPONENT;
    }
};

// Adds to `total` the values of the whole warp, and returns the total up to this lane's.
DEV float running_sum(float value, float &total) {
    const int lane = threadIdx.x % WARP;
    UNROLLED(i, 5) {
        const float earlier = __shfl_sync(ALL_LANES, value, (lane - (1 << i)) & (WARP - 1));
        if (lane >= 1 << i) value += earlier;
    }
    value += total;
    total = __shfl_sync(ALL_LANES, value, WARP - 1);
    return value;
}

__global__ void __launch_bounds__(THREADS) steps_kernel(const __grid_constant__ Ssd ssd) {
    await_turn();
    __shared__ Tile tile;
    const Place me(ssd);
    Place::turn(me.load(ssd), tile);
    if (!me.has_head()) return;
    const int64_t first = int64_t(me.head) * ssd.tokens + me.chunk.start;
    float total = 0;
    UNROLLED(i, TURNS) {
        const int token = i * WARP + me.lane;
        const Step step(ssd, me, tile[threadIdx.x / WARP][token]);
        const float sum = running_sum(token < me.chunk.length ? step.exponent : 0, total);
        if (token >= me.chunk.length) continue;
        ssd.sums[first + token] = sum;
        ssd.keys[first + token] = sum - fast_log2(step.size);
    }
}

// One head's flows and sums in a chunk, over all its slices.
struct Flows {
    Flow arriving[TURNS] = {}, leaving[TURNS] = {};
    float through = 0; // from before the chunk to after it
    float skip = 0;

    DEV Flows(const Ssd &ssd, const Place &me) {
        const Way &forward = ssd.ways[FORWARD], &backward = ssd.ways[BACKWARD];
        const float exponent =
            ssd.sums[int64_t(me.head) * ssd.tokens + me.chunk.start + me.chunk.length - 1];
#pragma unroll 1
        for (int k = 0; k < ssd.head_slices; k++) {
            const int64_t slice = me.head * ssd.head_slices + k;
            const int64_t sums = slice * ssd.chunk_count + me.chunk_index;
            UNROLLED(i, TURNS) {
                const int token = i * WARP + me.lane;
                const int64_t at =
                    slice * ssd.tokens + me.chunk.start + min(token, me.chunk.length - 1);
                add(arriving[i], forward.flows[at]);
                add(leaving[i], backward.flows[at]);
            }
            through += forward.chunk_sums[sums].states + backward.chunk_sums[sums].states;
            skip += forward.chunk_sums[sums].skip;
        }
        UNROLLED(i, TURNS)
            if (i * WARP + me.lane >= me.chunk.length) arriving[i] = leaving[i] = {};
        through *= fast_exp2(exponent);
    }
    DEV static void add(Flow &total, Flow term) {
        total = {total.across + term.across, total.within + term.within};
    }
};

// Replaces the head's row of the tile by its gradient. What passes a token is what entered the
// chunk, plus what has left the earlier tokens, less what has arrived at them. Both directions
// found the flows within the chunk from the same terms, so those cancel to fp32's precision.
DEV void head_gradients(const Ssd &ssd, const Place &me, const Flows &flows, float *row) {
    float entered = 0, sums[3] = {}; // of a_log, skip and dt_bias
    UNROLLED(i, TURNS) entered += flows.arriving[i].across;
    float passing = across_warp(entered, Add()) + flows.through;
    UNROLLED(i, TURNS) {
        const int token = i * WARP + me.lane;
        const Flow in = flows.arriving[i], out = flows.leaving[i];
        const float change = (out.across - in.across) + (out.within - in.within);
        const float passes = running_sum(change, passing) - change;
        if (token >= me.chunk.length) continue;
        const Step step(ssd, me, row[token]);
        const float da_log = step.forgets ? 0 : passes * step.exponent * (1 / LOG2E);
        // The step scales both its exponent and all that leaves, so this is its gradient times it.
        const float scaled = da_log + out.across + out.within;
        const float slope_by_size = step.size > 1e-30f ? softplus_slope(step.size) / step.size : 1;
        row[token] = step.clamped ? 0 : scaled * slope_by_size;
        sums[0] += da_log;
        sums[2] += row[token];
    }
    if (me.lane == 0) sums[1] = flows.skip;
    UNROLLED(i, 3) {
        const float sum = across_warp(sums[i], Add());
        if (me.lane == 0)
            ssd.parameter_parts[int64_t(i * ssd.heads + me.head) * ssd.chunk_count +
                                me.chunk_index] = sum;
    }
}

__global__ void __launch_bounds__(THREADS)
    gradients_kernel(const __grid_constant__ Ssd ssd, Rows ddt) {
    await_turn();
    __shared__ Tile tile;
    const Place me(ssd);
    const Array<Pair, TURNS> dt = me.load(ssd);
    const Flows flows(ssd, me);
    Place::turn(dt, tile);
    if (me.has_head()) head_gradients(ssd, me, flows, tile[threadIdx.x / WARP]);
    __syncthreads();
    me.each(ssd, ddt, [&](int i, bf16 &to) { to = pack(Place::in_tile(tile, i), 0); });
}

// A block adds up one parameter's gradient over the chunks.
__global__ void __launch_bounds__(THREADS)
    parameters_kernel(const __grid_constant__ Ssd ssd, const pm_ssd_gradients gradients) {
    await_turn();
    __shared__ float shared[1][WARP];
    const float *parts = ssd.parameter_parts + int64_t(blockIdx.x) * ssd.chunk_count;
    float total[1] = {};
    for (int chunk = threadIdx.x; chunk < ssd.chunk_count; chunk += THREADS)
        total[0] += parts[chunk];
    across_block(total, 0.f, Add(), shared);
    const int kind = blockIdx.x / ssd.heads;
    float *to = (kind == 0   ? gradients.a_log
                 : kind == 1 ? gradients.skip
                             : gradients.dt_bias) +
                blockIdx.x % ssd.heads;
    if (threadIdx.x == 0) *to = gradients.accumulate ? *to + total[0] : total[0];
}

int64_t count_blocks(const Ssd &ssd) {
    return ssd.chunk_count * pm_ceil_div(ssd.heads, HEADS);
}

} // namespace

void find_steps(Device &device, const Ssd &ssd) {
    launch(device, "SSD steps", steps_kernel, count_blocks(ssd), THREADS, 0, ssd);
}

void find_step_gradients(Device &device, const Ssd &ssd, const pm_ssd_gradients &gradients) {
    launch(device, "SSD steps' gradient", gradients_kernel, count_blocks(ssd), THREADS, 0, ssd,
           Rows(gradients.dt));
    launch(device, "SSD parameters' gradient", parameters_kernel, 3 * ssd.heads, THREADS, 0, ssd,
           gradients);
}
