#include "tests/reference/layers.h"

enum { STATES = 16 };

typedef struct {
    matrix in_proj, x_proj, dt_proj, dt_bias, a_log, skip, out_proj;
    matrix normed, xz, projected, dt_bc, delta, states, y, out, output;
    convolution conv;
    matrix gate, u, b, c; // views
} block;

// Row t + 1 of `states` is the state after token t.
static void scan(context *c, block *k) {
    const int64_t channels = c->model->mamba1.channels;
    k->states = zeros(c, c->length + 1, channels * STATES);
    k->y = zeros(c, c->length, channels);
    k->out = zeros(c, c->length, channels);
    for (int64_t t = 0; t < c->length; t++)
        for (int64_t e = 0; e < channels; e++) {
            const double dt = softplus(AT(k->delta, t, e) + k->dt_bias.value[e]),
                         u = AT(k->u, t, e);
            double y = k->skip.value[e] * u;
            for (int64_t n = 0; n < STATES; n++) {
                const double decay = exp(-dt * exp(AT(k->a_log, e, n)));
                const double state =
                    decay * AT(k->states, t, e * STATES + n) + dt * AT(k->b, t, n) * u;
                AT(k->states, t + 1, e * STATES + n) = state;
                y += AT(k->c, t, n) * state;
            }
            AT(k->y, t, e) = y;
            AT(k->out, t, e) = y * silu(AT(k->gate, t, e));
        }
}

static void scan_cell_back(const block *k, int64_t t, int64_t e) {
    const double raw = AT(k->delta, t, e) + k->dt_bias.value[e], dt = softplus(raw),
                 u = AT(k->u, t, e);
    const double d_y = GRADIENT(k->out, t, e) * silu(AT(k->gate, t, e));
    GRADIENT(k->gate, t, e) +=
        GRADIENT(k->out, t, e) * AT(k->y, t, e) * silu_slope(AT(k->gate, t, e));
    k->skip.gradient[e] += d_y * u;
    GRADIENT(k->u, t, e) += d_y * k->skip.value[e];
    double d_dt = 0;
    for (int64_t n = 0; n < STATES; n++) {
        const int64_t cell = e * STATES + n;
        const double a = -exp(AT(k->a_log, e, n)), decay = exp(dt * a);
        const double d_state = GRADIENT(k->states, t + 1, cell) + d_y * AT(k->c, t, n);
        const double d_exponent = d_state * AT(k->states, t, cell) * decay;
        GRADIENT(k->states, t, cell) = d_state * decay;
        GRADIENT(k->c, t, n) += d_y * AT(k->states, t + 1, cell);
        GRADIENT(k->b, t, n) += d_state * dt * u;
        GRADIENT(k->u, t, e) += d_state * dt * AT(k->b, t, n);
        GRADIENT(k->a_log, e, n) += d_exponent * dt * a;
        d_dt += d_exponent * a + d_state * AT(k->b, t, n) * u;
    }
    GRADIENT(k->delta, t, e) = d_dt * sigmoid(raw);
    k->dt_bias.gradient[e] += d_dt * sigmoid(raw);
}

// FalconMamba's norm of dt, B or C.
static norm_part part_of(const context *c, const block *k, int part) {
    const pm_mamba1_sizes *sizes = &c->model->mamba1;
    return (norm_part){k->projected, k->dt_bc,
                       .first = part ? sizes->dt_rank + (part - 1L) * STATES : 0,
                       .count = part ? STATES : sizes->dt_rank, .epsilon = sizes->dt_bc_epsilon};
}

static int normed_parts(const context *c) {
    return c->model->mamba1.dt_bc_epsilon > 0 ? 3 : 0;
}

static void *run(context *c, int64_t index, matrix normed, matrix *output) {
    const int64_t channels = c->model->mamba1.channels, rank = c->model->mamba1.dt_rank;
    block *k = keep(c, sizeof *k);
    *k = (block){.in_proj = find_tensor(c, PM_IN_BLOCK, index, "in_proj.weight"),
                 .x_proj = find_tensor(c, PM_IN_BLOCK, index, "x_proj.weight"),
                 .dt_proj = find_tensor(c, PM_IN_BLOCK, index, "dt_proj.weight"),
                 .dt_bias = find_tensor(c, PM_IN_BLOCK, index, "dt_proj.bias"),
                 .a_log = find_tensor(c, PM_IN_BLOCK, index, "A_log"),
                 .skip = find_tensor(c, PM_IN_BLOCK, index, "D"),
                 .out_proj = find_tensor(c, PM_IN_BLOCK, index, "out_proj.weight"),
                 .normed = normed};
    k->xz = linear(c, normed, k->in_proj, 2 * channels);
    k->gate = columns_from(k->xz, channels);
    k->conv = convolve(c, index, k->xz, channels);
    k->u = k->conv.u;
    k->projected = linear(c, k->u, k->x_proj, rank + 2L * STATES);
    k->dt_bc = normed_parts(c) ? zeros(c, c->length, k->projected.columns) : k->projected;
    for (int part = 0; part < normed_parts(c); part++) part_norm(c, part_of(c, k, part));
    k->b = columns_from(k->dt_bc, rank);
    k->c = columns_from(k->dt_bc, rank + STATES);
    k->delta = linear(c, k->dt_bc, k->dt_proj, channels);
    scan(c, k);
    *output = k->output = linear(c, k->out, k->out_proj, c->model->width);
    return k;
}

static void back(const context *c, const void *kept) {
    const block *k = kept;
    linear_back(c, k->out, k->out_proj, k->output);
    for (int64_t t = c->length; t-- > 0;)
        for (int64_t e = 0; e < c->model->mamba1.channels; e++) scan_cell_back(k, t, e);
    linear_back(c, k->dt_bc, k->dt_proj, k->delta);
    for (int part = 0; part < normed_parts(c); part++) part_norm_back(c, part_of(c, k, part));
    linear_back(c, k->u, k->x_proj, k->projected);
    convolve_back(c, &k->conv);
    linear_back(c, k->normed, k->in_proj, k->xz);
}

const reference_block reference_mamba1 = {&pm_mamba1_block, run, back};
