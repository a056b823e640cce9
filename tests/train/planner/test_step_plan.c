// The step planner, on lengths alone.
#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "common/random.h"
#include "tests/support/support.h"
#include "train/planner/pieces.h"
#include "train/planner/step_plan.h"

enum { MOST_DOCUMENTS = 2000, MOST_RANKS = 70 };

static pm_costs large_model_costs(void) {
    const pm_model model = pm_mamba1_model_of(48, 2048, 50277);
    return pm_costs_of(&model, true, false);
}

static void check_pieces(int64_t length, int ranks, int64_t micro_tokens) {
    const pm_cutting cutting = pm_cutting_of(length, ranks, micro_tokens);
    int64_t next = 0;
    for (int64_t round = 0; round < cutting.rounds; round++)
        for (int place = 0; place < ranks; place++) {
            const pm_piece piece = pm_piece_of(&cutting, round, place);
            assert_int_equal(piece.start, next);
            assert_in_range(piece.tokens, ranks > 1 ? PM_LOOKBACK_TOKENS : 1, micro_tokens);
            next += piece.tokens;
        }
    assert_int_equal(next, length);
}

static void pieces_tile_the_document(void **state) {
    (void)state;
    for (int64_t length = 1; length < 300; length++)
        for (int64_t micro_tokens = 1; micro_tokens < 20; micro_tokens++) {
            check_pieces(length, 1, micro_tokens);
            if (micro_tokens < PM_LEAST_SPREAD_MICRO_TOKENS) continue;
            for (int ranks = 2; ranks <= length / PM_LEAST_SPREAD_TOKENS_PER_RANK; ranks++)
                check_pieces(length, ranks, micro_tokens);
        }
    check_pieces((INT64_C(1) << 33) + 1, 1000, 1 << 20);
}

// One token too many costs one token's second forward pass, not half the document's.
static void the_last_piece_is_full(void **state) {
    (void)state;
    const pm_cutting cutting = pm_cutting_of(4097, 1, 4096);
    assert_int_equal(pm_piece_of(&cutting, 0, 0).tokens, 1);
}

static void check_plan(const pm_plan_request *request, const pm_step_plan *plan) {
    int seen[MOST_DOCUMENTS] = {0};
    bool works_alone[MOST_RANKS] = {false};
    for (const pm_task *task = plan->tasks; task < plan->tasks + plan->task_count; task++) {
        assert_true(task->group.first >= 0 &&
                    task->group.first + task->group.count <= request->ranks);
        int64_t tokens = 0;
        for (size_t i = 0; i < task->count; i++) {
            seen[plan->documents[task->first + i]]++;
            tokens += request->lengths[plan->documents[task->first + i]];
        }
        if (task->sweep) {
            assert_int_equal(task->count, 1);
            assert_true(task->group.count > 1 || tokens > request->micro_tokens);
            check_pieces(tokens, task->group.count, request->micro_tokens);
        } else {
            assert_int_equal(task->group.count, 1);
            assert_in_range(tokens, 1, request->micro_tokens);
        }
        for (int rank = task->group.first; pm_in_group(task->group, rank); rank++) {
            assert_false(works_alone[rank] && task->group.count > 1);
            works_alone[rank] = task->group.count == 1;
        }
    }
    for (size_t i = 0; i < request->count; i++) assert_int_equal(seen[i], 1);
}

static int64_t log_normal(pm_random *random, double median, double sigma) {
    return (int64_t)fmin(ceil(median * exp(sigma * pm_random_normal(random))), 1 << 20);
}

static void random_steps_get_sound_plans(void **state) {
    (void)state;
    pm_random random = pm_random_start(5, 0);
    const pm_costs all_costs[] = {large_model_costs(), {.token = 1, .replay_token = 0.3}};
    int64_t spread = 0;
    for (int repeat = 0; repeat < 600; repeat++) {
        int64_t lengths[MOST_DOCUMENTS];
        const double median = repeat % 3 ? 3000 : 8;
        const pm_plan_request request = {.lengths = lengths,
                                         .count = pm_random_below(&random, 120),
                                         .ranks = 1 + (int)pm_random_below(&random, MOST_RANKS),
                                         .micro_tokens = log_normal(&random, 2 * median, 1),
                                         .costs = &all_costs[repeat % 2],
                                         .fills = repeat % 5 < 2};
        for (size_t i = 0; i < request.count; i++) lengths[i] = log_normal(&random, median, 1.7);
        pm_step_plan plan;
        pm_error err;
        assert_ok(pm_plan_step(&request, &plan, &err), &err);
        check_plan(&request, &plan);
        spread += plan.spread_documents;
        pm_step_plan_free(&plan);
    }
    assert_true(spread > 1000);
}

