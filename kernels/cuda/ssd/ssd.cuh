// What the SSD's kernels share.
//
// A document is cut into chunks of 128 tokens from its own start, so no chunk holds two documents
// and nothing needs a mask. With, for each head and token of a chunk,
//   sum = log2 of the decay from the chunk's start through that token,
//   key = sum - log2(step),
// token s reaches token t >= s with the weight (C[t].B[s]) 2^(sum[t] - key[s]). No exponent that is
// used exceeds log2(step), so a decay can underflow but nothing overflows.
//
// The gradient of x is the same operator backward in time, with y's gradient for x, and B and C
// exchanged. So each kernel is written once for both directions:
//   steps.cu   sum and key; and at the end the gradients of dt and of the parameters
//   scores.cu  C[t].B[s], which all heads of a group share
//   walk.cu    y, or x's gradient; leaves the state, or its gradient, at every chunk's edge
//   pieces.cu  cuts long documents, so that their walks fill the GPU
//   bc.cu      the gradients of C and of B, a chunk at a time, from those states
//
// A head is taken in slices of up to 64 channels, which differ only in their data.
#pragma once

#include "kernels/cuda/primitives/warpgroup.cuh"
#include "kernels/cuda/runtime/device.cuh"

constexpr int SSD_CHUNK = 2 * SIDE;

enum Direction { FORWARD, BACKWARD };

// Sums over a slice's channels of what reaches a token, or leaves it, times its gradient.
struct alignas(8) Flow {
    float across; // the chunk's edge
    float within; // the chunk, itself included
};

// Likewise for a whole chunk.
struct alignas(8) ChunkSums {
    float states; // half of the terms of: entering state . gradient of the leaving state
    float skip;   // x . gradient of y
};

// The arrays of one direction.
struct Way {
    Rows in, out;          // x and y; or y's gradient and x's
    Rows write, read;      // B and C, or the other way round: into the state, and out of it
    Rows dread;            // the gradient of `read`
    float *from, *to;      // the carried states, in the order of this direction
    bf16 *edges;           // what enters each chunk: [token / 128, channels, states]; may be null
    Flow *flows;           // [slices, tokens]
    ChunkSums *chunk_sums; // [slices, chunks]
};

struct Ssd {
    int tokens, heads, head_size, states, groups;
    int head_slices, slices; // of a head, and in all
    const Chunk *chunks;
    int chunk_count;
    const float *a_log, *skip, *dt_bias;
    float least_step, most_step;
    Rows dt;
    Way ways[2];

    float *sums, *keys; // [heads, tokens]
    // [groups, tokens, 128]: a token's score with each of its chunk's, the later one giving C.
    bf16 *scores;

    // For the pieces of cut segments. A summary is first what its piece adds to a state of zeros,
    // and then what enters that piece.
    float *summaries; // [pieces, channels, states]
    float *elapsed;   // [pieces, heads]: log2 of the piece's decay

    float *bc_parts;        // see bc.cu
    float *parameter_parts; // [3, heads, chunks]

    DEV int channels() const {
        return heads * head_size;
    }
    DEV Rows scores_of(int group) const {
        return Rows(scores + int64_t(group) * tokens * SSD_CHUNK, SSD_CHUNK);
    }
    template <int STATES> DEV Rows edge(const Way &way, int token) const {
        return Rows(way.edges + int64_t(unsigned(token) / SSD_CHUNK) * (channels() * STATES),
                    STATES);
    }
};

struct Slice {
    int head, channel, width;

    DEV Slice(const Ssd &ssd, int index)
        : head(ssd.head_slices == 1 ? index : index / ssd.head_slices) {
        const int skipped = (index - head * ssd.head_slices) * SIDE;
        channel = head * ssd.head_size + skipped;
        width = min(ssd.head_size - skipped, SIDE);
    }
};

inline int count_slices(const pm_ssd_shape &shape) {
    return shape.heads * pm_ceil_div(shape.head_size, SIDE);
}

// THREADS threads move rows between memory and a panel. Thread 8r + u takes unit u of each box, in
// rows r, r + THREADS / 8 and so on. Calls move(unit of the panel, unit in memory, whether it is
// among the first `rows` rows and `columns` columns).
template <int THREADS, class Panel, class Move>
DEV void each_unit(Panel &panel, Rows matrix, int first, int rows, int column, int columns,
                   Move move) {
    constexpr int APART = THREADS / 8;
    const unsigned row = threadIdx.x % THREADS / 8, unit = threadIdx.x % 8;
    const int rows_left = 8 * int(unit) < columns ? rows - int(row) : 0;
    Pairs4 *in_memory = matrix.at<Pairs4>(first + row, column + 8 * unit);
    UNROLLED(i, Panel::ROW_COUNT / APART)
        UNROLLED(box, Panel::BOXES)
            move(panel.boxes[box][row + i * APART][unit ^ row % 8],
                 matrix.below(in_memory, i * APART) + 8 * box, i * APART < rows_left);
}

// Starts to copy the rows from `first` on, with zeros past `rows` and `columns`.
template <int THREADS, class Panel>
DEV void fetch_rows(Panel &to, Rows from, int first, int rows, int column, int columns = SIDE) {
    each_unit<THREADS>(
        to, from, first, rows, column, columns,
        [](Pairs4 &unit, Pairs4 *source, bool inside) { copy_async<16>(&unit, source, inside); });
}

void find_steps(Device &device, const Ssd &ssd);
void find_scores(Device &device, const Ssd &ssd);
void walk_pieces(Device &device, const Ssd &ssd, Direction direction);
// Fills `summaries` and `elapsed` for the pieces that hand a state on; with `whole`, for all.
void summarize_pieces(Device &device, const Ssd &ssd, Direction direction, const Piece *pieces,
                      int count, bool whole);
// Finds what enters each cut piece. With `whole` the batch is one segment, and what leaves it is
// written, with `decay` unless that is null.
void join_pieces(Device &device, const Ssd &ssd, Direction direction, bool whole, float *decay);
int64_t most_ssd_cuts(const Device &device, const pm_limits &limits);
void find_bc_gradients(Device &device, const Ssd &ssd);
int64_t bc_part_floats(const Device &device, const pm_ssd_shape &shape);
void find_step_gradients(Device &device, const Ssd &ssd, const pm_ssd_gradients &gradients);
