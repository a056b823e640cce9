// What a device does besides its operators: memory, marks, failures and profiles.
#include <string.h>

#include "kernels/profile.h"
#include "tests/kernels/fp8_products.h"

static void memory_is_aligned_and_bounded(rig *r) {
    size_t free_bytes = 0, total_bytes = 0;
    r->kernels->memory(r->device, &free_bytes, &total_bytes);
    assert_in_range(free_bytes, 1, total_bytes);
    pm_error err;
    for (pm_memory_kind kind = PM_DEVICE_MEMORY; kind <= PM_PINNED_MEMORY; kind++) {
        void *memory = r->kernels->allocate(r->device, kind, 3, &err);
        assert_ok(memory, &err);
        assert_int_equal((uintptr_t)memory % 256, 0);
        r->kernels->release(r->device, kind, memory);
        r->kernels->release(r->device, kind, NULL);
    }
}

static void copies_and_zeroes_in_order(rig *r) {
    void *memory = data_of(rig_tensor(r, (tensor){"bytes", OPAQUE, BYTES, 1, .columns = 8}));
    char text[] = "abcdefg";
    pm_mark before = r->kernels->mark(r->device);
    r->kernels->copy(r->device, memory, "1234567", sizeof text);
    r->kernels->zero(r->device, (char *)memory + 3, 1);
    r->kernels->copy(r->device, text, memory, sizeof text);
    pm_mark after = r->kernels->mark(r->device);
    pm_error err;
    assert_ok(r->kernels->wait(r->device, after, &err), &err);
    assert_memory_equal(text, "123\000567", sizeof text);
    assert_true(r->kernels->seconds_between(r->device, before, after) >= 0);
}

static void keeps_its_first_failure(rig *r) {
    rig_batch(r, &(batch_shape){.lengths = {4}}, PM_WIDTH_UNIT, 64);
    rig_spoil_scratch(r);
    const int32_t ids[9] = {0}, offsets[] = {0, 9};
    r->kernels->load_batch(r->device, &(pm_batch){9, 1, offsets, ids, ids});
    char text[] = "kept";
    r->kernels->copy(r->device, text, "lost", sizeof text);
    pm_error first, second;
    assert_fails(pm_device_finish(r->device, &first), &first, "batch");
    assert_fails(pm_device_finish(r->device, &second), &second, first.message);
    assert_string_equal(text, "kept");
}

static pm_device *open_profiled(const rig *r) {
    pm_error err;
    pm_device *inner = pm_device_open(r->device->is_gpu ? PM_DEVICE_CUDA : PM_DEVICE_CPU, 0, &err);
    assert_ok(inner, &err);
    pm_device *device = pm_profile_open(inner, &err);
    assert_ok(device, &err);
    return device;
}

static pm_profile take_profile(pm_device *device) {
    pm_profile profile;
    pm_error err;
    assert_ok(pm_profile_take(device, &profile, &err), &err);
    return profile;
}

static const pm_profile_row *row_named(const pm_profile *profile, const char *name) {
    for (size_t i = 0; i < profile->count; i++)
        if (strcmp(profile->rows[i].name, name) == 0) return &profile->rows[i];
    fail_at(__FILE__, __LINE__, name);
}

