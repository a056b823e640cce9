#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/random.h"
#include "tests/support/support.h"
#include "train/data/order.h"

enum { CHAINS = 97, LONGEST = 50 };

static int64_t chain_tokens[CHAINS];
static const pm_order_source whole = {0, CHAINS, 1};

static pm_order_options options_of(uint64_t seed, int64_t batch_tokens) {
    pm_random random = pm_random_start(1, 0);
    for (int i = 0; i < CHAINS; i++)
        chain_tokens[i] = 1 + (int64_t)pm_random_below(&random, LONGEST);
    return (pm_order_options){chain_tokens, &whole, 1, seed, batch_tokens, NULL};
}

static pm_order *open_order(const pm_order_options *options) {
    pm_error err;
    pm_order *order = pm_order_open(options, &err);
    assert_ok(order, &err);
    return order;
}

static pm_order_step next_step(pm_order *order) {
    pm_error err;
    pm_order_step step;
    assert_ok(pm_order_next(order, &step, &err), &err);
    return step;
}

// Returns the number of steps.
static int64_t take_epoch(pm_order *order, int64_t epoch, int64_t batch_tokens,
                          int64_t sequence[CHAINS]) {
    size_t taken = 0;
    for (int64_t steps = 1;; steps++) {
        pm_order_step step = next_step(order);
        assert_int_equal(step.epoch, epoch);
        assert_in_range(step.count, 1, CHAINS - taken);
        int64_t tokens = 0;
        for (size_t i = 0; i < step.count; i++) {
            assert_true(tokens < batch_tokens);
            tokens += chain_tokens[step.chains[i]];
            sequence[taken++] = step.chains[i];
        }
        assert_int_equal(step.tokens, tokens);
        assert_true(tokens >= batch_tokens || step.ends_epoch);
        if (!step.ends_epoch) continue;
        assert_int_equal(taken, CHAINS);
        return steps;
    }
}

static void each_epoch_has_each_chain_once(void **state) {
    (void)state;
    static const int64_t batches[] = {1, 2, LONGEST, 333, 1 << 20};
    for (size_t i = 0; i < PM_COUNT(batches); i++) {
        pm_order_options options = options_of(i, batches[i]);
        pm_order *order = open_order(&options);
        int64_t steps = 0, counted, sequence[CHAINS];
        for (int64_t epoch = 1; epoch <= 4; epoch++) {
            steps += take_epoch(order, epoch, batches[i], sequence);
            int seen[CHAINS] = {0};
            for (int k = 0; k < CHAINS; k++) assert_int_equal(++seen[sequence[k]], 1);
            pm_error err;
            assert_ok(pm_order_count_steps(&options, (double)epoch, &counted, &err), &err);
            assert_int_equal(counted, steps);
        }
        pm_order_close(order);
    }
}

static void two_epochs(uint64_t seed, int64_t batch_tokens, int64_t sequences[2][CHAINS]) {
    pm_order_options options = options_of(seed, batch_tokens);
    pm_order *order = open_order(&options);
    take_epoch(order, 1, batch_tokens, sequences[0]);
    take_epoch(order, 2, batch_tokens, sequences[1]);
    pm_order_close(order);
}

static void the_shuffle_follows_seed_and_epoch_but_not_the_batch(void **state) {
    (void)state;
    int64_t first[2][CHAINS], other_batch[2][CHAINS], other_seed[2][CHAINS];
    two_epochs(7, 100, first);
    two_epochs(7, 900, other_batch);
    two_epochs(8, 100, other_seed);
    assert_memory_equal(first, other_batch, sizeof first);
    assert_memory_not_equal(first[0], first[1], sizeof first[0]);
    assert_memory_not_equal(first[0], other_seed[0], sizeof first[0]);
}

// Resuming rests on this sequence, so it must never change.
static void the_order_is_a_promise(void **state) {
    (void)state;
    static const int64_t wanted[2][4] = {{51, 7, 20, 27}, {61, 96, 54, 76}};
    int64_t sequences[2][CHAINS];
    two_epochs(7, 100, sequences);
    for (int epoch = 0; epoch < 2; epoch++)
        for (int i = 0; i < 4; i++) assert_int_equal(sequences[epoch][i], wanted[epoch][i]);
}

