// Maths:  the gradient of what a direction reads the state with: C forward, B backward. With `own`
//         for the gradient of that direction's `out`, and `other` for its `in`, it is
//         sum over heads of (own scaled) state, plus (sum over heads of (own other') decay) write.
// Shapes: as in walk.cu; the states are those that the two walks left.
// Split:  a block takes one chunk and direction through all slices of a group, so the sums stay in
//         registers. A warpgroup has 64 tokens, and half of the pairs that span the two halves.
//         On sm_90a a third warpgroup does the chores; elsewhere the first does.
// Bytes:  for each token and channel, reads 4, and 4 of states at 128 states. The two directions
//         run side by side, so that one finds x and y's gradient in L2.
// Floor:  memory bandwidth.
//
// On the way it finds the flows from which steps.cu takes dt's gradient.
#include "kernels/cuda/ssd/bc.cuh"

namespace {

constexpr int MOST_PART_WAVES = 4;

// Pairs in the wrong order are dropped later. Until then this keeps them finite.
constexpr float MOST_EXPONENT = 40;

// Some of a chunk's pairs of tokens.
template <int COLUMNS> struct Pairs {
    Fragments<COLUMNS> scores;
    Sums<COLUMNS> dscores = {};

    // Adds one slice's `products`, own . other, and returns the flow of row `q % 2`, over two
    // lanes.
    template <bool CAPPED>
    DEV float add(const Sums<COLUMNS> &products, const float *rows, const float *columns,
                  float sign) {
        const Seat me;
        const float own[] = {sign * rows[me.row(0)], sign * rows[me.row(2)]};
        Floats2 flows{};
        UNROLLED(j, COLUMNS / 8) {
            const auto across = *reinterpret_cast<const Floats2 *>(columns + me.column(4 * j));
            UNROLLED(e, 4) {
                const int i = 4 * j + e;
                const float exponent = fmaf(-sign, across[e % 2], own[e / 2]);
                const float term =
                    products[i] * fast_exp2(CAPPED ? fminf(exponent, MOST_EXPONENT) : exponent);
                dscores[i] += term;
                flows[e / 2] =
                    fmaf(term, unpack_afresh(scores[i / 8][i / 2 % 4], e % 2), flows[e / 2]);
            }
        }
        return fold(flows[0], flows[1], 1);
    }
};

template <int STATES> struct Worker : Task<STATES> {
    using Base = Task<STATES>;
    using Base::chunk, Base::cut_index, Base::direction, Base::far, Base::group, Base::shared,
        Base::ssd, Base::warp, Base::BOXES;

    const Seat me;
    const int half = warp_index() / 4;
    const float sign = direction == FORWARD ? 1 : -1;
    // A slice's first half is bound by shared memory and its second by arithmetic, so the two
    // warpgroups take them in turn.
    const bool leads = half == 1 && this->stages == MOST_STAGES;
    // Among B and C.
    const int read_column = ((1 - direction) * ssd.groups + group) * STATES;
    const int write_column = (direction * ssd.groups + group) * STATES;

    Sums<STATES> dread = {};
    Pairs<SIDE> near_pairs;
    Pairs<SHARE> far_pairs;

    DEV Worker(const Ssd &all, Tasks tasks) : Base(all, tasks) {}

    // The warpgroup's tokens of B or C. A warp takes a box's row at a time.
    DEV void fetch_shuffled(int column) const {
        const int unit = me.lane / 16 * 4 + me.lane % 4, pair = me.lane / 4 % 4;
#pragma unroll 4
        for (int row = me.warp; row < SIDE; row += 4) {
            const int token = half * SIDE + row;
            const Pair *first =
                ssd.bc.rows.template at<Pair>(chunk.start + token, column + 2 * me.lane);
            UNROLLED(box, BOXES)
                copy_async<4>(&shared.read[half].unit(row, 8 * box + unit)[pair],
                              first + box * WARP, token < chunk.length);
        }
    }

    DEV bool reaches(int i) const {
        return direction == FORWARD ? me.column(i) <= me.row(i) : me.column(i) >= me.row(i);
    }
    DEV Pair load_scores(int first_row, int first_column, int i) const {
        return *ssd.scores_of(group).template at<Pair>(
            chunk.start + min(first_row + me.row(i), chunk.length - 1),
            first_column + me.column(i));
    }
    DEV void load_all_scores() {
        UNROLLED(i, SIDE / 4)
            near_pairs.scores[i / 4][i % 4] =
                load_scores(half * SIDE, half * SIDE, 2 * i) &
                ((reaches(2 * i) ? 0xffffu : 0) | (reaches(2 * i + 1) ? 0xffff0000u : 0));
        UNROLLED(i, SHARE / 4)
            far_pairs.scores[i / 4][i % 4] =
                load_scores(far * SIDE, (1 - far) * SIDE + half * SHARE, 2 * i);
    }

    // The thread's terms of the trace.
    DEV float diagonal(const Sums<SIDE> &products) const {
        float total = 0;
        UNROLLED(w, 4)
            total = fmaf(warp == w,
                         me.g % 2 ? products[8 * w + 1] + products[8 * w + 7]
                                  : products[8 * w] + products[8 * w + 6],
                         total);
        return me.q == me.g / 2 ? total : 0;
    }
    DEV Fragments<SIDE> load_scaled(const Stage<STATES> &stage) const {
        Fragments<SIDE> own = load_fragments(stage.own[half]);
        const float edge = direction == FORWARD ? 0 : stage.columns[SSD_CHUNK - 1];
        UNROLLED(h, 2) {
            const float factor =
                fast_exp2(fmaf(sign, stage.rows[half * SIDE + me.row(2 * h)], edge));
            UNROLLED(i, 8)
                own[i / 2][i % 2 * 2 + h] = mul2(own[i / 2][i % 2 * 2 + h], pack(factor, factor));
        }
        return own;
    }

    DEV void keep_found(int slice, float edge_flow, float near_flow, float far_flow,
                        float skip) const {
        const int token = half * SIDE + me.row(me.q % 2 * 2);
        auto &found = shared.found[slice & 1];
        found[me.q < 2 ? ACROSS : WITHIN_HALF][token] = fold(edge_flow, near_flow, 2);
        found[me.q < 2 ? BETWEEN_HALVES : SKIP][token] = fold(far_flow, skip, 2);
    }
    template <bool HAS_STATE> DEV void take_slice(int slice, const Stage<STATES> &stage) {
        Sums<SIDE> from_state, near;
        Sums<SHARE> between;
        Fragments<SIDE> scaled;
        begin_batch(between);
        start_product(between, stage.own[far], stage.other[1 - far], half * SHARE);
        commit_batch();
        if constexpr (HAS_STATE) {
            start_product(from_state, shared.read[half], stage.state);
            commit_batch();
            scaled = load_scaled(stage);
        }
        await_batches<HAS_STATE>(between);
        const float far_flow =
            far_pairs.template add<false>(between, stage.rows + far * SIDE,
                                          stage.columns + (1 - far) * SIDE + half * SHARE, sign);
        Floats4 across{};
        if constexpr (HAS_STATE) {
            await_batches<0>(from_state);
            UNROLLED(i, SIDE / 2)
                across[i % 4] += from_state[i] * unpack(scaled[i / 8][i / 2 % 4], i % 2);
        }
        const float edge_flow = fold(across[0] + across[1], across[2] + across[3], 1);

        if (leads) meet_all();
        begin_batch(dread);
        start_product(near, stage.own[half], stage.other[half]);
        commit_batch();
        if constexpr (HAS_STATE) {
            start_product<DOWN>(dread, scaled, stage.state, true);
            commit_batch();
        }
        await_batches<HAS_STATE>(near);
        const float near_flow = near_pairs.template add<true>(near, stage.rows + half * SIDE,
                                                              stage.columns + half * SIDE, sign);
        keep_found(slice, edge_flow, near_flow, far_flow, diagonal(near));
        await_batches<0>(dread);
    }

    DEV void take_slices() {
        if (this->has_state()) fetch_shuffled(read_column);
        commit_copies();
        load_all_scores();
        await_copies<0>();
        publish_panels();
        const bool chores = !HAS_BOX_ENGINE && half == 0;
        using Data = const Stage<STATES> &;
        if (half * SIDE >= chunk.length)
            this->each_slice(chores, false,
                             [&](int slice, Data) { keep_found(slice, 0, 0, 0, 0); });
        else if (this->has_state())
            this->each_slice(chores, leads,
                             [&](int slice, Data stage) { take_slice<true>(slice, stage); });
        else
            this->each_slice(chores, leads,
                             [&](int slice, Data stage) { take_slice<false>(slice, stage); });
    }

    // dread += dscores write. The half that is not `far` has only zeros to add for the other half.
    DEV void add_pairs() {
        Panel<SIDE> &between = shared.stages[0].own[0];
        fetch_shuffled(write_column);
        commit_copies();
        const Fragments<SHARE> share = pack(far_pairs.dscores);
        UNROLLED(step, 2) store_fragment(between, 2 * half + step, share[step]);
        UNROLLED(i, SIDE / 2)
            if (!reaches(i)) near_pairs.dscores[i] = 0;
        const Fragments<SIDE> near = pack(near_pairs.dscores);
        await_copies<0>();
        publish_panels();
        meet<2, THREADS>();
        const Fragments<SIDE> across = half == far ? load_fragments(between) : Fragments<SIDE>{};
        begin_batch(dread);
        start_product<DOWN>(dread, near, shared.read[half], true);
        start_product<DOWN>(dread, across, shared.read[1 - half], true);
        commit_batch();
        await_batches<0>(dread);
    }

    // Both undo the shuffle.
    DEV void store() const {
        const Fragments<STATES> packed = pack(dread);
        UNROLLED(h, 2) {
            const int row = half * SIDE + me.row(2 * h);
            if (row < chunk.length)
                store_shuffled(ssd.dbc.template at<bf16>(chunk.start + row, read_column), packed,
                               h);
        }
    }
    DEV void store_part() const {
        float *part =
            ssd.bc_parts + ((2 * cut_index + direction) * SSD_CHUNK + half * SIDE) * STATES;
        UNROLLED(h, 2)
            UNROLLED(j, STATES / 16) {
                const float *first = dread + 8 * j + 2 * h;
                floats4(part + me.row(2 * h) * STATES + j / 2 * 32 + 8 * me.q +
                        j % 2 * 4) = {first[0], first[1], first[4], first[5]};
            }
    }
};

template <int STATES>
__global__ void __launch_bounds__(ALL_THREADS, 1)
    bc_kernel(const __grid_constant__ Ssd ssd, Tasks tasks) {
    await_turn();
    if (HAS_BOX_ENGINE && warp_index() >= THREADS / WARP) {
        shrink_registers<40>();
        const Task<STATES> task(ssd, tasks);
        task.each_slice(true, false, [](int, const Stage<STATES> &) {});
    } else {
        grow_registers<232>();
        Worker<STATES> worker(ssd, tasks);
        worker.take_slices();
        worker.add_pairs();
        if (worker.cut_index < 0)
            worker.store();
        else
            worker.store_part();
    }
}

// A thread adds up four values of a cut task.
__global__ void __launch_bounds__(THREADS)
    parts_kernel(const __grid_constant__ Ssd ssd, Tasks tasks) {
    await_turn();
    const int floats = SSD_CHUNK * ssd.states, index = 4 * (blockIdx.x * THREADS + threadIdx.x);
    const int cut = index / (2 * floats), direction = index / floats % 2, place = index % floats;
    const Chunk chunk = ssd.chunks[(tasks.whole + cut) / ssd.groups];
    const int row = place / ssd.states, group = (tasks.whole + cut) % ssd.groups;
    if (row >= chunk.length) return;
    Floats4 total{};
#pragma unroll 4
    for (int part = 0; part < tasks.parts; part++) {
        const Floats4 term =
            floats4(ssd.bc_parts + (2 * (cut * tasks.parts + part) + direction) * floats + place);
        UNROLLED(c, 4) total[c] += term[c];
    }
    const int column = ((1 - direction) * ssd.groups + group) * ssd.states + place % ssd.states;
    *ssd.dbc.at<Pairs2>(chunk.start + row, column) = pack(total);
}

int wave_tasks(const Device &device) {
    return PM_MAX(device.multiprocessors / 2, 1);
}

// Into how many parts the tasks that are left over finish soonest.
int count_parts(int left_over, int wave, int group_slices) {
    constexpr int START_SLICES = 4; // what starting and ending a block costs
    const auto time = [&](int parts) {
        return pm_ceil_div(left_over * parts, wave) *
               (pm_ceil_div(group_slices, parts) + START_SLICES);
    };
    int best = 1;
    for (int parts = 2; parts <= group_slices && left_over * parts <= MOST_PART_WAVES * wave;
         parts++)
        if (time(parts) < time(best)) best = parts;
    return best;
}

template <int STATES> void run(Device &device, const Ssd &ssd) {
    const int count = ssd.chunk_count * ssd.groups, left_over = count % wave_tasks(device);
    Tasks tasks{count, count_parts(left_over, wave_tasks(device), ssd.slices / ssd.groups),
                MOST_STAGES};
    if (tasks.parts > 1) tasks.whole -= left_over;
    while (shared_bytes<STATES>(tasks.stages) > size_t(device.shared_bytes_limit)) tasks.stages--;
    const int cut = count - tasks.whole;
    launch(device, "SSD gradient of B and C", bc_kernel<STATES>,
           2 * (int64_t(tasks.whole) + cut * tasks.parts), THREADS + device.runs_90a * WARPGROUP,
           shared_bytes<STATES>(tasks.stages), ssd, tasks);
    launch(device, "SSD gradient of B and C", parts_kernel,
           cut * 2 * SSD_CHUNK * STATES / (4 * THREADS), THREADS, 0, ssd, tasks);
}

} // namespace

int64_t bc_part_floats(const Device &device, const pm_ssd_shape &shape) {
    return int64_t(MOST_PART_WAVES) * wave_tasks(device) * 2 * SSD_CHUNK * shape.states;
}

void find_bc_gradients(Device &device, const Ssd &ssd) {
    (ssd.states == PM_SSD_MORE_STATES ? run<PM_SSD_MORE_STATES> : run<PM_SSD_FEWER_STATES>)(device,
                                                                                            ssd);
}
