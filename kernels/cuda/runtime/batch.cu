// Writes a micro-batch and its work lists into a pinned buffer, and sends it in one copy.
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/runtime/device.cuh"

namespace {

struct Arrays {
    uint8_t *reach;
    Piece *cut_pieces, *pieces, *ssd_cut_pieces, *ssd_pieces;
    Chunk *chunks;
    Span *spans;
    // Last, so that the copy can stop before these, or after the strips in use.
    int32_t *ids, *targets, *by_id;
    Strip *totals, *strips;
};

Arrays carve(Carver &carver, const pm_limits &limits, int64_t tokens, int64_t segments) {
    Arrays arrays;
    arrays.reach = carver.take<uint8_t>(tokens + REACH_PADDING);
    arrays.cut_pieces = carver.take<Piece>(most_cut_pieces(tokens));
    arrays.pieces = carver.take<Piece>(segments + most_cut_pieces(tokens));
    const int64_t chunks = limits.ssd.heads > 0 ? most_chunks(tokens, segments) : 0;
    arrays.ssd_cut_pieces = carver.take<Piece>(chunks);
    arrays.ssd_pieces = carver.take<Piece>(chunks);
    arrays.chunks = carver.take<Chunk>(chunks);
    arrays.spans = carver.take<Span>(limits.attention_heads ? most_spans(tokens, segments) : 0);
    arrays.ids = carver.take<int32_t>(tokens);
    arrays.targets = carver.take<int32_t>(tokens);
    arrays.by_id = carver.take<int32_t>(tokens);
    arrays.totals = carver.take<Strip>(most_partial_rows(tokens));
    arrays.strips = carver.take<Strip>(tokens);
    return arrays;
}

void write_reach(const pm_batch &batch, uint8_t *reach) {
    memset(reach, PM_CONV_HISTORY, batch.tokens);
    for (int64_t segment = 1; segment < batch.segments; segment++)
        for (int i = 0; i < PM_CONV_HISTORY; i++) reach[batch.offsets[segment] + i] = i;
    memset(reach + batch.tokens, 0, REACH_PADDING);
}

} // namespace

size_t batch_bytes(const pm_limits &limits) {
    Carver counter{nullptr};
    carve(counter, limits, limits.tokens, limits.tokens);
    return counter.used_bytes;
}

bool fit_staging(Device &device, char *on_device, pm_error *err) {
    Staging &staging = device.staging;
    const size_t needed = batch_bytes(device.limits);
    staging.on_device = on_device;
    if (staging.slots && needed <= staging.slot_bytes) return true;
    const size_t bytes = PM_MAX(needed, 2 * staging.slot_bytes);
    check(device, cudaStreamSynchronize(device.stream), "running");
    close_staging(staging);
    staging.on_device = on_device;
    staging.slot_bytes = bytes;
    staging.spare = static_cast<int32_t *>(pm_allocate(bytes, 1, err));
    if (!staging.spare) return false;
    staging.slots = static_cast<char *>(device.kernels->allocate(
        &device, PM_PINNED_MEMORY, Staging::SLOTS * staging.slot_bytes, err));
    if (!staging.slots) return false;
    for (cudaEvent_t &event : staging.copied)
        check(device, cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
    return true;
}

void close_staging(Staging &staging) {
    for (cudaEvent_t event : staging.copied)
        if (event) cudaEventDestroy(event);
    if (staging.slots) cudaFreeHost(staging.slots);
    free(staging.spare);
    staging = {};
}

void load_batch(pm_device *base, const pm_batch *from) {
    Device &device = cuda_device(base);
    if (!require(device, from->tokens >= 1 && from->tokens <= device.limits.tokens,
                 "a micro-batch is empty or larger than planned"))
        return;
    Staging &staging = device.staging;
    const int slot = staging.next;
    staging.next = (slot + 1) % Staging::SLOTS;
    if (!check(device, cudaEventSynchronize(staging.copied[slot]), "waiting for the GPU")) return;

    Carver host{staging.slots + slot * staging.slot_bytes}, remote{staging.on_device};
    const Arrays here = carve(host, device.limits, from->tokens, from->segments);
    const Arrays there = carve(remote, device.limits, from->tokens, from->segments);
    Batch &batch = device.batch;
    batch.tokens = from->tokens;
    batch.segments = from->segments;
    batch.last_start = from->offsets[from->segments - 1];
    batch.ids = there.ids;
    batch.targets = there.targets;
    batch.reach = there.reach;
    batch.scan = {there.pieces, there.cut_pieces, 0, 0};
    batch.ssd = {there.ssd_pieces, there.ssd_cut_pieces, 0, 0};
    batch.chunks = there.chunks;
    batch.spans = there.spans;
    batch.by_id = there.by_id;
    batch.strips = there.strips;
    batch.totals = there.totals;

    write_reach(*from, here.reach);
    plan_pieces(device, *from, here.pieces, here.cut_pieces, batch);
    if (device.limits.ssd.heads > 0)
        plan_ssd(device, *from, here.chunks, here.ssd_pieces, here.ssd_cut_pieces, batch);
    if (device.limits.attention_heads > 0) plan_spans(*from, here.spans, batch);
    void *end = here.ids;
    if (from->ids) {
        memcpy(here.ids, from->ids, from->tokens * sizeof(int32_t));
        memcpy(here.targets, from->targets, from->tokens * sizeof(int32_t));
        plan_strips(*from, here.by_id, staging.spare, here.strips, here.totals, batch);
        end = here.strips + batch.strip_count;
    }
    device.kernels->copy(base, remote.memory, host.memory, static_cast<char *>(end) - host.memory);
    check(device, cudaEventRecord(staging.copied[slot], device.stream), "sending a micro-batch");
}
