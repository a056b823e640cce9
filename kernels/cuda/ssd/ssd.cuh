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

#include "kernels/cuda/primitives/boxes.cuh"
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

// The arrays of one direction. It writes into the state with B and reads it with C, or the reverse.
struct Way {
    Matrix in, out; // x and y; or y's gradient and x's
    // The state that enters each chunk, [token / 128 x channels, states], shuffled. It has no data
    // if no backward pass follows.
    Matrix edges;
    float *from, *to;      // the carried states, in the order of this direction
    Flow *flows;           // [slices, tokens]
    ChunkSums *chunk_sums; // [slices, chunks]
};

struct Slice {
    int head, column; // the second within the head
    int channel, width;
};

struct Ssd {
    int tokens, heads, head_size, states, groups;
    int head_slices, slices; // of a head, and in all
    const Chunk *chunks;
    int chunk_count;
    const float *a_log, *skip, *dt_bias;
    float least_step, most_step;
    Rows dt, dbc;
    Way ways[2];
    Matrix bc; // a span for each group's B, and then for each group's C

    float *sums, *keys; // [heads, tokens]
    // [groups, tokens, 128]: a token's score with each of its chunk's, the later one giving C.
    Matrix scores;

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
        return Rows(scores.rows.at<bf16>(group * tokens, 0), SSD_CHUNK);
    }
    DEV Slice slice(int index) const {
        const int head = head_slices == 1 ? index : index / head_slices;
        const int column = (index - head * head_slices) * SIDE;
        return {head, column, head * head_size + column, min(head_size - column, SIDE)};
    }
    DEV int edge_row(unsigned chunk_start, const Slice &of) const {
        return chunk_start / SSD_CHUNK * channels() + of.channel;
    }
};

inline int count_slices(const pm_ssd_shape &shape) {
    return shape.heads * pm_ceil_div(shape.head_size, SIDE);
}

// A thread holds pairs q, 4 + q, 8 + q and 12 + q of every 16 in a row. Storing them side by side
// takes a quarter of the instructions, and shuffles the row: pair 4a + b trades with 4b + a. Sums
// over the states do not mind if both sides are shuffled, and a second shuffle undoes the first.
template <int STEPS>
DEV void store_shuffled(bf16 *row, const Array<Pairs4, STEPS> &values, int half) {
    UNROLLED(i, STEPS / 2)
        store_if(true, row + 32 * i + 8 * (threadIdx.x % 4),
                 Pairs4{values[2 * i][half], values[2 * i][2 + half], values[2 * i + 1][half],
                        values[2 * i + 1][2 + half]});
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
