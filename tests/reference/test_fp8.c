// With FP8 products, a step stays near the reference, and keeps every promise that is about bits.
// test_ranks.c has it on several ranks, and across updates.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "kernels/profile.h"
#include "tests/reference/trial.h"

static const int64_t *usual_lengths(void) {
    static const int64_t few[] = {9, 1, 17, 0}, many[] = {70, 1, 2, 33, 129, 15, 0};
    return small_only() ? few : many;
}

static trial fp8_trial(pm_model model, const int64_t *lengths) {
    trial t = trial_of(model, lengths);
    t.fp8 = true;
    return t;
}

// Each sample model without LoRA and with it, or only two that have every kind of block.
static size_t variants(void) {
    return small_only() ? 2 : 2 * sample_models();
}

static pm_model base_of(size_t index) {
    return sample_model(small_only() ? index + 1 : index / 2);
}

static pm_model variant(size_t index) {
    pm_model model = base_of(index);
    model.untied_head = index / 2 % 2;
    return index % 2 ? with_adapters(model, model.untied_head ? 3 : 8, 0) : model;
}

static outcome bf16_outcome(pm_device *device, trial t, pm_engine_options options) {
    t.fp8 = false;
    return engine_outcome(device, &t, options);
}

static size_t gradient_bytes(const trial *t) {
    return (size_t)pm_model_trained_count(&t->model) * sizeof(float);
}

// ---- Against the reference

// The smaller micro-batches cut the long documents, unless the model has attention.
static void steps_are_near_the_reference(void **state) {
    pm_device *device = fp8_device_of(state);
    for (size_t index = 0; index < variants(); index++) {
        trial t = fp8_trial(variant(index), usual_lengths());
        outcome want = reference_outcome(&t);
        for (int cut = 0; cut < 2; cut++) {
            const pm_engine_options options = {.micro_tokens = cut ? t.tokens / 5 : t.tokens,
                                               .recompute =
                                                   cut ? PM_RECOMPUTE_LAYER : PM_RECOMPUTE_NONE};
            char what[64];
            (void)snprintf(what, sizeof what, "model %zu, %s", index, cut ? "cut" : "whole");
            outcome got = engine_outcome(device, &t, options);
            assert_outcome(device, &t, &got, &want, what);
            outcome_free(&got);
        }
        outcome_free(&want);
        trial_free(&t);
    }
}

// On a GPU these also pass PM_FP8_SUM_TOKENS. A token that took another's scale would stay within
// FP8's tolerance, but not within that of the loss in one piece.
static void mlps_in_mini_sequences_are_near_the_reference(void **state) {
    pm_device *device = fp8_device_of(state);
    if (small_only()) skip_without_gpu();
    pm_model model = pm_empty_model("mlp", 2, 32, 40);
    pm_model_add_block(&model, &pm_mlp_block);
    for (int index = 0; index < 3; index++) {
        model.mlp = (pm_mlp_sizes){.channels = 64, .gated = index > 0};
        trial t = fp8_trial(index == 2 ? with_adapters(model, 3, 0) : model,
                            (int64_t[]){2 * PM_MAX(device->wave_tokens, 1024), 5, 0});
        outcome want = reference_outcome(&t);
        pm_engine_options options = {.micro_tokens = t.tokens, .recompute = PM_RECOMPUTE_LAYER};
        outcome got = engine_outcome(device, &t, options);
        assert_outcome(device, &t, &got, &want, "mini-sequences");
        options.recompute = PM_RECOMPUTE_NONE;
        outcome whole = engine_outcome(device, &t, options);
        assert_close(got.step.score.loss_sum, whole.step.score.loss_sum,
                     1e-5 * whole.step.score.loss_sum);
        outcome_free(&whole);
        outcome_free(&got);
        outcome_free(&want);
        trial_free(&t);
    }
}

// ---- Which products

static void assert_all_in_fp8(const pm_profile *profile, const char *name) {
    const pm_profile_row *row = profile->rows, *end = row + profile->count;
    while (row < end && strcmp(row->name, name) != 0) row++;
    assert_true(row < end && row->flops > 0 && row->fp8_flops == row->flops);
}

