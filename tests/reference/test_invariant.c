// However a step is packed, cut into micro-batches or recomputed, its loss and gradients are those
// of each document alone.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "tests/reference/trial.h"

typedef struct {
    const char *name;
    int64_t lengths[40];
    bool small, untied;
    int64_t layers, width, vocabulary, channels, dt_rank; // 0: as small_model, or as published
} packing;

static const packing packings[] = {
    {"the shortest", {1, 2, 3, 4, 17, 9}, .small = true},
    {"an untied head", {5, 1, 14}, .small = true, .untied = true},
    {"one document", {70}, .small = false},
    {"either side of every tile",
     {1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257},
     .small = false},
    {"either side of the long tiles", {511, 512, 513, 1023, 1025, 2049}, .layers = 1},
    {"a segment that the scan splits", {4099, 3}, .layers = 1},
    {"wider and deeper", {40, 1, 77}, .layers = 3, .width = 160, .vocabulary = 1000},
    {"an imported shape", {33, 20}, .width = 64, .vocabulary = 101, .channels = 192, .dt_rank = 11},
    {"a published rank, which the GPU fuses", {70, 2, 45}, .width = 64, .dt_rank = 48},
};

static pm_model model_of(const packing *p) {
    pm_model model = pm_mamba1_model_of(p->layers ? p->layers : 2, p->width ? p->width : 32, 40);
    if (p->vocabulary) model.vocabulary = p->vocabulary;
    if (p->channels) model.mamba1.channels = p->channels;
    if (p->dt_rank) model.mamba1.dt_rank = p->dt_rank;
    model.untied_head = p->untied;
    return model;
}

static void check_packing(pm_device *device, pm_model model, const packing *p) {
    trial t = trial_of(model, p->lengths);
    outcome want = reference_outcome(&t);
    for (pm_recompute level = PM_RECOMPUTE_NONE; level <= PM_RECOMPUTE_LAYER; level++) {
        outcome got = engine_outcome(
            device, &t, (pm_engine_options){.micro_tokens = t.tokens, .recompute = level});
        assert_int_equal(got.step.micro_batches, 1);
        assert_outcome(device, &t, &got, &want, p->name);
        outcome_free(&got);
    }
    outcome_free(&want);
    trial_free(&t);
}

static void packed_steps_equal_the_reference(void **state) {
    pm_device *device = device_of(state);
    for (const packing *p = packings; p < packings + PM_COUNT(packings); p++)
        if (!small_only() || p->small) check_packing(device, model_of(p), p);
    for (size_t sample = 1; sample < sample_models(); sample++)
        check_packing(device, sample_model(sample), &packings[small_only() ? 0 : 3]);
}

static void every_shape_of_mamba2_equals_the_reference(void **state) {
    static const struct {
        packing packing;
        pm_mamba2_sizes sizes;
    } cases[] = {
        {{"the published heads", {1, 2, 3, 65, 9}, .small = true}, {1, 64, 128, 1, 0, INFINITY}},
        {{"heads of 80", {130, 3}, .small = false}, {4, 80, 64, 1, 0, INFINITY}},
        {{"a group for each head", {70, 1}, .small = false}, {3, 64, 128, 3, 0, INFINITY}},
        {{"limited time steps", {70, 9}, .small = false}, {4, 32, 64, 2, 0.04F, 0.3F}},
        {{"a segment that the SSD splits", {4099, 3}, .small = false}, {1, 64, 64, 1, 0, INFINITY}},
    };
    pm_device *device = device_of(state);
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        pm_model model = pm_mamba2_model_of(1, 32, 40);
        model.mamba2 = cases[i].sizes;
        if (!small_only() || cases[i].packing.small)
            check_packing(device, model, &cases[i].packing);
    }
}

static void a_packed_step_equals_its_documents_alone(void **state) {
    pm_device *device = device_of(state);
    trial t = trial_of(small_model(), packings[small_only() ? 0 : 3].lengths);
    pm_engine *engine = open_engine(device, &t, (pm_engine_options){.training = true});
    outcome packed = run_step(engine, &t);
    const int64_t count = pm_model_flat_count(&t.model);
    float *sum = test_calloc((size_t)count, sizeof *sum);
    for (size_t d = 0; d < t.count; d++) {
        trial one = t;
        one.documents = &t.documents[d];
        one.count = 1;
        outcome alone = run_step(engine, &one);
        const float share = (float)alone.step.score.targets / (float)packed.step.score.targets;
        for (int64_t i = 0; i < count; i++) sum[i] += share * alone.gradients[i];
        assert_all_close(packed.losses + (one.documents->ids - t.ids), alone.losses,
                         (size_t)one.documents->length, rounding_of(device), rounding_of(device));
        outcome_free(&alone);
    }
    assert_tensors_close(&t.model, packed.gradients, sum, rounding_of(device), "packed");
    test_free(sum);
    outcome_free(&packed);
    pm_engine_close(engine);
    trial_free(&t);
}

