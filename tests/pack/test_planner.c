// The planner and the layout, which see lengths only.
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "pack/layout.h"
#include "tests/pack/made_corpus.h"
#include "tests/support/support.h"

typedef struct {
    uint32_t *lengths, *pack_of;
    uint8_t *kinds;
    size_t count;
    int64_t tokens;
    pm_plan plan;
} trial;

static trial new_trial(size_t count) {
    return (trial){calloc(count, 4), calloc(count, 4), calloc(count, 1), .count = count};
}

static trial mix_trial(size_t count) {
    trial self = new_trial(count);
    pm_random random = pm_random_start(1, 0);
    for (size_t i = 0; i < count; i++) self.lengths[i] = draw_mix_length(&random);
    return self;
}

static void free_trial(trial *self) {
    free(self->lengths);
    free(self->pack_of);
    free(self->kinds);
    pm_plan_free(&self->plan);
}

// Plans, and checks all that planner.h promises of any plan.
static void plan(trial *self, pm_plan_options options) {
    pm_error err;
    pm_pieces pieces = {self->lengths, self->kinds, self->count};
    pm_plan_free(&self->plan);
    assert_ok(pm_plan_packs(&pieces, &options, self->pack_of, &self->plan, &err), &err);
    int64_t *filled = calloc(self->plan.pack_count + 1, sizeof *filled);
    int *leaders = calloc(self->plan.pack_count + 1, sizeof *leaders);
    size_t portion = 0;
    self->tokens = 0;
    for (size_t i = 0; i < self->count; i++) {
        int64_t left = self->lengths[i];
        self->tokens += left;
        if (left > 0 && self->pack_of[i] != PM_POURED) {
            assert_true(self->pack_of[i] < self->plan.pack_count);
            filled[self->pack_of[i]] += left;
            leaders[self->pack_of[i]] += self->kinds[i] == PM_PIECE_LEADING;
            continue;
        }
        for (; portion < self->plan.portion_count && self->plan.portions[portion].piece == i;
             portion++) {
            const pm_portion *part = &self->plan.portions[portion];
            assert_true(self->kinds[i] == PM_PIECE_DIVISIBLE && part->length > 0);
            filled[part->pack] += part->length;
            left -= part->length;
        }
        assert_int_equal(left, 0);
    }
    for (uint32_t pack = 0; pack < self->plan.pack_count; pack++) {
        assert_in_range(filled[pack], 1, options.capacity);
        assert_in_range(leaders[pack], 0, 1);
    }
    free(filled);
    free(leaders);
}

static void small_cases_need_the_packs_worked_out_on_paper(void **state) {
    (void)state;
    static const struct {
        uint32_t capacity, window, lengths[8], packs[PM_STRATEGY_COUNT];
    } cases[] = {
        {10, 8, {6, 6, 4, 4}, {2, 2, 3}},
        {10, 1, {6, 6, 4, 4}, {2, 3, 3}},
        {10, 8, {10, 10, 1}, {3, 3, 3}},
        {10, 8, {5, 4, 4, 3, 2, 2}, {2, 3, 3}}, // only 5+3+2 and 4+4+2 will do
        {1, 8, {1, 0, 1}, {2, 2, 2}},
        {10, 8, {0}, {0, 0, 0}},
    };
    for (size_t i = 0; i < PM_COUNT(cases) * PM_STRATEGY_COUNT; i++) {
        size_t index = i / PM_STRATEGY_COUNT;
        pm_strategy strategy = (pm_strategy)(i % PM_STRATEGY_COUNT);
        trial self = new_trial(8);
        memcpy(self.lengths, cases[index].lengths, sizeof cases[index].lengths);
        plan(&self, (pm_plan_options){strategy, cases[index].capacity, cases[index].window, 0});
        assert_int_equal(self.plan.pack_count, cases[index].packs[strategy]);
        free_trial(&self);
    }
}

static void random_pieces_get_valid_plans(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        pm_random random = pm_random_start(seed, 0);
        uint32_t capacity = 1 + (uint32_t)pm_random_below(&random, 200);
        uint32_t shortest = (uint32_t)pm_random_below(&random, capacity + 1);
        uint64_t kinds = 1 + pm_random_below(&random, 3);
        trial self = new_trial(1 + pm_random_below(&random, 200));
        for (size_t i = 0; i < self.count; i++) {
            self.lengths[i] =
                shortest + (uint32_t)pm_random_below(&random, capacity - shortest + 1);
            self.kinds[i] = (uint8_t)(PM_PIECE_DIVISIBLE - pm_random_below(&random, kinds));
        }
        pm_plan_options options = {(pm_strategy)(seed % PM_STRATEGY_COUNT), capacity,
                                   1 + (uint32_t)pm_random_below(&random, 50), seed};
        plan(&self, options);
        if (kinds == 1 && options.strategy == PM_BEST_FIT)
            assert_true(self.plan.pack_count <= pm_ceil_div(self.tokens, capacity) + 1);
        free_trial(&self);
    }
}