// A cut document's early pieces go forward twice. Were the pass for their states in bf16, the
// second would not be the one that the later pieces went on from, and no tolerance would show it.
static void every_pass_over_a_cut_document_is_in_fp8(void **state) {
    pm_error err;
    pm_device *device =
        pm_device_open(fp8_device_of(state)->is_gpu ? PM_DEVICE_CUDA : PM_DEVICE_CPU, 0, &err);
    assert_ok(device && (device = pm_profile_open(device, &err)), &err);
    trial t = fp8_trial(grouped_model(), (int64_t[]){25, 0});
    pm_engine *engine =
        open_engine(device, &t, (pm_engine_options){.training = true, .micro_tokens = 10});
    pm_step_result step;
    pm_profile profile;
    assert_ok(pm_engine_submit(engine, t.documents, t.count, NULL, &err) &&
                  pm_engine_collect(engine, &step, &err) && pm_profile_take(device, &profile, &err),
              &err);
    assert_int_equal(step.micro_batches, 3);
    static const char *const large[] = {"in_proj", "in_proj.dx", "out_proj", "out_proj.dx"};
    for (size_t i = 0; i < PM_COUNT(large); i++) assert_all_in_fp8(&profile, large[i]);
    pm_engine_close(engine);
    pm_device_close(device);
    trial_free(&t);
}

// ---- Outliers

enum { CHANNEL = 5, OUTLIER = 1024 }; // a power of two keeps the weights exact in bf16

// Multiplies a tensor's column, and notes the factor.
static void scale_column(trial *t, float *factors, const pm_tensor *tensor, int64_t column,
                         float factor) {
    for (int64_t i = column; i < tensor->count; i += t->model.width) {
        t->weights[tensor->offset + i] *= factor;
        factors[tensor->offset + i] *= factor;
    }
}

// Every norm's output has the large channel, and what reads it makes up for that. It comes either
// from the norms' weights or from the residual, where it swamps the mean square.
static void add_outlier(trial *t, float *factors, bool in_residual) {
    for (int64_t index = 0; index < pm_model_tensor_count(&t->model); index++) {
        const pm_tensor tensor = pm_model_tensor(&t->model, index);
        const bool is_norm = tensor.role == PM_BLOCK_NORM || tensor.role == PM_LAST_NORM;
        if (tensor.spec.projection == PM_FROM_NORM || tensor.role == PM_HEAD)
            scale_column(t, factors, &tensor, CHANNEL, 1.0F / OUTLIER);
        if (is_norm && !in_residual) scale_column(t, factors, &tensor, CHANNEL, OUTLIER);
        for (int64_t c = 0; is_norm && in_residual && c < t->model.width; c++)
            scale_column(t, factors, &tensor, c, 128); // near OUTLIER / sqrt(width)
        if (tensor.role != PM_EMBEDDING || !in_residual) continue;
        for (int64_t i = CHANNEL; i < tensor.count; i += t->model.width)
            t->weights[tensor.offset + i] = 0.25; // as large as the other channels come to be
        scale_column(t, factors, &tensor, CHANNEL, OUTLIER);
    }
}

// The gradients are compared without the factors, or a matrix's large column would hide the rest.
static void check_outlier(pm_device *device, pm_model model, bool in_residual) {
    model.untied_head = true;
    trial t = fp8_trial(model, usual_lengths());
    const int64_t count = pm_model_trained_count(&model);
    float *factors = test_malloc(gradient_bytes(&t));
    for (int64_t i = 0; i < count; i++) factors[i] = 1;
    add_outlier(&t, factors, in_residual);
    outcome want = reference_outcome(&t), got = engine_outcome(device, &t, (pm_engine_options){0});
    for (int64_t i = 0; i < count; i++) {
        want.gradients[i] *= factors[i];
        got.gradients[i] *= factors[i];
    }
    assert_outcome(device, &t, &got, &want, in_residual ? "in the residual" : "in the norms");
    test_free(factors);
    outcome_free(&want);
    outcome_free(&got);
    trial_free(&t);
}

