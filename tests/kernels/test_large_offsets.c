// In a batch of more than 2^31 elements, the last document must equal its lone run. No reference
// could keep up at that size. Each operator also runs small, so that the test itself is tested.
#include <math.h>
#include <stdlib.h>

#include "tests/kernels/rig.h"

enum {
    CHANNELS = 4096,
    HEADS = CHANNELS / PM_LARGE_HEAD,
    DEPTH = 96,
    WIDTH = 2560,
    VOCABULARY = 50280,
    LAST_TOKENS = 150, // more than a chunk of the SSD
    DOCUMENT_TOKENS = 1000,
    PERIOD = 100003, // elements after which the values repeat: no wrapped offset finds its own
    MAX_ARRAYS = 10,
};

typedef struct {
    int64_t tokens;
    pm_rows arrays[MAX_ARRAYS];
    float *parameters, *sums; // room for any operator's parameters, and three of their gradients
    void *saved, *factors;
} workspace;

typedef struct {
    const char *name;
    void (*calls)(rig *r, const workspace *w);
    int64_t width, channels;
    struct {
        tensor_type type;
        int64_t columns;
    } arrays[MAX_ARRAYS]; // of one row for each token; the first is the widest
    pm_ssd_shape ssd;
} operator_case;

enum { PARAMETERS = CHANNELS * PM_STATES };

static void conv_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    pm_conv op = {CHANNELS, w->parameters, w->parameters, .x = a[0], .u = a[1]};
    pm_conv_gradients gradients = {a[0], a[2], .weight = w->sums, .bias = w->sums + PARAMETERS};
    r->kernels->conv_forward(r->device, &op);
    r->kernels->conv_backward(r->device, &op, &gradients);
}

static void scan_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    const float *parameters = w->parameters;
    pm_scan op = {CHANNELS,     parameters, parameters,  .u = a[0],        .dt = a[8],
                  .gate = a[0], .bc = a[1], .out = a[2], .saved = w->saved};
    pm_scan_gradients gradients = {
        .out = a[0],
        .u = a[3],
        .delta = a[4],
        .gate = a[5],
        .bc = a[6],
        .a_log = w->sums,
        .skip = w->sums + PARAMETERS,
        .dt_bias = w->sums + 2L * PARAMETERS,
    };
    r->kernels->softplus(r->device, &(pm_softplus){CHANNELS, parameters, a[0], a[8], NULL});
    r->kernels->scan_forward(r->device, &op);
    op.out = a[7];
    r->kernels->scan_backward(r->device, &op, &gradients);
}

static void ssd_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    const float *parameters = w->parameters;
    const pm_ssd op = {r->limits.ssd, parameters, parameters, parameters,       0, 0.5F, .x = a[0],
                       .bc = a[1],    .dt = a[2], .y = a[3],  .saved = w->saved};
    const pm_ssd_gradients gradients = {a[0],
                                        a[4],
                                        a[5],
                                        a[6],
                                        w->sums,
                                        w->sums + PARAMETERS,
                                        .dt_bias = w->sums + 2L * PARAMETERS};
    r->kernels->ssd_forward(r->device, &op);
    r->kernels->ssd_backward(r->device, &op, &gradients);
}

static void gated_norm_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    const pm_gated_norm op = {CHANNELS, 1,    1e-5F, w->parameters,
                              a[0],     a[1], a[2],  .inverse_rms = a[3].data};
    r->kernels->gated_norm_forward(r->device, &op);
    r->kernels->gated_norm_backward(
        r->device, &op, &(pm_gated_norm_gradients){a[0], a[4], a[5], .weight = w->sums});
}

static void activation_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    const pm_activation op = {PM_SWIGLU, CHANNELS / 2, a[0], a[1], .tokens = w->tokens};
    r->kernels->activation_forward(r->device, &op);
    r->kernels->activation_backward(r->device, &op, &(pm_activation_gradients){a[1], .in = a[2]});
}

static void fused_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    const pm_matmul dt_proj = {"dt_proj", w->tokens,           CHANNELS, DEPTH,
                               a[1],      {w->factors, DEPTH}, a[2],     .transpose_b = true};
    const pm_rows factors = {w->factors, CHANNELS};
    const pm_matmul x_proj = {"x_proj", w->tokens, DEPTH, CHANNELS,
                              a[5],     factors,   a[6],  .transpose_b = true};
    const pm_matmul x_proj_dx = {"x_proj.dx", w->tokens, CHANNELS, DEPTH,
                                 a[1],        factors,   a[3],     .accumulate = true};
    pm_conv op = {CHANNELS, w->parameters, w->parameters, a[0], a[5], .product = &x_proj};
    pm_conv_gradients gradients = {a[3], a[4], &x_proj_dx, w->sums, .bias = w->sums + PARAMETERS};
    r->kernels->softplus(r->device, &(pm_softplus){CHANNELS, w->parameters, a[2], a[2], &dt_proj});
    r->kernels->conv_forward(r->device, &op);
    r->kernels->conv_backward(r->device, &op, &gradients);
}

