// Any number of ranks gives one rank's step. test_launches.py runs this program under mpirun.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "tests/reference/trial.h"

static pm_ranks *ranks;
static bool in_fp8; // with the argument "fp8"

// Spreading is free here, so the planner spreads even documents that are this short.
static const pm_costs eager_costs = {.token = 1, .replay_token = 0.3};
static const pm_costs reluctant_costs = {.token = 1, .hop = 1e9};

typedef struct {
    const char *name;
    int64_t lengths[12], micro_tokens;
    int64_t masked; // of the first document's tokens
    bool spreads, small, untied;
} scenario;

static const scenario scenarios[] = {
    {"whole documents", {9, 1, 14, 3, 7, 2, 11, 5}, 16, .masked = 4, .small = true},
    {"fewer documents than ranks", {20}, 32, .untied = true},
    {"a cut document beside idle ranks", {45, 2}, 16, .masked = 30},
    {"one round", {61}, 64, .spreads = true},
    {"the shortest pieces", {25}, 6, .spreads = true, .small = true},
    {"many rounds, with targets only at the end", {203}, 16, .masked = 190, .spreads = true},
    {"several groups and whole documents",
     {90, 47, 44, 5, 3, 1, 9},
     24,
     .masked = 10,
     .spreads = true,
     .untied = true},
};

static trial trial_for(const scenario *s, pm_model model) {
    model.untied_head = s->untied;
    trial t = trial_of(model, s->lengths);
    t.fp8 = in_fp8;
    mask_targets(&t, 0, 0, s->masked);
    return t;
}

static pm_engine_options options_for(const scenario *s) {
    return (pm_engine_options){.training = true,
                               .micro_tokens = s->micro_tokens,
                               .ranks = ranks,
                               .costs = s->spreads ? &eager_costs : &reluctant_costs};
}

static void check_scenarios(pm_device *device, pm_model model) {
    for (const scenario *s = scenarios; s < scenarios + PM_COUNT(scenarios); s++) {
        if (small_only() && !s->small) continue;
        trial t = trial_for(s, model);
        outcome want = reference_outcome(&t);
        pm_engine_options options = options_for(s);
        const pm_recompute last =
            s->spreads && !small_only() ? PM_RECOMPUTE_LAYER : PM_RECOMPUTE_NONE;
        for (options.recompute = PM_RECOMPUTE_NONE; options.recompute <= last;
             options.recompute++) {
            outcome got = engine_outcome(device, &t, options);
            assert_int_equal(got.step.spread_documents > 0,
                             s->spreads && pm_ranks_count(ranks) > 1 &&
                                 !pm_model_needs_whole_documents(&model));
            assert_outcome(device, &t, &got, &want, s->name);
            outcome_free(&got);
        }
        outcome_free(&want);
        trial_free(&t);
    }
}

static void steps_equal_the_reference(void **state) {
    for (size_t sample = 0; sample < sample_models(); sample++)
        check_scenarios(device_of(state), sample_model(sample));
}

static const pm_flat_buffer saved_buffers[] = {PM_WEIGHTS, PM_MOMENTUM, PM_VARIANCE};

typedef struct {
    float *values[PM_COUNT(saved_buffers)];
} snapshot;

// The large epsilon keeps Adam from magnifying the rounding of gradients that are near zero.
static snapshot train(pm_device *device, const trial *t, pm_engine_options options,
                      const snapshot *start, int64_t first_step, int64_t last_step) {
    pm_engine *engine = open_engine(device, t, options);
    pm_error err;
    for (int64_t index = 0; start && index < pm_model_tensor_count(&t->model); index++) {
        const pm_tensor tensor = pm_model_tensor(&t->model, index);
        for (size_t b = 0; tensor.zone == PM_TRAINED && b < PM_COUNT(saved_buffers); b++)
            assert_ok(pm_engine_write(engine, saved_buffers[b], tensor.offset, tensor.count,
                                      start->values[b] + tensor.offset, &err),
                      &err);
    }
    snapshot end = {0};
    for (int64_t step = first_step; step <= last_step; step++) {
        const pm_update update = {0.01, 0.9, 0.95, 1e-3, 0.1, 1, .step = step};
        pm_step_result result;
        assert_ok(pm_engine_submit(engine, t->documents, t->count, &update, &err), &err);
        assert_ok(pm_engine_collect(engine, &result, &err), &err);
        // What this gathers must not be served again after the next update.
        assert_ok(pm_engine_read(engine, PM_MOMENTUM, 0, 1, NULL, &err), &err);
    }
    for (size_t b = 0; b < PM_COUNT(saved_buffers); b++)
        end.values[b] = read_flat(engine, t, saved_buffers[b]);
    pm_engine_close(engine);
    return end;
}

