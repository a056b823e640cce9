// libpackmamba's C interface. tests/python compares its results with transformers; this holds each
// back end to the CPU's, with no more memory than it asked for.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/random.h"
#include "library/packmamba.h"
#include "tests/reference/trial.h"

static const packmamba_shape shapes[] = {
    {1, .width = 24, .channels = 64, .states = 16, .dt_rank = 3},
    {2, .width = 40, .channels = 64, .states = 64, .head_size = 32, .groups = 2, .epsilon = 1e-5,
     .most_dt = INFINITY},
};

enum { TOKENS = 150, GUARD_BYTES = 256, GUARD = 0xff, MOST_BUFFERS = 48 }; // the guard is a NaN
static const int64_t offsets[] = {0, 0, 7, 8, 8, TOKENS};

typedef struct {
    void *data;
    int64_t count;
    size_t item_bytes;
} buffer;

typedef struct {
    pm_device *device;
    packmamba_layer *layer;
    pm_random random;
    buffer buffers[MOST_BUFFERS];
    int count, first_result;
    packmamba_call call;
    packmamba_gradients gradients;
    void *y;
    float *next_state;
} bench;

static void send(const bench *b, void *to, const void *from, size_t bytes) {
    pm_error err;
    b->device->kernels->copy(b->device, to, from, bytes);
    assert_ok(pm_device_finish(b->device, &err), &err);
}

// With a size, the values are random bf16 below it. Otherwise they are NaN.
static void *new_buffer(bench *b, int64_t count, size_t item_bytes, double size) {
    pm_error err;
    const size_t bytes = (size_t)count * item_bytes + GUARD_BYTES;
    char *host = memset(test_malloc(bytes), GUARD, bytes);
    for (int64_t i = 0; size > 0 && i < count; i++) {
        const float value = (float)(size * (2 * pm_random_unit(&b->random) - 1));
        char *item = memset(host + (size_t)i * item_bytes, 0, item_bytes);
        memcpy(item + item_bytes - 2, (const char *)&value + 2, 2);
    }
    void *data = b->device->kernels->allocate(b->device, PM_DEVICE_MEMORY, bytes, &err);
    assert_ok(data, &err);
    send(b, data, host, bytes);
    test_free(host);
    b->buffers[b->count++] = (buffer){data, count, item_bytes};
    return data;
}

// Checks the guard too.
static float *values_of(const bench *b, int index) {
    const buffer *from = &b->buffers[index];
    const size_t bytes = (size_t)from->count * from->item_bytes;
    unsigned char *host = test_malloc(bytes + GUARD_BYTES);
    send(b, host, from->data, bytes + GUARD_BYTES);
    for (size_t i = 0; i < GUARD_BYTES; i++) assert_int_equal(host[bytes + i], GUARD);
    float *values = test_calloc((size_t)from->count, sizeof *values);
    for (int64_t i = 0; i < from->count; i++)
        memcpy((char *)&values[i + 1] - from->item_bytes, host + (size_t)i * from->item_bytes,
               from->item_bytes);
    test_free(host);
    return values;
}

