// A document that is cut anywhere gives what it gives whole.
#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"
#include "tests/reference/reference.h"
#include "tests/reference/trial.h"

static void check_cut(pm_device *device, const trial *t, const outcome *want, int64_t micro_tokens,
                      pm_recompute level) {
    char what[64];
    (void)snprintf(what, sizeof what, "pieces of %d, recompute %s", (int)micro_tokens,
                   pm_recompute_choices[level]);
    outcome got = engine_outcome(
        device, t, (pm_engine_options){.micro_tokens = micro_tokens, .recompute = level});
    assert_true(got.step.micro_batches >= pm_ceil_div(t->tokens, micro_tokens));
    assert_outcome(device, t, &got, want, what);
    outcome_free(&got);
}

// The last piece is always full, so the sizes from 1 up put a cut before every token.
static void check_every_cut(pm_device *device, pm_model model) {
    if (pm_model_needs_whole_documents(&model)) return;
    const int64_t length = small_only() ? 7 : 35;
    trial t = trial_of(model, (int64_t[]){length, 0});
    t.targets[length - 1] = 5; // so that the last token's state matters too
    outcome want = reference_outcome(&t);
    for (pm_recompute level = PM_RECOMPUTE_NONE; level <= PM_RECOMPUTE_LAYER; level++) {
        if (small_only())
            check_cut(device, &t, &want, 2L * level, level);
        else
            for (int64_t size = 1; size < length; size++) check_cut(device, &t, &want, size, level);
    }
    outcome_free(&want);
    trial_free(&t);
}

static void every_cut_is_exact(void **state) {
    for (size_t sample = 0; sample < sample_models(); sample++)
        check_every_cut(device_of(state), sample_model(sample));
}

// Only the last tokens have targets: all that the early pieces learn comes through the states.
static void gradients_reach_back_through_many_pieces(void **state) {
    pm_device *device = device_of(state);
    if (small_only()) skip_without_gpu();
    trial t = trial_of(small_model(), (int64_t[]){600, 5, 300, 0});
    mask_targets(&t, 0, 0, 570);
    mask_targets(&t, 2, 0, 280);
    outcome want = reference_outcome(&t);
    for (pm_recompute level = PM_RECOMPUTE_NONE; level <= PM_RECOMPUTE_LAYER; level++)
        check_cut(device, &t, &want, 30 + level, level);
    outcome_free(&want);
    trial_free(&t);
}

static void pieces_may_be_long_themselves(void **state) {
    pm_device *device = device_of(state);
    if (small_only()) skip_without_gpu();
    trial t = trial_of(pm_mamba1_model_of(1, 32, 40), (int64_t[]){20000, 0});
    outcome whole = engine_outcome(device, &t, (pm_engine_options){.micro_tokens = t.tokens});
    check_cut(device, &t, &whole, 7000, PM_RECOMPUTE_NONE);
    outcome_free(&whole);
    trial_free(&t);
}

static void check_feeding(pm_device *device, pm_model model) {
    static const int64_t helpings[] = {9, 1, 1, 2};
    trial t = trial_of(model, (int64_t[]){13, 0});
    pm_engine *engine = open_engine(device, &t, (pm_engine_options){.micro_tokens = 4});
    pm_error err;
    for (int repeat = small_only(); repeat < 2; repeat++) {
        pm_document fed = {0, t.ids, t.targets};
        for (size_t i = 0; i < PM_COUNT(helpings); i++) {
            float got[40];
            double want[40];
            assert_ok(pm_engine_feed(engine, t.ids + fed.length, helpings[i], i == 0, got, &err),
                      &err);
            fed.length += helpings[i];
            reference_loss(&t.model, t.weights, &fed, (reference_outputs){.last_logits = want});
            for (int v = 0; v < 40; v++) assert_close(got[v], want[v], 2 * rounding_of(device));
            pm_score score = {0}; // other work in between leaves the running document alone
            if (i == 1)
                assert_ok(pm_engine_evaluate(engine, t.documents, 1, &score, NULL, &err), &err);
        }
    }
    pm_engine_close(engine);
    trial_free(&t);
}

static void feeding_gives_the_whole_documents_logits(void **state) {
    for (size_t sample = 0; sample < sample_models(); sample++)
        check_feeding(device_of(state), sample_model(sample));
}

// A prompt that is longer than a micro-batch passes through the cache in pieces.
static void attention_reads_in_pieces_only_for_generation(void **state) {
    pm_device *device = device_of(state);
    trial t = trial_of(sample_model(2), (int64_t[]){small_only() ? 9 : 150, 0}), none = t;
    none.count = 0;
    const pm_engine_options options = {.micro_tokens = t.tokens / 2};
    pm_engine *engine = open_engine(device, &none, options);
    pm_error err;
    float got[40];
    double want[40];
    assert_ok(pm_engine_feed(engine, t.ids, t.tokens, true, got, &err), &err);
    reference_loss(&t.model, t.weights, t.documents, (reference_outputs){.last_logits = want});
    for (int v = 0; v < 40; v++) assert_close(got[v], want[v], 2 * rounding_of(device));
    assert_fails(pm_engine_evaluate(engine, t.documents, 1, &(pm_score){0}, NULL, &err), &err,
                 "memory was planned for");
    pm_engine_close(engine);
    trial_free(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(every_cut_is_exact),
        ON_BOTH_DEVICES(gradients_reach_back_through_many_pieces),
        ON_BOTH_DEVICES(pieces_may_be_long_themselves),
        ON_BOTH_DEVICES(feeding_gives_the_whole_documents_logits),
        ON_BOTH_DEVICES(attention_reads_in_pieces_only_for_generation),
    };
    return cmocka_run_group_tests(tests, NULL, close_devices);
}