static void a_profile_counts_products_by_name(rig *r) {
    rig_batch(r, &(batch_shape){.lengths = {8}}, PM_WIDTH_UNIT, 64);
    const tensor *in = rig_floats(r, "in", OPAQUE, 32, 32);
    const tensor *out = rig_floats(r, "out", OPAQUE, 32, 32);
    pm_device *device = open_profiled(r);
    pm_error err;
    assert_ok(device->kernels->prepare(device, &r->limits, data_of(r->scratch), &err), &err);
    pm_matmul op = {"first", 8, 16, 32, rows_of(in), rows_of(in), rows_of(out), .fp32_out = true};
    device->kernels->matmul(device, &op);
    device->kernels->matmul(device, &op);
    op.name = "second";
    op.accumulate = true;
    device->kernels->matmul(device, &op);
    pm_profile_record(device, false);
    device->kernels->matmul(device, &op);

    pm_profile profile = take_profile(device);
    const pm_profile_row *first = row_named(&profile, "first");
    const pm_profile_row *second = row_named(&profile, "second");
    double operand_bytes = (8 + 16) * 32.0 * device->activation_bytes;
    assert_int_equal(profile.count, 2);
    assert_int_equal(first->calls, 2);
    assert_int_equal(second->calls, 1);
    assert_true(first->is_matmul);
    assert_close(first->flops, 2 * 2 * 8 * 16 * 32, 0);
    assert_close(first->fp8_flops, 0, 0);
    assert_close(first->bytes, 2 * (operand_bytes + 8 * 16 * 4), 0);
    assert_close(second->bytes, operand_bytes + 2 * 8 * 16 * 4, 0);
    assert_true(profile.rows[0].seconds >= profile.rows[1].seconds);
    assert_close(profile.seconds, first->seconds + second->seconds, 1e-12);
    assert_int_equal(take_profile(device).count, 0);
    pm_device_close(device);
}

static void a_profile_counts_fp8_apart(rig *r) {
    rig_batch(r, &(batch_shape){.lengths = {8}}, PM_WIDTH_UNIT, 64);
    fp8_product product;
    declare_product(r, &product, (product_shape){TO_FP32, 8, 16, .k = 32});
    const pm_rows in = rows_of(rig_rows(r, "in", OPAQUE, 32, 0));
    const pm_fp8_rows copy = {product.op.a, data_of(product.a_scales), .alone = true};
    pm_device *device = open_profiled(r);
    pm_error err;
    assert_ok(device->kernels->prepare(device, &r->limits, data_of(r->scratch), &err), &err);
    device->kernels->quantize(device, &(pm_quantize){8, 32, in, copy});
    device->kernels->activation_forward(
        device, &(pm_activation){PM_RELU_SQUARED, 32, in,
                                 rows_of(rig_rows(r, "out", OPAQUE, 32, 0)), 8, copy});
    device->kernels->matmul(device, &product.op);

    const pm_profile profile = take_profile(device);
    const double copy_bytes = 8 * (32.0 * (device->activation_bytes + 1) + 4);
    assert_close(row_named(&profile, "quantize")->bytes, copy_bytes, 0);
    assert_close(row_named(&profile, "activation_forward")->bytes, copy_bytes, 0);
    assert_close(row_named(&profile, "test")->bytes, (8 + 16) * 32 + 8 * 16 * 4, 0);
    assert_close(row_named(&profile, "test")->fp8_flops, 2 * 8 * 16 * 32, 0);
    pm_device_close(device);
}

static void a_profile_outlasts_the_marks(rig *r) {
    const int64_t calls = PM_LIVE_MARKS + 3;
    rig_skip_if_large(calls * 1000);
    void *memory = data_of(rig_floats(r, "memory", OPAQUE, 1, 1));
    pm_device *device = open_profiled(r);
    pm_mark early = device->kernels->mark(device);
    for (int64_t i = 0; i < calls; i++) device->kernels->zero(device, memory, 4);
    pm_error err;
    assert_ok(device->kernels->wait(device, early, &err), &err);
    pm_profile profile = take_profile(device);
    assert_int_equal(row_named(&profile, "zero")->calls, calls);
    assert_true(profile.seconds > 0);
    pm_device_close(device);
}

int main(void) {
    const case_table tables[] = {
        ONE_CASE(memory_is_aligned_and_bounded), ONE_CASE(copies_and_zeroes_in_order),
        ONE_CASE(keeps_its_first_failure),       ONE_CASE(a_profile_counts_products_by_name),
        ONE_CASE(a_profile_counts_fp8_apart),    ONE_CASE(a_profile_outlasts_the_marks),
    };
    return rig_main(tables, PM_COUNT(tables));
}