static void snapshot_free(snapshot *s) {
    for (size_t b = 0; b < PM_COUNT(saved_buffers); b++) free(s->values[b]);
}

static void check_sharded_updates(pm_device *device, pm_model model, bool bf16_moments) {
    const scenario *s = &scenarios[small_only() ? 0 : PM_COUNT(scenarios) - 1];
    trial t = trial_for(s, model);
    pm_engine_options together = options_for(s);
    together.bf16_moments = bf16_moments;
    pm_engine_options alone = together;
    alone.ranks = NULL;
    snapshot want = train(device, &t, alone, NULL, 1, 3);
    snapshot halfway = train(device, &t, alone, NULL, 1, 1);
    snapshot got = train(device, &t, together, &halfway, 2, 3);
    for (size_t b = 0; b < PM_COUNT(saved_buffers); b++) {
        // A moment that rounds the other way is off by a whole step of bf16.
        const double rounding = PM_MAX(rounding_of(device), bf16_moments ? 1e-3 : 0);
        const double tolerance = rounding * (saved_buffers[b] == PM_WEIGHTS ? 0.1 : 2);
        assert_tensors_close(&t.model, got.values[b], want.values[b], tolerance,
                             "after three steps");
    }
    snapshot_free(&want);
    snapshot_free(&halfway);
    snapshot_free(&got);
    trial_free(&t);
}

static void sharded_updates_equal_one_ranks(void **state) {
    check_sharded_updates(device_of(state), small_model(), false);
    check_sharded_updates(device_of(state), small_model(), true);
    check_sharded_updates(device_of(state), with_adapters(small_model(), 4, 9), false);
}

enum { FP8_SAMPLES = 3 }; // the first of the sample models have every kind of block

static void fp8_steps_are_near_the_reference(void **state) {
    pm_device *device = fp8_device_of(state);
    for (size_t sample = 0; sample < FP8_SAMPLES; sample++)
        check_scenarios(device, sample_model(sample));
}

// A new engine quantizes the weights that it is given, so this shows FP8 copies that are stale.
static void check_resuming(pm_device *device, pm_model model) {
    const scenario *s = &scenarios[small_only() ? 0 : PM_COUNT(scenarios) - 1];
    trial t = trial_for(s, model);
    snapshot want = train(device, &t, options_for(s), NULL, 1, 2);
    snapshot halfway = train(device, &t, options_for(s), NULL, 1, 1);
    snapshot got = train(device, &t, options_for(s), &halfway, 2, 2);
    for (size_t b = 0; b < PM_COUNT(saved_buffers); b++)
        assert_tensors_close(&t.model, got.values[b], want.values[b], 0, "resumed");
    snapshot_free(&want);
    snapshot_free(&halfway);
    snapshot_free(&got);
    trial_free(&t);
}

static void fp8_updates_resume_to_the_same_bits(void **state) {
    pm_device *device = fp8_device_of(state);
    for (size_t sample = 0; sample < FP8_SAMPLES; sample++)
        check_resuming(device, sample_model(sample));
    check_resuming(device, with_adapters(small_model(), 4, 9));
}

static void ranks_agree(void **state) {
    (void)state;
    const int index = pm_ranks_index(ranks), count = pm_ranks_count(ranks);
    pm_error err;
    int64_t values[] = {index, -index, (int64_t)index << 40};
    assert_ok(pm_ranks_largest(ranks, values, PM_COUNT(values), &err), &err);
    assert_true(values[0] == count - 1 && values[1] == 0 &&
                values[2] == (int64_t)(count - 1) << 40);
    char word[] = {(char)('a' + index), 'z', 0};
    assert_ok(pm_ranks_broadcast(ranks, word, sizeof word, &err), &err);
    assert_string_equal(word, "az");
    assert_int_equal(pm_ranks_local_index(ranks), index);
    print_message("rank %d of %d\n", index, count);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_agree),
        ON_BOTH_DEVICES(steps_equal_the_reference),
        ON_BOTH_DEVICES(sharded_updates_equal_one_ranks),
    };
    const struct CMUnitTest fp8_tests[] = {
        ON_BOTH_DEVICES(fp8_steps_are_near_the_reference),
        ON_BOTH_DEVICES(fp8_updates_resume_to_the_same_bits),
    };
    in_fp8 = argc > 1 && strcmp(argv[1], "fp8") == 0;
    pm_error err;
    ranks = pm_ranks_open(&(pm_launch){0}, &err);
    if (!ranks) return pm_print_error("test_ranks", &err);
    use_ranks(ranks);
    const int failed = in_fp8 ? cmocka_run_group_tests(fp8_tests, NULL, close_devices)
                              : cmocka_run_group_tests(tests, NULL, close_devices);
    pm_ranks_close(ranks);
    return failed;
}