static void norm_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    pm_norm op = {WIDTH, 1e-5F, w->parameters, a[0].data, a[2].data, .inverse_rms = a[3].data};
    pm_norm_gradients gradients = {a[1].data, a[4].data, .narrowed = a[5].data, .weight = w->sums};
    r->kernels->norm_forward(r->device, &op);
    r->kernels->norm_backward(r->device, &op, &gradients);
}

static void attention_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    const pm_attention op = {{HEADS, HEADS, PM_LARGE_HEAD}, 0.1F, a[0], a[1], a[2], a[3],
                             .log_sums = a[4].data};
    r->kernels->attention_forward(r->device, &op);
    r->kernels->attention_backward(r->device, &op,
                                   &(pm_attention_gradients){a[0], a[5], a[6], a[7]});
}

static void loss_calls(rig *r, const workspace *w) {
    const pm_rows *a = w->arrays;
    r->kernels->loss(r->device,
                     &(pm_loss){0, w->tokens, VOCABULARY, a[0], true, 1, a[1].data, a[2].data});
}

#define ROWS(columns)                                                                              \
    { ACTIVATIONS, columns }

static const operator_case cases[] = {
    {"convolution", conv_calls, 32, CHANNELS,
     .arrays = {ROWS(CHANNELS), ROWS(CHANNELS), ROWS(CHANNELS)}},
    {"scan", scan_calls, 32, CHANNELS,
     .arrays = {ROWS(CHANNELS), ROWS(32), ROWS(CHANNELS), ROWS(CHANNELS), ROWS(CHANNELS),
                ROWS(CHANNELS), ROWS(32), ROWS(CHANNELS), ROWS(CHANNELS)}},
    {"SSD", ssd_calls, 32, 64,
     .arrays = {ROWS(CHANNELS), ROWS(256), ROWS(64), ROWS(CHANNELS), ROWS(CHANNELS), ROWS(256),
                ROWS(64)},
     .ssd = {64, 64, 128, 1}},
    {"gated norm", gated_norm_calls, 32, CHANNELS,
     .arrays = {ROWS(CHANNELS),
                ROWS(CHANNELS),
                ROWS(CHANNELS),
                {FLOATS, 1},
                ROWS(CHANNELS),
                ROWS(CHANNELS)}},
    {"activation", activation_calls, 32, 64,
     .arrays = {ROWS(CHANNELS), ROWS(CHANNELS / 2), ROWS(CHANNELS)}},
    {"fused products", fused_calls, 32, CHANNELS,
     .arrays = {ROWS(CHANNELS), ROWS(DEPTH), ROWS(CHANNELS), ROWS(CHANNELS), ROWS(CHANNELS),
                ROWS(CHANNELS), ROWS(DEPTH)}},
    {"norm", norm_calls, WIDTH, 64,
     .arrays =
         {{FLOATS, WIDTH}, ROWS(WIDTH), ROWS(WIDTH), {FLOATS, 1}, {FLOATS, WIDTH}, ROWS(WIDTH)}},
    {"attention", attention_calls, 32, 64,
     .arrays = {ROWS(CHANNELS),
                ROWS(CHANNELS),
                ROWS(CHANNELS),
                ROWS(CHANNELS),
                {FLOATS, HEADS},
                ROWS(CHANNELS),
                ROWS(CHANNELS),
                ROWS(CHANNELS)}},
    {"loss", loss_calls, 32, 64, .arrays = {ROWS(VOCABULARY), {FLOATS, 1}, {FLOATS, 1}}},
};

static void *allocate(rig *r, size_t bytes) {
    pm_error err;
    void *memory = r->kernels->allocate(r->device, PM_DEVICE_MEMORY, bytes, &err);
    assert_ok(memory, &err);
    return memory;
}

static void *allocate_random(rig *r, tensor_type type, int64_t count) {
    size_t size = element_bytes_of(r->device, type), bytes = (size_t)count * size;
    char *memory = allocate(r, bytes), *period = rig_allocate(PERIOD, size);
    for (size_t i = 0; i < PERIOD; i++)
        encode_element(type, size, 2 * pm_random_unit(&r->random) - 1, period + i * size);
    r->kernels->copy(r->device, memory, period, PM_MIN(bytes, PERIOD * size));
    for (size_t done = PERIOD * size; done < bytes; done *= 2)
        r->kernels->copy(r->device, memory + done, memory, PM_MIN(done, bytes - done));
    rig_finish(r);
    free(period);
    return memory;
}