static void a_channel_a_thousand_times_larger_does_no_harm(void **state) {
    pm_device *device = fp8_device_of(state);
    for (size_t sample = 0; sample < sample_models(); sample++) {
        check_outlier(device, sample_model(sample), false);
        check_outlier(device, sample_model(sample), true);
    }
}

// ---- Bits

static void training_differs_from_bf16_and_evaluation_does_not(void **state) {
    pm_device *device = fp8_device_of(state);
    for (size_t index = 0; index < variants(); index++) {
        trial t = fp8_trial(variant(index), usual_lengths());
        const pm_engine_options options = {.micro_tokens = t.tokens,
                                           .recompute = PM_RECOMPUTE_NONE};
        outcome fp8 = engine_outcome(device, &t, options), bf16 = bf16_outcome(device, t, options);
        assert_memory_equal(fp8.losses, bf16.losses, (size_t)t.tokens * sizeof(float));
        assert_true(fp8.step.score.loss_sum != bf16.step.score.loss_sum);
        for (int64_t i = 0; i < pm_model_tensor_count(&t.model); i++) {
            const pm_tensor tensor = pm_model_tensor(&t.model, i);
            if (tensor.zone == PM_TRAINED)
                assert_memory_not_equal(fp8.gradients + tensor.offset,
                                        bf16.gradients + tensor.offset,
                                        (size_t)tensor.count * sizeof(float));
        }
        outcome_free(&fp8);
        outcome_free(&bf16);
        trial_free(&t);
    }
}

// A GPU's scan makes its output again from states in bf16, so there recomputing rounds differently.
static void repeating_and_recomputing_give_the_same_step(void **state) {
    pm_device *device = fp8_device_of(state);
    for (size_t index = 0; index < variants(); index++) {
        trial t = fp8_trial(variant(index), usual_lengths());
        pm_engine_options options = {.micro_tokens = small_only() ? t.tokens : t.tokens / 3,
                                     .recompute = PM_RECOMPUTE_NONE};
        outcome first = engine_outcome(device, &t, options);
        for (; options.recompute <= PM_RECOMPUTE_LAYER; options.recompute++) {
            outcome again = engine_outcome(device, &t, options);
            assert_true(again.step.score.loss_sum == first.step.score.loss_sum);
            const bool rounds = device->is_gpu && options.recompute != PM_RECOMPUTE_NONE;
            assert_tensors_close(&t.model, again.gradients, first.gradients,
                                 rounds ? rounding_of(device) : 0, "again");
            outcome_free(&again);
        }
        outcome_free(&first);
        trial_free(&t);
    }
}

// Evaluation never runs in FP8, so a document is watched through a step. Each of its tokens has one
// of the last ids to itself, whose row of the embedding then gets that token's input gradient.
enum { WATCHED = 2, WATCHED_TOKENS = 13, NAN_ID = 0, NEIGHBOURS_IDS = 20 };

static trial watched_trial(pm_model model, bool adapts) {
    model.untied_head = true;
    trial t = fp8_trial(adapts ? with_adapters(model, 3, WATCHED_TOKENS) : model,
                        (int64_t[]){small_only() ? 15 : 65, 3, WATCHED_TOKENS, 1, 6, 0});
    double *nan_row = t.weights + pm_model_tensor(&t.model, 0).offset + NAN_ID * model.width;
    for (int64_t i = 0; i < model.width; i++) nan_row[i] = NAN;
    int32_t *ids = t.ids + (t.documents[WATCHED].ids - t.ids);
    for (int i = 0; i < WATCHED_TOKENS; i++) ids[i] = (int32_t)model.vocabulary - 1 - i;
    return t;
}

static const float *watched_rows(const trial *t, const outcome *o) {
    const pm_tensor rows = pm_model_tensor(&t->model, t->model.lora.rank ? 1 : 0);
    assert_true(rows.role == PM_EMBEDDING && rows.zone == PM_TRAINED);
    return o->gradients + rows.offset + rows.count - WATCHED_TOKENS * t->model.width;
}

