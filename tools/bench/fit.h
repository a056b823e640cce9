// Least squares for a few terms that cannot be negative.
#pragma once

#include <stddef.h>

enum { PM_FIT_TERMS = 6 };

typedef struct {
    double amounts[PM_FIT_TERMS]; // of each term
    double seconds;               // above 0
} pm_observation;

// Least squares: the coefficients (prices) that minimize the relative error of sum(amount x price).
void pm_fit_prices(const pm_observation *observations, size_t count, double prices[PM_FIT_TERMS]);
