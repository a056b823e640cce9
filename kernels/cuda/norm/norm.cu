// Maths:  normed = weight * residual / rms(residual), and its gradient.
// Shapes: residual [tokens, width] fp32; normed [tokens, width] bf16; weight [width] fp32.
// Split:  a block takes a few tokens at a time, and a thread 4 columns of each. Beside products a
//         block is small, and there and in the widest rows a thread takes several such groups.
// Bytes:  6 for each element forward, 14 backward; an FP8 copy adds 1, and if alone saves 2.
// Floor:  memory bandwidth.
#include "kernels/cuda/fp8/rows.cuh"
#include "kernels/cuda/norm/norm.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int FORWARD_LOADS = 4; // of a thread: tokens times groups
constexpr int LATE_GROUPS = 5;   // with so many, registers have room for the residual only later
constexpr int MAX_THREADS = 1024, DEEP_THREADS = 640;
static_assert(MAX_WIDTH <= 2 * 4 * MAX_THREADS, "a thread takes at most two groups");

// One group of 4 columns, in the rows from `token` on. Offsets count such groups.
struct Place {
    int64_t first;
    int row_groups;
    int rows; // that exist; 0 for a thread past the row's end

    DEV Place(int token, int tokens, int width, int group)
        : first(int64_t(token) * (width / 4) + group), row_groups(width / 4),
          rows(group < width / 4 ? tokens - token : 0) {}
    template <class X> DEV X load(const void *array, int row) const {
        return row < rows ? static_cast<const X *>(array)[first + row * row_groups] : X{};
    }
    template <class X> DEV void store(void *array, int row, X value) const {
        if (row < rows) static_cast<X *>(array)[first + row * row_groups] = value;
    }
};

DEV Floats4 load_weight(const pm_norm &op, int width, int group = threadIdx.x) {
    Floats4 weight{};
    if (4 * group < width) weight = floats4(op.weight + 4 * group);
    UNROLLED(c, 4) weight[c] = floored(weight[c]);
    return weight;
}

DEV int column_of(int group, int width) {
    return 4 * group < width ? 4 * group : -1;
}

template <int GROUPS>
__global__ void __launch_bounds__(MAX_THREADS) forward_kernel(const pm_norm op, int tokens) {
    await_turn();
    constexpr int TOKENS = FORWARD_LOADS / GROUPS;
    __shared__ float shared[TOKENS][WARP];
    const int token = blockIdx.x * TOKENS;
    const auto group = [](int i) { return int(threadIdx.x) + i * MAX_THREADS; };
    const auto place = [&](int i) { return Place(token, tokens, op.width, group(i)); };
    Floats4 residual[GROUPS][TOKENS], weight[GROUPS];
    UNROLLED(i, GROUPS) {
        UNROLLED(t, TOKENS) residual[i][t] = place(i).template load<Floats4>(op.residual, t);
        weight[i] = load_weight(op, op.width, group(i));
    }

    float squares[TOKENS] = {};
    UNROLLED(i, GROUPS)
        UNROLLED(t, TOKENS)
            UNROLLED(c, 4) squares[t] += residual[i][t][c] * residual[i][t][c];
    across_block(squares, 0.f, Add(), shared);
    Pairs2 normed[GROUPS][TOKENS];
    UNROLLED(t, TOKENS) {
        const float inverse_rms = inverse_rms_of(squares[t], op.width, op.epsilon);
        UNROLLED(i, GROUPS) {
            UNROLLED(c, 4) residual[i][t][c] = residual[i][t][c] * inverse_rms * weight[i][c];
            normed[i][t] = pack(residual[i][t]);
            place(i).store(op.normed, t, normed[i][t]);
        }
        if (threadIdx.x == 0 && token + t < tokens) op.inverse_rms[token + t] = inverse_rms;
    }
    if (op.fp8.values.data)
        quantize_rows(op.fp8, token, tokens - token, normed,
                      [&](int i) { return column_of(group(i), op.width); });
}

struct Backward {
    pm_norm op;
    pm_norm_gradients gradients;
    int tokens;
    float *parts;
};

