// The recurrence on one tile of channels, which the scan's two directions share.
//
// A thread owns a tile and walks every token. Forward saves the state before each chunk of tokens;
// backward replays a chunk from it, to the same bits, and then walks the chunk in reverse.
#pragma once

#include <string.h>

#include "kernels/cpu/lanes.h"

typedef struct {
    _Alignas(64) lanes of[PM_STATES];
} tile_state;

typedef struct {
    const pm_cpu *cpu;
    const pm_scan *op;
    int64_t first; // channel
    tile_state a;  // -exp(a_log)
} scan_tile;

typedef struct {
    lanes dt;
    lanes y; // before the gate
    tile_state decay;
} scan_step;

// From and to [channels, 16]. NULL reads as zeros and takes nothing.
static inline void load_state(const float *from, int64_t first, tile_state *state) {
    for (int n = 0; n < PM_STATES; n++)
        for (int i = 0; i < PM_CPU_TILE; i++)
            state->of[n][i] = from ? from[(first + i) * PM_STATES + n] : 0;
}

static inline void store_state(float *to, int64_t first, const tile_state *state) {
    for (int n = 0; to && n < PM_STATES; n++)
        for (int i = 0; i < PM_CPU_TILE; i++) to[(first + i) * PM_STATES + n] = state->of[n][i];
}

static inline scan_tile scan_tile_at(const pm_cpu *cpu, const pm_scan *op, int64_t first) {
    scan_tile tile = {.cpu = cpu, .op = op, .first = first};
    load_state(op->a_log, first, &tile.a);
    for (int n = 0; n < PM_STATES; n++)
        for (int i = 0; i < PM_CPU_TILE; i++) tile.a.of[n][i] = -expf(tile.a.of[n][i]);
    return tile;
}

INLINED float *tile_row(const scan_tile *tile, pm_rows rows, int64_t token) {
    return pm_cpu_row(rows, token) + tile->first;
}

INLINED tile_state *saved_state(const scan_tile *tile, int64_t token) {
    int64_t chunks = pm_ceil_div(tile->cpu->tokens, PM_CPU_SCAN_CHUNK);
    return (tile_state *)tile->op->saved + tile->first / PM_CPU_TILE * chunks +
           token / PM_CPU_SCAN_CHUNK;
}

// The state that a token starts from, given the one that the token before it left.
INLINED const tile_state *state_before(const scan_tile *tile, int64_t token,
                                       const tile_state *left) {
    static const tile_state zeros;
    return pm_cpu_resets(tile->cpu, token) ? &zeros : left;
}

// `after` may be `left`.
INLINED void advance(const scan_tile *tile, int64_t token, const tile_state *left,
                     tile_state *after, scan_step *step) {
    const tile_state *before = state_before(tile, token, left);
    const float *u = tile_row(tile, tile->op->u, token), *bc = pm_cpu_row(tile->op->bc, token);
    const float *skip = tile->op->skip + tile->first;
    memcpy(step->dt, tile_row(tile, tile->op->dt, token), sizeof(lanes));
    lanes input;
    EACH_LANE(i) input[i] = step->dt[i] * u[i];
    EACH_LANE(i) step->y[i] = skip[i] * u[i];
    for (int n = 0; n < PM_STATES; n++) {
        float b = bc[n], c = bc[PM_STATES + n];
        EACH_LANE(i) {
            float decay = exp_nonpositive(step->dt[i] * tile->a.of[n][i]);
            float state = MULTIPLY_ADD(decay, before->of[n][i], input[i] * b);
            step->decay.of[n][i] = decay;
            after->of[n][i] = state;
            step->y[i] = MULTIPLY_ADD(c, state, step->y[i]);
        }
    }
}

INLINED void write_out(const scan_tile *tile, int64_t token, const scan_step *step) {
    const float *gate = tile_row(tile, tile->op->gate, token);
    float *out = tile_row(tile, tile->op->out, token);
    EACH_LANE(i) out[i] = step->y[i] * (gate[i] * sigmoid(gate[i]));
}
