#include "kernels/cpu/scan_tile.h"

enum { LOOK_AHEAD = 2 }; // tokens

size_t pm_cpu_scan_saved_bytes(const pm_device *device, int64_t tokens, int64_t channels) {
    (void)device;
    return (size_t)(pm_ceil_div(tokens, PM_CPU_SCAN_CHUNK) * channels) * PM_STATES * sizeof(float);
}

static void write_decay(const scan_tile *tile, const double dt_sums[PM_CPU_TILE]) {
    tile_state decay = {0};
    for (int n = 0; tile->cpu->segments == 1 && n < PM_STATES; n++)
        for (int i = 0; i < PM_CPU_TILE; i++)
            decay.of[n][i] = (float)exp(dt_sums[i] * tile->a.of[n][i]);
    store_state(tile->op->decay, tile->first, &decay);
}

VECTORISED static void forward_tile(const scan_tile *tile) {
    const pm_scan *op = tile->op;
    int64_t tokens = tile->cpu->tokens;
    const bool full = op->mode == PM_FULL;
    double dt_sums[PM_CPU_TILE] = {0};
    tile_state state;
    load_state(op->state.in, tile->first, &state);
    for (int64_t token = 0; token < tokens; token++) {
        int64_t ahead = PM_MIN(token + LOOK_AHEAD, tokens - 1);
        prefetch_tile(op->u, ahead, tile->first);
        prefetch_tile(op->dt, ahead, tile->first);
        if (full) prefetch_tile(op->gate, ahead, tile->first);
        if (full && op->saved && token % PM_CPU_SCAN_CHUNK == 0) *saved_state(tile, token) = state;
        scan_step step;
        advance(tile, token, &state, &state, &step);
        if (full) write_out(tile, token, &step);
        EACH_LANE(i) dt_sums[i] += step.dt[i];
    }
    store_state(op->state.out, tile->first, &state);
    if (op->decay) write_decay(tile, dt_sums);
}

void pm_cpu_scan_forward(pm_device *device, const pm_scan *op) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "scan", op->channels);
    if (!cpu) return;
#pragma omp parallel for schedule(dynamic)
    for (int64_t first = 0; first < op->channels; first += PM_CPU_TILE) {
        scan_tile tile = scan_tile_at(cpu, op, first);
        forward_tile(&tile);
    }
}
