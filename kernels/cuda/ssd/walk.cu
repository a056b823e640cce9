// Maths:  for 64 tokens at a time, out = mix in + (read state') scaled, and then
//         state = state scaled + (in scaled)' write. `mix` is the weights of ssd.cuh, plus the
//         skip.
// Shapes: in, out [tokens, channels] bf16; write, read [tokens, states] bf16; the state in fp32.
// Split:  a warpgroup walks one piece for one slice, with the state in registers. Products are
//         taken with the channels as their rows, so the state is an operand as it stands.
// Bytes:  for each token and channel, reads 2 and writes 2, and 2 of states at 128 states.
// Floor:  memory bandwidth.
#include "kernels/cuda/ssd/ssd.cuh"

namespace {

template <int STATE_COUNT, int SLICE_COUNT, int STAGE_COUNT, bool WITH_OUTPUT> struct Kind {
    static constexpr int STATES = STATE_COUNT, SLICES = SLICE_COUNT, STAGES = STAGE_COUNT;
    static constexpr int THREADS = SLICES * WARPGROUP;
    static constexpr bool OUTPUT = WITH_OUTPUT; // without it, the walk finds a piece's summary
};

// Past the end, the last token's values are repeated.
struct alignas(16) Exponents {
    float sums[SIDE], keys[SIDE];
    float before; // the sum before the first token
};

template <class K> struct Shared {
    Panel<K::STATES> bc[K::STAGES][1 + K::OUTPUT]; // `write`, then `read`
    Panel<SIDE> in[K::STAGES][K::SLICES];          // each is replaced by its `out`
    Panel<SIDE> mix[K::SLICES];
    Exponents exponents[K::STAGES][K::SLICES];
};

// Up to 64 tokens of a piece.
struct Stride {
    int first, count;
    bool second; // half of its chunk
};

// Two tokens' factors in each lane: for what they put into the state, and take from it.
struct Factors {
    Pair writes;
    float reads[2], state;

