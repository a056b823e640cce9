// Maths:  the gradient of what a direction reads the state with: C forward, B backward. With `own`
//         for the gradient of that direction's `out`, and `other` for its `in`, it is
//         sum over heads of (own scaled) state, plus (sum over heads of (own other') decay) write.
// Shapes: as in walk.cu; the states are those that the two walks left.
// Split:  a block takes one chunk and direction through all slices of a group, so the sums stay in
//         registers. A warpgroup has 64 tokens, and half of the pairs that span the two halves.
// Bytes:  for each token and channel, reads 4, and 4 of states at 128 states. The two directions
//         run side by side, so that one finds x and y's gradient in L2.
// Floor:  memory bandwidth.
//
// On the way it finds the flows from which steps.cu takes dt's gradient.
#include "kernels/cuda/ssd/ssd.cuh"

namespace {

constexpr int THREADS = 2 * WARPGROUP, MOST_STAGES = 3;
constexpr int SHARE = SIDE / 2; // a warpgroup's columns of the pairs across the halves

// Pairs in the wrong order are dropped later. Until then this keeps them finite.
constexpr float MOST_EXPONENT = 40;

// A task is one chunk of one group. The last tasks would leave multiprocessors idle, so they are
// cut into parts by slices. Those leave fp32 sums, [cut task, part, direction, 128, states].
struct Tasks {
    int whole, parts, stages;
};
constexpr int MOST_PART_WAVES = 4;

// Past the chunk's end, the last token's exponents are repeated.
template <int STATES> struct Stage {
    Panel<SIDE> own[2], other[2];
    Panel<STATES> state;
    SharedRows<STATES / 8, SHARE> opposite;    // half of the other direction's state
    float rows[SSD_CHUNK], columns[SSD_CHUNK]; // sums and keys forward; keys and sums backward
};

// What a slice gives for each token, as lane q of a quad gathers it.
enum Found { ACROSS, WITHIN_HALF, BETWEEN_HALVES, OF_CHUNK, FOUND_COUNT };

template <int STATES> struct Shared {
    Panel<STATES> read[2]; // and at the end `write`
    float found[2][FOUND_COUNT][SSD_CHUNK + 8];
    Stage<STATES> stages[MOST_STAGES]; // as many as there is room for
};

template <int STATES> constexpr size_t shared_bytes(int stages) {
    return sizeof(Shared<STATES>) - (MOST_STAGES - stages) * sizeof(Stage<STATES>);
}
static_assert(shared_bytes<PM_SSD_MORE_STATES>(1) <= LEAST_SHARED_BYTES);

// Some of a chunk's pairs of tokens.
template <int COLUMNS> struct Pairs {
    Fragments<COLUMNS> scores;
    Sums<COLUMNS> dscores = {};

    // Adds one slice's `products`, own . other, and returns each row's flow.
    template <bool CAPPED>
    DEV Floats2 add(const Sums<COLUMNS> &products, const float *rows, const float *columns,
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
        return flows;
    }
};

template <int STATES> struct Worker {
    const Ssd &ssd;
    const Tasks tasks;
    Shared<STATES> &shared = *dynamic_shared<Shared<STATES>>();
    const Seat me;
    const int half = warpgroup_index(), direction = blockIdx.x % 2;
    const int far = 1 - direction; // the half that the other half reaches
    const float sign = direction == FORWARD ? 1 : -1;
    const Way &way = ssd.ways[direction], &opposite = ssd.ways[1 - direction];
    int cut_index, chunk_index, group, first_slice, end_slice;
    Chunk chunk;

    Sums<STATES> dread = {};
    Pairs<SIDE> near_pairs;
    Pairs<SHARE> far_pairs;

    DEV Worker(const Ssd &all, Tasks all_tasks) : ssd(all), tasks(all_tasks) {
        cut_index = int(blockIdx.x / 2) - tasks.whole;
        const int parts = cut_index < 0 ? 1 : tasks.parts, part = max(cut_index, 0) % parts;
        const int task = cut_index < 0 ? blockIdx.x / 2 : tasks.whole + cut_index / parts;
        const int group_slices = ssd.slices / ssd.groups;
        chunk_index = task / ssd.groups;
        group = task % ssd.groups;
        first_slice = group * group_slices + group_slices * part / parts;
        end_slice = group * group_slices + group_slices * (part + 1) / parts;
        chunk = ssd.chunks[chunk_index];
    }

    DEV void fetch_half(Panel<STATES> &to, Rows from) const {
        fetch_rows<WARPGROUP>(to, from, chunk.start + half * SIDE, chunk.length - half * SIDE,
                              group * STATES);
    }
    DEV void fetch(int index, Stage<STATES> &to) const {
        if (index < end_slice) {
            const Slice slice(ssd, index);
            const int first = chunk.start + half * SIDE, rows = chunk.length - half * SIDE;
            const bool has_state = direction == FORWARD ? chunk.has_state[0] : chunk.has_state[1];
            const bool has_both = chunk.has_state[0] && chunk.has_state[1];
            fetch_rows<WARPGROUP>(to.own[half], opposite.in, first, rows, slice.channel,
                                  slice.width);
            fetch_rows<WARPGROUP>(to.other[half], way.in, first, rows, slice.channel, slice.width);
            fetch_rows<THREADS>(to.state, ssd.template edge<STATES>(way, chunk.start),
                                slice.channel, has_state ? slice.width : 0, 0);
            fetch_rows<THREADS>(to.opposite, ssd.template edge<STATES>(opposite, chunk.start),
                                slice.channel + direction * SHARE,
                                has_both ? slice.width - direction * SHARE : 0, 0);
            copy_async<4>((half ? to.columns : to.rows) + me.thread,
                          (half == direction ? ssd.sums : ssd.keys) +
                              int64_t(slice.head) * ssd.tokens + chunk.start +
                              min(me.thread, chunk.length - 1),
                          true);
        }
        commit_copies();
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

    // The thread's terms of state . opposite.
    DEV float overlap(const Stage<STATES> &stage) const {
        const int row = threadIdx.x / 8, unit = threadIdx.x % 8;
        Pairs4 products{};
        UNROLLED(box, STATES / SIDE) {
            const Pairs4 a = stage.state.unit(direction * SHARE + row, 8 * box + unit);
            const Pairs4 b = stage.opposite.unit(row, 8 * box + unit);
            UNROLLED(i, 4) products[i] = fma2(a[i], b[i], products[i]);
        }
        float total = 0;
        UNROLLED(i, 8) total += unpack(products[i / 2], i % 2);
        return total;
    }
    // The thread's terms of the trace.
    DEV float diagonal(const Sums<SIDE> &products) const {
        float total = 0;
        UNROLLED(warp, 4)
            UNROLLED(e, 2)
                total = fmaf(me.warp == warp && 2 * me.q + e == me.g,
                             products[8 * warp + e] + products[8 * warp + 6 + e], total);
        return total;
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

    // Sends what the slice before left in shared memory.
    DEV void send_found(int slice) const {
        const auto &found = shared.found[slice % 2];
        const int token = me.thread;
        if (half == 0 && token < chunk.length) {
            const float *between = found[BETWEEN_HALVES] + token % SIDE;
            way.flows[int64_t(slice) * ssd.tokens + chunk.start + token] = {
                found[ACROSS][token],
                found[WITHIN_HALF][token] + (token / SIDE == far ? between[0] + between[SIDE] : 0)};
        }
        if (half == 1 && me.warp == 0) { // rows g hold the states' terms, and rows g + 8 the skip's
            const Floats4 four = floats4(found[OF_CHUNK] + 4 * me.lane);
            float total = (four[0] + four[1]) + (four[2] + four[3]);
            UNROLLED(i, 5)
                if (i != 1) total += __shfl_xor_sync(ALL_LANES, total, 1 << i);
            ChunkSums &sums = way.chunk_sums[int64_t(slice) * ssd.chunk_count + chunk_index];
            if (me.lane == 0) sums.states = total;
            if (me.lane == 2) sums.skip = total;
        }
    }

    // `meanwhile` is done while the first products run.
    template <class Meanwhile>
    DEV void take_slice(int slice, const Stage<STATES> &stage, Meanwhile meanwhile) {
        Sums<SIDE> from_state, near;
        Sums<SHARE> between;
        Floats2 found[FOUND_COUNT] = {};
        begin_batch(from_state);
        start_product(from_state, shared.read[half], stage.state);
        start_product(between, stage.own[far], stage.other[1 - far], half * SHARE);
        commit_batch();
        meanwhile();
        found[OF_CHUNK][0] = overlap(stage);
        const Fragments<SIDE> scaled = load_scaled(stage);
        await_batches<0>(from_state, between);
        UNROLLED(i, SIDE / 2)
            found[ACROSS][Seat::half(i)] += from_state[i] * unpack(scaled[i / 8][i / 2 % 4], i % 2);

        begin_batch(dread);
        start_product(near, stage.own[half], stage.other[half]);
        commit_batch();
        start_product<DOWN>(dread, scaled, stage.state, true);
        commit_batch();
        found[BETWEEN_HALVES] =
            far_pairs.template add<false>(between, stage.rows + far * SIDE,
                                          stage.columns + (1 - far) * SIDE + half * SHARE, sign);
        await_batches<1>(near);
        found[WITHIN_HALF] = near_pairs.template add<true>(near, stage.rows + half * SIDE,
                                                           stage.columns + half * SIDE, sign);
        found[OF_CHUNK][1] = diagonal(near);
        UNROLLED(h, 2)
            shared.found[slice % 2][me.q][half * SIDE + me.row(2 * h)] =
                fold(fold(found[0][h], found[1][h], 1), fold(found[2][h], found[3][h], 1), 2);
        await_batches<0>(dread);
    }

    DEV void take_slices() {
        fetch_half(shared.read[half], way.read);
        for (int i = 0; i < tasks.stages - 1; i++) fetch(first_slice + i, shared.stages[i]);
        load_all_scores();
#pragma unroll 1
        for (int slice = first_slice, stage = 0, spare = tasks.stages - 1; slice < end_slice;
             slice++) {
            if (tasks.stages == 1) {
                __syncthreads();
                fetch(slice, shared.stages[0]);
            }
            if (tasks.stages == MOST_STAGES)
                await_copies<MOST_STAGES - 2>();
            else
                await_copies<0>();
            publish_panels();
            __syncthreads();
            take_slice(slice, shared.stages[stage], [&] {
                if (tasks.stages > 1) fetch(slice + tasks.stages - 1, shared.stages[spare]);
                if (slice > first_slice) send_found(slice - 1);
            });
            spare = stage;
            stage = stage == tasks.stages - 1 ? 0 : stage + 1;
        }
        __syncthreads();
        send_found(end_slice - 1);
    }

    // dread += dscores write. The half that is not `far` has only zeros to add for the other half.
    DEV void add_pairs() {
        Panel<SIDE> &between = shared.stages[0].own[0];
        fetch_half(shared.read[half], way.write);
        commit_copies();
        const Fragments<SHARE> share = pack(far_pairs.dscores);
        UNROLLED(step, 2) store_fragment(between, 2 * half + step, share[step]);
        UNROLLED(i, SIDE / 2)
            if (!reaches(i)) near_pairs.dscores[i] = 0;
        const Fragments<SIDE> near = pack(near_pairs.dscores);
        await_copies<0>();
        publish_panels();
        __syncthreads();
        const Fragments<SIDE> across = half == far ? load_fragments(between) : Fragments<SIDE>{};
        begin_batch(dread);
        start_product<DOWN>(dread, near, shared.read[half], true);
        start_product<DOWN>(dread, across, shared.read[1 - half], true);
        commit_batch();
        await_batches<0>(dread);
    }

    DEV void store() const {
        const Fragments<STATES> packed = pack(dread);
        UNROLLED(i, STATES / 4) {
            const int row = half * SIDE + me.row(2 * i);
            Pair *first =
                way.dread.template at<Pair>(chunk.start + row, group * STATES + me.column(0));
            store_if(row < chunk.length, first + i / 2 * 4, packed[i / 4][i % 4]);
        }
    }
    DEV void store_part() const {
        float *part =
            ssd.bc_parts + ((2 * cut_index + direction) * SSD_CHUNK + half * SIDE) * STATES;
        UNROLLED(i, STATES / 4)
            *reinterpret_cast<Floats2 *>(part + me.row(2 * i) * STATES +
                                         me.column(2 * i)) = {dread[2 * i], dread[2 * i + 1]};
    }
};

template <int STATES>
__global__ void __launch_bounds__(THREADS, 1)
    bc_kernel(const __grid_constant__ Ssd ssd, Tasks tasks) {
    await_turn();
    Worker<STATES> worker(ssd, tasks);
    worker.take_slices();
    worker.add_pairs();
    if (worker.cut_index < 0)
        worker.store();
    else
        worker.store_part();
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
    *ssd.ways[direction].dread.at<Pairs2>(chunk.start + row,
                                          group * ssd.states + place % ssd.states) = pack(total);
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
           2 * (int64_t(tasks.whole) + cut * tasks.parts), THREADS,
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