// The neighbours' ids go round the `count` from `first` on.
static outcome step_beside(pm_engine *engine, trial *t, int first, int count) {
    for (size_t d = 0; d < t->count; d++)
        for (int64_t i = 0; d != WATCHED && i < t->documents[d].length; i++)
            t->ids[t->documents[d].ids - t->ids + i] = first + (int32_t)(i % count);
    outcome o = {0};
    pm_error err;
    assert_ok(pm_engine_submit(engine, t->documents, t->count, NULL, &err), &err);
    assert_ok(pm_engine_collect(engine, &o.step, &err), &err);
    o.gradients = read_flat(engine, t, PM_GRADIENTS);
    return o;
}

// The second change leaves NaNs in all the buffers, and the third shows that none stays.
static void check_input_gradients(pm_engine *engine, trial *t) {
    const size_t count = (size_t)(WATCHED_TOKENS * t->model.width);
    outcome before = step_beside(engine, t, 1, NEIGHBOURS_IDS);
    assert_true(isfinite(before.step.gradient_norm) && watched_rows(t, &before)[count - 1] != 0);
    static const int changes[] = {7, NAN_ID, 11};
    for (size_t i = 0; i < PM_COUNT(changes); i++) {
        outcome after = step_beside(engine, t, changes[i], 1);
        assert_true(after.step.score.loss_sum != before.step.score.loss_sum);
        assert_int_equal(isfinite(after.step.gradient_norm) != 0, changes[i] != NAN_ID);
        assert_memory_equal(watched_rows(t, &after), watched_rows(t, &before),
                            count * sizeof(float));
        outcome_free(&after);
    }
    outcome_free(&before);
}

// Once the neighbours have no targets, the loss and all the gradients are the document's own.
static void check_outputs(pm_engine *engine, trial *t) {
    for (size_t d = 0; d < t->count; d++)
        if (d != WATCHED) mask_targets(t, d, 0, t->documents[d].length);
    outcome before = step_beside(engine, t, 1, NEIGHBOURS_IDS),
            after = step_beside(engine, t, 7, 1);
    assert_true(before.step.score.loss_sum > 0);
    assert_true(after.step.score.loss_sum == before.step.score.loss_sum);
    assert_all_close(after.gradients, before.gradients, gradient_bytes(t) / sizeof(float), 0, 0);
    outcome_free(&before);
    outcome_free(&after);
}

static void neighbours_change_no_bit_of_a_document_even_with_a_nan(void **state) {
    pm_device *device = fp8_device_of(state);
    for (size_t index = 0; index < variants(); index++) {
        trial t = watched_trial(base_of(index), index % 2);
        const pm_engine_options options = {.training = true,
                                           .micro_tokens = t.tokens,
                                           .recompute = PM_RECOMPUTE_LAYER - index % 3};
        pm_engine *engine = open_engine(device, &t, options);
        check_input_gradients(engine, &t);
        check_outputs(engine, &t);
        pm_engine_close(engine);
        trial_free(&t);
    }
}

// ---- The plan

static void a_device_without_fp8_refuses_it(void **state) {
    (void)state;
    pm_error err;
    pm_device *lacking = pm_device_open(PM_DEVICE_CPU, 0, &err);
    assert_ok(lacking, &err);
    lacking->has_fp8 = false;
    pm_engine_options options = {small_model(), .training = true, .step_tokens = 64};
    pm_memory_plan plan;
    assert_ok(pm_plan_memory(lacking, &options, &plan, &err), &err);
    options.fp8 = true;
    assert_fails(pm_plan_memory(lacking, &options, &plan, &err), &err, "--precision bf16");
    pm_device_close(lacking);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(steps_are_near_the_reference),
        ON_BOTH_DEVICES(mlps_in_mini_sequences_are_near_the_reference),
        ON_BOTH_DEVICES(every_pass_over_a_cut_document_is_in_fp8),
        ON_BOTH_DEVICES(a_channel_a_thousand_times_larger_does_no_harm),
        ON_BOTH_DEVICES(training_differs_from_bf16_and_evaluation_does_not),
        ON_BOTH_DEVICES(repeating_and_recomputing_give_the_same_step),
        ON_BOTH_DEVICES(neighbours_change_no_bit_of_a_document_even_with_a_nan),
        cmocka_unit_test(a_device_without_fp8_refuses_it),
    };
    return cmocka_run_group_tests(tests, NULL, close_devices);
}
