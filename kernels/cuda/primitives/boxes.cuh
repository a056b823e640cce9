// Moves boxes of 64 x 64 bf16 between a matrix and shared memory, a box by one warp. On sm_90a the
// tensor copy engine does it; elsewhere the same calls use cp.async and plain stores.
//
// A fetched box may be read after await_copies, the block's barrier, and Arrival::await.
#pragma once

#include "kernels/cuda/primitives/warpgroup.cuh"

using Box = Pairs4[SIDE][8]; // as in SharedRows

// A matrix whose columns come in spans, such as heads, which no box crosses.
struct Matrix {
    TensorMap map;
    Rows rows;
    int span_columns;
};

// The part of a matrix that a box stands for. The box's other rows and columns are fetched as
// zeros, and not stored.
struct Window {
    int first_row, rows; // the second is taken as 0 to 64
    int span, column;    // the second within the span
};

// The engine knows only a tensor's own edges. So, as in Triton's ragged tensors, it is given the
// rows twice at the same pitch: FAR inner ones, and the outer ones. A box that starts n before the
// inner edge has n rows. FAR steps in one more dimension take the FAR rows back, modulo 2^64;
// moving the tensor's start back instead faults where that address is not mapped.
constexpr uint64_t FAR = 1 << 30;

// Takes a matrix that has its `rows`.
inline bool describe_matrix(Matrix &matrix, int64_t row_count, int spans, int span_columns) {
    matrix.span_columns = span_columns;
    const uint64_t pitch = matrix.rows.pitch_bytes, whole_turn = UINT64_MAX / FAR + 1;
    const uint64_t sizes[] = {uint64_t(span_columns), uint64_t(spans), FAR, uint64_t(row_count) + 1,
                              FAR + 1};
    const uint64_t strides[] = {span_columns * sizeof(bf16), pitch, pitch, whole_turn - pitch};
    const uint32_t box[] = {SIDE, 1, SIDE, 1, 1};
    return describe_tensor(matrix.map, matrix.rows.data, sizeof(bf16), 5, sizes, strides, box);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr bool HAS_BOX_ENGINE = true;

// In shared memory: counts the boxes of one stage, time after time.
struct Arrival {
    uint64_t barrier;

    // By one thread, before a barrier of the block.
    DEV void start(int boxes) {
        start_barrier(shared_address(&barrier), boxes);
    }
    DEV void await(int time) const {
        await_phase(shared_address(&barrier), time % 2);
    }
};

DEV Array<int, 5> place_of(Window window) {
    const int rows = min(max(window.rows, 0), SIDE);
    return {window.column, window.span, int(FAR) - rows, window.first_row + rows, int(FAR)};
}

DEV void fetch_box(Box &to, const Matrix &from, Window window, Arrival &arrival) {
    if (!is_elected()) return;
    arrive_expecting(shared_address(&arrival), sizeof to);
    load_box(shared_address(&to), from.map, place_of(window), shared_address(&arrival));
}

// After publish_panels and a barrier.
DEV void send_box(const Matrix &to, Window window, const Box &from) {
    if (threadIdx.x % WARP == 0) store_box(to.map, place_of(window), shared_address(&from));
}

// Until the warp's boxes may be written again, or its block may end.
DEV void await_sent_boxes() {
    if (threadIdx.x % WARP == 0) await_store_reads<0>();
}

#else

constexpr bool HAS_BOX_ENGINE = false;

struct Arrival {
    uint64_t unused;

    DEV void start(int) {}
    DEV void await(int) const {}
};

// Calls move(row of the box, unit there, unit in memory, whether it is inside the window).
template <class Move> DEV void each_unit(const Matrix &matrix, Window window, Move move) {
    const int first_row = threadIdx.x % WARP / 8, unit = threadIdx.x % 8;
    const int column = window.column + 8 * unit;
    const int rows = column < matrix.span_columns ? window.rows : 0;
    Pairs4 *first = matrix.rows.at<Pairs4>(window.first_row + first_row,
                                           window.span * matrix.span_columns + column);
    UNROLLED(i, SIDE / 4) {
        const int row = first_row + 4 * i;
        move(row, unit ^ row % 8, matrix.rows.below(first, 4 * i), row < rows);
    }
}

DEV void fetch_box(Box &to, const Matrix &from, Window window, Arrival &) {
    each_unit(from, window, [&](int row, int unit, const Pairs4 *source, bool inside) {
        copy_async<16>(&to[row][unit], source, inside);
    });
}

DEV void send_box(const Matrix &to, Window window, const Box &from) {
    each_unit(to, window, [&](int row, int unit, Pairs4 *target, bool inside) {
        store_if(inside, target, from[row][unit]);
    });
}

DEV void await_sent_boxes() {}

#endif
