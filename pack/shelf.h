// The pieces that wait for a pack, sorted by counting. Pieces of one length are interchangeable
// here, so the shelf holds only how many there are, and a slot for each to note its pack in.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/random.h"

typedef struct {
    uint32_t length;
    uint32_t waiting;
    uint32_t first_slot, next_slot;
    uint32_t lower; // itself while pieces wait; else a row below, on the way to one where they do
} pm_shelf_row;

typedef struct {
    pm_shelf_row *rows;   // by rising length, from 1; row 0 stands for "none"
    uint32_t row_count;   // the last row
    uint32_t shortest;    // no piece waits below this row
    uint32_t longest;     // the longest length that may be added
    uint32_t *row_of;     // [longest + 1], 0 for a length that was not added
    uint32_t *pair_start; // [2 * longest + 1]: by room, 1 + the row where the last search ended
    uint32_t *slots;
} pm_shelf;

bool pm_shelf_open(pm_shelf *shelf, size_t max_pieces, uint32_t longest, pm_error *err);
void pm_shelf_close(pm_shelf *shelf);

// One pass: add, sort, fill packs until it is empty, shuffle, claim each piece's pack, clear.
void pm_shelf_add(pm_shelf *shelf, uint32_t length);
void pm_shelf_sort(pm_shelf *shelf);
bool pm_shelf_is_empty(pm_shelf *shelf);
// Takes the longest piece that fits, again and again, and returns the room that is left. With
// `exact_pairs`, good for one pass only, two pieces that fill the pack exactly are preferred to
// one that would leave a useless gap.
uint32_t pm_shelf_fill(pm_shelf *shelf, uint32_t pack, uint32_t room, bool exact_pairs);
void pm_shelf_shuffle(pm_shelf *shelf, pm_random *random);
uint32_t pm_shelf_claim(pm_shelf *shelf, uint32_t length);
void pm_shelf_clear(pm_shelf *shelf);
