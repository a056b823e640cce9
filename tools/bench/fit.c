#include "tools/bench/fit.h"

#include <math.h>

enum { SWEEPS = 20000 };

static double relative_error(const pm_observation *seen, const double *prices) {
    double predicted = 0;
    for (int term = 0; term < PM_FIT_TERMS; term++) predicted += seen->amounts[term] * prices[term];
    return predicted / seen->seconds - 1;
}

// Coordinate descent: the problem is convex, and each price in turn has an exact best value.
void pm_fit_prices(const pm_observation *observations, size_t count, double prices[PM_FIT_TERMS]) {
    for (int term = 0; term < PM_FIT_TERMS; term++) prices[term] = 0;
    for (int turn = 0; turn < SWEEPS * PM_FIT_TERMS; turn++) {
        const int term = turn % PM_FIT_TERMS;
        double slope = 0, curvature = 0;
        for (const pm_observation *seen = observations; seen < observations + count; seen++) {
            const double weight = seen->amounts[term] / seen->seconds;
            slope += weight * relative_error(seen, prices);
            curvature += weight * weight;
        }
        if (curvature > 0) prices[term] = fmax(prices[term] - slope / curvature, 0);
    }
}
