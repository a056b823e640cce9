// Whole steps: the update, the queue of steps, and the same bits on every run.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "tests/reference/trial.h"
#include "train/hub/families/family.h"

static pm_update update_at(int64_t step, double rate) {
    return (pm_update){rate, 0.9, 0.95, 1e-8, 0.1, 0.5, .step = step};
}

static pm_step_result take_step(pm_engine *engine, const trial *t, pm_update update) {
    pm_error err;
    pm_step_result result;
    assert_ok(pm_engine_submit(engine, t->documents, t->count, &update, &err), &err);
    assert_ok(pm_engine_collect(engine, &result, &err), &err);
    return result;
}

static bool is_published_to_decay(const char *name) {
    return strstr(name, "proj.weight") || strstr(name, "conv1d.weight");
}

// From zero moments, AdamW moves each weight by the rate, against its gradient's sign.
static void the_first_update_is_adamw_and_the_next_step_sees_it(void **state) {
    pm_device *device = device_of(state);
    trial t = trial_of(small_model(), (int64_t[]){12, 7, 0});
    pm_engine *engine = open_engine(device, &t, (pm_engine_options){.training = true});
    const pm_update update = update_at(1, 0.02);
    const pm_step_result first = take_step(engine, &t, update);
    assert_true(first.gradient_norm > update.clip_norm);
    float *gradients = read_flat(engine, &t, PM_GRADIENTS),
          *weights = read_flat(engine, &t, PM_WEIGHTS);
    float *momentum = read_flat(engine, &t, PM_MOMENTUM);
    for (int64_t index = 0; index < pm_model_tensor_count(&t.model); index++) {
        const pm_tensor tensor = pm_model_tensor(&t.model, index);
        const double kept = is_published_to_decay(pm_hub_name(&t.model, &tensor).text)
                                ? 1 - update.rate * update.weight_decay
                                : 1;
        for (int64_t i = tensor.offset; i < tensor.offset + tensor.count; i++) {
            const double clipped = gradients[i] * update.clip_norm / first.gradient_norm;
            assert_close(momentum[i], 0.1 * clipped, 1e-5 * fabs(clipped) + 1e-30);
            assert_close(weights[i],
                         kept * t.weights[i] -
                             update.rate * clipped / (fabs(clipped) + update.epsilon),
                         2e-6);
            t.weights[i] = weights[i];
        }
    }
    outcome want = reference_outcome(&t), got = run_step(engine, &t);
    assert_true(want.step.score.loss_sum < 0.9 * first.score.loss_sum);
    assert_close(got.step.score.loss_sum, want.step.score.loss_sum,
                 rounding_of(device) / 2 * want.step.score.loss_sum);
    outcome_free(&want);
    outcome_free(&got);
    free(gradients);
    free(weights);
    free(momentum);
    pm_engine_close(engine);
    trial_free(&t);
}

static void a_step_that_is_not_finite_changes_nothing(void **state) {
    pm_device *device = device_of(state);
    trial t = trial_of(small_model(), (int64_t[]){9, 0});
    t.weights[pm_model_tensor(&t.model, 2).offset] = INFINITY; // in_proj
    pm_engine *engine = open_engine(device, &t, (pm_engine_options){.training = true});
    assert_false(isfinite(take_step(engine, &t, update_at(1, 0.01)).gradient_norm));
    float *weights = read_flat(engine, &t, PM_WEIGHTS),
          *variance = read_flat(engine, &t, PM_VARIANCE);
    for (int64_t i = 0; i < pm_model_flat_count(&t.model); i++)
        assert_true(weights[i] == t.weights[i] && variance[i] == 0);
    free(weights);
    free(variance);
    pm_engine_close(engine);
    trial_free(&t);
}

// With `ahead`, the next step is queued before the last is collected.
static float *train(pm_device *device, const trial *t, int64_t steps, bool ahead, double *losses) {
    const pm_engine_options options = {.training = true, .micro_tokens = t->tokens / 3};
    pm_engine *engine = open_engine(device, t, options);
    pm_error err;
    for (int64_t step = 0; step < steps + ahead; step++) {
        const pm_update update = update_at(step + 1, 0.003);
        if (step < steps)
            assert_ok(pm_engine_submit(engine, t->documents, t->count, &update, &err), &err);
        if (step < ahead) continue;
        pm_step_result result;
        assert_ok(pm_engine_collect(engine, &result, &err), &err);
        losses[step - ahead] = result.score.loss_sum;
    }
    float *weights = read_flat(engine, t, PM_WEIGHTS);
    pm_engine_close(engine);
    return weights;
}

// Most tokens are the same one, so that any race over its embedding's gradient would show.
static void two_runs_give_the_same_bits(void **state) {
    pm_device *device = device_of(state);
    const int64_t steps = small_only() ? 3 : 50;
    trial t = trial_of(small_model(), small_only() ? (int64_t[]){9, 3, 2, 0}
                                                   : (int64_t[]){400, 170, 130, 64, 1, 3, 0});
    for (int64_t i = 0; i < t.tokens; i++)
        if (i % 10) t.ids[i] = 7;
    double losses[2][50];
    float *first = train(device, &t, steps, false, losses[0]),
          *second = train(device, &t, steps, true, losses[1]);
    assert_memory_equal(first, second, (size_t)pm_model_flat_count(&t.model) * sizeof(float));
    assert_memory_equal(losses[0], losses[1], (size_t)steps * sizeof(double));
    assert_true(losses[0][steps - 1] < losses[0][0]);
    free(first);
    free(second);
    trial_free(&t);
}

