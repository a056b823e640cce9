// Products of 64 rows by a warpgroup, which is four warps with 16 rows each. On sm_90a they run
// beside the threads; elsewhere the same calls are done at once, with ldmatrix and mma.
//
//   begin_batch(sums); start_product(sums, ...); commit_batch(); ...; await_batches<0>(sums);
//
// From a batch's beginning until it is awaited, nothing else may touch its sums or its fragments.
#pragma once

#include "kernels/cuda/primitives/shared_rows.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/primitives/hopper.cuh"
#endif

constexpr int SIDE = 64, WARPGROUP = 4 * WARP;

template <int COLUMNS> using Panel = SharedRows<COLUMNS / 8, SIDE>;

// A thread's share of [64, COLUMNS] in fp32: see Seat. Packed two by two, they are Fragments.
template <int COLUMNS> using Sums = float[COLUMNS / 2];
template <int DEPTH> using Fragments = Array<Pairs4, DEPTH / 16>;

// A thread's place in its warpgroup.
struct Seat {
    int thread, lane, warp, g, q;

    DEV Seat()
        : thread(threadIdx.x % WARPGROUP), lane(thread % WARP), warp(thread / WARP), g(lane / 4),
          q(lane % 4) {}
    // Where element i of its sums lies. Only half(i) decides the row.
    DEV static int half(int i) {
        return i / 2 % 2;
    }
    DEV int row(int i) const {
        return 16 * warp + g + 8 * half(i);
    }
    DEV int column(int i) const {
        return i / 4 * 8 + 2 * q + i % 2;
    }
};

// Through a shuffle, so that the compiler knows that the whole warp has the same.
DEV int warp_index() {
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
}

template <int COUNT> DEV Fragments<2 * COUNT> pack(const float (&sums)[COUNT]) {
    Fragments<2 * COUNT> packed;
    UNROLLED(i, COUNT / 2) packed[i / 4][i % 4] = pack(sums[2 * i], sums[2 * i + 1]);
    return packed;
}

template <int UNITS> DEV Fragments<8 * UNITS> load_fragments(const SharedRows<UNITS, SIDE> &from) {
    const Seat me;
    Fragments<8 * UNITS> loaded;
    UNROLLED(step, UNITS / 2)
        loaded[step] =
            load_matrices(from.unit(16 * me.warp + me.lane % 16, 2 * step + me.lane / 16));
    return loaded;
}

// Here a warp's rows are the panel's columns.
DEV Fragments<SIDE> load_turned(const Panel<SIDE> &from) {
    const Seat me;
    Fragments<SIDE> loaded;
    UNROLLED(step, 4)
        loaded[step] = load_transposed(
            from.unit(16 * step + me.lane / 16 * 8 + me.lane % 8, 2 * me.warp + me.lane / 8 % 2));
    return loaded;
}

// Stores one step of a thread's fragments, as the panel's columns from 16 `step` on.
DEV void store_fragment(Panel<SIDE> &to, int step, const Pairs4 &values) {
    const Seat me;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    store_matrices(shared_address(&to.unit(16 * me.warp + me.lane % 16, 2 * step + me.lane / 16)),
                   values.items);
#else
    UNROLLED(i, 4) to.unit(me.row(2 * i), 2 * step + i / 2)[me.q] = values[i];
#endif
}

DEV void store_turned(Panel<SIDE> &to, const Fragments<SIDE> &values) {
    const Seat me;
    UNROLLED(step, 4) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        store_transposed(shared_address(&to.unit(16 * step + me.lane / 16 * 8 + me.lane % 8,
                                                 2 * me.warp + me.lane / 8 % 2)),
                         values[step].items);
#else
        UNROLLED(i, 8) {
            Pairs4 &unit = to.unit(16 * step + me.column(i), 2 * me.warp + Seat::half(i));
            reinterpret_cast<bf16 *>(&unit)[me.g] = values[step][i / 2] >> 16 * (i % 2);
        }
#endif
    }
}