// What the backward pass reads for one group of columns.
template <int TOKENS> struct Loaded {
    Pairs2 normed[TOKENS], incoming[TOKENS];
    Floats4 residual[TOKENS];

    DEV void load(const Backward &b, const Place &place) {
        UNROLLED(t, TOKENS) normed[t] = place.load<Pairs2>(b.op.normed, t);
        UNROLLED(t, TOKENS) incoming[t] = place.load<Pairs2>(b.gradients.normed, t);
    }
    DEV void load_residual(const Backward &b, const Place &place) {
        UNROLLED(t, TOKENS) residual[t] = {};
        if (!b.gradients.fresh_residual)
            UNROLLED(t, TOKENS) residual[t] = place.load<Floats4>(b.gradients.residual, t);
    }
    DEV void add_products(float (&along)[TOKENS], Floats4 &weight_gradient) const {
        UNROLLED(t, TOKENS)
            UNROLLED(c, 4) {
                const float product = unpack(incoming[t])[c] * unpack(normed[t])[c];
                along[t] += product;
                weight_gradient[c] += product;
            }
    }
    DEV void finish(const Backward &b, const Place &place, const Floats4 &weight,
                    const float (&inverse_rms)[TOKENS], const float (&mean_along)[TOKENS],
                    Pairs2 (&narrowed)[TOKENS]) {
        UNROLLED(t, TOKENS) {
            UNROLLED(c, 4) {
                const float unit = unpack(normed[t])[c] * fast_reciprocal(weight[c]);
                residual[t][c] +=
                    inverse_rms[t] * (unpack(incoming[t])[c] * weight[c] - unit * mean_along[t]);
            }
            place.store(b.gradients.residual, t, residual[t]);
            narrowed[t] = pack(residual[t]);
            if (b.gradients.narrowed) place.store(b.gradients.narrowed, t, narrowed[t]);
        }
    }
};

// Blocks stay resident and stride over the tokens, so that each leaves one row of weight gradients.
template <int TOKENS, int GROUPS, int THREADS, bool FP8> DEV void walk_backward(const Backward &b) {
    __shared__ float shared[2][TOKENS][WARP];
    // Beside products and one token at a time, the groups fill the row, so nothing needs a guard.
    constexpr bool FILLED = TOKENS == 1 && THREADS == BESIDE_THREADS;
    const int width = FILLED ? GROUPS * BESIDE_THREADS * 4 : b.op.width;
    __builtin_assume(!FILLED || threadIdx.x < BESIDE_THREADS);
    const auto group = [](int i) { return int(threadIdx.x) + i * THREADS; };
    const Floats4 first_weight = load_weight(b.op, width); // registers have no room for more
    const float inverse_width = 1.f / width;
    Floats4 weight_gradient[GROUPS] = {};
    for (int token = blockIdx.x * TOKENS, turn = 0; token < b.tokens;
         token += gridDim.x * TOKENS, turn ^= 1) {
        const int end = TOKENS == 1 ? token + 1 : b.tokens;
        Loaded<TOKENS> loaded[GROUPS];
        const auto place = [&](int i) { return Place(token, end, width, group(i)); };
        UNROLLED(i, GROUPS) loaded[i].load(b, place(i));
        if (GROUPS < LATE_GROUPS)
            UNROLLED(i, GROUPS) loaded[i].load_residual(b, place(i));
        float inverse_rms[TOKENS];
        UNROLLED(t, TOKENS) inverse_rms[t] = b.op.inverse_rms[min(token + t, b.tokens - 1)];

        float along[TOKENS] = {}; // the part of the gradient that only changes the rms
        UNROLLED(i, GROUPS) loaded[i].add_products(along, weight_gradient[i]);
        across_block(along, 0.f, Add(), shared[turn]);
        UNROLLED(t, TOKENS) along[t] *= inverse_width;
        if (GROUPS >= LATE_GROUPS)
            UNROLLED(i, GROUPS) loaded[i].load_residual(b, place(i));
        Pairs2 narrowed[GROUPS][TOKENS];
        UNROLLED(i, GROUPS)
            loaded[i].finish(b, place(i),
                             GROUPS == 1 ? first_weight : load_weight(b.op, width, group(i)),
                             inverse_rms, along, narrowed[i]);
        if (FP8)
            quantize_rows(b.gradients.fp8, token, end - token, narrowed,
                          [&](int i) { return column_of(group(i), width); });
    }
    UNROLLED(i, GROUPS) {
        const Floats4 weight = load_weight(b.op, width, group(i));
        UNROLLED(c, 4) weight_gradient[i][c] /= weight[c];
        Place(blockIdx.x, gridDim.x, width, group(i)).store(b.parts, 0, weight_gradient[i]);
    }
}

