// Levels loads by handing each item, largest first, to the bin that holds least.
#pragma once

#include <stddef.h>

typedef struct {
    double load;
    size_t index;
} pm_bin;

// Makes a heap of `bins`, with the least load (then the lowest index) first.
void pm_order_bins(pm_bin *bins, size_t count);

// Adds `load` to the first bin, keeps the heap in order, and returns that bin as it now is.
pm_bin pm_deal(pm_bin *bins, size_t count, double load);
