// A micro-batch as the kernels see it: the tokens, and the work lists that the host plans for them.
#pragma once

#include "kernels/cuda/primitives/values.cuh"

// The part of a segment that one block of the scan walks. Most segments are one piece.
struct Piece {
    int start, length;
    int before, after; // pieces of the same segment on either side
    int summary;       // its place among the pieces of cut segments, in token order
};

// Rows of the embedding's gradient that one block adds up.
struct Strip {
    int begin, end; // places in `Batch::by_id`; for a total, rows of partial sums
    int row;        // of the table; or ~row of the partial sums
};

constexpr int STRIP_TOKENS = 64;
constexpr int REACH_PADDING = 16;

// Pointers are to device memory.
struct Batch {
    int tokens, segments;
    int last_start; // of the last segment
    const int32_t *ids, *targets;

    // How many tokens back the convolution may look from each token: 0 to 3. The first segment
    // looks into the incoming state. REACH_PADDING zeros follow the last token.
    const uint8_t *reach;

    const Piece *pieces;     // longest first
    const Piece *cut_pieces; // those of the cut segments again, in token order
    int piece_count, cut_piece_count;

    const int32_t *by_id; // the tokens' places, sorted by id
    const Strip *strips;
    const Strip *totals; // for the ids that have several strips
    int strip_count, total_count;
};

// Pinned buffers that batches are written into, used in turn so that the host can run ahead.
struct Staging {
    static constexpr int SLOTS = 4;
    char *slots;
    size_t slot_bytes;
    cudaEvent_t copied[SLOTS];
    int next;
    char *on_device;
    int32_t *spare; // for sorting
};

struct Device;

size_t batch_bytes(int64_t tokens);
bool open_staging(Device &device, char *on_device, pm_error *err);
void close_staging(Staging &staging);

// Each fills host arrays and sets the counts in `batch`.
int64_t most_cut_pieces(int64_t tokens);
void plan_pieces(const Device &device, const pm_batch &from, Piece *pieces, Piece *cut_pieces,
                 Batch &batch);
int64_t most_partial_rows(int64_t tokens);
void plan_strips(const pm_batch &from, int32_t *by_id, int32_t *spare, Strip *strips, Strip *totals,
                 Batch &batch);