static void assert_others_keep_their_bits(const trial *t, size_t changed, const float *got,
                                          const float *before) {
    for (size_t d = 0; d < t->count; d++) {
        const ptrdiff_t start = t->documents[d].ids - t->ids;
        const size_t bytes = (size_t)t->documents[d].length * sizeof(float);
        if (d != changed)
            assert_memory_equal(got + start, before + start, bytes);
        else if (t->documents[d].length > 1)
            assert_memory_not_equal(got + start, before + start, bytes);
    }
}

// The untied head keeps the NaN in token 0's embedding away from all other tokens.
static void check_neighbours(pm_device *device, pm_model model) {
    model.untied_head = true;
    trial t = trial_of(model, (int64_t[]){1, 2, 3, 4, small_only() ? 9 : 65, 0});
    for (int64_t i = 0; i < model.width; i++) t.weights[i] = NAN;
    for (int64_t i = 0; i < t.tokens; i++) t.ids[i] = 2 + t.ids[i] % 30;
    pm_engine *engine = open_engine(device, &t, (pm_engine_options){0});
    float before[80], after[80];
    int32_t ids[80];
    memcpy(ids, t.ids, (size_t)t.tokens * sizeof *ids);
    pm_error err;
    pm_score score = {0};
    const pm_token_scores first = {.losses = before}, again = {.losses = after};
    assert_ok(pm_engine_evaluate(engine, t.documents, t.count, &score, &first, &err), &err);
    assert_true(isfinite(score.loss_sum));
    for (size_t d = small_only() ? t.count - 1 : 0; d < t.count; d++)
        for (int32_t token = 0; token < 2; token++) {
            for (int64_t i = 0; i < t.documents[d].length; i++)
                t.ids[t.documents[d].ids - t.ids + i] = token;
            assert_ok(pm_engine_evaluate(engine, t.documents, t.count, &score, &again, &err), &err);
            assert_others_keep_their_bits(&t, d, after, before);
            memcpy(t.ids, ids, (size_t)t.tokens * sizeof *ids);
        }
    pm_engine_close(engine);
    trial_free(&t);
}

static void a_document_changes_no_bit_of_its_neighbours(void **state) {
    for (size_t sample = 0; sample < sample_models(); sample++)
        check_neighbours(device_of(state), sample_model(sample));
}

static void check_micro_batches(pm_device *device, const trial *t, const int64_t *sizes) {
    outcome want = reference_outcome(t);
    for (; *sizes; sizes++) {
        char what[64];
        (void)snprintf(what, sizeof what, "micro-batches of %d", (int)*sizes);
        outcome got = engine_outcome(device, t, (pm_engine_options){.micro_tokens = *sizes});
        assert_true(got.step.micro_batches >= pm_ceil_div(t->tokens, micro_tokens_for(t, *sizes)));
        assert_outcome(device, t, &got, &want, what);
        outcome_free(&got);
    }
    outcome_free(&want);
}

// The longest document runs first and has no target, and another has one only near its end.
static void any_micro_batch_gives_the_same_step_with_masks(void **state) {
    for (size_t sample = small_only(); sample < sample_models(); sample++) {
        pm_device *device = device_of(state);
        pm_model model = sample_model(sample);
        model.untied_head = sample % 2;
        trial t = trial_of(model, (int64_t[]){21, 20, 1, 9, 3, 12, 0});
        mask_targets(&t, 0, 0, 21);
        mask_targets(&t, 1, 0, 17);
        mask_targets(&t, 5, 3, 6);
        check_micro_batches(device, &t,
                            small_only() ? (int64_t[]){21, 0}
                                         : (int64_t[]){1, 5, 20, 21, 22, 33, 65, 66, 0});
        trial_free(&t);
    }
}

static void uneven_micro_batches_share_one_divisor(void **state) {
    pm_device *device = device_of(state);
    if (small_only()) skip_without_gpu();
    trial t = trial_of(pm_mamba1_model_of(1, 32, 40), (int64_t[]){4, 4001, 0});
    check_micro_batches(device, &t, (int64_t[]){4001, 0});
    trial_free(&t);
}

