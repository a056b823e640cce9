// Maths:  for 64 tokens at a time, out = mix in + (read state') scaled, and then
//         state = state scaled + (in scaled)' write. `mix` is ssd.cuh's weights plus the skip.
// Shapes: in, out [tokens, channels] bf16; write, read [tokens, states] bf16; the state in fp32.
// Split:  a block of one warpgroup walks one piece for one slice, with the state in registers.
//         Products have the channels as their rows, so the state is an operand as it stands.
// Bytes:  for each token and channel, reads 2 and writes 2, and 2 of states at 128 states.
// Floor:  memory bandwidth.
#include "kernels/cuda/ssd/ssd.cuh"

namespace {

constexpr int IN_WARP = 3, OUT_WARP = 2, SCORES_WARP = 1; // which move those boxes

template <int STATE_COUNT, bool WITH_OUTPUT> struct Kind {
    static constexpr int STATES = STATE_COUNT;
    static constexpr bool OUTPUT = WITH_OUTPUT; // without it, the walk finds a piece's summary
    static constexpr int STAGES = OUTPUT ? 2 : 3;
    static constexpr int BC_BOXES = (1 + OUTPUT) * STATES / SIDE;
};

// Past the end, the last token's values are repeated.
struct alignas(16) Exponents {
    float sums[SIDE], keys[SIDE];
    float before; // the sum before the first token
};

template <class K> struct Shared {
    Exponents exponents[K::STAGES];
    Arrival arrivals[K::STAGES];
    Panel<K::STATES> bc[K::STAGES][1 + K::OUTPUT]; // `write`, then `read`
    Panel<SIDE> in[K::STAGES];
    // Last, since a summary has neither. With the copy engine, a stride's scores are fetched into
    // its own `mix`. Without it they are read from memory, for want of room for two.
    Panel<SIDE> out, mix[K::STAGES];

    static constexpr size_t bytes(bool has_box_engine) {
        const int unused = !K::OUTPUT ? 1 + K::STAGES : has_box_engine ? 0 : K::STAGES - 1;
        return sizeof(Shared) - unused * sizeof(Panel<SIDE>);
    }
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
    const int warp = warp_index();
    const Piece piece;
    const int strides = (piece.length + SIDE - 1) / SIDE;
    const Slice slice = ssd.slice(blockIdx.x % ssd.slices);
    const int group = slice.head / (ssd.heads / ssd.groups);
    // The first half of the threads fetch the sums, and the second the keys.
    const float *const own_exponents =
        (me.thread < SIDE ? ssd.sums : ssd.keys) + int64_t(slice.head) * ssd.tokens;
    Sums<K::STATES> state = {};
    Fragments<K::STATES> entering; // the next stride

    DEV Walk(const Ssd &all, const Piece &own) : ssd(all), piece(own) {}

    DEV Stride stride(int turn) const {
        const int place = DIRECTION == FORWARD ? turn : strides - 1 - turn;
        return {piece.start + place * SIDE, min(piece.length - place * SIDE, SIDE),
                (place & 1) == 1};
    }
    DEV Window window(const Stride &s) const {
        return {s.first, s.count, slice.head, slice.column};
    }

    DEV void fetch(int turn, int stage) {
        if (turn < strides) {
            const Stride s = stride(turn);
            Arrival &arrival = shared.arrivals[stage];
            if (warp == IN_WARP) fetch_box(shared.in[stage].boxes[0], way.in, window(s), arrival);
            if (warp < K::BC_BOXES) {
                constexpr int BOXES = K::STATES / SIDE;
                const int which = warp / BOXES, box = warp % BOXES;
                fetch_box(shared.bc[stage][which].boxes[box], ssd.bc,
                          {s.first, s.count, (which ^ DIRECTION) * ssd.groups + group, box * SIDE},
                          arrival);
            }
            Exponents &e = shared.exponents[stage];
            copy_async<4>((me.thread < SIDE ? e.sums : e.keys) + me.thread % SIDE,
                          own_exponents + (s.first + min(me.thread % SIDE, s.count - 1)), true);
            if (me.thread == 0)
                copy_async<4>(&e.before, own_exponents + (s.first - s.second), s.second);
        }
        commit_copies();
    }
    DEV void fetch_scores(unsigned turn) {
        if (!HAS_BOX_ENGINE || warp != SCORES_WARP || int(turn) >= strides) return;
        const Stride s = stride(turn);
        fetch_box(shared.mix[turn % K::STAGES].boxes[0], ssd.scores,
                  {group * ssd.tokens + s.first, s.count, 0, s.second * SIDE},
                  shared.arrivals[turn % K::STAGES]);
    }
    DEV void start_fetching() {
        if (me.thread < K::STAGES)
            shared.arrivals[me.thread].start(1 + K::BC_BOXES + (K::OUTPUT && HAS_BOX_ENGINE));
        __syncthreads();
        UNROLLED(i, K::STAGES) fetch(i, i);
    }
    DEV void await_stage(unsigned turn) const {
        await_copies<K::STAGES - 1>();
        __syncthreads();
        shared.arrivals[turn % K::STAGES].await(turn / K::STAGES);
    }
    DEV void send_out(int turn) const {
        if (warp == OUT_WARP) send_box(way.out, window(stride(turn)), shared.out.boxes[0]);
    }

    // Between the registers and an array of [channels, states].
    template <bool STORE> DEV void move_state(float *array) {
        if (!array || 16 * warp >= slice.width) return;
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
    // For the chunks that Chunk::has_state names.
    DEV void keep_edge(int turn, const Stride &s) const {
        const bool enters =
            turn == 0 ? is_joined(true) || is_outermost(true) : s.second == (DIRECTION == BACKWARD);
        if (!enters || !way.edges.rows.data || 16 * warp >= slice.width) return;
        const int first = ssd.edge_row(s.first - s.second * SIDE, slice);
        UNROLLED(half, 2)
            store_shuffled(way.edges.rows.template at<bf16>(first + me.row(2 * half), 0), entering,
                           half);
    }

    // A thread makes unit lane % 8 of four rows of `mix`.
    DEV int mix_row(int i) const {
        return 16 * me.warp + 4 * i + me.lane / 8;
    }
    DEV Array<Pairs4, 4> load_scores(const Stride &s, const Panel<SIDE> &fetched) const {
        const Pairs4 *first =
            ssd.scores_of(group).template at<Pairs4>(s.first, s.second * SIDE + me.lane % 8 * 8);
        Array<Pairs4, 4> scores;
        UNROLLED(i, 4)
            scores[i] = HAS_BOX_ENGINE ? fetched.unit(mix_row(i), me.lane % 8)
                                       : first[min(mix_row(i), s.count - 1) * (SSD_CHUNK / 8)];
        return scores;
    }
    // For a row and two columns, `shift` further apart than the thread's first: the halves whose
    // tokens come in the right order. Each half is counted from 0x8000, so its top bit tells.
    DEV Pair causal_mask(int shift) const {
        const Pair apart = (mix_row(0) - me.lane % 8 * 8 + shift) * 0x10001u - 0x10000;
        return spread_signs(DIRECTION == FORWARD ? 0x80008000 + apart : 0x80008000 - apart);
    }
    DEV void write_mix(Panel<SIDE> &mix, const Array<Pairs4, 4> &scores, const Exponents &e,
                       float skip) {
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
    DEV void scale_reads(Sums<SIDE> &out, const Factors &factors) const {
        UNROLLED(j, 8)
            UNROLLED(e, 2) {
                const float factor = __shfl_sync(ALL_LANES, factors.reads[e], 4 * j + me.q);
                UNROLLED(half, 2) out[4 * j + 2 * half + e] *= factor;
            }
    }
    DEV void advance(int turn, float skip) {
        const int stage = unsigned(turn) % K::STAGES;
        const Stride s = stride(turn);
        keep_edge(turn, s);
        await_stage(turn);
        if (turn > 0) send_out(turn - 1);
        fetch_scores(turn + 1);
        Panel<SIDE> &mix = shared.mix[HAS_BOX_ENGINE ? stage : 0];
        const Array<Pairs4, 4> scores = load_scores(s, mix);
        const Factors factors(shared.exponents[stage], DIRECTION, me.lane);
        const Fragments<SIDE> in = load_turned(shared.in[stage]);
        const Fragments<SIDE> scaled = prepare_update(in, factors);

        Sums<SIDE> out;
        begin_batch(state);
        start_product<ALONG>(out, entering, shared.bc[stage][K::OUTPUT], false);
        start_product<DOWN>(state, scaled, shared.bc[stage][0], true);
        commit_batch();
        write_mix(mix, scores, shared.exponents[stage], skip);
        publish_panels();
        await_batches<0>(out, state);
        scale_reads(out, factors);
        if (warp == OUT_WARP) await_sent_boxes();
        __syncthreads();

        begin_batch(out);
        start_product<ALONG>(out, in, mix, true);
        commit_batch();
        fetch(turn + K::STAGES, stage);
        entering = pack(state);
        await_batches<0>(out);
        store_turned(shared.out, pack(out));
        publish_panels();
    }

    DEV void run() {
        start_fetching();
        fetch_scores(0);
        const float skip = ssd.skip[slice.head];
        move_state<false>(is_joined(true) ? summary() : is_outermost(true) ? way.from : nullptr);
        entering = pack(state);
#pragma unroll 1
        for (int turn = 0; turn < strides; turn++) advance(turn, skip);
        await_copies<0>();
        __syncthreads();
        send_out(strides - 1);
        if (is_outermost(false)) move_state<true>(way.to);
        await_sent_boxes();
    }
    DEV void summarize() {
        start_fetching();
        float elapsed = 0;
#pragma unroll 1
        for (int turn = 0; turn < strides; turn++) {
            const int stage = turn % K::STAGES;
            await_stage(turn);
            const Exponents &exponents = shared.exponents[stage];
            elapsed += exponents.sums[SIDE - 1] - exponents.before;
            const Fragments<SIDE> scaled = prepare_update(load_turned(shared.in[stage]),
                                                          Factors(exponents, DIRECTION, me.lane));
            begin_batch(state);
            start_product<DOWN>(state, scaled, shared.bc[stage][0], true);
            commit_batch();
            await_batches<0>(state);
            __syncthreads();
            fetch(turn + K::STAGES, stage);
        }
        await_copies<0>();
        move_state<true>(summary());
        if (me.thread == 0 && slice.column == 0)
            ssd.elapsed[piece.summary * ssd.heads + slice.head] = elapsed;
    }
};

template <class K, Direction DIRECTION>
__global__ void __launch_bounds__(WARPGROUP, 2)
    walk_kernel(const __grid_constant__ Ssd ssd, const Piece *pieces, bool whole) {
    await_turn();
    Walk<K, DIRECTION> walk(ssd, pieces[blockIdx.x / ssd.slices]);
    if constexpr (K::OUTPUT)
        walk.run();
    else if (whole || walk.is_joined(false))
        walk.summarize();
}

template <class K>
void run(Device &device, const Ssd &ssd, Direction direction, const Piece *pieces, int count,
         bool whole) {
    static_assert(Shared<K>::bytes(false) <= LEAST_SHARED_BYTES);
    launch(device, K::OUTPUT ? "SSD walk" : "SSD summary",
           direction == FORWARD ? walk_kernel<K, FORWARD> : walk_kernel<K, BACKWARD>,
           int64_t(count) * ssd.slices, WARPGROUP, Shared<K>::bytes(device.runs_90a), ssd, pieces,
           whole);
}

template <bool OUTPUT> auto run_for(const Ssd &ssd) {
    return ssd.states == PM_SSD_MORE_STATES ? run<Kind<PM_SSD_MORE_STATES, OUTPUT>>
                                            : run<Kind<PM_SSD_FEWER_STATES, OUTPUT>>;
}

} // namespace

void walk_pieces(Device &device, const Ssd &ssd, Direction direction) {
    run_for<true>(ssd)(device, ssd, direction, device.batch.ssd.all, device.batch.ssd.count, false);
}

void summarize_pieces(Device &device, const Ssd &ssd, Direction direction, const Piece *pieces,
                      int count, bool whole) {
    run_for<false>(ssd)(device, ssd, direction, pieces, count, whole);
}
