// Maths:  loss = logsumexp(logits) - logits[target]; the gradient is scale * (softmax - one-hot).
// Shapes: logits [tokens, vocabulary] bf16, replaced by their gradient; fp32 if there is none.
// Split:  a block takes one token, and keeps its logits in shared memory as far as they fit.
// Bytes:  reads the logits once and writes them once; those that do not fit are read again from L2.
// Floor:  memory bandwidth.
#include "kernels/cuda/primitives/maths.cuh"
#include "kernels/cuda/runtime/device.cuh"

namespace {

constexpr int MAX_THREADS = 512;
constexpr int GROUP = 8;               // logits in 16 bytes
constexpr int CACHE_BYTES = 110 << 10; // two blocks share a multiprocessor of an H100
constexpr bf16 MINUS_INFINITY = 0xff80;

// A thread reads only the groups that it fetched itself, so the cache needs no barrier.
struct Logits {
    Pairs4 *row, *cache;
    int groups, cached, vocabulary;

    DEV void fetch() const {
        for (int group = threadIdx.x; group < cached; group += blockDim.x)
            copy_async<16>(cache + group, row + group, true);
        commit_copies();
        await_copies<0>();
    }
    DEV Pairs4 operator[](int group) const {
        if (group < cached) return cache[group];
        Pairs4 values = row[group];
        UNROLLED(i, GROUP) {
            const int shift = 16 * (i % 2);
            if (GROUP * group + i >= vocabulary)
                values[i / 2] = (values[i / 2] & ~(0xffffu << shift)) | MINUS_INFINITY << shift;
        }
        return values;
    }
};

DEV float largest(const Logits &logits) {
    Pair most = twice(MINUS_INFINITY, 0);
    for (int group = threadIdx.x; group < logits.groups; group += blockDim.x) {
        const Pairs4 values = logits[group];
        UNROLLED(i, 4) most = max2(most, values[i]);
    }
    return fmaxf(unpack(most, 0), unpack(most, 1));
}

// How many of the thread's logits before `target` are as large as `most`.
DEV float count_ties(const Logits &logits, float most, int target) {
    float ties = 0;
    for (int group = threadIdx.x; GROUP * group < target; group += blockDim.x) {
        const Pairs4 values = logits[group];
        UNROLLED(i, GROUP)
            ties += GROUP * group + i < target && unpack(values[i / 2], i % 2) >= most;
    }
    return ties;
}

DEV float relative_weight(const Pairs4 &values, int i, float most) {
    return fast_exp2((unpack(values[i / 2], i % 2) - most) * LOG2E);
}

DEV float sum_weights(const Logits &logits, float most) {
    float total = 0;
    for (int group = threadIdx.x; group < logits.groups; group += blockDim.x) {
        const Pairs4 values = logits[group];
        UNROLLED(i, GROUP) total += relative_weight(values, i, most);
    }
    return total;
}

DEV void write_gradient(const Logits &logits, float most, float total, int target, float scale) {
    const float factor = scale / total;
    for (int group = threadIdx.x; group < logits.groups; group += blockDim.x) {
        Pairs4 values = logits[group];
        float gradient[GROUP];
        UNROLLED(i, GROUP) gradient[i] = factor * relative_weight(values, i, most);
        if (group == target / GROUP)
            UNROLLED(i, GROUP) gradient[i] -= i == target % GROUP ? scale : 0;
        UNROLLED(i, 4) values[i] = pack(gradient[2 * i], gradient[2 * i + 1]);
        logits.row[group] = values;
    }
}

__global__ void __launch_bounds__(MAX_THREADS, 2)
    loss_kernel(const pm_loss op, const Rows rows, const int32_t *targets, int cached) {
    await_turn();
    __shared__ float shared_most[1][WARP], shared_sums[2][WARP];
    const int token = blockIdx.x, target = targets[op.first + token], vocabulary = op.vocabulary;
    const Logits logits{rows.at<Pairs4>(token, 0), dynamic_shared<Pairs4>(),
                        (vocabulary + GROUP - 1) / GROUP, cached, vocabulary};
    if (target == PM_NO_TARGET) {
        if (threadIdx.x == 0) op.losses[token] = op.hits[token] = 0;
        for (int group = threadIdx.x; group < logits.groups; group += blockDim.x)
            logits.row[group] = {};
        return;
    }
    const bf16 chosen_bits = *rows.at<bf16>(token, target);
    logits.fetch();
    float most[1] = {largest(logits)};
    const float chosen = unpack(chosen_bits, 0);
    across_block(most, -INFINITY, Larger(), shared_most);
    float sums[2] = {sum_weights(logits, most[0]),
                     chosen >= most[0] ? count_ties(logits, most[0], target) : 1};
    across_block(sums, 0.f, Add(), shared_sums);
    const float total = sums[0];
    if (threadIdx.x == 0) {
        op.losses[token] = logf(total) + (most[0] - chosen);
        op.hits[token] = sums[1] == 0;
    }
    write_gradient(logits, most[0], total, target, op.gradient_scale);
}

// For scores alone. It reads a row twice, the second time from L2.
__global__ void __launch_bounds__(MAX_THREADS, 2)
    score_kernel(const pm_loss op, const int32_t *targets) {
    await_turn();
    __shared__ float shared_most[1][WARP], shared_sums[2][WARP];
    const int token = blockIdx.x, target = targets[op.first + token], vocabulary = op.vocabulary;
    if (target == PM_NO_TARGET) {
        if (threadIdx.x == 0) op.losses[token] = op.hits[token] = 0;
        return;
    }
    const float *logits = static_cast<const float *>(op.logits.data) + token * op.logits.pitch;
    const float chosen = logits[target];
    float most[1] = {-INFINITY}, sums[2] = {0, 0}; // of the weights, and of the logits that win
#pragma unroll 8
    for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) most[0] = fmaxf(most[0], logits[i]);
    across_block(most, -INFINITY, Larger(), shared_most);
#pragma unroll 8
    for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) {
        sums[0] += fast_exp2((logits[i] - most[0]) * LOG2E);
        sums[1] += i < target ? logits[i] >= chosen : logits[i] > chosen;
    }
    across_block(sums, 0.f, Add(), shared_sums);
    if (threadIdx.x == 0) {
        op.losses[token] = logf(sums[0]) + (most[0] - chosen);
        op.hits[token] = sums[1] == 0;
    }
}

} // namespace

void loss(pm_device *base, const pm_loss *op) {
    Device &device = cuda_device(base);
    const int64_t whole_groups = op->vocabulary / GROUP;
    const int cache_bytes = PM_MIN(CACHE_BYTES, device.shared_bytes_limit - 1024);
    const int cached = PM_MIN(whole_groups, cache_bytes / int(sizeof(Pairs4)));
    const int threads = PM_MIN(pm_round_up(whole_groups / 4 + 1, WARP), MAX_THREADS);
    if (!op->gradient)
        return launch(device, "loss", score_kernel, op->tokens, threads, 0, *op,
                      device.batch.targets);
    launch(device, "loss", loss_kernel, op->tokens, threads, cached * sizeof(Pairs4), *op,
           Rows(op->logits), device.batch.targets, cached);
}
