// The work of one block of bc.cu, and the chores that keep it supplied.
#pragma once

#include "kernels/cuda/ssd/ssd.cuh"

constexpr int THREADS = 2 * WARPGROUP; // without those that only do the chores
constexpr int ALL_THREADS = THREADS + HAS_BOX_ENGINE * WARPGROUP;
constexpr int MOST_STAGES = 3;
constexpr int SHARE = SIDE / 2; // a warpgroup's columns of the pairs across the halves

// A task is one chunk of one group. The last tasks would leave multiprocessors idle, so they are
// cut into parts by slices. Those leave fp32 sums, [cut task, part, direction, 128, states].
struct Tasks {
    int whole, parts, stages;
};

template <int STATES> struct Stage {
    Panel<SIDE> own[2], other[2];
    Panel<STATES> state;
    Panel<SIDE> opposite; // the direction's own box of the other direction's state, if it has one
    // Sums and keys forward, and the reverse backward. Past the end, the last token's are repeated.
    float rows[SSD_CHUNK], columns[SSD_CHUNK];
};

// What a slice gives: flows for each token, and then 128 terms of each of the ChunkSums.
enum Found { ACROSS, WITHIN_HALF, BETWEEN_HALVES, SKIP, OVERLAP, FOUND_COUNT };

template <int STATES> struct Shared {
    Panel<STATES> read[2]; // shuffled, as the states are; at the end `write`
    float found[2][FOUND_COUNT][SSD_CHUNK + 8];
    Arrival arrivals[MOST_STAGES];
    Stage<STATES> stages[MOST_STAGES]; // as many as there is room for
};

template <int STATES> constexpr size_t shared_bytes(int stages) {
    return sizeof(Shared<STATES>) - (MOST_STAGES - stages) * sizeof(Stage<STATES>);
}
static_assert(shared_bytes<PM_SSD_MORE_STATES>(1) <= LEAST_SHARED_BYTES);

DEV void meet_all() {
    meet<1, ALL_THREADS>();
}

template <int STATES> struct Task {
    static constexpr int BOXES = STATES / SIDE;

    const Ssd &ssd;
    Shared<STATES> &shared = *dynamic_shared<Shared<STATES>>();
    const int stages, direction = blockIdx.x % 2;
    const int warp = warp_index() % 4;
    const int far = 1 - direction; // the half that the other half reaches
    int cut_index, chunk_index, group, first_slice, end_slice;
    Chunk chunk;

    DEV Task(const Ssd &all, Tasks tasks) : ssd(all), stages(tasks.stages) {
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

    DEV bool has_state() const {
        return direction == FORWARD ? chunk.has_state[0] : chunk.has_state[1];
    }
    DEV bool has_overlap() const {
        return chunk.has_state[0] && chunk.has_state[1] && direction < BOXES;
    }

    // Every thread of the block calls this, and one warpgroup does the `chores`. Calls take(slice,
    // stage) for each slice once its data have come, and ends with a barrier. A warpgroup that
    // `leads` meets the others in the middle of `take`, so it runs half a slice ahead of them.
    template <class Take> DEV void each_slice(bool chores, bool leads, Take take) const {
        if (threadIdx.x < MOST_STAGES) shared.arrivals[threadIdx.x].start(5 + BOXES);
        meet_all();
#pragma unroll 1
        for (int i = 0; chores && i < stages - 1; i++) fetch(first_slice + i, i);
        if (chores) await_copies<0>();
        meet_all();
        int stage = 0, spare = stages - 1, time = 0;
#pragma unroll 1
        for (int slice = first_slice; slice < end_slice; slice++) {
            if (!HAS_BOX_ENGINE && stages == 1) {
                meet_all();
                if (chores) fetch(slice, 0);
            }
            if (chores) await_copies<0>();
            if (!leads) meet_all();
            if (chores && stages > 1) fetch(slice + stages - 1, spare);
            if (chores && slice > first_slice) send(slice - 1);
            shared.arrivals[stage].await(time);
            if (chores) find_overlap(slice, shared.stages[stage]);
            take(slice, shared.stages[stage]);
            spare = stage;
            if (++stage == stages) stage = 0, time++;
        }
        meet_all();
        if (chores) send(end_slice - 1);
    }

    // Each warp brings a box of tokens, and all but one a box of states.
    DEV void fetch_boxes(const Slice &slice, Stage<STATES> &to, Arrival &arrival) const {
        const int half = warp % 2;
        fetch_box((warp < 2 ? to.other : to.own)[half].boxes[0], ssd.ways[direction ^ warp / 2].in,
                  {chunk.start + half * SIDE, chunk.length - half * SIDE, slice.head, slice.column},
                  arrival);
        const bool own = warp < BOXES;
        const int box = (own ? warp : direction) % BOXES;
        if (warp <= BOXES)
            fetch_box(own ? to.state.boxes[box] : to.opposite.boxes[0],
                      ssd.ways[direction ^ !own].edges,
                      {ssd.edge_row(chunk.start, slice),
                       (own ? has_state() : has_overlap()) ? slice.width : 0, 0, box * SIDE},
                      arrival);
    }
    DEV void fetch(int index, int stage) const {
        if (index < end_slice) {
            const Slice slice = ssd.slice(index);
            Stage<STATES> &to = shared.stages[stage];
            fetch_boxes(slice, to, shared.arrivals[stage]);
            const int token = threadIdx.x % WARPGROUP;
            const int64_t at =
                int64_t(slice.head) * ssd.tokens + chunk.start + min(token, chunk.length - 1);
            copy_async<4>((direction == FORWARD ? to.rows : to.columns) + token, ssd.sums + at,
                          true);
            copy_async<4>((direction == FORWARD ? to.columns : to.rows) + token, ssd.keys + at,
                          true);
        }
        commit_copies();
    }

    DEV void find_overlap(int slice, const Stage<STATES> &stage) const {
        const int thread = threadIdx.x % WARPGROUP;
        const Pairs4 *own = stage.state.boxes[direction % BOXES][0],
                     *other = stage.opposite.boxes[0][0];
        float overlap = 0;
#pragma unroll 2
        for (int k = 0; k < (has_overlap() ? 8 * SIDE / WARPGROUP : 0); k++) {
            const Pairs4 a = own[k * WARPGROUP + thread], b = other[k * WARPGROUP + thread];
            UNROLLED(i, 2) {
                const Pair two = fma2(a[i], b[i], mul2(a[2 + i], b[2 + i]));
                overlap += unpack(two, 0) + unpack(two, 1);
            }
        }
        shared.found[slice & 1][OVERLAP][thread] = overlap;
    }
    DEV void send(int slice) const {
        const Way &way = ssd.ways[direction];
        const auto &found = shared.found[slice & 1];
        const int token = threadIdx.x % WARPGROUP;
        const float *between = found[BETWEEN_HALVES] + token % SIDE;
        if (token < chunk.length)
            way.flows[int64_t(slice) * ssd.tokens + chunk.start + token] = {
                found[ACROSS][token],
                found[WITHIN_HALF][token] + (token / SIDE == far ? between[0] + between[SIDE] : 0)};
        if (warp < 2) return;
        const Floats4 four = floats4(found[warp == 2 ? SKIP : OVERLAP] + token % WARP * 4);
        const float total = across_warp((four[0] + four[1]) + (four[2] + four[3]), Add());
        ChunkSums &sums = way.chunk_sums[int64_t(slice) * ssd.chunk_count + chunk_index];
        if (token % WARP == 0) (warp == 2 ? sums.skip : sums.states) = total;
    }
};