// Documents of DOCUMENT_TOKENS, then one of LAST_TOKENS.
static void run(rig *r, workspace *w) {
    const operator_case *c = r->row;
    int64_t segments = pm_ceil_div(w->tokens - LAST_TOKENS, DOCUMENT_TOKENS) + 1;
    int32_t *offsets = rig_allocate((size_t)segments + 1, sizeof(int32_t));
    int32_t *targets = rig_allocate((size_t)w->tokens, sizeof(int32_t));
    for (int32_t i = 0; i < segments - 1; i++) offsets[i] = i * DOCUMENT_TOKENS;
    offsets[segments - 1] = (int32_t)w->tokens - LAST_TOKENS;
    offsets[segments] = (int32_t)w->tokens;
    for (int64_t i = 0; i < w->tokens; i++) targets[i] = (int32_t)((w->tokens - i) % VOCABULARY);

    r->limits =
        (pm_limits){w->tokens, c->width, c->channels, .ssd = c->ssd, .attention_heads = HEADS};
    void *scratch = allocate(r, r->kernels->scratch_bytes(r->device, &r->limits));
    w->saved =
        allocate(r, c->ssd.heads ? r->kernels->ssd_saved_bytes(r->device, w->tokens, &c->ssd)
                                 : r->kernels->scan_saved_bytes(r->device, w->tokens, c->channels));
    pm_error err;
    assert_ok(r->kernels->prepare(r->device, &r->limits, scratch, &err), &err);
    r->kernels->load_batch(r->device, &(pm_batch){w->tokens, segments, offsets, targets, targets});
    c->calls(r, w);
    rig_finish(r);
    r->kernels->release(r->device, PM_DEVICE_MEMORY, w->saved);
    r->kernels->release(r->device, PM_DEVICE_MEMORY, scratch);
    free(targets);
    free(offsets);
}

static double relative_error(rig *r, tensor_type type, const void *got, const void *want,
                             int64_t count) {
    size_t size = element_bytes_of(r->device, type), bytes = (size_t)count * size;
    char *both = rig_allocate(2, bytes);
    r->kernels->copy(r->device, both, got, bytes);
    r->kernels->copy(r->device, both + bytes, want, bytes);
    rig_finish(r);
    double errors = 0, squares = 1e-30;
    for (size_t at = 0; at < bytes; at += size) {
        double wanted = decode_element(type, size, both + bytes + at);
        errors += pow(decode_element(type, size, both + at) - wanted, 2);
        squares += wanted * wanted;
    }
    free(both);
    return sqrt(errors / squares);
}

static void compare_last_document(rig *r, int64_t elements) {
    const operator_case *c = r->row;
    workspace packed = {.tokens = pm_ceil_div(elements, c->arrays[0].columns) + LAST_TOKENS};
    packed.parameters = allocate_random(r, FLOATS, PARAMETERS);
    packed.sums = allocate(r, 3 * sizeof(float) * PARAMETERS);
    packed.factors = allocate_random(r, ACTIVATIONS, (int64_t)CHANNELS * DEPTH);
    workspace alone = packed;
    alone.tokens = LAST_TOKENS;
    char *tails[MAX_ARRAYS];
    int count = 0;
    for (; c->arrays[count].columns; count++) {
        int64_t columns = c->arrays[count].columns;
        size_t row_bytes = (size_t)columns * element_bytes_of(r->device, c->arrays[count].type);
        char *data = allocate_random(r, c->arrays[count].type, packed.tokens * columns);
        tails[count] = data + (size_t)(packed.tokens - LAST_TOKENS) * row_bytes;
        packed.arrays[count] = (pm_rows){data, columns};
        alone.arrays[count] = (pm_rows){allocate(r, LAST_TOKENS * row_bytes), columns};
        r->kernels->copy(r->device, alone.arrays[count].data, tails[count],
                         LAST_TOKENS * row_bytes);
    }
    run(r, &packed);
    run(r, &alone);
    double errors[MAX_ARRAYS];
    for (int i = 0; i < count; i++) {
        errors[i] = relative_error(r, c->arrays[i].type, tails[i], alone.arrays[i].data,
                                   LAST_TOKENS * c->arrays[i].columns);
        r->kernels->release(r->device, PM_DEVICE_MEMORY, packed.arrays[i].data);
        r->kernels->release(r->device, PM_DEVICE_MEMORY, alone.arrays[i].data);
    }
    r->kernels->release(r->device, PM_DEVICE_MEMORY, packed.parameters);
    r->kernels->release(r->device, PM_DEVICE_MEMORY, packed.sums);
    r->kernels->release(r->device, PM_DEVICE_MEMORY, packed.factors);
    // BLAS picks its kernel by a product's shape, so a row may round otherwise in a taller one.
    for (int i = 0; i < count; i++)
        assert_close(errors[i], 0, r->device->is_gpu ? BF16_TOLERANCE : 1e-5);
}

static void small_batch(rig *r) {
    const int64_t elements = 1 << 20;
    rig_skip_if_large(elements);
    compare_last_document(r, elements);
}

static void past_two_billion_elements(rig *r) {
    const int64_t elements = (1L << 31) + (1 << 20);
    const int64_t most_bytes_for_an_element = 24;
    size_t free_bytes = 0, total_bytes = 0;
    r->kernels->memory(r->device, &free_bytes, &total_bytes);
    if (!r->device->is_gpu || free_bytes < (size_t)(elements * most_bytes_for_an_element))
        skip_without_gpu();
    rig_skip_if_large(elements);
    compare_last_document(r, elements);
}

int main(void) {
    const case_table tables[] = {CASES(past_two_billion_elements, cases),
                                 CASES(small_batch, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