template <bool FP8, int TOKENS, int MOST_THREADS, int GROUPS = 1>
__global__ void __launch_bounds__(MOST_THREADS) backward_kernel(const Backward b) {
    await_turn();
    walk_backward<TOKENS, GROUPS, MOST_THREADS, FP8>(b);
}

// Starts once the products before it have had their turn, so it need not wait for its inputs. It
// waits at its end, so that later kernels find both done.
template <bool FP8, int TOKENS, int GROUPS>
__global__ void __launch_bounds__(BESIDE_THREADS, 65536 / BESIDE_THREADS / BESIDE_REGISTERS)
    beside_kernel(const Backward b) {
    walk_backward<TOKENS, GROUPS, BESIDE_THREADS, FP8>(b);
    await_turn();
}

int threads_for(int64_t width) {
    return PM_MIN(pm_round_up(width / 4, WARP), MAX_THREADS);
}

int resident_blocks(const Device &device, int64_t width) {
    return device.multiprocessors * PM_MAX(1, PM_MIN(8, MAX_THREADS / threads_for(width)));
}

struct Shape {
    void (*kernel)(Backward);
    int tokens_at_once, threads, most_blocks;
};

template <bool FP8, int TOKENS, int GROUPS> Shape beside_shape(const Device &device) {
    return {beside_kernel<FP8, TOKENS, GROUPS>, TOKENS, BESIDE_THREADS, device.multiprocessors};
}

template <bool FP8> Shape backward_shape(const Device &device, int64_t width, bool beside) {
    const Shape by_groups[] = {beside_shape<FP8, 4, 1>(device), beside_shape<FP8, 2, 2>(device),
                               beside_shape<FP8, 1, 3>(device), beside_shape<FP8, 1, 4>(device),
                               beside_shape<FP8, 1, 5>(device)};
    const size_t groups = pm_ceil_div(width / 4, BESIDE_THREADS);
    if (beside && groups <= PM_COUNT(by_groups)) {
        const Shape &shape = by_groups[groups - 1];
        if (shape.tokens_at_once > 1 || width % (4 * BESIDE_THREADS) == 0) return shape;
    }
    // A block that is alone on its multiprocessor has registers to spare, and needs more in flight.
    const int threads = threads_for(width), blocks = resident_blocks(device, width);
    if (width > 4 * MAX_THREADS)
        return {backward_kernel<FP8, 1, MAX_THREADS, 2>, 1, threads, blocks};
    if (threads > MAX_THREADS / 2 && threads <= DEEP_THREADS)
        return {backward_kernel<FP8, 4, DEEP_THREADS>, 4, threads, blocks};
    return {backward_kernel<FP8, 2, MAX_THREADS>, 2, threads, blocks};
}

} // namespace

size_t norm_work_bytes(const Device &device) {
    return size_t(device.multiprocessors) * MAX_WIDTH * sizeof(float);
}

void norm_forward(pm_device *base, const pm_norm *op) {
    Device &device = cuda_device(base);
    const int tokens = device.batch.tokens;
    const int groups = pm_ceil_div(op->width, 4 * MAX_THREADS);
    launch(device, "norm", groups == 1 ? forward_kernel<1> : forward_kernel<2>,
           pm_ceil_div(tokens, FORWARD_LOADS / groups), threads_for(op->width), 0, *op, tokens);
}

void norm_backward(pm_device *base, const pm_norm *op, const pm_norm_gradients *gradients) {
    Device &device = cuda_device(base);
    const int tokens = device.batch.tokens;
    const bool grouped = start_beside(device, gradients->beside);
    const bool fp8 = gradients->fp8.values.data;
    const Shape shape =
        (fp8 ? backward_shape<true> : backward_shape<false>)(device, op->width, grouped);
    const int blocks = PM_MIN(pm_ceil_div(tokens, shape.tokens_at_once), shape.most_blocks);
    float *parts = reinterpret_cast<float *>(device.work);
    Backward backward{*op, *gradients, tokens, parts};
    if (fp8 && gradients->fp8.alone) backward.gradients.narrowed = nullptr;
    launch(device, "norm gradient", shape.kernel, blocks, shape.threads, 0, backward);
    add_parts(device,
              {parts, blocks, gradients->accumulate, {gradients->weight}, {int(op->width)}});
}
