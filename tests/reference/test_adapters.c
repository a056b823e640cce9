// With LoRA, a step's gradients are the adapters' own, and nothing else changes.
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "tests/reference/trial.h"

// Odd samples have an untied head, and ranks that are no multiple of 8.
static trial adapted_trial(size_t sample) {
    pm_model model = sample_model(sample);
    model.untied_head = sample % 2;
    model = with_adapters(model, sample % 2 ? 3 : 8, sample < 2 ? 11 : 0);
    return trial_of(model, small_only() ? (int64_t[]){9, 2, 0} : (int64_t[]){70, 1, 2, 33, 0});
}

static void adapters_gradients_equal_the_reference(void **state) {
    pm_device *device = device_of(state);
    for (size_t sample = 0; sample < sample_models(); sample++) {
        trial t = adapted_trial(sample);
        outcome want = reference_outcome(&t);
        for (pm_recompute level = PM_RECOMPUTE_NONE; level <= PM_RECOMPUTE_LAYER; level++) {
            const int64_t cut = t.documents[0].length * 2 / 3;
            const pm_engine_options options = {
                .micro_tokens = level == PM_RECOMPUTE_NONE ? t.tokens : cut, .recompute = level};
            outcome got = engine_outcome(device, &t, options);
            assert_outcome(device, &t, &got, &want, pm_recompute_choices[level]);
            outcome_free(&got);
        }
        outcome_free(&want);
        trial_free(&t);
    }
}

static double loss_of(pm_engine *engine, const trial *t) {
    pm_score score = {0};
    pm_error err;
    assert_ok(pm_engine_evaluate(engine, t->documents, t->count, &score, NULL, &err), &err);
    return score.loss_sum;
}

// The same base weights, with no adapters.
static double base_loss(pm_device *device, const trial *t) {
    trial base = *t;
    base.model.lora = (pm_lora){0};
    base.weights = test_calloc((size_t)pm_model_flat_count(&base.model), sizeof(double));
    for (int64_t index = 0, own = 0; index < pm_model_tensor_count(&t->model); index++) {
        const pm_tensor tensor = pm_model_tensor(&t->model, index);
        if (tensor.part == PM_BASE)
            memcpy(base.weights + pm_model_tensor(&base.model, own++).offset,
                   t->weights + tensor.offset, (size_t)tensor.count * sizeof(double));
    }
    pm_engine *engine = open_engine(device, &base, (pm_engine_options){0});
    const double loss = loss_of(engine, &base);
    pm_engine_close(engine);
    test_free(base.weights);
    return loss;
}

static void assert_only_adapters_changed(const trial *t, const float *before, const float *after) {
    for (int64_t index = 0; index < pm_model_tensor_count(&t->model); index++) {
        const pm_tensor tensor = pm_model_tensor(&t->model, index);
        const int64_t changed = tensor.role == PM_EMBEDDING || tensor.role == PM_HEAD
                                    ? t->model.lora.added_rows * t->model.width
                                    : 0;
        const float *first = before + tensor.offset, *second = after + tensor.offset;
        if (tensor.part == PM_BASE)
            assert_memory_equal(first, second, (size_t)(tensor.count - changed) * sizeof(float));
        else
            assert_memory_not_equal(first, second, (size_t)tensor.count * sizeof(float));
    }
}

static void training_starts_at_the_base_and_leaves_it_alone(void **state) {
    pm_device *device = device_of(state);
    for (size_t sample = small_only(); sample < sample_models(); sample++) {
        trial t = adapted_trial(sample);
        const double unadapted = base_loss(device, &t);
        pm_engine *engine = open_engine(device, &t, (pm_engine_options){.training = true});
        pm_error err;
        assert_ok(pm_engine_initialize(engine, 5, &err), &err);
        const double first = loss_of(engine, &t);
        assert_close(first, unadapted, rounding_of(device) / 50 * first);
        float *before = read_flat(engine, &t, PM_WEIGHTS);
        for (int64_t step = 1; step <= 5; step++) {
            const pm_update update = {0.01, 0.9, 0.95, 1e-8, 0.1, 1, .step = step};
            pm_step_result result;
            assert_ok(pm_engine_submit(engine, t.documents, t.count, &update, &err), &err);
            assert_ok(pm_engine_collect(engine, &result, &err), &err);
        }
        const double last = loss_of(engine, &t);
        float *after = read_flat(engine, &t, PM_WEIGHTS);
        assert_only_adapters_changed(&t, before, after);

        for (int64_t i = 0; i < pm_model_trained_count(&t.model); i++) t.weights[i] = after[i];
        outcome want = reference_outcome(&t);
        assert_true(last < 0.97 * first);
        assert_close(last, want.step.score.loss_sum, rounding_of(device) / 5 * last);
        outcome_free(&want);
        free(before);
        free(after);
        pm_engine_close(engine);
        trial_free(&t);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(adapters_gradients_equal_the_reference),
        ON_BOTH_DEVICES(training_starts_at_the_base_and_leaves_it_alone),
    };
    return cmocka_run_group_tests(tests, NULL, close_devices);
}
