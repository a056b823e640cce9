// The memory plan for published models, on a stand-in for an 80 GB GPU that only answers for sizes.
#include "common/memory.h"
#include "tests/support/support.h"
#include "train/engine/engine.h"

#define GIB (INT64_C(1) << 30)

static size_t taken_bytes = GIB / 2;

static void memory(pm_device *device, size_t *free_bytes, size_t *total_bytes) {
    (void)device;
    *total_bytes = 79 * GIB;
    *free_bytes = *total_bytes - taken_bytes;
}

static size_t scratch_bytes(const pm_device *device, const pm_limits *limits) {
    (void)device;
    return (size_t)(GIB / 32 + 3 * limits->tokens * limits->channels);
}

static size_t saved_bytes(const pm_device *device, int64_t tokens, int64_t channels) {
    (void)device;
    return (size_t)(4 * tokens * channels);
}

static const pm_kernels sizes = {
    .memory = memory, .scratch_bytes = scratch_bytes, .scan_saved_bytes = saved_bytes};
static pm_device gpu = {.kernels = &sizes, .is_gpu = true, .activation_bytes = 2, .name = "GPU"};

enum { SIZE_130M = 1, SIZE_790M = 3, SIZE_1_4B, SIZE_2_8B };

static pm_engine_options options_for(int size) {
    return (pm_engine_options){
        .model = pm_mamba1_model_of(pm_model_sizes[size].layers, pm_model_sizes[size].width, 50277),
        .training = true,
        .step_tokens = 1 << 19,
        .longest_document = 4096};
}

static pm_memory_plan plan_of(pm_engine_options options) {
    pm_memory_plan plan;
    pm_error err;
    assert_ok(pm_plan_memory(&gpu, &options, &plan, &err), &err);
    return plan;
}

static void plans_fit_and_can_be_repeated(void **state) {
    (void)state;
    static const struct {
        int64_t limit_gib, least_tokens;
        int size;
        pm_recompute recompute;
    } cases[] = {
        {0, 65536, SIZE_130M, PM_RECOMPUTE_NONE},  {0, 16384, SIZE_1_4B, PM_RECOMPUTE_NONE},
        {0, 6144, SIZE_2_8B, PM_RECOMPUTE_NONE},   {64, 4096, SIZE_2_8B, PM_RECOMPUTE_INNER},
        {4, 4096, SIZE_130M, PM_RECOMPUTE_LAYER},  {16, 4096, SIZE_790M, PM_RECOMPUTE_LAYER},
        {28, 4096, SIZE_1_4B, PM_RECOMPUTE_LAYER},
    };
    for (size_t c = 0; c < PM_COUNT(cases); c++) {
        pm_engine_options options = options_for(cases[c].size);
        options.memory_limit_bytes = cases[c].limit_gib * GIB;
        const pm_memory_plan plan = plan_of(options);
        assert_int_equal(plan.recompute, cases[c].recompute);
        assert_in_range(plan.micro_tokens, cases[c].least_tokens, 65536);
        assert_in_range(plan.device_bytes, 1, (cases[c].limit_gib ? cases[c].limit_gib : 79) * GIB);
        assert_int_equal(plan.device_bytes, plan.parameter_bytes + plan.optimizer_bytes +
                                                plan.activation_bytes + plan.scratch_bytes +
                                                plan.context_bytes);
        options.memory_limit_bytes = 0;
        options.micro_tokens = plan.micro_tokens;
        options.recompute = plan.recompute;
        assert_int_equal(plan_of(options).device_bytes, plan.device_bytes);
    }
}

static void length_costs_only_host_memory(void **state) {
    (void)state;
    pm_engine_options options = options_for(SIZE_130M);
    const pm_memory_plan ordinary = plan_of(options);
    options.step_tokens = options.longest_document = 16 << 20;
    const pm_memory_plan plan = plan_of(options);
    assert_int_equal(plan.device_bytes, ordinary.device_bytes);
    assert_int_equal(ordinary.host_bytes, 0);
    assert_int_equal(plan.host_bytes, INT64_C(255) * 24 * 1536 * 19 * 4);
}

static void logits_do_not_grow_with_the_vocabulary(void **state) {
    (void)state;
    pm_engine_options options = options_for(SIZE_130M);
    const int64_t usual = plan_of(options).activation_bytes;
    options.model.vocabulary = 150000;
    assert_in_range(plan_of(options).activation_bytes, usual - GIB / 16, usual + GIB / 16);
}

static void others_on_the_card_are_not_our_context(void **state) {
    (void)state;
    taken_bytes = 40 * GIB;
    const pm_memory_plan plan = plan_of(options_for(SIZE_1_4B));
    taken_bytes = GIB / 2;
    assert_in_range(plan.context_bytes, GIB / 4, GIB);
    assert_in_range(plan.device_bytes - plan.context_bytes, 30 * GIB, 39 * GIB);
}

static void a_little_over_a_wave_becomes_one(void **state) {
    (void)state;
    pm_engine_options options = options_for(SIZE_2_8B);
    const int64_t most = plan_of(options).micro_tokens;
    gpu.wave_tokens = most - 100;
    assert_int_equal(plan_of(options).micro_tokens, most - 100);
    options.micro_tokens = most; // what the user asks for stands
    assert_int_equal(plan_of(options).micro_tokens, most);
    gpu.wave_tokens = most / 2;
    assert_int_equal(plan_of(options_for(SIZE_2_8B)).micro_tokens, most);
    gpu.wave_tokens = 0;
}

static void refusals_say_what_to_change(void **state) {
    (void)state;
    pm_memory_plan plan;
    pm_error err;
    pm_engine_options options = options_for(SIZE_2_8B);
    options.memory_limit_bytes = 24 * GIB;
    assert_fails(pm_plan_memory(&gpu, &options, &plan, &err), &err,
                 "These would fit: --lora 16, with --init (from 6.");
    assert_contains(err.message, "needs 42.");
    assert_contains(err.message, "24.0 GiB is free under --memory-limit");

    options.memory_limit_bytes = 40 * GIB;
    assert_fails(pm_plan_memory(&gpu, &options, &plan, &err), &err, "--moments bf16 (from 3");
    options.memory_limit_bytes = 4 * GIB;
    assert_fails(pm_plan_memory(&gpu, &options, &plan, &err), &err, "smaller model");

    options = options_for(SIZE_2_8B);
    options.micro_tokens = 1 << 19;
    assert_fails(pm_plan_memory(&gpu, &options, &plan, &err), &err, "Lower --micro-tokens");
    options.micro_tokens = 1;
    options.longest_document = INT64_C(1) << 30;
    assert_fails(pm_plan_memory(&gpu, &options, &plan, &err), &err, "host memory");
    options.model.width = 100;
    assert_fails(pm_plan_memory(&gpu, &options, &plan, &err), &err, "multiple of 32, such as 128");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_fit_and_can_be_repeated),
        cmocka_unit_test(length_costs_only_host_memory),
        cmocka_unit_test(logits_do_not_grow_with_the_vocabulary),
        cmocka_unit_test(others_on_the_card_are_not_our_context),
        cmocka_unit_test(a_little_over_a_wave_becomes_one),
        cmocka_unit_test(refusals_say_what_to_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