// How a product's second operand lies in its panel: k runs along the rows, or from row to row.
enum Lie { ALONG, DOWN };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Between a thread's writes to shared memory and the barrier after which a product reads them.
DEV void publish_panels() {
    publish_shared();
}

// A whole warpgroup gives up registers, or takes those that another has given up.
template <int COUNT> DEV void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEV void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEV void begin_batch(float (&sums)[COUNT]) {
    pin(sums);
    begin_products();
}

DEV void commit_batch() {
    commit_products();
}

// Waits for all but the PENDING latest batches, and names the sums that are read next.
template <int PENDING, class... Finished> DEV void await_batches(Finished &...sums) {
    await_products<PENDING>();
    (pin(sums), ...);
}

template <Lie LIE, int UNITS>
DEV uint64_t describe_step(const SharedRows<UNITS, SIDE> &panel, int step, int first_row) {
    const int units = LIE == DOWN ? 16 * 8 * step : step / 4 * 8 * SIDE + step % 4 * 2;
    return describe_boxes(shared_address(&panel.boxes[0][first_row])) + units;
}

// sums = a b, or sums += a b. An operand that lies ALONG may give just the rows from `first_row`.
template <Lie LIE, int COUNT, int STEPS, int UNITS>
DEV void start_product(float (&sums)[COUNT], const Array<Pairs4, STEPS> &a,
                       const SharedRows<UNITS, SIDE> &b, bool add, int first_row = 0) {
    UNROLLED(step, STEPS)
        multiply<2 * COUNT, LIE == DOWN>(sums, a[step], describe_step<LIE>(b, step, first_row),
                                         add || step > 0);
}

// sums = a b', where both lie ALONG.
template <int COUNT, int UNITS>
DEV void start_product(float (&sums)[COUNT], const SharedRows<UNITS, SIDE> &a,
                       const SharedRows<UNITS, SIDE> &b, int first_row = 0) {
    UNROLLED(step, UNITS / 2)
        multiply<2 * COUNT, false, false>(sums, describe_step<ALONG>(a, step, 0),
                                          describe_step<ALONG>(b, step, first_row), step > 0);
}

#else

DEV void publish_panels() {}
template <int COUNT> DEV void shrink_registers() {}
template <int COUNT> DEV void grow_registers() {}
template <int COUNT> DEV void begin_batch(float (&)[COUNT]) {}
DEV void commit_batch() {}
template <int PENDING, class... Finished> DEV void await_batches(Finished &...) {}

template <Lie LIE, int COUNT, int STEPS, int UNITS>
DEV void start_product(float (&sums)[COUNT], const Array<Pairs4, STEPS> &a,
                       const SharedRows<UNITS, SIDE> &b, bool add, int first_row = 0) {
    const int lane = threadIdx.x % WARP;
    if (!add)
        UNROLLED(i, COUNT) sums[i] = 0;
    UNROLLED(step, STEPS)
        UNROLLED(j, COUNT / 8) {
            const Pairs4 two =
                LIE == DOWN ? load_transposed(b.unit(16 * step + lane % 16, 2 * j + lane / 16))
                            : load_matrices(b.unit(first_row + 16 * j + lane / 16 * 8 + lane % 8,
                                                   2 * step + lane / 8 % 2));
            UNROLLED(i, 2) {
                float *first = sums + 8 * j + 4 * i;
                Floats4 block = {first[0], first[1], first[2], first[3]};
                mma(block, a[step], two[2 * i], two[2 * i + 1]);
                UNROLLED(e, 4) first[e] = block[e];
            }
        }
}

template <int COUNT, int UNITS>
DEV void start_product(float (&sums)[COUNT], const SharedRows<UNITS, SIDE> &a,
                       const SharedRows<UNITS, SIDE> &b, int first_row = 0) {
    start_product<ALONG>(sums, load_fragments(a), b, false, first_row);
}

#endif