static void a_mixture_keeps_its_shares_at_every_step(void **state) {
    (void)state;
    static const pm_order_source sources[] = {{0, 7, 3}, {7, CHAINS - 7, 1}};
    pm_order_options options = options_of(3, 200);
    options.sources = sources;
    options.source_count = 2;
    pm_order *order = open_order(&options);
    int64_t tokens[2] = {0}, taken[2] = {0}, seen[CHAINS] = {0};
    for (int i = 0; i < 200; i++) {
        pm_order_step step = next_step(order);
        for (size_t k = 0; k < step.count; k++) {
            int64_t chain = step.chains[k], source = chain >= sources[1].first;
            tokens[source] += chain_tokens[chain];
            // No chain comes again before its source has given all the others.
            assert_int_equal(seen[chain]++, taken[source]++ / sources[source].count);
        }
        assert_close((double)tokens[0] / 3, (double)tokens[1], LONGEST);
    }
    pm_order_close(order);
}

// Each source is one chain here. Few weights and lengths make many ties, which go to the first.
static void the_source_furthest_behind_gives_next(void **state) {
    (void)state;
    pm_order_source sources[CHAINS];
    int64_t tokens[CHAINS], given[CHAINS] = {0};
    for (int i = 0; i < CHAINS; i++) {
        sources[i] = (pm_order_source){i, 1, 1 + i % 3};
        tokens[i] = 1 + i % 4;
    }
    pm_order *order = open_order(&(pm_order_options){
        .chain_tokens = tokens, .sources = sources, .source_count = CHAINS, .batch_tokens = 1});
    for (int step = 0; step < 5000; step++) {
        int behind = 0;
        for (int i = 1; i < CHAINS; i++)
            if ((double)given[i] / sources[i].weight <
                (double)given[behind] / sources[behind].weight)
                behind = i;
        assert_int_equal(next_step(order).chains[0], behind);
        given[behind] += tokens[behind];
    }
    pm_order_close(order);
}

static void totals_pass_32_bits(void **state) {
    (void)state;
    static const int64_t huge[] = {INT32_MAX, INT32_MAX, INT32_MAX};
    static const pm_order_source source = {0, 3, 1};
    pm_order *order = open_order(&(pm_order_options){huge, &source, 1, 0, INT64_C(1) << 40, NULL});
    assert_int_equal(next_step(order).tokens, 3 * (int64_t)INT32_MAX);
    pm_order_close(order);
}

static void an_order_goes_on_from_any_place_that_it_tells(void **state) {
    (void)state;
    static const pm_order_source sources[] = {{0, 3, 1}, {3, 10, 2.5}, {13, CHAINS - 13, 0.7}};
    pm_error err;
    pm_order_options options = options_of(7, (int64_t)3 * LONGEST);
    options.sources = sources;
    options.source_count = 3;
    pm_order *unbroken = open_order(&options), *hopping = open_order(&options);
    for (int epoch = 1; epoch < 4;) {
        pm_order_place place;
        assert_ok(pm_order_tell(hopping, &place, &err), &err);
        pm_order_close(hopping);
        options.start = &place;
        hopping = open_order(&options);
        pm_order_step wanted = next_step(unbroken), got = next_step(hopping);
        assert_int_equal(got.count, wanted.count);
        assert_int_equal(got.epoch, wanted.epoch);
        assert_memory_equal(got.chains, wanted.chains, wanted.count * sizeof *wanted.chains);
        epoch += wanted.ends_epoch;
        pm_order_place_free(&place);
    }
    pm_order_close(hopping);
    pm_order_close(unbroken);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_epoch_has_each_chain_once),
        cmocka_unit_test(the_shuffle_follows_seed_and_epoch_but_not_the_batch),
        cmocka_unit_test(the_order_is_a_promise),
        cmocka_unit_test(a_mixture_keeps_its_shares_at_every_step),
        cmocka_unit_test(the_source_furthest_behind_gives_next),
        cmocka_unit_test(an_order_goes_on_from_any_place_that_it_tells),
        cmocka_unit_test(totals_pass_32_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
