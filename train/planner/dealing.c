#include "train/planner/dealing.h"

#include <stdbool.h>

static bool lighter(pm_bin a, pm_bin b) {
    return a.load < b.load || (a.load == b.load && a.index < b.index);
}

static void sink(pm_bin *bins, size_t count, size_t at) {
    const pm_bin sinking = bins[at];
    for (size_t child = 2 * at + 1; child < count; child = 2 * at + 1) {
        if (child + 1 < count && lighter(bins[child + 1], bins[child])) child++;
        if (!lighter(bins[child], sinking)) break;
        bins[at] = bins[child];
        at = child;
    }
    bins[at] = sinking;
}

void pm_order_bins(pm_bin *bins, size_t count) {
    for (size_t at = count / 2; at-- > 0;) sink(bins, count, at);
}

pm_bin pm_deal(pm_bin *bins, size_t count, double load) {
    bins[0].load += load;
    const pm_bin chosen = bins[0];
    sink(bins, count, 0);
    return chosen;
}
