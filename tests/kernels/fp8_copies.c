#include "tests/kernels/fp8_copies.h"

#include <math.h>

void skip_without_fp8(const rig *r) {
    if (r->device->has_fp8) return;
    assert_true(r->device->is_gpu);
    print_message("%s has no FP8\n", r->device->name);
    skip_without_gpu();
}

tensor *rig_fp8(rig *r, const char *name, tensor_role role, tensor_type type, int64_t rows,
                int64_t columns) {
    const int64_t gap =
        pm_round_up(columns, PM_FP8_UNIT) - columns + (columns % 3 ? 0 : PM_FP8_UNIT);
    return rig_tensor(r, (tensor){name, role, type, rows, columns, gap, .gap_is_scratch = true});
}

fp8_copy fp8_copy_of(rig *r, tensor *output) {
    skip_without_fp8(r);
    fp8_copy copy = {.output = output};
    copy.values = rig_fp8(r, "FP8 copy", OPAQUE, E4M3, PER_TOKEN, output->columns);
    copy.scales = rig_floats(r, "FP8 copy's scales", OPAQUE, PER_TOKEN, 1);
    copy.values_again = rig_fp8(r, "quantized", OPAQUE, E4M3, PER_TOKEN, output->columns);
    copy.scales_again = rig_floats(r, "quantized's scales", OPAQUE, PER_TOKEN, 1);
    return copy;
}

pm_fp8_rows fp8_member(const fp8_copy *copy) {
    return (pm_fp8_rows){rows_of(copy->values), data_of(copy->scales), copy->alone};
}

void after_fp8_copy(rig *r, const fp8_copy *copy) {
    const tensor *output = copy->output;
    if (!output) return;
    if (copy->alone) { // it may be unwritten, so it gets what an earlier run left
        const size_t row_bytes = (size_t)output->columns * output->element_bytes;
        for (int64_t row = 0; row < output->rows; row++) {
            const size_t at = place_of(output, row, 0);
            r->kernels->copy(r->device, output->block + at, output->first_after + at, row_bytes);
        }
    }
    const pm_fp8_rows to = {rows_of(copy->values_again), .scales = data_of(copy->scales_again)};
    r->kernels->quantize(r->device,
                         &(pm_quantize){output->rows, output->columns, rows_of(output), to});
}

static expectation same_scale(const void *context, int64_t row, int64_t column) {
    const fp8_copy *copy = context;
    return (expectation){.want = got_at(copy->scales_again, row, column)};
}

static expectation same_value(const void *context, int64_t row, int64_t column) {
    const fp8_copy *copy = context;
    return (expectation){got_at(copy->values_again, row, column),
                         .is_free = !isfinite(got_at(copy->scales_again, row, 0))};
}

static int count_differences(const fp8_copy *copies, int count, const char *when) {
    int faults = 0;
    for (const fp8_copy *copy = copies; copy < copies + count; copy++) {
        if (!copy->output) continue;
        tensor values = *copy->values, scales = *copy->scales;
        values.context = scales.context = copy;
        values.expect = same_value;
        scales.expect = same_scale;
        const int found = count_unexpected(&scales) + count_unexpected(&values);
        if (found) print_error("That is the copy of \"%s\", %s.\n", copy->output->name, when);
        faults += found;
    }
    return faults;
}

void check_fp8_copies(rig *r, rig_step *calls, void *tensors, fp8_copy *copies, int count) {
    assert_int_equal(count_differences(copies, count, "in a plain run"), 0);
    int faults = rig_run_with_nan(r, calls, tensors, r->segments - 1);
    faults += count_differences(copies, count, "with NaN in the last segment");
    for (int i = 0; i < count; i++) copies[i].alone = copies[i].output;
    faults += rig_run_again(r, calls, tensors, "with `alone`");
    faults += count_differences(copies, count, "with `alone`");
    for (int i = 0; i < count; i++) copies[i].alone = false;
    assert_int_equal(faults, 0);
}