// With no gradient, a variance decays by 1/1000 a step, which rounding to nearest would undo.
static double mean_variance_left(pm_device *device, int64_t steps, uint64_t seed, float **values) {
    trial t = trial_of(small_model(), (int64_t[]){2, 0});
    mask_targets(&t, 0, 0, 2);
    pm_engine *engine =
        open_engine(device, &t, (pm_engine_options){.training = true, .bf16_moments = true});
    const pm_tensor in_proj = pm_model_tensor(&t.model, 2);
    float *start = test_malloc((size_t)in_proj.count * sizeof *start);
    for (int64_t i = 0; i < in_proj.count; i++) start[i] = 1.5F;
    pm_error err;
    assert_ok(pm_engine_write(engine, PM_VARIANCE, in_proj.offset, in_proj.count, start, &err),
              &err);
    for (int64_t step = 1; step <= steps; step++)
        take_step(engine, &t, (pm_update){0, 0.9, 0.999, 1e-8, 0, 0, step, seed});
    *values = read_flat(engine, &t, PM_VARIANCE);
    double sum = 0;
    for (int64_t i = 0; i < in_proj.count; i++) sum += (*values)[in_proj.offset + i];
    test_free(start);
    pm_engine_close(engine);
    trial_free(&t);
    return sum / 1.5 / (double)in_proj.count;
}

static void bf16_moments_lose_no_small_change_in_the_mean(void **state) {
    const int64_t steps = small_only() ? 2 : 20;
    const pm_model model = small_model();
    const size_t bytes = (size_t)pm_model_flat_count(&model) * sizeof(float);
    float *values[3];
    for (int run = 0; run < 3; run++)
        assert_close(mean_variance_left(device_of(state), steps, run / 2, &values[run]),
                     pow(0.999, (double)steps), 1.3e-4 * sqrt((double)steps));
    assert_memory_equal(values[0], values[1], bytes);
    assert_memory_not_equal(values[0], values[2], bytes);
    for (int run = 0; run < 3; run++) free(values[run]);
}

static void bf16_moments_are_those_of_fp32_rounded(void **state) {
    trial t = trial_of(small_model(), (int64_t[]){12, 7, 0});
    float *got[2][3];
    for (int narrow = 0; narrow < 2; narrow++) {
        const pm_engine_options options = {.training = true, .bf16_moments = narrow};
        pm_engine *engine = open_engine(device_of(state), &t, options);
        take_step(engine, &t, update_at(1, 1e-30)); // so that both see the same gradients again
        take_step(engine, &t, update_at(2, 1e-2));
        for (pm_flat_buffer buffer = PM_WEIGHTS; buffer <= PM_VARIANCE; buffer++)
            got[narrow][buffer] = read_flat(engine, &t, buffer);
        pm_engine_close(engine);
    }
    for (pm_flat_buffer buffer = PM_WEIGHTS; buffer <= PM_VARIANCE; buffer++) {
        assert_tensors_close(&t.model, got[1][buffer], got[0][buffer],
                             buffer == PM_WEIGHTS ? 3e-4 : 6e-3, "bf16 moments");
        free(got[0][buffer]);
        free(got[1][buffer]);
    }
    trial_free(&t);
}

static void misuse_is_refused_and_harms_nothing(void **state) {
    pm_device *device = device_of(state);
    trial t = trial_of(small_model(), (int64_t[]){4, 4, 0});
    pm_engine *engine =
        open_engine(device, &t, (pm_engine_options){.training = true, .micro_tokens = 4});
    pm_error err;
    pm_step_result result;
    float values[40];
    const int32_t wrong[] = {1, 40, -2};
    assert_fails(pm_engine_collect(engine, &result, &err), &err, "no step");
    assert_fails(pm_engine_submit(engine, &(pm_document){2, wrong, t.targets}, 1, NULL, &err), &err,
                 "token id 40");
    assert_fails(pm_engine_submit(engine, &(pm_document){1, t.ids, wrong + 2}, 1, NULL, &err), &err,
                 "token id -2");
    assert_fails(pm_engine_submit(engine, &(pm_document){0, t.ids, t.targets}, 1, NULL, &err), &err,
                 "no tokens");
    assert_fails(pm_engine_submit(engine, &(pm_document){8, t.ids, t.targets}, 1, NULL, &err), &err,
                 "planned for 4");
    assert_fails(pm_engine_feed(engine, wrong, 2, true, values, &err), &err, "token id 40");
    assert_fails(
        pm_engine_read(engine, PM_WEIGHTS, pm_model_flat_count(&t.model) - 1, 2, values, &err),
        &err, "do not fit");
    for (int i = 0; i < 2; i++)
        assert_ok(pm_engine_submit(engine, t.documents, 1, NULL, &err), &err);
    assert_fails(pm_engine_submit(engine, t.documents, 1, NULL, &err), &err, "waiting");
    assert_ok(pm_engine_collect(engine, &result, &err), &err);
    assert_int_equal(result.score.targets, 3);
    pm_engine_close(engine);
    trial_free(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(the_first_update_is_adamw_and_the_next_step_sees_it),
        ON_BOTH_DEVICES(a_step_that_is_not_finite_changes_nothing),
        ON_BOTH_DEVICES(two_runs_give_the_same_bits),
        ON_BOTH_DEVICES(bf16_moments_lose_no_small_change_in_the_mean),
        ON_BOTH_DEVICES(bf16_moments_are_those_of_fp32_rounded),
        ON_BOTH_DEVICES(misuse_is_refused_and_harms_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, close_devices);
}
