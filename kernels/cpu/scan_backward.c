// B and C are shared by all channels. So tiles are divided into parts, each part sums its own
// [tokens, 32] gradient, and the parts are added up at the end.
#include "kernels/cpu/scan_tile.h"

enum { BC_COLUMNS = 2 * PM_STATES };

typedef struct {
    tile_state a;
    lanes skip, dt_bias;
} parameter_sums;

// Sums over all tokens are kept in double, those over a chunk in float.
typedef struct {
    double a[PM_STATES][PM_CPU_TILE], skip[PM_CPU_TILE], dt_bias[PM_CPU_TILE];
} parameter_totals;

typedef struct {
    const pm_scan_gradients *rows;
    tile_state state; // of the state that the next token to be visited leaves
    parameter_sums chunk;
    float *bc; // this part's [tokens, 32]
} tile_gradients;

static int64_t count_parts(int64_t channels) {
    return PM_MIN(channels / PM_CPU_TILE, PM_CPU_PARTS);
}

size_t pm_cpu_scan_scratch_bytes(const pm_limits *limits) {
    int64_t parts = count_parts(PM_MAX(limits->width, limits->channels));
    return (size_t)(parts * limits->tokens) * BC_COLUMNS * sizeof(float);
}

INLINED void add_pairs(float *restrict to, const float *restrict from, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) to[i] = from[2 * i] + from[2 * i + 1];
}

// Adds each column's lanes to its total, all columns at once. Overwrites `terms`.
INLINED void add_lane_sums(float *totals, float terms[BC_COLUMNS * PM_CPU_TILE]) {
    _Static_assert(PM_CPU_TILE == 32, "five halvings sum a tile");
    _Alignas(64) float halves[BC_COLUMNS * PM_CPU_TILE / 2];
    const int64_t columns = BC_COLUMNS;
    add_pairs(halves, terms, 16 * columns);
    add_pairs(terms, halves, 8 * columns);
    add_pairs(halves, terms, 4 * columns);
    add_pairs(terms, halves, 2 * columns);
    add_pairs(halves, terms, columns);
#pragma omp simd
    for (int column = 0; column < BC_COLUMNS; column++) totals[column] += halves[column];
}

INLINED void undo_gate(const scan_tile *tile, int64_t token, const scan_step *step,
                       const pm_scan_gradients *rows, lanes d_y) {
    const float *gate = tile_row(tile, tile->op->gate, token);
    const float *d_out = tile_row(tile, rows->out, token);
    float *d_gate = tile_row(tile, rows->gate, token);
    EACH_LANE(i) {
        float open = sigmoid(gate[i]);
        d_y[i] = d_out[i] * (gate[i] * open);
        d_gate[i] = d_out[i] * step->y[i] * silu_slope(gate[i], open);
    }
}

// Takes the gradient of the state across the token. `d_input` is that of dt u, and `d_dt` is the
// part of dt's that comes through the decay.
INLINED void undo_recurrence(const scan_tile *tile, int64_t token, const scan_step *step,
                             const tile_state states[2], const lanes d_y, tile_gradients *d,
                             lanes d_input, lanes d_dt) {
    const tile_state *before = state_before(tile, token, &states[0]);
    const float *u = tile_row(tile, tile->op->u, token), *bc = pm_cpu_row(tile->op->bc, token);
    _Alignas(64) float d_bc[BC_COLUMNS * PM_CPU_TILE];
    for (int64_t n = 0; n < PM_STATES; n++) {
        float b = bc[n], c = bc[PM_STATES + n];
        float *d_b = d_bc + n * PM_CPU_TILE, *d_c = d_bc + (PM_STATES + n) * PM_CPU_TILE;
        EACH_LANE(i) {
            float d_after = MULTIPLY_ADD(d_y[i], c, d->state.of[n][i]);
            float d_before = d_after * step->decay.of[n][i];
            float d_exponent = d_before * before->of[n][i];
            d_b[i] = d_after * (step->dt[i] * u[i]);
            d_c[i] = d_y[i] * states[1].of[n][i];
            d_input[i] = MULTIPLY_ADD(d_after, b, d_input[i]);
            d_dt[i] = MULTIPLY_ADD(d_exponent, tile->a.of[n][i], d_dt[i]);
            d->chunk.a.of[n][i] = MULTIPLY_ADD(d_exponent, step->dt[i], d->chunk.a.of[n][i]);
            d->state.of[n][i] = d_before;
        }
    }
    add_lane_sums(d->bc + token * BC_COLUMNS, d_bc);
    if (pm_cpu_resets(tile->cpu, token)) memset(&d->state, 0, sizeof d->state);
}

// `states` are those that the previous token and this one left.
INLINED void backward_token(const scan_tile *tile, int64_t token, const scan_step *step,
                            const tile_state states[2], tile_gradients *d) {
    const pm_scan *op = tile->op;
    lanes d_y, d_input = {0}, d_dt = {0};
    undo_gate(tile, token, step, d->rows, d_y);
    undo_recurrence(tile, token, step, states, d_y, d, d_input, d_dt);
    const float *u = tile_row(tile, op->u, token);
    const float *skip = op->skip + tile->first;
    float *d_u = tile_row(tile, d->rows->u, token);
    float *d_delta = tile_row(tile, d->rows->delta, token);
    EACH_LANE(i) {
        float d_raw = (d_dt[i] + d_input[i] * u[i]) * softplus_slope(step->dt[i]);
        d->chunk.skip[i] += d_y[i] * u[i];
        d->chunk.dt_bias[i] += d_raw;
        d_delta[i] = d_raw;
        d_u[i] = d_input[i] * step->dt[i] + d_y[i] * skip[i];
    }
    if (!d->rows->out_is_kept) write_out(tile, token, step);
}

