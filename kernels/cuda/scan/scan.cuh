// What the scan's kernels share: their arguments, and how threads are laid over the work.
//
// A block walks one piece of a segment for a tile of 64 channels, a chunk of 8 tokens at a time.
// Lane 4g + q of a warp holds 2 channels x 4 states. Seen as a 16 x 16 matrix of the warp's
// channels by states, that is the layout of an mma accumulator (see ptx.cuh): rows g and g + 8 are
// the thread's two channels, and columns 2q, 2q + 1, 2q + 8 and 2q + 9 its states.
//
// The four lanes with the same g, a quad, share their channels. What is computed once for a token
// and channel (dt u, gate, stores) is divided among them: lane q owns tokens 2q and 2q + 1 of
// each chunk. That is again an accumulator's layout, of channels by tokens.
#pragma once

#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/runtime/device.cuh"

#define EACH_STATE(j, e)                                                                           \
    UNROLLED(j, 2)                                                                                 \
        UNROLLED(e, 4)

constexpr int STATES = PM_STATES;
constexpr int CHUNK = 8; // tokens, and the distance between checkpoints
constexpr int TILE = 64; // channels
constexpr int SCAN_THREADS = 128;

struct Scan {
    int tokens, channels, tiles;
    const Piece *pieces; // one for each `tiles` blocks
    const float *a_log, *skip;
    Rows u, dt, gate, bc, out;
    Rows dout, du, ddelta, dgate, dbc;
    pm_carry state, dstate;

    // The state before each chunk, in bf16: [tiles, slots, SCAN_THREADS]. The chunk at token t has
    // slot t / CHUNK. A chunk that starts from zeros has none, so no two chunks share a slot.
    Pairs4 *checkpoints;
    int slots;

    // For the pieces of cut segments: what each alone hands to its neighbour [pieces, channels,
    // 16], its sum of dt [pieces, channels], and what enters it from all the others.
    float *summaries, *elapsed, *entering;

    Pairs2 *dbc_parts;      // bf16 [tiles, tokens, 32]
    float *parameter_parts; // [pieces, channels x 18]: the gradients of a_log, skip and dt_bias
};

Scan describe_scan(Device &device, const pm_scan &op);
int64_t pieces_per_launch(const pm_limits &limits); // the rows of `parameter_parts`

enum Pass { OUTPUT, STATE_SUMMARY, GRADIENT_SUMMARY };

// Fills `entering` for the cut pieces, going forward or backward in time. With `whole`, the batch
// is one segment, and what leaves it is written, with `decay`.
void summarize_pieces(Device &device, Scan scan, Pass pass, bool whole, float *decay);
void carry_across_pieces(Device &device, const Scan &scan, int count, Pass pass, bool whole,
                         float *decay);

struct Lane {
    int lane, warp, q, g, quad;
    int tile, piece;
    int channel; // the first of the thread's two

    DEV explicit Lane(const Scan &scan)
        : lane(threadIdx.x % WARP), warp(threadIdx.x / WARP), q(lane % 4), g(lane / 4),
          quad(threadIdx.x / 4), tile(blockIdx.x % scan.tiles), piece(blockIdx.x / scan.tiles),
          channel(tile * TILE + 2 * quad) {}
};

using Own = Floats4;             // [e]: channel e / 2, token 2q + e % 2
using State = Array<Floats4, 2>; // [j][e]: channel e / 2, state 8j + 2q + e % 2
using Row = Array<Pair, 36>;     // a token's tile, padded against bank conflicts
enum Input { U, DT, GATE, DOUT };

// Indexed by 2j + channel: as it stands, the `a` operand of an mma that sums over states.
DEV Pairs4 pack(const State &s) {
    return {pack(s[0][0], s[0][1]), pack(s[0][2], s[0][3]), pack(s[1][0], s[1][1]),
            pack(s[1][2], s[1][3])};
}

DEV int state_index(int j, int e, Lane me) {
    return (me.channel + e / 2) * STATES + 8 * j + 2 * me.q + e % 2;
}

// From [channels, 16], or zeros from a null pointer.
DEV State load_state(const float *from, Lane me) {
    State s{};
    if (from)
        EACH_STATE(j, e) s[j][e] = from[state_index(j, e, me)];
    return s;
}

DEV void store_state(float *to, Lane me, const State &s) {
    if (to)
        EACH_STATE(j, e) to[state_index(j, e, me)] = s[j][e];
}

DEV float *summary_row(float *rows, const Scan &scan, const Piece &piece) {
    return rows + int64_t(piece.summary) * scan.channels * STATES;
}

DEV bool ends_batch(const Scan &scan, const Piece &piece) {
    return piece.end() == scan.tokens;
}

DEV bool has_first_checkpoint(const Piece &piece) {
    return piece.before > 0 || piece.start == 0;
}

DEV Pairs4 *checkpoint_of(const Scan &scan, int token, Lane me) {
    return scan.checkpoints + (int64_t(me.tile) * scan.slots + token / CHUNK) * SCAN_THREADS +
           threadIdx.x;
}

DEV State load_a(const Scan &scan, Lane me) {
    State a = load_state(scan.a_log, me);
    EACH_STATE(j, e) a[j][e] = -fast_exp2(LOG2E * a[j][e]);
    return a;
}

struct Weights {
    State rate; // A log2(e)
    float skip[2];

    DEV Weights(const Scan &scan, Lane me) : rate(load_a(scan, me)) {
        EACH_STATE(j, e) rate[j][e] *= LOG2E;
        UNROLLED(c, 2) skip[c] = scan.skip[me.channel + c];
    }
    DEV State decay(float dt0, float dt1) const {
        State a;
        EACH_STATE(j, e) a[j][e] = fast_exp2(rate[j][e] * (e / 2 ? dt1 : dt0));
        return a;
    }
};

DEV Own load_own(const Row *chunk, Lane me) {
    Own values;
    UNROLLED(e, 4) values[e] = unpack(chunk[2 * me.q + e % 2][me.quad], e / 2);
    return values;
}

// `token` is the first of the thread's two, and `end` the piece's.
DEV void store_own(Rows rows, int token, int end, Lane me, const Own &values) {
    Pair *to = rows.at<Pair>(token, me.channel);
    store_if(token < end, to, pack(values[0], values[2]));
    store_if(token + 1 < end, rows.below(to, 1), pack(values[1], values[3]));
}
