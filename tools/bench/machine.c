#include "tools/bench/machine.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"

enum { RANDOM_PERIOD = 1000 * PM_PARAMETER_BLOCK + 8, TRIES = 6 };

void *pm_random_array(pm_device *device, int64_t count, bool floats, pm_error *err) {
    const pm_kernels *kernels = device->kernels;
    size_t element_bytes = floats ? sizeof(float) : device->activation_bytes;
    size_t bytes = (size_t)count * element_bytes, period = PM_MIN((size_t)count, RANDOM_PERIOD);
    char *array = NULL;
    float *staged = NULL, *values = pm_allocate(period, sizeof(float), err);
    if (values) staged = kernels->allocate(device, PM_DEVICE_MEMORY, period * sizeof(float), err);
    if (staged) array = kernels->allocate(device, PM_DEVICE_MEMORY, bytes, err);
    if (array) {
        pm_random random = pm_random_start((uint64_t)count, 0);
        for (size_t i = 0; i < period; i++) values[i] = (float)(2 * pm_random_unit(&random) - 1);
        kernels->copy(device, floats ? (void *)array : staged, values, period * sizeof(float));
        if (!floats) kernels->split(device, (pm_halves){array, NULL}, staged, (int64_t)period);
        for (size_t done = period * element_bytes; done < bytes; done *= 2)
            kernels->copy(device, array + done, array, PM_MIN(done, bytes - done));
    }
    kernels->release(device, PM_DEVICE_MEMORY, staged); // waits for the copy from `values`
    free(values);
    return array;
}

void *pm_prepared_scratch(pm_device *device, const pm_limits *limits, pm_error *err) {
    const pm_kernels *kernels = device->kernels;
    void *scratch =
        kernels->allocate(device, PM_DEVICE_MEMORY, kernels->scratch_bytes(device, limits), err);
    if (scratch && kernels->prepare(device, limits, scratch, err)) return scratch;
    kernels->release(device, PM_DEVICE_MEMORY, scratch);
    return NULL;
}

static double least_gap(pm_device *device, const pm_mark marks[TRIES + 1]) {
    double least = INFINITY;
    for (int i = 0; i < TRIES; i++)
        least = fmin(least, device->kernels->seconds_between(device, marks[i], marks[i + 1]));
    return least;
}

// `array` holds eight squares of `side`. The first call of each kind is not timed.
static bool time_peaks(pm_machine *machine, char *array, int64_t side, pm_error *err) {
    pm_device *device = machine->device;
    const pm_kernels *kernels = device->kernels;
    size_t square_bytes = (size_t)(side * side) * device->activation_bytes;
    pm_matmul product = {"peak",
                         side,
                         side,
                         side,
                         .a = {array, side},
                         .b = {array + square_bytes, side},
                         .out = {array + 4 * square_bytes, side},
                         .transpose_b = true};
    pm_mark products[TRIES + 1], copies[TRIES + 1];
    for (int i = 0; i <= TRIES; i++) {
        kernels->matmul(device, &product);
        products[i] = kernels->mark(device);
    }
    for (int i = 0; i <= TRIES; i++) {
        kernels->copy(device, array + 4 * square_bytes, array, 4 * square_bytes);
        copies[i] = kernels->mark(device);
    }
    if (!pm_device_finish(device, err)) return false;
    machine->flops_per_second = 2 * pow((double)side, 3) / least_gap(device, products);
    machine->bytes_per_second = 8 * (double)square_bytes / least_gap(device, copies);
    return true;
}

static bool measure_peaks(pm_machine *machine, pm_error *err) {
    pm_device *device = machine->device;
    int64_t side = device->is_gpu ? 8192 : 1024;
    void *scratch = pm_prepared_scratch(device, &(pm_limits){1, 64, .channels = 64}, err);
    void *array = scratch ? pm_random_array(device, 8 * side * side, false, err) : NULL;
    bool ok = array && time_peaks(machine, array, side, err);
    device->kernels->release(device, PM_DEVICE_MEMORY, array);
    device->kernels->release(device, PM_DEVICE_MEMORY, scratch);
    return ok;
}

bool pm_machine_open(pm_device_choice choice, pm_machine *machine, pm_error *err) {
    pm_device *inner = pm_device_open(choice, 0, err);
    *machine = (pm_machine){.device = inner ? pm_profile_open(inner, err) : NULL};
    if (!machine->device) return false;
    pm_profile_record(machine->device, false);
    if (measure_peaks(machine, err)) return true;
    pm_device_close(machine->device);
    machine->device = NULL;
    return false;
}

double pm_share_of_peak(const pm_machine *machine, const pm_profile_row *row) {
    double least_seconds =
        fmax(row->bytes / machine->bytes_per_second, row->flops / machine->flops_per_second);
    return least_seconds / row->seconds;
}
