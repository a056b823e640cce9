// Cuts long segments into pieces that run side by side, and carries states across the cuts.
//
// The recurrence is linear, so a piece turns an entering state h into decay h + summary. One more
// pass over the cut pieces finds those two, and a short chain over them gives what enters each.
#include <algorithm>

#include "kernels/cuda/scan/scan.cuh"

namespace {

constexpr int SHORTEST_TARGET = 256, LONGEST_TARGET = 1024; // tokens of a cut piece
constexpr int RESIDENT_BLOCKS = 2; // of the backward kernel, on one multiprocessor
constexpr int CARRY_THREADS = 256;

void carve_work(Carver &work, const pm_limits &limits, Scan &scan) {
    const int64_t cut_channels = most_cut_pieces(limits.tokens) * limits.channels;
    scan.summaries = work.take<float>(cut_channels * STATES);
    scan.entering = work.take<float>(cut_channels * STATES);
    scan.elapsed = work.take<float>(cut_channels);
    scan.dbc_parts = work.take<Pairs2>(limits.channels / TILE * limits.tokens * 8);
    scan.parameter_parts =
        work.take<float>(pieces_per_launch(limits) * limits.channels * (STATES + 2));
}

// A thread takes one state of one channel through all the cut pieces.
__global__ void carry_kernel(const Scan scan, int count, bool reverse, bool whole, float *decay) {
    await_turn();
    const int index = blockIdx.x * CARRY_THREADS + threadIdx.x;
    const float rate = -fast_exp2(LOG2E * scan.a_log[index]) * LOG2E;
    const float *outside = reverse ? scan.dstate.out : scan.state.in;
    const bool at_edge =
        reverse ? ends_batch(scan, scan.pieces[count - 1]) : scan.pieces[0].start == 0;
    float carried = outside && at_edge ? outside[index] : 0, total_elapsed = 0;
    constexpr int GROUP = 8; // pieces whose loads are in flight together
    for (int first = 0; first < count; first += GROUP) {
        float summary[GROUP], elapsed[GROUP];
        bool hands_on[GROUP];
        const auto row = [&](int i) {
            const int step = min(first + i, count - 1);
            return int64_t(reverse ? count - 1 - step : step);
        };
        UNROLLED(i, GROUP) {
            hands_on[i] =
                whole || (reverse ? scan.pieces[row(i)].before : scan.pieces[row(i)].after);
            summary[i] = scan.summaries[row(i) * scan.channels * STATES + index];
            elapsed[i] = scan.elapsed[row(i) * scan.channels + index / STATES];
        }
        UNROLLED(i, GROUP)
            if (first + i < count) {
                scan.entering[row(i) * scan.channels * STATES + index] = carried;
                carried = hands_on[i] ? fast_exp2(rate * elapsed[i]) * carried + summary[i] : 0;
                total_elapsed += elapsed[i];
            }
    }
    float *leaving = reverse ? scan.dstate.in : scan.state.out;
    if (whole && leaving) leaving[index] = carried;
    if (whole && decay) decay[index] = fast_exp2(rate * total_elapsed);
}

} // namespace

int64_t most_cut_pieces(int64_t tokens) {
    return 2 * tokens / SHORTEST_TARGET + 1;
}

int64_t pieces_per_launch(const pm_limits &limits) {
    return limits.tokens / 64 + 16;
}

// Cuts only the segments that would outlast the rest of the work: cutting costs one more pass.
void plan_pieces(const Device &device, const pm_batch &from, Piece *pieces, Piece *cut_pieces,
                 Batch &batch) {
    // The tokens that each resident block would walk if the work were spread evenly.
    const int64_t share =
        from.tokens * (device.limits.channels / TILE) / (RESIDENT_BLOCKS * device.multiprocessors);
    const int target = std::clamp<int64_t>(share / 4, SHORTEST_TARGET, LONGEST_TARGET);
    const auto cuts = [&](int length) {
        return length > share + share / 4 ? pm_ceil_div(length, target) : 1;
    };
    cut_segments(from, CHUNK, cuts, pieces, cut_pieces, batch.scan);
}

size_t scan_work_bytes(const pm_limits &limits) {
    Carver counter{nullptr};
    Scan unused;
    carve_work(counter, limits, unused);
    return counter.used_bytes;
}

size_t scan_saved_bytes(const pm_device *, int64_t tokens, int64_t channels) {
    return channels / TILE * pm_ceil_div(tokens, CHUNK) * SCAN_THREADS * sizeof(Pairs4);
}

Scan describe_scan(Device &device, const pm_scan &op) {
    require(device, op.channels % TILE == 0 && op.channels <= device.limits.channels,
            "the scan needs a multiple of 64 channels, and no more than planned");
    Scan scan{};
    scan.tokens = device.batch.tokens;
    scan.channels = op.channels;
    scan.tiles = op.channels / TILE;
    scan.pieces = device.batch.scan.all;
    scan.a_log = op.a_log;
    scan.skip = op.skip;
    scan.u = op.u;
    scan.dt = op.dt;
    scan.gate = op.gate;
    scan.bc = op.bc;
    scan.out = op.out;
    scan.state = op.state;
    scan.checkpoints = static_cast<Pairs4 *>(op.saved);
    scan.slots = pm_ceil_div(scan.tokens, CHUNK);
    Carver work{device.work};
    carve_work(work, device.limits, scan);
    return scan;
}

void carry_across_pieces(Device &device, const Scan &scan, int count, Pass pass, bool whole,
                         float *decay) {
    launch(device, "scan carry", carry_kernel, scan.channels * STATES / CARRY_THREADS,
           CARRY_THREADS, 0, scan, count, pass == GRADIENT_SUMMARY, whole, decay);
}
