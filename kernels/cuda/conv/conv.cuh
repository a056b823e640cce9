// What the convolution's kernels share: a window over four channels that takes a token at a time.
#pragma once

#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/runtime/device.cuh"

constexpr int HISTORY = PM_CONV_HISTORY;
constexpr int BLOCK_CHANNELS = 128;
constexpr int SUMS = PM_CONV_TAPS + 1; // for each channel: the taps' gradients and the bias's
constexpr int PART_TOKENS = 256;       // the fewest that leave a row of partial sums

struct Conv {
    int tokens, channels;
    int carried_from; // the first token that the outgoing state may hold
    const uint8_t *reach;
    const float *weight, *bias;
    Rows x, u, du, dx;
    pm_carry state, dstate;
    float *parts;
};

// The forward pass with x_proj fused in. False if it cannot fuse this product and has done nothing.
bool convolve_with_product(Device &device, const Conv &conv, const pm_matmul &product);

// The backward pass with x_proj's input gradient fused in. Returns the rows left in `conv.parts`,
// or 0 if it cannot fuse this product and has done nothing.
int walk_with_product(Device &device, const Conv &conv, const pm_matmul &product);

DEV Floats4 load_x(const Conv &conv, int token, int channel) {
    if (token >= 0) return unpack(*conv.x.at<Pairs2>(token, channel));
    if (!conv.state.in) return {};
    return floats4(conv.state.in + (token + HISTORY) * conv.channels + channel);
}

template <int COUNT> struct Reaches {
    Array<uint32_t, COUNT / 4> words;
    DEV explicit Reaches(const uint8_t *first)
        : words(*reinterpret_cast<const Array<uint32_t, COUNT / 4> *>(first)) {}
    DEV int operator[](int i) const {
        return words[i / 4] >> 8 * (i % 4) & 0xff;
    }
};

// Everything is indexed by how many tokens back it lies. The weights and bias are kept halved,
// since SiLU and its derivative are cheapest from the tanh of half their argument.
struct Window {
    Floats4 weight[PM_CONV_TAPS], bias, x[PM_CONV_TAPS];

    // The channels' taps lie `stride` apart. Leaves `x` to the caller.
    DEV Window(const Floats4 *all_taps, int stride, const Floats4 &whole_bias) {
        UNROLLED(c, 4) {
            const Floats4 taps = all_taps[c * stride];
            UNROLLED(back, PM_CONV_TAPS) weight[back][c] = taps[HISTORY - back] / 2;
            bias[c] = whole_bias[c] / 2;
        }
    }
    DEV Window(const Conv &conv, int next_token, int channel)
        : Window(reinterpret_cast<const Floats4 *>(conv.weight) + channel, 1,
                 floats4(conv.bias + channel)) {
        UNROLLED(back, HISTORY) x[back] = load_x(conv, next_token - 1 - back, channel);
    }
    // Takes in the next token, and returns half the sum that goes into the SiLU.
    DEV Floats4 advance(const Floats4 &next, int reach) {
        UNROLLED_DOWN(back, HISTORY) x[back + 1] = x[back];
        x[0] = next;
        Floats4 total = bias;
        UNROLLED(back, PM_CONV_TAPS)
            if (back <= reach)
                UNROLLED(c, 4) total[c] += weight[back][c] * x[back][c];
        return total;
    }
};

// Walks forward in time. A token's gradient is complete once three more have been taken in.
struct GradientWindow : Window {
    Floats4 dx[PM_CONV_TAPS] = {};
    Floats4 sums[SUMS] = {}; // for the halved weights, so twice the real ones'

    using Window::Window;
    template <bool OWN> DEV void take(const Floats4 &next, const Floats4 &du, int reach) {
        Floats4 slope = advance(next, reach);
        UNROLLED(c, 4) {
            const float half = slope[c], bend = fast_tanh(half);
            slope[c] = fmaf(du[c], fmaf(fmaf(-half, bend, 1.f), bend, half), du[c]);
            if (OWN) sums[PM_CONV_TAPS][c] += slope[c];
        }
        UNROLLED_DOWN(back, HISTORY) dx[back + 1] = dx[back];
        dx[0] = {};
        UNROLLED(back, PM_CONV_TAPS)
            if (back <= reach)
                UNROLLED(c, 4) {
                    dx[back][c] += weight[back][c] * slope[c];
                    if (OWN) sums[back][c] += x[back][c] * slope[c];
                }
    }
};

DEV void store_sums(const Conv &conv, int row, int channel, Floats4 (&sums)[SUMS]) {
    UNROLLED(i, SUMS)
        UNROLLED(c, 4) sums[i][c] /= 2;
    float *part = conv.parts + int64_t(row) * SUMS * conv.channels;
    UNROLLED(c, 4)
        floats4(part + (channel + c) * PM_CONV_TAPS) = {sums[3][c], sums[2][c], sums[1][c],
                                                        sums[0][c]};
    floats4(part + PM_CONV_TAPS * conv.channels + channel) = sums[PM_CONV_TAPS];
}
