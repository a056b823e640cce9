#include "tests/reference/layers.h"

typedef struct {
    matrix up_proj, down_proj, normed, up, hidden, output;
} block;

static void *run(context *c, int64_t index, matrix normed, matrix *output) {
    const pm_mlp_sizes sizes = c->model->mlp;
    block *k = keep(c, sizeof *k);
    *k = (block){.up_proj = find_tensor(c, PM_IN_BLOCK, index, "up_proj.weight"),
                 .down_proj = find_tensor(c, PM_IN_BLOCK, index, "down_proj.weight"),
                 .normed = normed,
                 .hidden = zeros(c, c->length, sizes.channels)};
    k->up = linear(c, normed, k->up_proj, (sizes.gated ? 2 : 1) * sizes.channels);
    for (int64_t t = 0; t < c->length; t++)
        for (int64_t e = 0; e < sizes.channels; e++) {
            const double x = AT(k->up, t, e);
            AT(k->hidden, t, e) =
                sizes.gated ? silu(x) * AT(k->up, t, sizes.channels + e) : x * fmax(x, 0);
        }
    *output = k->output = linear(c, k->hidden, k->down_proj, c->model->width);
    return k;
}

static void back(const context *c, const void *kept) {
    const pm_mlp_sizes sizes = c->model->mlp;
    const block *k = kept;
    linear_back(c, k->hidden, k->down_proj, k->output);
    for (int64_t t = 0; t < c->length; t++)
        for (int64_t e = 0; e < sizes.channels; e++) {
            const double x = AT(k->up, t, e), d = GRADIENT(k->hidden, t, e);
            GRADIENT(k->up, t, e) =
                d *
                (sizes.gated ? silu_slope(x) * AT(k->up, t, sizes.channels + e) : 2 * fmax(x, 0));
            if (sizes.gated) GRADIENT(k->up, t, sizes.channels + e) = d * silu(x);
        }
    linear_back(c, k->normed, k->up_proj, k->up);
}

const reference_block reference_mlp = {&pm_mlp_block, run, back};