VECTORISED static void backward_chunk(const scan_tile *tile, int64_t start, tile_gradients *d,
                                      parameter_totals *totals) {
    int64_t count = PM_MIN(PM_CPU_SCAN_CHUNK, tile->cpu->tokens - start);
    tile_state states[PM_CPU_SCAN_CHUNK + 1];
    scan_step steps[PM_CPU_SCAN_CHUNK];
    states[0] = *saved_state(tile, start);
    for (int64_t j = 0; j < count; j++) {
        prefetch_tile(tile->op->gate, start + j, tile->first);
        prefetch_tile(d->rows->out, start + j, tile->first);
        advance(tile, start + j, &states[j], &states[j + 1], &steps[j]);
    }
    memset(&d->chunk, 0, sizeof d->chunk);
    for (int64_t j = count - 1; j >= 0; j--) {
        int64_t ahead = PM_MAX(start + j - PM_CPU_SCAN_CHUNK, 0);
        prefetch_tile(tile->op->u, ahead, tile->first);
        prefetch_tile(tile->op->dt, ahead, tile->first);
        backward_token(tile, start + j, &steps[j], &states[j], d);
    }
    for (int n = 0; n < PM_STATES; n++)
        EACH_LANE(i) totals->a[n][i] += d->chunk.a.of[n][i];
    EACH_LANE(i) totals->skip[i] += d->chunk.skip[i];
    EACH_LANE(i) totals->dt_bias[i] += d->chunk.dt_bias[i];
}

static void backward_tile(const scan_tile *tile, const pm_scan_gradients *gradients, float *d_bc) {
    tile_gradients d = {.rows = gradients};
    d.bc = d_bc;
    parameter_totals totals = {0};
    load_state(gradients->state.out, tile->first, &d.state);
    for (int64_t chunk = (tile->cpu->tokens - 1) / PM_CPU_SCAN_CHUNK; chunk >= 0; chunk--)
        backward_chunk(tile, chunk * PM_CPU_SCAN_CHUNK, &d, &totals);
    store_state(gradients->state.in, tile->first, &d.state);
    for (int i = 0; i < PM_CPU_TILE; i++) {
        int64_t channel = tile->first + i;
        pm_cpu_put_sum(&gradients->skip[channel], totals.skip[i], gradients->accumulate);
        pm_cpu_put_sum(&gradients->dt_bias[channel], totals.dt_bias[i], gradients->accumulate);
        for (int n = 0; n < PM_STATES; n++)
            pm_cpu_put_sum(&gradients->a_log[channel * PM_STATES + n],
                           totals.a[n][i] * tile->a.of[n][i], gradients->accumulate);
    }
}

// The gradient of the incoming state alone, which depends on no state.
VECTORISED static void summarise_tile(const scan_tile *tile, const pm_scan_gradients *gradients) {
    tile_state d_state;
    load_state(gradients->state.out, tile->first, &d_state);
    for (int64_t token = tile->cpu->tokens - 1; token >= 0; token--) {
        const float *gate = tile_row(tile, tile->op->gate, token);
        const float *d_out = tile_row(tile, gradients->out, token);
        const float *c = pm_cpu_row(tile->op->bc, token) + PM_STATES;
        const float *dt = tile_row(tile, tile->op->dt, token);
        lanes d_y;
        EACH_LANE(i) d_y[i] = d_out[i] * (gate[i] * sigmoid(gate[i]));
        for (int n = 0; n < PM_STATES; n++) {
            EACH_LANE(i) {
                float decay = exp_nonpositive(dt[i] * tile->a.of[n][i]);
                d_state.of[n][i] = (d_state.of[n][i] + d_y[i] * c[n]) * decay;
            }
        }
    }
    store_state(gradients->state.in, tile->first, &d_state);
}

static void add_up_parts(const pm_cpu *cpu, int64_t parts, pm_rows d_bc) {
#pragma omp parallel for
    for (int64_t token = 0; token < cpu->tokens; token++) {
        float sums[BC_COLUMNS] = {0};
        for (int64_t part = 0; part < parts; part++) {
            const float *terms =
                (const float *)cpu->partial_sums + (part * cpu->tokens + token) * BC_COLUMNS;
            for (int column = 0; column < BC_COLUMNS; column++) sums[column] += terms[column];
        }
        memcpy(pm_cpu_row(d_bc, token), sums, sizeof sums);
    }
}

void pm_cpu_scan_backward(pm_device *device, const pm_scan *op,
                          const pm_scan_gradients *gradients) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "scan", op->channels);
    if (!cpu) return;
    int64_t parts = count_parts(op->channels), part_count = cpu->tokens * BC_COLUMNS;
#pragma omp parallel for schedule(dynamic)
    for (int64_t part = 0; part < parts; part++) {
        float *d_bc = (float *)cpu->partial_sums + part * part_count;
        memset(d_bc, 0, (size_t)part_count * sizeof(float));
        for (int64_t index = part; index < op->channels / PM_CPU_TILE; index += parts) {
            scan_tile tile = scan_tile_at(cpu, op, index * PM_CPU_TILE);
            if (gradients->mode == PM_FULL)
                backward_tile(&tile, gradients, d_bc);
            else
                summarise_tile(&tile, gradients);
        }
    }
    if (gradients->mode == PM_FULL) add_up_parts(cpu, parts, gradients->bc);
}