static void open_bench(bench *b, pm_device *device, const packmamba_shape *shape) {
    packmamba_error error;
    *b = (bench){device,
                 device->is_gpu ? packmamba_open_cuda(shape, device->cuda_stream, &error)
                                : packmamba_open_cpu(shape, &error),
                 .random = pm_random_start(1, 0)};
    if (!b->layer) fail_msg("%s", error.message);
    packmamba_sizes sizes;
    assert_true(packmamba_sizes_for(b->layer, TOKENS, &sizes, &error));
    packmamba_tensor tensors[PACKMAMBA_MOST_TENSORS];
    int64_t counts[PACKMAMBA_MOST_TENSORS];
    const int count = packmamba_tensors(b->layer, tensors);
    const size_t narrow = device->activation_bytes, wide = sizeof(float);
    const int64_t values = TOKENS * shape->width;

    b->call = (packmamba_call){TOKENS, PM_COUNT(offsets) - 1, .offsets = offsets};
    for (int i = 0; i < count; i++) {
        const int64_t *sides = tensors[i].shape;
        counts[i] = sides[0] * PM_MAX(sides[1], 1) * PM_MAX(sides[2], 1);
        b->call.weights[i] = new_buffer(b, counts[i], tensors[i].is_matrix ? narrow : wide, 0.4);
    }
    b->call.x = new_buffer(b, values, narrow, 1);
    b->call.state = new_buffer(b, sizes.state_floats, wide, 1);
    b->call.saved = new_buffer(b, sizes.saved_bytes, 1, 0);
    b->call.scratch = new_buffer(b, sizes.training_scratch_bytes, 1, 0);
    b->gradients.y = new_buffer(b, values, narrow, 1);
    b->gradients.next_state = new_buffer(b, sizes.state_floats, wide, 1);

    b->first_result = b->count;
    b->y = new_buffer(b, values, narrow, 0);
    b->next_state = new_buffer(b, sizes.state_floats, wide, 0);
    b->gradients.x = new_buffer(b, values, narrow, 0);
    b->gradients.state = new_buffer(b, sizes.state_floats, wide, 0);
    for (int i = 0; i < count; i++) b->gradients.weights[i] = new_buffer(b, counts[i], wide, 0);
}

static void close_bench(const bench *b) {
    packmamba_close(b->layer);
    for (int i = 0; i < b->count; i++) {
        test_free(values_of(b, i));
        b->device->kernels->release(b->device, PM_DEVICE_MEMORY, b->buffers[i].data);
    }
}

// Backward gets other scratch, which holds nothing of forward's.
static void run_both_ways(bench *b, bool with_state) {
    packmamba_error error;
    packmamba_sizes sizes;
    if (!with_state) b->call.state = NULL;
    assert_true(packmamba_forward(b->layer, &b->call, b->y, b->next_state, &error));
    assert_true(packmamba_sizes_for(b->layer, TOKENS, &sizes, &error));
    b->call.scratch = new_buffer(b, sizes.training_scratch_bytes, 1, 0);
    assert_true(packmamba_backward(b->layer, &b->call, &b->gradients, &error));
}

static void assert_alike(const bench *got, const bench *want, int index) {
    float *mine = values_of(got, index), *wanted = values_of(want, index);
    const int64_t count = want->buffers[index].count;
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        errors += pow(mine[i] - wanted[i], 2);
        squares += pow(wanted[i], 2);
    }
    const double limit = !got->device->is_gpu ? 0 : count < 16 ? 0.1 : 0.05;
    if (!(squares > 0 && sqrt(errors / squares) <= limit))
        fail_msg("result %d is off by %g", index - want->first_result, sqrt(errors / squares));
    test_free(mine);
    test_free(wanted);
}

static pm_device *the_cpu(void) {
    pm_error err;
    pm_device *cpu = pm_device_open(PM_DEVICE_CPU, 0, &err);
    assert_ok(cpu, &err);
    return cpu;
}

static void every_result_is_written_and_nothing_else(void **state) {
    pm_device *device = device_of(state), *cpu = the_cpu();
    for (size_t i = 0; i < 2 * PM_COUNT(shapes); i++) {
        bench got, want;
        open_bench(&got, device, &shapes[i / 2]);
        open_bench(&want, cpu, &shapes[i / 2]);
        const int end = want.count;
        run_both_ways(&got, i % 2);
        run_both_ways(&want, i % 2);
        for (int index = want.first_result; index < end; index++) assert_alike(&got, &want, index);
        close_bench(&got);
        close_bench(&want);
    }
    pm_device_close(cpu);
}

