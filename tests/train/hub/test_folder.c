#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "tests/support/support.h"
#include "train/hub/folder.h"

static pm_error err;
static const pm_tokenizer_record bare_ids = {
    .name = "ids", .vocab_size = 20001, .start_token = -1, .end_token = 0};

// Its embedding takes more than one of the pieces that files are streamed in.
static pm_model test_model(bool untied_head) {
    pm_model model = pm_mamba1_model_of(2, 32, bare_ids.vocab_size);
    model.untied_head = untied_head;
    return model;
}

static float *zeros(const pm_model *model) {
    float *values = pm_allocate((size_t)pm_model_flat_count(model), sizeof *values, &err);
    assert_ok(values, &err);
    return values;
}

static float *initial_weights(const pm_model *model, uint64_t seed) {
    float *weights = zeros(model);
    for (int64_t i = 0; i < pm_model_tensor_count(model); i++)
        pm_model_initial_values(model, i, seed, weights + pm_model_tensor(model, i).offset);
    return weights;
}

static uint64_t round_trip(bool untied_head, pm_number_type type, double relative, uint64_t seed) {
    pm_model model = test_model(untied_head);
    float *weights = initial_weights(&model, seed), *loaded = zeros(&model);
    const char *folder = scratch_path("model");
    uint64_t written = 0, found = 1, fingerprint = 0;
    assert_ok(
        pm_save_model(folder, &model, &bare_ids, (pm_flat){.host = weights}, type, &written, &err),
        &err);
    assert_ok(pm_file_checksum(join_path(folder, PM_WEIGHTS_FILE), &found, &err), &err);
    assert_int_equal(written, found);

    pm_saved_model *saved = pm_saved_model_open(folder, &err);
    assert_ok(saved, &err);
    assert_int_equal(saved->model.untied_head, untied_head);
    assert_true(saved->ours && saved->model.norm_epsilon == model.norm_epsilon);
    assert_int_equal(saved->tokenizer.start_token, -1);
    assert_int_equal(saved->tokenizer.end_token, 0);
    assert_ok(pm_saved_model_load(saved, (pm_flat){.host = loaded}, &err), &err);
    assert_all_close(loaded, weights, (size_t)pm_model_flat_count(&model), relative,
                     type == PM_FP16 ? 0x1p-25 : 0);
    assert_ok(pm_saved_model_fingerprint(saved, &fingerprint, &err), &err);
    pm_saved_model_close(saved);
    free(weights);
    free(loaded);
    return fingerprint;
}

static void a_saved_model_loads_again(void **state) {
    (void)state;
    round_trip(true, PM_FP32, 0, 1);
    round_trip(false, PM_BF16, 0x1p-8, 1);
    round_trip(false, PM_FP16, 0x1p-11, 1);
}

static void the_fingerprint_follows_the_weights(void **state) {
    (void)state;
    uint64_t first = round_trip(false, PM_FP32, 0, 1);
    assert_int_equal(round_trip(false, PM_FP32, 0, 1), first);
    assert_int_not_equal(round_trip(false, PM_FP32, 0, 2), first);
}

static void a_value_that_is_not_finite_is_never_saved(void **state) {
    (void)state;
    pm_model model = test_model(false);
    pm_flat flat = {.host = zeros(&model)};
    const char *path = scratch_path("state.safetensors");
    float *last_norm =
        flat.host + pm_model_tensor(&model, pm_model_tensor_count(&model) - 1).offset;
    *last_norm = 70000;
    assert_fails(pm_save_flat(path, &model, flat, PM_FP16, NULL, &err), &err, "not finite in fp16");
    *last_norm = NAN;
    assert_fails(pm_save_flat(path, &model, flat, PM_FP32, NULL, &err), &err, "norm_f.weight");
    assert_false(pm_path_exists(path));
    free(flat.host);
}

static void the_state_of_another_model_is_refused(void **state) {
    (void)state;
    pm_model model = test_model(false);
    pm_flat flat = {.host = zeros(&model)};
    const char *path = scratch_path("state.safetensors");
    assert_ok(pm_save_flat(path, &model, flat, PM_FP32, NULL, &err), &err);
    assert_ok(pm_load_flat(path, &model, flat, &err), &err);
    const struct {
        pm_model model;
        const char *message;
    } others[] = {
        {pm_mamba1_model_of(1, 32, bare_ids.vocab_size), "holds backbone.layers.1."},
        {pm_mamba1_model_of(3, 32, bare_ids.vocab_size), "no tensor backbone.layers.2."},
        {pm_mamba1_model_of(2, 32, 16), "[20008, 32], but this model's is [16, 32]"},
    };
    for (size_t i = 0; i < PM_COUNT(others); i++)
        assert_fails(pm_load_flat(path, &others[i].model, flat, &err), &err, others[i].message);
    assert_int_equal(truncate(path, pm_model_parameters(&model) * 4), 0);
    assert_fails(pm_load_flat(path, &model, flat, &err), &err, "cut short");
    free(flat.host);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_saved_model_loads_again),
        cmocka_unit_test(the_fingerprint_follows_the_weights),
        cmocka_unit_test(a_value_that_is_not_finite_is_never_saved),
        cmocka_unit_test(the_state_of_another_model_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
