#include "tests/reference/layers.h"

typedef struct {
    matrix in_proj, dt_bias, a_log, skip, gain, out_proj;
    matrix normed, projected, states, y, gated, out, output;
    convolution conv;
    matrix gate, dt, x, b, c; // views
} block;

// The time step, and its slope.
static double step_of(const context *c, const block *k, int64_t t, int64_t head, double *slope) {
    const pm_mamba2_sizes *sizes = &c->model->mamba2;
    const double raw = AT(k->dt, t, head) + k->dt_bias.value[head], free = softplus(raw);
    const double step = fmin(fmax(free, sizes->least_dt), sizes->most_dt);
    *slope = step == free ? sigmoid(raw) : 0;
    return step;
}

static int64_t first_state_of(const pm_mamba2_sizes *sizes, int64_t head) {
    return head * sizes->groups / sizes->heads * sizes->states;
}

// Row t + 1 of `states` is the state after token t.
static void scan_cell(const context *c, const block *k, int64_t t, int64_t e) {
    const pm_mamba2_sizes *sizes = &c->model->mamba2;
    const int64_t head = e / sizes->head_size, first = first_state_of(sizes, head);
    double slope;
    const double step = step_of(c, k, t, head, &slope), x = AT(k->x, t, e);
    const double decay = exp(-step * exp(k->a_log.value[head]));
    double y = k->skip.value[head] * x;
    for (int64_t n = 0; n < sizes->states; n++) {
        const int64_t cell = e * sizes->states + n;
        AT(k->states, t + 1, cell) =
            decay * AT(k->states, t, cell) + step * x * AT(k->b, t, first + n);
        y += AT(k->states, t + 1, cell) * AT(k->c, t, first + n);
    }
    AT(k->y, t, e) = y;
    AT(k->gated, t, e) = y * silu(AT(k->gate, t, e));
}

static void scan_cell_back(const context *c, const block *k, int64_t t, int64_t e) {
    const pm_mamba2_sizes *sizes = &c->model->mamba2;
    const int64_t head = e / sizes->head_size, first = first_state_of(sizes, head);
    double slope;
    const double step = step_of(c, k, t, head, &slope), x = AT(k->x, t, e);
    const double a = -exp(k->a_log.value[head]), decay = exp(step * a);
    const double d_y = GRADIENT(k->gated, t, e) * silu(AT(k->gate, t, e));
    GRADIENT(k->gate, t, e) +=
        GRADIENT(k->gated, t, e) * AT(k->y, t, e) * silu_slope(AT(k->gate, t, e));
    k->skip.gradient[head] += d_y * x;
    double d_exponent = 0, d_input = 0; // of step * a, and of step * x
    for (int64_t n = 0; n < sizes->states; n++) {
        const int64_t cell = e * sizes->states + n;
        const double d_state = GRADIENT(k->states, t + 1, cell) + d_y * AT(k->c, t, first + n);
        GRADIENT(k->states, t, cell) = d_state * decay;
        GRADIENT(k->c, t, first + n) += d_y * AT(k->states, t + 1, cell);
        GRADIENT(k->b, t, first + n) += d_state * step * x;
        d_exponent += d_state * AT(k->states, t, cell) * decay;
        d_input += d_state * AT(k->b, t, first + n);
    }
    const double d_raw = (d_exponent * a + d_input * x) * slope;
    GRADIENT(k->x, t, e) += d_y * k->skip.value[head] + d_input * step;
    GRADIENT(k->dt, t, head) += d_raw;
    k->dt_bias.gradient[head] += d_raw;
    k->a_log.gradient[head] += d_exponent * step * a;
}

static norm_part group_of(const context *c, const block *k, int64_t group) {
    const int64_t count = k->y.columns / c->model->mamba2.groups;
    return (norm_part){k->gated, k->out, k->gain, group * count, count, c->model->norm_epsilon};
}

static void *run(context *c, int64_t index, matrix normed, matrix *output) {
    const pm_mamba2_sizes *sizes = &c->model->mamba2;
    const int64_t channels = sizes->heads * sizes->head_size, bs = sizes->groups * sizes->states;
    block *k = keep(c, sizeof *k);
    *k = (block){.in_proj = find_tensor(c, PM_IN_BLOCK, index, "in_proj.weight"),
                 .dt_bias = find_tensor(c, PM_IN_BLOCK, index, "dt_bias"),
                 .a_log = find_tensor(c, PM_IN_BLOCK, index, "A_log"),
                 .skip = find_tensor(c, PM_IN_BLOCK, index, "D"),
                 .gain = find_tensor(c, PM_IN_BLOCK, index, "norm.weight"),
                 .out_proj = find_tensor(c, PM_IN_BLOCK, index, "out_proj.weight"),
                 .normed = normed,
                 .states = zeros(c, c->length + 1, channels * sizes->states),
                 .y = zeros(c, c->length, channels),
                 .gated = zeros(c, c->length, channels),
                 .out = zeros(c, c->length, channels)};
    k->gate = k->projected = linear(c, normed, k->in_proj, 2 * channels + 2 * bs + sizes->heads);
    k->dt = columns_from(k->projected, 2 * channels + 2 * bs);
    k->conv = convolve(c, index, columns_from(k->projected, channels), channels + 2 * bs);
    k->x = k->conv.u;
    k->b = columns_from(k->conv.u, channels);
    k->c = columns_from(k->conv.u, channels + bs);
    for (int64_t t = 0; t < c->length; t++)
        for (int64_t e = 0; e < channels; e++) scan_cell(c, k, t, e);
    for (int64_t group = 0; group < sizes->groups; group++) part_norm(c, group_of(c, k, group));
    *output = k->output = linear(c, k->out, k->out_proj, c->model->width);
    return k;
}

static void back(const context *c, const void *kept) {
    const block *k = kept;
    linear_back(c, k->out, k->out_proj, k->output);
    for (int64_t group = 0; group < c->model->mamba2.groups; group++)
        part_norm_back(c, group_of(c, k, group));
    for (int64_t t = c->length; t-- > 0;)
        for (int64_t e = 0; e < k->y.columns; e++) scan_cell_back(c, k, t, e);
    convolve_back(c, &k->conv);
    linear_back(c, k->normed, k->in_proj, k->projected);
}

const reference_block reference_mamba2 = {&pm_mamba2_block, run, back};
