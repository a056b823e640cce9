// The model's sizes and starting values are the published ones.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "kernels/kernels.h"
#include "tests/support/support.h"
#include "train/hub/families/family.h"

static void published_sizes_have_their_parameters(void **state) {
    (void)state;
    static const int64_t published[] = {129135360, 371516416, 793204224, 1372178432, 2768345600};
    for (size_t i = 0; i < PM_COUNT(published); i++) {
        const pm_model model =
            pm_mamba1_model_of(pm_model_sizes[i + 1].layers, pm_model_sizes[i + 1].width, 50277);
        assert_int_equal(pm_model_parameters(&model), published[i]);
    }
    static const int64_t mamba2[] = {128989632, 368346624, 780161280, 1343757312, 2702599680};
    for (size_t i = 0; i < PM_COUNT(mamba2); i++) {
        const pm_model model =
            pm_mamba2_model_of(pm_model_sizes[i + 1].layers, pm_model_sizes[i + 1].width, 50277);
        assert_int_equal(pm_model_parameters(&model), mamba2[i]);
    }
}

static void tensors_follow_each_other_on_block_boundaries(void **state) {
    (void)state;
    pm_model model = pm_mamba1_model_of(3, 96, 257);
    model.untied_head = true;
    int64_t end = 0;
    for (int64_t index = 0; index < pm_model_tensor_count(&model); index++) {
        const pm_tensor tensor = pm_model_tensor(&model, index);
        assert_int_equal(tensor.offset, end);
        end = pm_round_up(end + tensor.count, PM_PARAMETER_BLOCK);
    }
    assert_int_equal(pm_model_flat_count(&model), end);
}

static float *values_of(const pm_model *model, const char *name, uint64_t seed, int64_t *count) {
    int64_t index = 0;
    pm_tensor tensor = pm_model_tensor(model, index);
    while (!strstr(pm_hub_name(model, &tensor).text, name)) {
        assert_true(++index < pm_model_tensor_count(model));
        tensor = pm_model_tensor(model, index);
    }
    *count = tensor.count;
    float *values = test_malloc((size_t)*count * sizeof *values);
    pm_model_initial_values(model, index, seed, values);
    return values;
}

// Width 1024, so 2048 channels and a time step rank of 64; 8 layers.
static void each_tensor_starts_as_published(void **state) {
    (void)state;
    const pm_model model = pm_mamba1_model_of(8, 1024, 300);
    const double uniform = 1 / sqrt(3); // the deviation for a bound of 1
    const struct {
        const char *name;
        double mean, deviation;
    } cases[] = {
        {"embeddings", 0, 0.02},
        {"3.norm.weight", 1, 0},
        {"norm_f", 1, 0},
        {"mixer.D", 1, 0},
        {"in_proj", 0, uniform / 32},
        {"conv1d.weight", 0, uniform / 2},
        {"conv1d.bias", 0, uniform / 2},
        {"x_proj", 0, uniform / sqrt(2048)},
        {"dt_proj.weight", 0, uniform / 8},
        {"out_proj", 0, uniform / 128},
    };
    for (size_t c = 0; c < PM_COUNT(cases); c++) {
        int64_t count = 0;
        float *values = values_of(&model, cases[c].name, 1, &count);
        double sum = 0, squares = 0;
        for (int64_t i = 0; i < count; i++) {
            sum += values[i] - cases[c].mean;
            squares += pow(values[i] - cases[c].mean, 2);
        }
        const double noise = 4 * cases[c].deviation / sqrt((double)count);
        assert_close(sum / (double)count, 0, noise);
        assert_close(sqrt(squares / (double)count), cases[c].deviation, noise);
        test_free(values);
    }
}

static void time_steps_and_decay_rates_start_as_published(void **state) {
    (void)state;
    const pm_model model = pm_mamba1_model_of(1, 1024, 8);
    int64_t count = 0, short_steps = 0;
    float *values = values_of(&model, "dt_proj.bias", 1, &count);
    for (int64_t i = 0; i < count; i++) {
        const double step = log1p(exp((double)values[i]));
        assert_true(step > 0.000999 && step < 0.1001);
        short_steps += step < 0.01;
    }
    assert_in_range(short_steps, count * 45 / 100, count * 55 / 100);
    test_free(values);
    values = values_of(&model, "A_log", 1, &count);
    for (int64_t i = 0; i < count; i++)
        assert_close(exp((double)values[i]), (double)(i % 16 + 1), 1e-5);
    test_free(values);
}

static void mamba2_decay_rates_are_uniform_from_1_to_16(void **state) {
    (void)state;
    const pm_model model = pm_mamba2_model_of(1, 32768, 8);
    int64_t count = 0, low = 0;
    float *values = values_of(&model, "A_log", 1, &count);
    for (int64_t i = 0; i < count; i++) {
        assert_true(values[i] >= 0 && values[i] <= logf(16));
        low += values[i] < logf(8.5F);
    }
    assert_in_range(low, count * 45 / 100, count * 55 / 100);
    test_free(values);
}

static void seeds_layers_and_parts_of_a_tensor_differ(void **state) {
    (void)state;
    const pm_model model = pm_mamba1_model_of(2, 256, 8);
    int64_t count = 0;
    float *first = values_of(&model, "0.mixer.in_proj", 1, &count);
    float *others[] = {values_of(&model, "0.mixer.in_proj", 1, &count),
                       values_of(&model, "0.mixer.in_proj", 2, &count),
                       values_of(&model, "1.mixer.in_proj", 1, &count)};
    assert_memory_equal(first, others[0], (size_t)count * sizeof *first);
    assert_true(first[0] != others[1][0] && first[0] != others[2][0] &&
                first[0] != first[count / 2]);
    for (size_t i = 0; i < PM_COUNT(others); i++) test_free(others[i]);
    test_free(first);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_sizes_have_their_parameters),
        cmocka_unit_test(tensors_follow_each_other_on_block_boundaries),
        cmocka_unit_test(each_tensor_starts_as_published),
        cmocka_unit_test(time_steps_and_decay_rates_start_as_published),
        cmocka_unit_test(mamba2_decay_rates_are_uniform_from_1_to_16),
        cmocka_unit_test(seeds_layers_and_parts_of_a_tensor_differ),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
