// The peaks that MFU is given against.
#include <math.h>

#include "common/memory.h"
#include "kernels/cards.h"
#include "tests/support/support.h"

static void a_variant_has_its_own_peak(void **state) {
    (void)state;
    static const struct {
        const char *name;
        double teraflops;
    } cases[] = {
        {"NVIDIA H100 80GB HBM3", 989}, {"NVIDIA H100 PCIe", 756}, {"NVIDIA H100 NVL", 835},
        {"NVIDIA H200", 989},           {"NVIDIA H200 NVL", 835},  {"NVIDIA GH200 480GB", 989},
        {"NVIDIA A100 80GB PCIe", 312}, {"NVIDIA B200", 2250},     {"NVIDIA GB200", 2500}};
    for (size_t i = 0; i < PM_COUNT(cases); i++)
        assert_true(pm_data_sheet_flops(cases[i].name) == cases[i].teraflops * 1e12);
}

static void no_peak_is_guessed(void **state) {
    (void)state;
    static const char *const names[] = {"NVIDIA H100 80GB HBM3 MIG 1g.10gb", "NVIDIA L40",
                                        "NVIDIA RTX A1000", "CPU"};
    for (size_t i = 0; i < PM_COUNT(names); i++) assert_true(isnan(pm_data_sheet_flops(names[i])));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_variant_has_its_own_peak),
                                       cmocka_unit_test(no_peak_is_guessed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
