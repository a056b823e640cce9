// Runs a case's calls and judges what they left. Every fault is printed before the test fails.
#include <inttypes.h>
#include <math.h>
#include <omp.h>
#include <string.h>

#include "tests/kernels/fp8_formats.h"
#include "tests/kernels/rig.h"

#define CPU_TOLERANCE 1e-5
#define GPU_FP32_TOLERANCE 1e-4
#define ROW_ALLOWANCE 10 // a single row may be this many tolerances off

enum { NAN_BYTE = 0xff, OTHER_BYTE = 0x4b };

size_t element_bytes_of(const pm_device *device, tensor_type type) {
    const size_t bytes[] = {device->activation_bytes, sizeof(float), sizeof(double), 1, 1, 1};
    return bytes[type];
}

void encode_element(tensor_type type, size_t bytes, double value, void *element) {
    float single = (float)value;
    if (type == BYTES) {
        *(unsigned char *)element = (unsigned char)value;
    } else if (type == E4M3 || type == E5M2) {
        *(unsigned char *)element = fp8_nearest_byte(type, value);
    } else if (type == DOUBLES) {
        memcpy(element, &value, sizeof value);
    } else if (bytes == sizeof single) {
        memcpy(element, &single, sizeof single);
    } else {
        uint32_t bits;
        memcpy(&bits, &single, sizeof bits);
        uint16_t nearest_even = (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
        memcpy(element, &nearest_even, sizeof nearest_even);
    }
}

double decode_element(tensor_type type, size_t bytes, const void *element) {
    if (type == BYTES) return *(const unsigned char *)element;
    if (type == E4M3 || type == E5M2) return fp8_meaning(type, *(const unsigned char *)element);
    if (type == DOUBLES) return *(const double *)element;
    if (bytes == sizeof(float)) return *(const float *)element;
    uint32_t bits = (uint32_t)(*(const uint16_t *)element) << 16;
    float single;
    memcpy(&single, &bits, sizeof single);
    return single;
}

size_t place_of(const tensor *t, int64_t row, int64_t column) {
    return t->front_bytes + (size_t)(row * (t->columns + t->gap) + column) * t->element_bytes;
}

// Also rounds the values, so that the reference starts from what the device gets.
static void draw_before(tensor *t) {
    memset(t->before, NAN_BYTE, t->block_bytes);
    for (int64_t row = 0; t->values && row < t->rows; row++) {
        for (int64_t column = 0; column < t->columns; column++) {
            double *value = &t->values[row * t->columns + column];
            void *element = t->before + place_of(t, row, column);
            encode_element(t->type, t->element_bytes, *value, element);
            *value = decode_element(t->type, t->element_bytes, element);
        }
    }
}

// After draw_before: the same values among other garbage, which spares rounding them again.
static void change_garbage(tensor *t, unsigned char garbage) {
    size_t from = 0;
    for (int64_t row = 0; t->values && row < t->rows; row++) {
        memset(t->before + from, garbage, place_of(t, row, 0) - from);
        from = place_of(t, row, t->columns);
    }
    memset(t->before + from, garbage, t->block_bytes - from);
}

static void draw_all(rig *r) {
    for (int i = 0; i < r->tensor_count; i++) draw_before(&r->tensors[i]);
}

void rig_spoil_scratch(rig *r) {
    if (!r->scratch) return;
    const tensor *scratch = r->scratch;
    r->kernels->copy(r->device, data_of(scratch), scratch->before + scratch->front_bytes,
                     (size_t)scratch->columns);
    rig_finish(r);
    pm_error err;
    assert_ok(r->kernels->prepare(r->device, &r->limits, data_of(scratch), &err), &err);
    r->kernels->load_batch(r->device,
                           &(pm_batch){r->tokens, r->segments, r->offsets, r->ids, r->targets});
}

static int count_stray_writes(const tensor *t) {
    size_t from = 0;
    for (int64_t row = t->role == INPUT ? t->rows : 0; row <= t->rows; row++) {
        size_t to = row < t->rows ? place_of(t, row, 0) : t->block_bytes;
        if (memcmp(t->before + from, t->after + from, to - from) != 0) {
            while (t->before[from] == t->after[from]) from++;
            print_error("%s: byte %td was written, which is not the operator's\n", t->name,
                        (ptrdiff_t)from - (ptrdiff_t)t->front_bytes);
            return 1;
        }
        from = place_of(t, row, t->columns + t->scratch_columns);
    }
    return 0;
}

static int run(rig *r, rig_step *calls, void *tensors) {
    tensor *end = r->tensors + r->tensor_count;
    for (tensor *t = r->tensors; t < end; t++)
        r->kernels->copy(r->device, t->block, t->before, t->block_bytes);
    rig_spoil_scratch(r);
    calls(r, tensors);
    for (tensor *t = r->tensors; t < end; t++)
        r->kernels->copy(r->device, t->after, t->block, t->block_bytes);
    rig_finish(r);
    int faults = 0;
    for (tensor *t = r->tensors; t < end; t++) faults += count_stray_writes(t);
    return faults;
}

typedef struct {
    double error, want; // sums of squares
} squares;

double got_at(const tensor *t, int64_t row, int64_t column) {
    return decode_element(t->type, t->element_bytes, t->after + place_of(t, row, column));
}

static double error_at(const tensor *t, int64_t row, int64_t column) {
    double got = got_at(t, row, column), want = t->want[row * t->columns + column];
    if (got == want || (isnan(got) && isnan(want))) return 0;
    return isfinite(got - want) ? fabs(got - want) : INFINITY;
}

static squares measure_row(const tensor *t, int64_t row, int64_t first, int64_t end) {
    double noise = PM_MAX(t->noise, 1e-30);
    squares sums = {0};
    for (int64_t column = first; column < end; column++) {
        double want = t->want[row * t->columns + column], error = error_at(t, row, column);
        sums.error += error * error;
        sums.want += (isfinite(want) ? want * want : 0) + noise * noise;
    }
    return sums;
}

static int compare_columns(const tensor *t, int64_t first, int64_t end, double tolerance) {
    squares all = {0};
    for (int64_t row = 0; row < t->rows; row++) {
        squares sums = measure_row(t, row, first, end);
        all = (squares){all.error + sums.error, all.want + sums.want};
    }
    int64_t worst_row = 0, worst_column = first;
    double error = sqrt(all.error / all.want), row_error = 0;
    for (int64_t row = 0; row < t->rows; row++) {
        squares sums = measure_row(t, row, first, end);
        double relative = sqrt(sums.error / PM_MAX(sums.want, all.want / (double)t->rows));
        if (relative > row_error) worst_row = row;
        row_error = PM_MAX(row_error, relative);
    }
    for (int64_t column = first; column < end; column++)
        if (error_at(t, worst_row, column) > error_at(t, worst_row, worst_column))
            worst_column = column;
    bool ok = error <= tolerance && row_error <= ROW_ALLOWANCE * tolerance;
    if (!ok || rig_flag("PM_TEST_VERBOSE", "1"))
        print_error("%s%s: error %.2g of %.2g, %.2g in the worst row: [%" PRId64 ", %" PRId64
                    "] is %.7g for %.7g\n",
                    ok ? "" : "WRONG ", t->name, error, tolerance, row_error, worst_row,
                    worst_column, got_at(t, worst_row, worst_column),
                    t->want[worst_row * t->columns + worst_column]);
    return !ok;
}

static int compare(const rig *r, tensor *t) {
    if (t->expect) return count_unexpected(t);
    double tolerance = t->type == ACTIVATIONS ? BF16_TOLERANCE : GPU_FP32_TOLERANCE;
    if (t->gpu_tolerance > 0) tolerance = t->gpu_tolerance;
    if (!r->device->is_gpu) tolerance = PM_MIN(tolerance, CPU_TOLERANCE);
    if (!t->compare_halves) return compare_columns(t, 0, t->columns, tolerance);
    return compare_columns(t, 0, t->columns / 2, tolerance) +
           compare_columns(t, t->columns / 2, t->columns, tolerance);
}

static int count_changes(const tensor *t, int64_t first, int64_t end, const char *when) {
    for (int64_t row = first; row < end; row++) {
        size_t at = place_of(t, row, 0), bytes = (size_t)t->columns * t->element_bytes;
        if (memcmp(t->after + at, t->first_after + at, bytes) == 0) continue;
        print_error("%s: row %" PRId64 " has other bits %s\n", t->name, row, when);
        return 1;
    }
    return 0;
}

static int run_for_same_bits(rig *r, rig_step *calls, void *tensors, const char *when) {
    int faults = run(r, calls, tensors);
    for (const tensor *t = r->tensors; t < r->tensors + r->tensor_count; t++)
        if (is_result(t)) faults += count_changes(t, 0, t->rows, when);
    return faults;
}

int rig_run_again(rig *r, rig_step *calls, void *tensors, const char *when) {
    draw_all(r);
    return run_for_same_bits(r, calls, tensors, when);
}

void rig_check(rig *r, rig_step *reference, rig_step *calls, void *tensors) {
    tensor *end = r->tensors + r->tensor_count;
    draw_all(r);
    for (tensor *t = r->tensors; t < end; t++)
        if (t->role == UPDATED && t->want)
            memcpy(t->want, t->values, (size_t)(t->rows * t->columns) * sizeof(double));
    if (reference) reference(r, tensors);
    int faults = run(r, calls, tensors);
    for (tensor *t = r->tensors; t < end; t++) {
        if (!is_result(t)) continue;
        faults += compare(r, t);
        memcpy(t->first_after, t->after, t->block_bytes);
    }
    assert_int_equal(faults, 0);

    int threads = omp_get_max_threads();
    omp_set_num_threads(threads == 1 ? 3 : 1);
    for (tensor *t = r->tensors; t < end; t++) change_garbage(t, OTHER_BYTE);
    faults = run_for_same_bits(r, calls, tensors, "in a second run");
    omp_set_num_threads(threads);
    assert_int_equal(faults, 0);
}

static void change_segment(rig *r, tensor *t, int64_t segment, bool to_nan) {
    for (int64_t row = r->offsets[segment]; row < r->offsets[segment + 1]; row++)
        for (int64_t column = 0; column < t->columns; column++)
            encode_element(t->type, t->element_bytes, to_nan ? NAN : pm_random_normal(&r->random),
                           t->before + place_of(t, row, column));
}

static int run_changed(rig *r, rig_step *calls, void *tensors, int64_t segment, bool to_nan) {
    draw_all(r);
    for (tensor *t = r->tensors; t < r->tensors + r->tensor_count; t++)
        if (t->per_token && t->values) change_segment(r, t, segment, to_nan);
    return run(r, calls, tensors);
}

int rig_run_with_nan(rig *r, rig_step *calls, void *tensors, int64_t segment) {
    return run_changed(r, calls, tensors, segment, true);
}

void rig_check_neighbours(rig *r, rig_step *calls, void *tensors) {
    tensor *end = r->tensors + r->tensor_count;
    const int64_t changed[] = {0, 0, r->segments / 2, r->segments - 1};
    int faults = 0;
    for (size_t i = 0; i < PM_COUNT(changed); i++) {
        int64_t segment = changed[i];
        faults += run_changed(r, calls, tensors, segment, i > 0);
        for (tensor *t = r->tensors; t < end; t++) {
            if (!t->per_token || !is_result(t)) continue;
            faults += count_changes(t, 0, r->offsets[segment], "when a later segment changes");
            faults += count_changes(t, r->offsets[segment + 1], r->tokens,
                                    "when an earlier segment changes");
        }
    }
    assert_int_equal(faults, 0);
}