static void inference_needs_less_and_calls_may_grow(void **state) {
    for (size_t i = 0; i < PM_COUNT(shapes); i++) {
        bench got, want;
        open_bench(&got, device_of(state), &shapes[i]);
        open_bench(&want, device_of(state), &shapes[i]);
        run_both_ways(&want, true);
        got.call.saved = NULL;
        for (int64_t tokens = 1; tokens <= TOKENS; tokens += TOKENS - 1) {
            packmamba_error error;
            packmamba_sizes sizes;
            assert_true(packmamba_sizes_for(got.layer, tokens, &sizes, &error));
            assert_true(sizes.inference_scratch_bytes > 0);
            got.call.scratch = new_buffer(&got, sizes.inference_scratch_bytes, 1, 0);
            got.call.tokens = tokens;
            got.call.sequences = tokens == 1 ? 1 : want.call.sequences;
            got.call.offsets = tokens == 1 ? (const int64_t[]){0, 1} : offsets;
            assert_true(packmamba_forward(got.layer, &got.call, got.y, NULL, &error));
        }
        assert_alike(&got, &want, want.first_result);
        close_bench(&got);
        close_bench(&want);
    }
}

static void assert_refused(bool ok, const packmamba_error *error, const char *words) {
    assert_false(ok);
    assert_true(error->bad_argument);
    if (!strstr(error->message, words)) fail_msg("no \"%s\" in: %s", words, error->message);
}

static void a_wrong_buffer_is_named_and_harms_nothing(void **state) {
    bench b;
    packmamba_error error;
    open_bench(&b, device_of(state), &shapes[0]);
    packmamba_call call = b.call;
    assert_refused(packmamba_forward(b.layer, &call, NULL, NULL, &error), &error, "y is NULL");
    call.saved = NULL;
    assert_refused(packmamba_backward(b.layer, &call, &b.gradients, &error), &error, "saved is");
    call.weights[1] = (const char *)call.weights[1] + 4;
    assert_refused(packmamba_forward(b.layer, &call, b.y, NULL, &error), &error,
                   "conv1d.weight must start at a multiple of 16");
    call.tokens = 0;
    assert_refused(packmamba_forward(b.layer, &call, b.y, NULL, &error), &error, "tokens, not 0");
    packmamba_gradients gradients = b.gradients;
    gradients.weights[2] = NULL;
    assert_refused(packmamba_backward(b.layer, &b.call, &gradients, &error), &error,
                   "the gradient of conv1d.bias is NULL");
    run_both_ways(&b, true);
    close_bench(&b);
}

static void a_wrong_shape_is_named(void **state) {
    (void)state;
    static const struct {
        packmamba_shape shape;
        const char *words;
    } cases[] = {
        {{.generation = 3}, "generation is 3"},
        {{1, .width = -1}, "width is -1"},
        {{1, 8, .channels = 64, .states = 8, .dt_rank = 1}, "state size is 8"},
        {{1, 8, .channels = 96, .states = 16, .dt_rank = 1}, "inner width is 96"},
        {{1, 8, .channels = 64, .states = 16}, "time step rank is 0"},
        {{2, 8, .channels = 64, .states = 64}, "head size is 0"},
        {{2, 8, .channels = 64, .states = 64, .head_size = 48}, "a multiple of 48"},
        {{2, 8, 64, 64, .head_size = 32, .groups = 1, .most_dt = 1}, "epsilon is 0"},
        {{2, 8, 64, 64, .head_size = 32, .groups = 1, .epsilon = 1}, "limits are 0 and 0"},
        {{2, 8, 64, 64, .head_size = 32, .epsilon = 1, .most_dt = 1}, "groups is 0"},
    };
    for (size_t i = 0; i < PM_COUNT(cases); i++) {
        packmamba_error error;
        assert_refused(packmamba_open_cpu(&cases[i].shape, &error), &error, cases[i].words);
    }
    assert_int_equal(packmamba_version(), PACKMAMBA_VERSION);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_DEVICES(every_result_is_written_and_nothing_else),
        ON_BOTH_DEVICES(inference_needs_less_and_calls_may_grow),
        ON_BOTH_DEVICES(a_wrong_buffer_is_named_and_harms_nothing),
        cmocka_unit_test(a_wrong_shape_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, close_devices);
}
