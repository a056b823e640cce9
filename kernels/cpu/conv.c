// A thread owns a tile of channels and walks the tokens: forward in order, backward in reverse.
#include <string.h>

#include "kernels/cpu/lanes.h"

enum { LOOK_AHEAD = 8 }; // tokens

typedef struct {
    const pm_cpu *cpu;
    const pm_conv *op;
    int64_t first; // channel
    lanes weight[PM_CONV_TAPS];
} conv_tile;

static conv_tile tile_at(const pm_cpu *cpu, const pm_conv *op, int64_t first) {
    conv_tile tile = {.cpu = cpu, .op = op, .first = first};
    for (int tap = 0; tap < PM_CONV_TAPS; tap++)
        EACH_LANE(i) tile.weight[tap][i] = op->weight[(first + i) * PM_CONV_TAPS + tap];
    return tile;
}

// The x under one of a token's taps: its own segment's, the incoming state's, or zeros.
INLINED const float *input_at(const conv_tile *tile, int64_t token, int tap) {
    static const lanes zeros;
    const pm_conv *op = tile->op;
    int64_t back = PM_CONV_HISTORY - tap, position = tile->cpu->positions[token];
    if (back <= position) return pm_cpu_row(op->x, token - back) + tile->first;
    if (position != token || !op->state.in) return zeros;
    return op->state.in + (token + tap) * op->channels + tile->first;
}

INLINED void convolve(const conv_tile *tile, int64_t token, lanes sum) {
    memcpy(sum, tile->op->bias + tile->first, sizeof(lanes));
    for (int tap = 0; tap < PM_CONV_TAPS; tap++) {
        const float *x = input_at(tile, token, tap);
        EACH_LANE(i) sum[i] += tile->weight[tap][i] * x[i];
    }
}

VECTORISED static void forward_tile(const conv_tile *tile) {
    const pm_conv *op = tile->op;
    int64_t tokens = tile->cpu->tokens;
    for (int64_t token = 0; op->mode == PM_FULL && token < tokens; token++) {
        prefetch_tile(op->x, PM_MIN(token + LOOK_AHEAD, tokens - 1), tile->first);
        float *u = pm_cpu_row(op->u, token) + tile->first;
        lanes sum;
        convolve(tile, token, sum);
        EACH_LANE(i) u[i] = sum[i] * sigmoid(sum[i]);
    }
    for (int row = 0; op->state.out && row < PM_CONV_HISTORY; row++)
        memcpy(op->state.out + row * op->channels + tile->first,
               input_at(tile, tokens - 1, row + 1), sizeof(lanes));
}

void pm_cpu_conv_forward(pm_device *device, const pm_conv *op) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "convolution", op->channels);
    if (!cpu) return;
#pragma omp parallel for
    for (int64_t first = 0; first < op->channels; first += PM_CPU_TILE) {
        conv_tile tile = tile_at(cpu, op, first);
        forward_tile(&tile);
    }
    if (op->mode == PM_FULL && op->product) pm_cpu_matmul(device, op->product);
}

typedef struct {
    lanes x[PM_CONV_TAPS]; // for the x under the taps of the token that was visited last
    double weight[PM_CONV_TAPS][PM_CPU_TILE], bias[PM_CPU_TILE];
} tile_gradients;

// Moves the window one token back, and adds that token's share to it.
INLINED void backward_token(const conv_tile *tile, int64_t token, const float *d_u,
                            tile_gradients *d) {
    lanes sum, d_sum;
    convolve(tile, token, sum);
    EACH_LANE(i) d_sum[i] = d_u[i] * silu_slope(sum[i], sigmoid(sum[i]));
    EACH_LANE(i) d->bias[i] += d_sum[i];
    for (int tap = PM_CONV_TAPS - 1; tap >= 0; tap--) {
        const float *x = input_at(tile, token, tap);
        EACH_LANE(i) d->weight[tap][i] += d_sum[i] * x[i];
    }
    for (int tap = PM_CONV_TAPS - 1; tap > 0; tap--)
        EACH_LANE(i) d->x[tap][i] = d->x[tap - 1][i] + tile->weight[tap][i] * d_sum[i];
    EACH_LANE(i) d->x[0][i] = tile->weight[0][i] * d_sum[i];
}

static void put_parameter_gradients(const tile_gradients *d, int64_t first,
                                    const pm_conv_gradients *gradients) {
    for (int i = 0; i < PM_CPU_TILE; i++) {
        pm_cpu_put_sum(&gradients->bias[first + i], d->bias[i], gradients->accumulate);
        for (int tap = 0; tap < PM_CONV_TAPS; tap++)
            pm_cpu_put_sum(&gradients->weight[(first + i) * PM_CONV_TAPS + tap], d->weight[tap][i],
                           gradients->accumulate);
    }
}

VECTORISED static void backward_tile(const conv_tile *tile, const pm_conv_gradients *gradients) {
    int64_t first = tile->first, channels = tile->op->channels, tokens = tile->cpu->tokens;
    // Only the first tokens reach the incoming state.
    int64_t end = gradients->mode == PM_FULL ? tokens : PM_MIN(tokens, PM_CONV_HISTORY);
    tile_gradients d = {0};
    for (int row = 0; gradients->state.out && end == tokens && row < PM_CONV_HISTORY; row++)
        memcpy(d.x[row], gradients->state.out + row * channels + first, sizeof(lanes));
    for (int64_t token = end - 1; token >= 0; token--) {
        prefetch_tile(tile->op->x, PM_MAX(token - LOOK_AHEAD, 0), first);
        prefetch_tile(gradients->u, PM_MAX(token - LOOK_AHEAD, 0), first);
        backward_token(tile, token, pm_cpu_row(gradients->u, token) + first, &d);
        if (gradients->mode == PM_FULL)
            memcpy(pm_cpu_row(gradients->x, token) + first, d.x[PM_CONV_TAPS - 1], sizeof(lanes));
        if (pm_cpu_resets(tile->cpu, token)) memset(d.x, 0, sizeof d.x);
    }
    for (int row = 0; gradients->state.in && row < PM_CONV_HISTORY; row++)
        memcpy(gradients->state.in + row * channels + first, d.x[row], sizeof(lanes));
    if (gradients->mode == PM_FULL) put_parameter_gradients(&d, first, gradients);
}

void pm_cpu_conv_backward(pm_device *device, const pm_conv *op,
                          const pm_conv_gradients *gradients) {
    const pm_cpu *cpu = pm_cpu_for_batch(device, "convolution", op->channels);
    if (!cpu) return;
    if (gradients->u_product) pm_cpu_matmul(device, gradients->u_product);
#pragma omp parallel for
    for (int64_t first = 0; first < op->channels; first += PM_CPU_TILE) {
        conv_tile tile = tile_at(cpu, op, first);
        backward_tile(&tile, gradients);
    }
}