static void micro_batches_are_few_and_even(void **state) {
    (void)state;
    static const struct {
        int64_t length, count, micro_tokens, batches, most_documents;
    } cases[] = {{100, 101, 10000, 2, 51},
                 {4096, 128, 18000, 32, 4},
                 {600, 10, 1000, 10, 1},
                 {2, 2000, 4000, 1, 2000}};
    const pm_costs costs = large_model_costs();
    for (size_t c = 0; c < PM_COUNT(cases); c++) {
        int64_t lengths[MOST_DOCUMENTS];
        for (int i = 0; i < cases[c].count; i++) lengths[i] = cases[c].length;
        const pm_plan_request request = {
            lengths, (size_t)cases[c].count, 1, cases[c].micro_tokens, &costs, .rule = NULL};
        pm_step_plan plan;
        pm_error err;
        assert_ok(pm_plan_step(&request, &plan, &err), &err);
        assert_int_equal(plan.micro_batches, cases[c].batches);
        for (size_t i = 0; i < plan.task_count; i++)
            assert_in_range(plan.tasks[i].count, 1, cases[c].most_documents);
        pm_step_plan_free(&plan);
    }
}

static void filling_adds_no_micro_batch_and_leaves_none_small(void **state) {
    (void)state;
    enum { MICRO_TOKENS = 8448 };
    pm_random random = pm_random_start(3, 0);
    const pm_costs costs = large_model_costs();
    int64_t lengths[MOST_DOCUMENTS], all_tokens = 0;
    for (size_t count = 1; count < 300; count++) {
        const int64_t length = log_normal(&random, 494, 0.8);
        lengths[count - 1] = PM_MIN(length, 2048);
        all_tokens += lengths[count - 1];
        pm_plan_request request = {lengths, count, 1, MICRO_TOKENS, &costs, .fills = false};
        pm_step_plan even, filled;
        pm_error err;
        assert_ok(pm_plan_step(&request, &even, &err), &err);
        request.fills = true;
        assert_ok(pm_plan_step(&request, &filled, &err), &err);
        assert_int_equal(filled.micro_batches, even.micro_batches);
        const bool can_fill = filled.micro_batches * MICRO_TOKENS - all_tokens < MICRO_TOKENS / 2;
        for (size_t t = 0; count > 100 && t < filled.task_count; t++) {
            int64_t tokens = 0;
            for (size_t i = 0; i < filled.tasks[t].count; i++)
                tokens += lengths[filled.documents[filled.tasks[t].first + i]];
            const bool full = can_fill && t + 1 < filled.task_count;
            assert_in_range(tokens, full ? MICRO_TOKENS - 256 : MICRO_TOKENS / 3, MICRO_TOKENS);
        }
        pm_step_plan_free(&even);
        pm_step_plan_free(&filled);
    }
}

static pm_step_time time_of(pm_plan_request request, const pm_spread_rule *rule) {
    request.rule = rule;
    pm_step_time time;
    pm_error err;
    assert_ok(pm_time_step(&request, &time, &err), &err);
    return time;
}

static void a_long_tail_is_levelled_and_short_documents_stay_whole(void **state) {
    (void)state;
    pm_random random = pm_random_start(9, 0);
    const pm_costs costs = large_model_costs();
    int64_t lengths[MOST_DOCUMENTS];
    pm_plan_request request = {lengths, 0, 64, 16384, &costs, .rule = NULL};
    for (int64_t tokens = 0; tokens < 4 << 20; tokens += lengths[request.count++])
        lengths[request.count] = log_normal(&random, 1000, 2);
    const pm_step_time planned = time_of(request, NULL);
    assert_true(planned.slowest_seconds < 1.03 * planned.mean_seconds);
    assert_true(1.5 * planned.slowest_seconds <
                time_of(request, &(pm_spread_rule){INT64_MAX, 0, 1}).slowest_seconds);

    request.count = MOST_DOCUMENTS;
    for (size_t i = 0; i < request.count; i++)
        lengths[i] = 1 + (int64_t)pm_random_below(&random, 4096);
    const pm_step_time ordinary = time_of(request, NULL);
    assert_int_equal(ordinary.spread_documents, 0);
    assert_true(ordinary.slowest_seconds < 1.01 * ordinary.mean_seconds);
}

// The ratios are of tokens a second in whole steps on an H100.
static void fp8_is_expected_to_gain_what_was_measured(void **state) {
    (void)state;
    const struct {
        pm_model model;
        double gain;
    } cases[] = {{pm_mamba1_model_of(64, 2560, 50277), 37093.0 / 28469},
                 {pm_mamba2_model_of(48, 2048, 50277), 81058.0 / 60375}};
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        const pm_model *model = &cases[i].model;
        assert_close(pm_costs_of(model, true, false).token / pm_costs_of(model, true, true).token,
                     cases[i].gain, 0.03);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_tile_the_document),
        cmocka_unit_test(the_last_piece_is_full),
        cmocka_unit_test(random_steps_get_sound_plans),
        cmocka_unit_test(micro_batches_are_few_and_even),
        cmocka_unit_test(filling_adds_no_micro_batch_and_leaves_none_small),
        cmocka_unit_test(a_long_tail_is_levelled_and_short_documents_stay_whole),
        cmocka_unit_test(fp8_is_expected_to_gain_what_was_measured),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
