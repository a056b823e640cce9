// An OpenBLAS with threads of its own, as a program that hosts us may have loaded: every operator
// must hold it to one thread, and then give its threads back.
#include <stdatomic.h>

#include "kernels/cpu/cpu.h"
#include "tests/support/support.h"

enum { HOST_THREADS = 4, SIDE = PM_SMALL_HEAD };

static pm_blas real;
static int blas_threads;
static atomic_int calls, threaded_calls;

static int get_threads(void) {
    return blas_threads;
}

static void set_threads(int threads) {
    blas_threads = threads;
}

static void sgemm(enum CBLAS_ORDER order, enum CBLAS_TRANSPOSE transpose_a,
                  enum CBLAS_TRANSPOSE transpose_b, blasint m, blasint n, blasint k, float alpha,
                  const float *a, blasint a_pitch, const float *b, blasint b_pitch, float beta,
                  float *out, blasint out_pitch) {
    calls++;
    threaded_calls += blas_threads > 1;
    real.sgemm(order, transpose_a, transpose_b, m, n, k, alpha, a, a_pitch, b, b_pitch, beta, out,
               out_pitch);
}

static void assert_held_and_given_back(void) {
    assert_true(atomic_exchange(&calls, 0) > 0);
    assert_int_equal(threaded_calls, 0);
    assert_int_equal(blas_threads, HOST_THREADS);
}

static void operators_hold_it_to_one_thread(void **state) {
    (void)state;
    pm_error err;
    pm_device *device = pm_device_borrow(PM_DEVICE_CPU, NULL, &err);
    assert_ok(device, &err);
    const pm_kernels *kernels = device->kernels;
    real = ((pm_cpu *)device)->blas;
    ((pm_cpu *)device)->blas = (pm_blas){sgemm, set_threads, get_threads, real.takes_many_callers};
    blas_threads = HOST_THREADS;
    const pm_limits limits = {1, SIDE, SIDE, .attention_heads = 1};
    void *scratch =
        kernels->allocate(device, PM_DEVICE_MEMORY, kernels->scratch_bytes(device, &limits), &err);
    assert_ok(scratch && kernels->prepare(device, &limits, scratch, &err), &err);
    kernels->load_batch(device, &(pm_batch){1, 1, .offsets = (int32_t[]){0, 1}});

    float inputs[SIDE] = {0}, outputs[SIDE] = {0}, scale = 1;
    const pm_rows in = {inputs, SIDE}, out = {outputs, SIDE};
    pm_matmul product = {"test", 1, 1, SIDE, in, in, out, .transpose_b = true};
    kernels->matmul(device, &product);
    assert_held_and_given_back();
    product.a_scales = product.b_scale = &scale;
    kernels->matmul(device, &product);
    assert_held_and_given_back();
    kernels->attention_forward(device, &(pm_attention){{1, 1, SIDE}, 1, in, in, in, .out = out});
    assert_held_and_given_back();

    kernels->release(device, PM_DEVICE_MEMORY, scratch);
    pm_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(operators_hold_it_to_one_thread)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
