// Parquet's DELTA_BINARY_PACKED: numbers as differences, in blocks of bit-packed miniblocks. The
// other two DELTA encodings spell the lengths of their strings with it.
#pragma once

#include "ingest/parquet/thrift.h"

typedef struct {
    pm_cursor input; // fails at damage, or if a number too many is asked for
    pm_cursor widths, packed;
    uint64_t miniblocks, miniblock_numbers; // in a block, and in a miniblock
    uint64_t left, left_in_miniblock;
    uint64_t number, least_delta, bit;
    unsigned width;
    bool started;
} pm_deltas;

// Takes all the numbers off the front of `page`, without decoding them yet.
pm_deltas pm_deltas_take(pm_cursor *page);
uint64_t pm_deltas_next(pm_deltas *deltas); // modulo 2^64, so a narrower type takes its low bits