    DEV Factors(const Exponents &e, Direction direction, int lane) {
        const float last = e.sums[SIDE - 1];
        float since[2], until[2];
        UNROLLED(i, 2) {
            since[i] = fast_exp2(e.sums[2 * lane + i] - e.before);
            until[i] = fast_exp2(last - e.keys[2 * lane + i]);
            reads[i] = direction == FORWARD ? since[i] : until[i];
        }
        writes = direction == FORWARD ? pack(until[0], until[1]) : pack(since[0], since[1]);
        state = fast_exp2(last - e.before);
    }
};

template <class K, Direction DIRECTION> struct Walk {
    const Ssd &ssd;
    const Way &way = ssd.ways[DIRECTION];
    Shared<K> &shared = *dynamic_shared<Shared<K>>();
    const Seat me;
    const int index = K::SLICES == 1 ? 0 : warpgroup_index();
    const Piece piece;
    const int strides = (piece.length + SIDE - 1) / SIDE;
    const int slice_index = blockIdx.x % (ssd.slices / K::SLICES) * K::SLICES + index;
    const Slice slice{ssd, slice_index};
    const int group = slice_index / (ssd.slices / ssd.groups);
    Sums<K::STATES> state = {};
    Pairs4 scores[4]; // of the next stride: unit lane % 8 of four rows

    DEV Walk(const Ssd &all, const Piece &own) : ssd(all), piece(own) {}

    DEV Stride stride(int turn) const {
        const int place = DIRECTION == FORWARD ? turn : strides - 1 - turn;
        return {piece.start + place * SIDE, min(piece.length - place * SIDE, SIDE), place % 2 == 1};
    }
    DEV int mix_row(int i) const {
        return 16 * me.warp + 4 * i + me.lane / 8;
    }

    DEV void fetch(int turn, int stage) {
        if (turn < strides) {
            const Stride s = stride(turn);
            fetch_rows<WARPGROUP>(shared.in[stage][index], way.in, s.first, s.count, slice.channel,
                                  slice.width);
            Exponents &e = shared.exponents[stage][index];
            const int64_t first = int64_t(slice.head) * ssd.tokens + s.first;
            const bool key = me.thread >= SIDE;
            copy_async<4>((key ? e.keys : e.sums) + me.thread % SIDE,
                          (key ? ssd.keys : ssd.sums) + first + min(me.thread % SIDE, s.count - 1),
                          true);
            if (me.thread == 0) copy_async<4>(&e.before, ssd.sums + first - s.second, s.second);
            UNROLLED(i, 1 + K::OUTPUT)
                fetch_rows<K::THREADS>(shared.bc[stage][i], i ? way.read : way.write, s.first,
                                       s.count, group * K::STATES);
        }
        commit_copies();
    }
    DEV void fetch_scores(int turn) {
        const Stride s = stride(min(turn, strides - 1));
        UNROLLED(i, 4)
            scores[i] = *ssd.scores_of(group).template at<Pairs4>(
                s.first + min(mix_row(i), s.count - 1), s.second * SIDE + me.lane % 8 * 8);
    }
    // A thread takes the same units as in fetch_rows, so it may refill them at once.
    DEV void store_out(int turn, int stage) {
        const Stride s = stride(turn);
        each_unit<WARPGROUP>(
            shared.in[stage][index], way.out, s.first, s.count, slice.channel, slice.width,
            [](Pairs4 &unit, Pairs4 *to, bool inside) { store_if(inside, to, unit); });
    }

    // Between the registers and an array of [channels, states].
    template <bool STORE> DEV void move_state(float *array) {
        if (!array || 16 * me.warp >= slice.width) return;
        UNROLLED(i, K::STATES / 4) {
            Floats2 &two = *reinterpret_cast<Floats2 *>(
                array + (slice.channel + me.row(2 * i)) * K::STATES + me.column(2 * i));
            if (STORE) {
                two = {state[2 * i], state[2 * i + 1]};
            } else {
                state[2 * i] = two[0];
                state[2 * i + 1] = two[1];
            }
        }
    }
    DEV float *summary() const {
        return ssd.summaries + int64_t(piece.summary) * ssd.channels() * K::STATES;
    }
    // Whether the piece lies at that end of the batch, or has a piece of its segment there.
    DEV bool is_outermost(bool entry) const {
        return entry == (DIRECTION == FORWARD) ? piece.start == 0 : piece.end() == ssd.tokens;
    }
    DEV bool is_joined(bool entry) const {
        return (entry == (DIRECTION == FORWARD) ? piece.before : piece.after) > 0;
    }
    // As Chunk::has_state says.
    DEV bool keeps_edge(int turn, const Stride &s) const {
        if (turn == 0) return way.edges && (is_joined(true) || is_outermost(true));
        return way.edges && s.second == (DIRECTION == BACKWARD);
    }
    // Goes through the warp's own rows of `mix`, to be stored in whole lines.
    DEV void store_edge(const Fragments<K::STATES> &packed, const Stride &s) {
        const Rows edge = ssd.template edge<K::STATES>(way, s.first - s.second * SIDE);
        Pairs4 *to = edge.at<Pairs4>(slice.channel + mix_row(0), me.lane % 8 * 8);
        UNROLLED(box, K::STATES / SIDE) {
            UNROLLED(step, 4) store_fragment(shared.mix[index], step, packed[4 * box + step]);
            __syncwarp();
            UNROLLED(i, 4)
                store_if(16 * me.warp < slice.width, to + 4 * i * K::STATES / 8 + 8 * box,
                         shared.mix[index].unit(mix_row(i), me.lane % 8));
            __syncwarp();
        }
    }

    // For a row and two columns, `shift` further apart than the thread's first: the halves whose
    // tokens come in the right order. Each half is counted from 0x8000, so its top bit tells.
    DEV Pair causal_mask(int shift) const {
        const Pair apart = (mix_row(0) - me.lane % 8 * 8 + shift) * 0x10001u - 0x10000;
        return spread_signs(DIRECTION == FORWARD ? 0x80008000 + apart : 0x80008000 - apart);
    }
    DEV void write_mix(const Exponents &e, float skip) {
        Panel<SIDE> &mix = shared.mix[index];
        const int unit = me.lane % 8;
        const auto across = *reinterpret_cast<const Array<float, 8> *>(
            (DIRECTION == FORWARD ? e.keys : e.sums) + 8 * unit);
        float own[4];
        UNROLLED(i, 4) own[i] = (DIRECTION == FORWARD ? e.sums : e.keys)[mix_row(i)];
        UNROLLED(i, 4) {
            const auto decay = [&](int c) {
                return fast_exp2(DIRECTION == FORWARD ? own[i] - across[c] : across[c] - own[i]);
            };
            Pairs4 weights;
            UNROLLED(c, 4)
                weights[c] = mul2(scores[i][c], pack(decay(2 * c), decay(2 * c + 1))) &
                             causal_mask(4 * i - 2 * c);
            mix.unit(mix_row(i), unit) = weights;
        }
        __syncwarp();
        const int row = 16 * me.warp + me.lane % 16;
        bf16 &diagonal = reinterpret_cast<bf16 *>(&mix.unit(row, row / 8))[row % 8];
        if (me.lane < 16) diagonal = pack(unpack(diagonal, 0) + skip, 0);
    }

    // Decays the state, and returns `in` as it is to be added.
    DEV Fragments<SIDE> prepare_update(const Fragments<SIDE> &in, const Factors &factors) {
        Fragments<SIDE> scaled;
        UNROLLED(j, 8) {
            const Pair factor = __shfl_sync(ALL_LANES, factors.writes, 4 * j + me.q);
            UNROLLED(half, 2)
                scaled[j / 2][j % 2 * 2 + half] = mul2(in[j / 2][j % 2 * 2 + half], factor);
        }
        UNROLLED(i, K::STATES / 2) state[i] *= factors.state;
        return scaled;
    }
    // `meanwhile` is done while the first products run.
    template <class Meanwhile>
    DEV void advance(int turn, int stage, float skip, Meanwhile meanwhile) {
        const Stride s = stride(turn);
        const Exponents &exponents = shared.exponents[stage][index];
        const Factors factors(exponents, DIRECTION, me.lane);
        const Fragments<SIDE> in = load_turned(shared.in[stage][index]);
        const Fragments<K::STATES> entering = pack(state);
        if (keeps_edge(turn, s)) store_edge(entering, s);
        const Fragments<SIDE> scaled = prepare_update(in, factors);
        Sums<SIDE> out;
        begin_batch(state);
        start_product<ALONG>(out, entering, shared.bc[stage][K::OUTPUT], false);
        commit_batch();
        start_product<DOWN>(state, scaled, shared.bc[stage][0], true);
        commit_batch();
        meanwhile();
        write_mix(exponents, skip);
        publish_panels();
        fetch_scores(turn + 1);
        await_batches<1>(out);
        UNROLLED(j, 8)
            UNROLLED(e, 2) {
                const float factor = __shfl_sync(ALL_LANES, factors.reads[e], 4 * j + me.q);
                UNROLLED(half, 2) out[4 * j + 2 * half + e] *= factor;
            }
        __syncthreads();
        begin_batch(out);
        start_product<ALONG>(out, in, shared.mix[index], true);
        commit_batch();
        await_batches<0>(out, state);
        store_turned(shared.in[stage][index], pack(out));
    }

    // Calls step(turn, stage, refill) for each stride, once its data have come.
    template <class Step> DEV void each_stride(Step step) {
        int spare = K::STAGES - 1;
#pragma unroll 1
        for (int turn = 0, stage = 0; turn < strides; turn++) {
            await_copies<K::STAGES - 2>();
            publish_panels();
            __syncthreads();
            step(turn, stage, [&] {
                if (K::OUTPUT && turn > 0) store_out(turn - 1, spare);
                fetch(turn + K::STAGES - 1, spare);
            });
            spare = stage;
            stage = stage == K::STAGES - 1 ? 0 : stage + 1;
        }
        await_copies<0>();
        __syncthreads();
        if (K::OUTPUT) store_out(strides - 1, spare);
    }
    DEV void run() {
        UNROLLED(i, K::STAGES - 1) fetch(i, i);
        fetch_scores(0);
        const float skip = ssd.skip[slice.head];
        move_state<false>(is_joined(true) ? summary() : is_outermost(true) ? way.from : nullptr);
        each_stride([&](int turn, int stage, auto refill) { advance(turn, stage, skip, refill); });
        if (is_outermost(false)) move_state<true>(way.to);
    }
    DEV void summarize() {
        UNROLLED(i, K::STAGES - 1) fetch(i, i);
        float elapsed = 0;
        each_stride([&](int, int stage, auto refill) {
            const Exponents &exponents = shared.exponents[stage][index];
            elapsed += exponents.sums[SIDE - 1] - exponents.before;
            const Fragments<SIDE> scaled = prepare_update(load_turned(shared.in[stage][index]),
                                                          Factors(exponents, DIRECTION, me.lane));
            begin_batch(state);
            start_product<DOWN>(state, scaled, shared.bc[stage][0], true);
            commit_batch();
            refill();
            await_batches<0>(state);
        });
        move_state<true>(summary());
        if (me.thread == 0 && slice.channel == slice.head * ssd.head_size)
            ssd.elapsed[piece.summary * ssd.heads + slice.head] = elapsed;
    }
};

template <class K, Direction DIRECTION>
__global__ void __launch_bounds__(K::THREADS, 2 / K::SLICES)
    walk_kernel(const __grid_constant__ Ssd ssd, const Piece *pieces, bool whole) {
    await_turn();
    Walk<K, DIRECTION> walk(ssd, pieces[blockIdx.x / (ssd.slices / K::SLICES)]);
    if constexpr (K::OUTPUT)
        walk.run();
    else if (whole || walk.is_joined(false))
        walk.summarize();
}

template <class K>
void run(Device &device, const Ssd &ssd, Direction direction, const Piece *pieces, int count,
         bool whole) {
    launch(device, K::OUTPUT ? "SSD walk" : "SSD summary",
           direction == FORWARD ? walk_kernel<K, FORWARD> : walk_kernel<K, BACKWARD>,
           int64_t(count) * ssd.slices / K::SLICES, K::THREADS, sizeof(Shared<K>), ssd, pieces,
           whole);
}

template <int STATES> using Single = Kind<STATES, 1, 2, true>;
template <int STATES> using Summary = Kind<STATES, 1, 3, false>;
static_assert(sizeof(Shared<Single<PM_SSD_MORE_STATES>>) <= LEAST_SHARED_BYTES);
static_assert(sizeof(Shared<Summary<PM_SSD_MORE_STATES>>) <= LEAST_SHARED_BYTES);

} // namespace

void walk_pieces(Device &device, const Ssd &ssd, Direction direction) {
    const auto chosen = ssd.states == PM_SSD_FEWER_STATES ? run<Single<PM_SSD_FEWER_STATES>>
                                                          : run<Single<PM_SSD_MORE_STATES>>;
    chosen(device, ssd, direction, device.batch.ssd.all, device.batch.ssd.count, false);
}

void summarize_pieces(Device &device, const Ssd &ssd, Direction direction, const Piece *pieces,
                      int count, bool whole) {
    const auto chosen = ssd.states == PM_SSD_FEWER_STATES ? run<Summary<PM_SSD_FEWER_STATES>>
                                                          : run<Summary<PM_SSD_MORE_STATES>>;
    chosen(device, ssd, direction, pieces, count, whole);
}
