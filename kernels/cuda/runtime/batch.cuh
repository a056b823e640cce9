// A micro-batch as the kernels see it: the tokens, and the work lists that the host plans for them.
#pragma once

#include <algorithm>

#include "kernels/cuda/primitives/values.cuh"

extern "C" {
#include "common/memory.h"
}

// The part of a segment that one block of a scan walks. Most segments are one piece.
struct Piece {
    int start, length;
    int before, after; // pieces of the same segment on either side
    int summary;       // its place among the pieces of cut segments, in token order

    DEV int end() const {
        return start + length;
    }
};

struct Pieces {
    const Piece *all; // longest first
    const Piece *cut; // those of the cut segments again, in token order
    int count, cut_count;
};

// Up to 128 tokens of one segment, for the SSD.
struct alignas(8) Chunk {
    int start;
    int16_t length;
    bool has_state[2]; // whether one enters it going forward, and going backward
};

// Up to SPAN_TOKENS tokens of one segment, for attention.
struct Span {
    int start, length; // of the segment
    int first;         // from its start
};

constexpr int SPAN_TOKENS = 128;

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

    Pieces scan, ssd;
    const Chunk *chunks;
    int chunk_count;
    const Span *spans; // those with the most tokens before them first
    int span_count;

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
    int32_t *spare; // for sorting; as large as a slot
};

struct Device;

size_t batch_bytes(const pm_limits &limits);
bool fit_staging(Device &device, char *on_device, pm_error *err); // to the device's limits
void close_staging(Staging &staging);

// Each fills host arrays and sets the counts in `batch`.
int64_t most_cut_pieces(int64_t tokens);
void plan_pieces(const Device &device, const pm_batch &from, Piece *pieces, Piece *cut_pieces,
                 Batch &batch);
int64_t most_chunks(int64_t tokens, int64_t segments); // and so the most of the SSD's pieces
void plan_ssd(const Device &device, const pm_batch &from, Chunk *chunks, Piece *pieces, Piece *cut,
              Batch &batch);
int64_t most_spans(int64_t tokens, int64_t segments);
void plan_spans(const pm_batch &from, Span *spans, Batch &batch);
int64_t most_partial_rows(int64_t tokens);
void plan_strips(const pm_batch &from, int32_t *by_id, int32_t *spare, Strip *strips, Strip *totals,
                 Batch &batch);

// Cuts each segment into at most cuts(length) even pieces, at multiples of `unit` from its start.
template <class Cuts>
void cut_segments(const pm_batch &from, int unit, Cuts cuts, Piece *all, Piece *cut,
                  Pieces &counts) {
    counts.count = counts.cut_count = 0;
    for (int64_t segment = 0; segment < from.segments; segment++) {
        const int start = from.offsets[segment], length = from.offsets[segment + 1] - start;
        const int each = pm_ceil_div(length, int64_t(cuts(length)) * unit) * unit;
        const int count = pm_ceil_div(length, each);
        for (int i = 0; i < count; i++) {
            const Piece piece = {start + i * each, std::min(each, length - i * each), i,
                                 count - 1 - i, counts.cut_count};
            all[counts.count++] = piece;
            if (count > 1) cut[counts.cut_count++] = piece;
        }
    }
    std::sort(all, all + counts.count, [](const Piece &a, const Piece &b) {
        return a.length != b.length ? a.length > b.length : a.start < b.start;
    });
}