// Twice a GPU's mini-sequence and a little more, in a model that ends with an MLP.
static void mlps_in_mini_sequences_equal_the_reference(void **state) {
    pm_device *device = device_of(state);
    if (small_only()) skip_without_gpu();
    pm_model model = pm_empty_model("mlp", 2, 32, 40);
    model.mlp = (pm_mlp_sizes){.channels = 64, .gated = true};
    pm_model_add_block(&model, &pm_mlp_block);
    const packing p = {
        "mini-sequences", {2 * PM_MAX(device->wave_tokens, 1024), 5}, .small = false};
    check_packing(device, model, &p);
    check_packing(device, with_adapters(model, 3, 0), &p);
    const int64_t bytes = (int64_t)device->activation_bytes * 3 * model.mlp.channels;
    pm_memory_plan plans[2];
    pm_error err;
    for (int i = 0; i < 2; i++) {
        const pm_engine_options options = {
            model, .step_tokens = 1 << 20, .micro_tokens = 1 << 17, .head_tokens = 16,
            .recompute = i ? PM_RECOMPUTE_LAYER : PM_RECOMPUTE_INNER};
        assert_ok(pm_plan_memory(device, &options, &plans[i], &err), &err);
    }
    assert_true(plans[0].activation_bytes - plans[1].activation_bytes > bytes << 16);
}

// Every other head's decay is about exp(-300) at each token, which is 0 in fp32.
static void time_steps_whose_decay_underflows_stay_exact(void **state) {
    pm_device *device = device_of(state);
    if (small_only()) skip_without_gpu();
    trial t = trial_of(grouped_model(), (int64_t[]){150, 2, 0});
    for (int64_t index = 0; index < pm_model_tensor_count(&t.model); index++) {
        const pm_tensor tensor = pm_model_tensor(&t.model, index);
        for (int64_t i = 0; i < tensor.count; i += 2) {
            if (strcmp(tensor.spec.name, "dt_bias") == 0) t.weights[tensor.offset + i] = 2;
            if (strcmp(tensor.spec.name, "A_log") == 0) t.weights[tensor.offset + i] = 5;
        }
    }
    check_micro_batches(device, &t, (int64_t[]){t.tokens, t.tokens / 2, 0});
    trial_free(&t);
}

// The first chunks have no target.
static void chunks_of_the_head_add_up(void **state) {
    pm_device *device = device_of(state);
    trial t = trial_of(small_model(), (int64_t[]){small_only() ? 20 : 300, 11, 0});
    mask_targets(&t, 0, 0, t.documents[0].length * 3 / 4);
    outcome want = reference_outcome(&t);
    for (int64_t chunk = 7; chunk <= (small_only() ? 7 : 140); chunk *= 20) {
        outcome got = engine_outcome(device, &t, (pm_engine_options){.head_tokens = chunk});
        assert_outcome(device, &t, &got, &want, "in chunks");
        outcome_free(&got);
    }
    outcome_free(&want);
    trial_free(&t);
}

static void a_step_without_targets_has_no_gradient(void **state) {
    pm_device *device = device_of(state);
    trial t = trial_of(small_model(), (int64_t[]){6, 3, 0});
    pm_engine *engine = open_engine(device, &t, (pm_engine_options){.training = true});
    outcome first = run_step(engine, &t);
    assert_true(first.step.gradient_norm > 0);
    mask_targets(&t, 0, 0, 9);
    for (size_t documents = 0; documents <= 2; documents += 2) {
        t.count = 2 - documents;
        outcome got = run_step(engine, &t);
        assert_true(got.step.gradient_norm == 0 && got.step.score.loss_sum == 0);
        outcome_free(&got);
    }
    outcome_free(&first);
    pm_engine_close(engine);
    trial_free(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(packed_steps_equal_the_reference),
        ON_BOTH_DEVICES(every_shape_of_mamba2_equals_the_reference),
        ON_BOTH_DEVICES(a_packed_step_equals_its_documents_alone),
        ON_BOTH_DEVICES(a_document_changes_no_bit_of_its_neighbours),
        ON_BOTH_DEVICES(any_micro_batch_gives_the_same_step_with_masks),
        ON_BOTH_DEVICES(uneven_micro_batches_share_one_divisor),
        ON_BOTH_DEVICES(mlps_in_mini_sequences_equal_the_reference),
        ON_BOTH_DEVICES(time_steps_whose_decay_underflows_stay_exact),
        ON_BOTH_DEVICES(chunks_of_the_head_add_up),
        ON_BOTH_DEVICES(a_step_without_targets_has_no_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, close_devices);
}
