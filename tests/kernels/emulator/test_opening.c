// Opening a GPU that is absent, unusable or only imagined, with the emulator as its driver.
#include <stdlib.h>

#include "kernels/cards.h"
#include "tests/kernels/emulator/faults.h"
#include "tests/support/support.h"

static int reset(void **state) {
    (void)state;
    pm_emulated_fault = PM_NO_FAULT;
    return unsetenv("CUDA_VISIBLE_DEVICES") || unsetenv("SLURM_JOB_GPUS") ||
           unsetenv("SLURM_STEP_GPUS");
}

static void assert_opens_the_cpu(void) {
    pm_error err;
    pm_device *device = pm_device_open(PM_DEVICE_AUTO, 0, &err);
    assert_ok(device, &err);
    assert_false(device->is_gpu);
    pm_device_close(device);
}

static void only_a_machine_without_a_gpu_falls_back(void **state) {
    (void)state;
    pm_error err;
    for (pm_emulated_fault = PM_NO_DRIVER; pm_emulated_fault <= PM_NO_CARD; pm_emulated_fault++) {
        assert_opens_the_cpu();
        setenv("SLURM_JOB_GPUS", "0", true);
        assert_fails(pm_device_open(PM_DEVICE_AUTO, 0, &err), &err, "--device cpu");
        unsetenv("SLURM_JOB_GPUS");
    }
}

static void an_unusable_gpu_is_an_error_that_names_the_driver(void **state) {
    (void)state;
    pm_error err;
    pm_emulated_fault = PM_NO_KERNELS;
    assert_fails(pm_device_open(PM_DEVICE_AUTO, 0, &err), &err, "driver is for CUDA 12.4");
    assert_fails(pm_device_open(PM_DEVICE_AUTO, 0, &err), &err, "CUDA_ARCHS=90");
    pm_emulated_fault = PM_OLD_DRIVER;
    assert_fails(pm_device_open(PM_DEVICE_AUTO, 0, &err), &err, "driver is for CUDA 12.4");
    setenv("CUDA_VISIBLE_DEVICES", "", true);
    assert_opens_the_cpu();
}

static void an_imagined_card_has_a_real_one_s_sizes(void **state) {
    (void)state;
    pm_error err;
    pm_device *real = pm_device_open(PM_DEVICE_CUDA, 0, &err);
    assert_ok(real, &err);
    pm_emulated_fault = PM_NO_DRIVER;
    const pm_card card = {"emulated", .memory_bytes = 4.0 * (1 << 30), .multiprocessors = 4};
    pm_device *imagined = pm_device_imagine(&card, &err);
    assert_ok(imagined, &err);
    const pm_limits limits = {.tokens = 50000, .width = 2048, .channels = 4096};
    assert_int_equal(imagined->kernels->scratch_bytes(imagined, &limits),
                     real->kernels->scratch_bytes(real, &limits));
    assert_int_equal(imagined->wave_tokens, real->wave_tokens);
    assert_int_equal(imagined->activation_bytes, real->activation_bytes);
    size_t free_bytes, total_bytes;
    imagined->kernels->memory(imagined, &free_bytes, &total_bytes);
    assert_true(total_bytes == card.memory_bytes && free_bytes < total_bytes);
    pm_device_close(imagined);
    pm_device_close(real);
}

static void cards_are_found_by_the_driver_s_names(void **state) {
    (void)state;
    assert_string_equal(pm_card_named("NVIDIA H100 80GB HBM3")->name, "h100");
    assert_string_equal(pm_card_named("NVIDIA A100-SXM4-80GB")->name, "a100-80gb");
    assert_string_equal(pm_card_named("NVIDIA A100-PCIE-40GB")->name, "a100-40gb");
    assert_null(pm_card_named("NVIDIA A10G"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(only_a_machine_without_a_gpu_falls_back, reset),
        cmocka_unit_test_setup(an_unusable_gpu_is_an_error_that_names_the_driver, reset),
        cmocka_unit_test_setup(an_imagined_card_has_a_real_one_s_sizes, reset),
        cmocka_unit_test(cards_are_found_by_the_driver_s_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
