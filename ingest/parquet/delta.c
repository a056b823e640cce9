#include "ingest/parquet/delta.h"

#include "common/memory.h"

// A last block has all its widths, but only the miniblocks that it needs. Some writers leave out
// the padding of the last of those.
static void start_miniblock(pm_deltas *deltas) {
    pm_cursor *input = &deltas->input;
    if (pm_cursor_left(&deltas->widths) == 0) {
        deltas->least_delta = (uint64_t)pm_cursor_zigzag(input);
        deltas->widths = pm_cursor_take(input, deltas->miniblocks);
    }
    deltas->width = (unsigned)pm_cursor_number(&deltas->widths, 1);
    deltas->left_in_miniblock = PM_MIN(deltas->miniblock_numbers, deltas->left);
    deltas->bit = 0;
    uint64_t size = deltas->miniblock_numbers / 8 * deltas->width;
    deltas->packed = pm_cursor_take(input, PM_MIN(size, pm_cursor_left(input)));
    if (deltas->width > 64 ||
        deltas->left_in_miniblock * deltas->width > 8 * pm_cursor_left(&deltas->packed))
        pm_cursor_fail(input);
}

pm_deltas pm_deltas_take(pm_cursor *page) {
    pm_deltas deltas = {0};
    uint64_t block_numbers = pm_cursor_varint(page);
    deltas.miniblocks = pm_cursor_varint(page);
    deltas.left = pm_cursor_varint(page);
    deltas.number = (uint64_t)pm_cursor_zigzag(page);
    if (deltas.miniblocks > 0) deltas.miniblock_numbers = block_numbers / deltas.miniblocks;
    if (block_numbers > INT32_MAX || deltas.miniblock_numbers == 0 || deltas.miniblock_numbers % 8)
        pm_cursor_fail(page);
    deltas.input = *page;

    pm_deltas ahead = deltas;
    for (ahead.left -= ahead.left > 0; ahead.left > 0 && !ahead.input.failed;
         ahead.left -= ahead.left_in_miniblock)
        start_miniblock(&ahead);
    *page = ahead.input;
    return deltas;
}

static uint64_t take_bits(pm_deltas *deltas) {
    uint64_t bits = 0;
    for (unsigned done = 0; done < deltas->width;) {
        unsigned shift = deltas->bit % 8, count = PM_MIN(8 - shift, deltas->width - done);
        uint64_t byte = deltas->packed.next[deltas->bit / 8];
        bits |= (byte >> shift & ((1U << count) - 1)) << done;
        done += count;
        deltas->bit += count;
    }
    return bits;
}

uint64_t pm_deltas_next(pm_deltas *deltas) {
    if (deltas->left == 0) pm_cursor_fail(&deltas->input);
    if (deltas->started && deltas->left_in_miniblock == 0) start_miniblock(deltas);
    if (deltas->input.failed) return 0;
    if (deltas->started) {
        deltas->number += deltas->least_delta + take_bits(deltas);
        deltas->left_in_miniblock--;
    }
    deltas->started = true;
    deltas->left--;
    return deltas->number;
}
