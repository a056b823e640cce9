// Lists a batch's chunks, cuts long segments into pieces that are walked side by side, and carries
// states across the cuts.
//
// A piece turns an entering state S into decay S + summary. One more pass over the cut pieces finds
// those two, and a short chain over them gives what enters each.
#include "kernels/cuda/ssd/ssd.cuh"

namespace {

constexpr int CARRY_THREADS = 256;
constexpr int WALKS_EACH = 2; // that a multiprocessor runs at once
constexpr int FEWEST_CUTS = 3;

// The least tokens of a cut piece: half of what each walk gets if the work is spread evenly.
int64_t piece_tokens(const Device &device, int64_t tokens, const pm_ssd_shape &shape) {
    const int64_t places = 2 * WALKS_EACH * device.multiprocessors;
    return PM_MAX(pm_ceil_div(tokens * count_slices(shape), places), SSD_CHUNK);
}

// A thread takes four states of one channel through all the pieces.
__global__ void __launch_bounds__(CARRY_THREADS)
    carry_kernel(const __grid_constant__ Ssd ssd, Direction direction, const Piece *pieces,
                 int count, bool whole, float *decay) {
    await_turn();
    const Way &way = ssd.ways[direction];
    const int index = 4 * (blockIdx.x * CARRY_THREADS + threadIdx.x);
    const int head = index / (ssd.head_size * ssd.states);
    const bool at_edge =
        direction == FORWARD ? pieces[0].start == 0 : pieces[count - 1].end() == ssd.tokens;
    Floats4 carried = way.from && at_edge ? floats4(way.from + index) : Floats4{};
    float total_elapsed = 0;
    constexpr int GROUP = 8; // pieces whose loads are in flight together
    for (int first = 0; first < count; first += GROUP) {
        const auto row = [&](int i) {
            const int step = min(first + i, count - 1);
            return int64_t(direction == FORWARD ? step : count - 1 - step);
        };
        const auto place = [&](int i) -> Floats4 & {
            return floats4(ssd.summaries + row(i) * ssd.channels() * ssd.states + index);
        };
        Floats4 added[GROUP];
        float elapsed[GROUP];
        bool hands_on[GROUP];
        UNROLLED(i, GROUP) {
            hands_on[i] =
                whole || (direction == FORWARD ? pieces[row(i)].after : pieces[row(i)].before);
            added[i] = place(i);
            elapsed[i] = ssd.elapsed[row(i) * ssd.heads + head];
        }
        UNROLLED(i, GROUP) {
            if (first + i >= count) break;
            if (!whole) place(i) = carried;
            UNROLLED(c, 4)
                carried[c] = hands_on[i] ? fast_exp2(elapsed[i]) * carried[c] + added[i][c] : 0;
            total_elapsed += elapsed[i];
        }
    }
    const float total_decay = fast_exp2(total_elapsed);
    if (whole && way.to) floats4(way.to + index) = carried;
    if (whole && decay)
        floats4(decay + index) = {total_decay, total_decay, total_decay, total_decay};
}

} // namespace

// No shorter batch has more: its pieces are shorter in proportion.
int64_t most_ssd_cuts(const Device &device, const pm_limits &limits) {
    return 1 + PM_MIN(2 * WALKS_EACH * device.multiprocessors / count_slices(limits.ssd),
                      limits.tokens / SSD_CHUNK);
}

int64_t most_chunks(int64_t tokens, int64_t segments) {
    return PM_MIN(segments + tokens / SSD_CHUNK, tokens);
}

// Cuts only the segments that would outlast the rest of the work: cutting costs one more pass.
void plan_ssd(const Device &device, const pm_batch &from, Chunk *chunks, Piece *pieces, Piece *cut,
              Batch &batch) {
    const int64_t least = piece_tokens(device, from.tokens, device.limits.ssd);
    const auto cuts = [&](int length) { return length / least < FEWEST_CUTS ? 1 : length / least; };
    cut_segments(from, SSD_CHUNK, cuts, pieces, cut, batch.ssd);
    batch.chunk_count = 0;
    for (int64_t segment = 0; segment < from.segments; segment++) {
        const int start = from.offsets[segment], end = from.offsets[segment + 1];
        for (int first = start; first < end; first += SSD_CHUNK) {
            const int length = PM_MIN(end - first, SSD_CHUNK);
            chunks[batch.chunk_count++] = {
                first,
                int16_t(length),
                {first > start || first == 0, first + length < end || end == from.tokens}};
        }
    }
}

void join_pieces(Device &device, const Ssd &ssd, Direction direction, bool whole, float *decay) {
    const Pieces &plan = device.batch.ssd;
    const Piece *pieces = plan.cut_count > 0 ? plan.cut : plan.all;
    const int count = whole ? plan.count : plan.cut_count;
    if (count == 0) return;
    summarize_pieces(device, ssd, direction, pieces, count, whole);
    launch(device, "SSD carry", carry_kernel,
           ssd.heads * ssd.head_size * ssd.states / (4 * CARRY_THREADS), CARRY_THREADS, 0, ssd,
           direction, pieces, count, whole, decay);
}