static void the_papers_mix_is_packed_almost_without_waste(void **state) {
    (void)state;
    static const double most_percent[PM_STRATEGY_COUNT] = {0.01, 0.41, 19.1};
    trial self = mix_trial(1000000);
    for (int strategy = 0; strategy < PM_STRATEGY_COUNT; strategy++) {
        plan(&self, (pm_plan_options){(pm_strategy)strategy, 4096, PM_DEFAULT_WINDOW, 0});
        double percent = 100 * (1 - (double)self.tokens / (4096.0 * self.plan.pack_count));
        assert_true(percent < most_percent[strategy]);
    }
    assert_close((double)self.tokens / (double)self.count, 646, 2);
    free_trial(&self);
}

static void a_plan_near_the_bound_cuts_nothing_again(void **state) {
    (void)state;
    trial self = mix_trial(5000);
    memset(self.kinds, PM_PIECE_DIVISIBLE, self.count);
    plan(&self, (pm_plan_options){PM_BEST_FIT, 4096, 1, 0});
    assert_int_equal(self.plan.portion_count, 0);
    free_trial(&self);
}

// The first half of the pieces stands for one source, the second for another.
static void equal_lengths_are_mixed_by_the_seed(void **state) {
    (void)state;
    enum { COUNT = 8000, PACKS = COUNT / 8 };
    static uint32_t first_plan[COUNT];
    int from_first_half[PACKS] = {0}, unmixed = 0;
    trial self = new_trial(COUNT);
    for (size_t i = 0; i < COUNT; i++) self.lengths[i] = 512;
    plan(&self, (pm_plan_options){PM_BEST_FIT, 4096, 1, 1});
    for (size_t i = 0; i < COUNT / 2; i++) from_first_half[self.pack_of[i]]++;
    for (size_t pack = 0; pack < PACKS; pack++) unmixed += from_first_half[pack] % 8 == 0;
    assert_in_range(unmixed, 0, 25); // 2 in 256 are expected
    memcpy(first_plan, self.pack_of, sizeof first_plan);
    plan(&self, (pm_plan_options){PM_BEST_FIT, 4096, 1, 1});
    assert_memory_equal(first_plan, self.pack_of, sizeof first_plan);
    plan(&self, (pm_plan_options){PM_BEST_FIT, 4096, 1, 2});
    assert_memory_not_equal(first_plan, self.pack_of, sizeof first_plan);
    free_trial(&self);
}

static void every_stretch_of_packs_has_the_same_lengths(void **state) {
    (void)state;
    enum { COUNT = 100000, STRETCHES = 10 };
    trial self = mix_trial(COUNT);
    pm_catalog catalog = {self.lengths, self.kinds, COUNT};
    pm_plan_options options = {PM_BEST_FIT, 4096, 1, 0};
    pm_layout layout;
    pm_error err;
    assert_ok(pm_layout_make(&catalog, &options, PM_LONG_AUTO, &layout, &err), &err);
    int documents[STRETCHES] = {0};
    for (size_t i = 0; i < COUNT; i++)
        documents[(int64_t)layout.tail_packs[i] * STRETCHES / layout.packs]++;
    for (int i = 0; i < STRETCHES; i++) assert_in_range(documents[i], 9000, 11000);
    pm_layout_free(&layout);
    free_trial(&self);
}

static void totals_stay_exact_past_32_bits(void **state) {
    (void)state;
    enum { CAPACITY = 1 << 20 };
    uint32_t lengths[] = {INT32_MAX, INT32_MAX, INT32_MAX, 3};
    uint8_t traits[] = {0, PM_TRAIT_MASKED, 0, 0};
    pm_catalog catalog = {lengths, traits, PM_COUNT(lengths)};
    pm_plan_options options = {PM_BEST_FIT, CAPACITY, 1, 0};
    pm_layout layout;
    pm_error err;
    assert_ok(pm_layout_make(&catalog, &options, PM_LONG_AUTO, &layout, &err), &err);
    assert_int_equal(layout.tokens, 3LL << 31);
    assert_int_equal(layout.packs, 3 * 2048 + 1);
    pm_layout_walk walk = {.layout = &layout};
    for (size_t i = 0; i < catalog.count; i++) {
        int64_t end = 0;
        for (pm_segment_place place; pm_layout_next(&walk, i, &place); end += place.length)
            assert_int_equal(place.document_start, end);
        assert_int_equal(end, lengths[i]);
    }
    pm_layout_free(&layout);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_cases_need_the_packs_worked_out_on_paper),
        cmocka_unit_test(random_pieces_get_valid_plans),
        cmocka_unit_test(the_papers_mix_is_packed_almost_without_waste),
        cmocka_unit_test(a_plan_near_the_bound_cuts_nothing_again),
        cmocka_unit_test(equal_lengths_are_mixed_by_the_seed),
        cmocka_unit_test(every_stretch_of_packs_has_the_same_lengths),
        cmocka_unit_test(totals_stay_exact_past_32_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
