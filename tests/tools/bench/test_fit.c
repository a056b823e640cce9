// The fit behind pm-bench costs.
#include "common/random.h"
#include "tests/support/support.h"
#include "tools/bench/fit.h"

enum { STEPS = 10 };

static void fit_to(const double *truth, double *prices) {
    pm_random random = pm_random_start(2, 0);
    pm_observation seen[STEPS] = {0};
    for (int step = 0; step < STEPS; step++)
        for (int term = 0; term < PM_FIT_TERMS; term++) {
            seen[step].amounts[term] =
                term < 2 ? 1 + term * (step % 3) : 1e4 * pm_random_unit(&random);
            seen[step].seconds += seen[step].amounts[term] * truth[term];
        }
    pm_fit_prices(seen, STEPS, prices);
}

static void exact_times_give_back_their_prices(void **state) {
    (void)state;
    const double truth[PM_FIT_TERMS] = {0.014, 0.006, 18e-6, 2e-6, 6e-6, 1e-6};
    double prices[PM_FIT_TERMS];
    fit_to(truth, prices);
    for (int term = 0; term < PM_FIT_TERMS; term++)
        assert_close(prices[term], truth[term], 1e-6 * truth[term]);
}

static void no_price_is_negative(void **state) {
    (void)state;
    double prices[PM_FIT_TERMS];
    fit_to((double[]){0.014, 0.006, 18e-6, -1e-6, 6e-6, 1e-6}, prices);
    assert_true(prices[3] == 0 && prices[2] > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(exact_times_give_back_their_prices),
                                       cmocka_unit_test(no_price_is_negative)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
