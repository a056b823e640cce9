// Maths:  h = exp(dt A) h + dt u B;  out = (C.h + skip u) silu(gate).
// Shapes: u, dt, gate, out [tokens, channels] bf16; B and C [tokens, 32] bf16; h in fp32.
// Split:  see scan.cuh. Inputs arrive in shared memory two stages of 16 tokens ahead.
// Bytes:  for each token and channel, reads 6 and writes 2, and 4 of checkpoints.
// Floor:  the exponential unit: one exp for each token, channel and state.
#include "kernels/cuda/scan/scan.cuh"

namespace {

constexpr int STAGES = 3, STAGE_TOKENS = 2 * CHUNK;

struct Stage {
    Row in[3][STAGE_TOKENS];
    Pairs2 bc[SCAN_THREADS];
    Floats4 wide[STAGE_TOKENS][8]; // in fp32: B for lane q at [q], C at [4 + q]
};

// For each token and quad: dt for both channels, then what each adds. Padded against bank
// conflicts.
using Steps = Floats4[33];

// Eight threads fetch each token.
template <Pass PASS> DEV void fetch(Stage &to, const Scan &scan, int first, int end, Lane me) {
    const int row = threadIdx.x / 8, column = threadIdx.x % 8, token = first + row;
    const Rows arrays[] = {PASS == GRADIENT_SUMMARY ? scan.dout : scan.u, scan.dt, scan.gate};
    UNROLLED(i, PASS == STATE_SUMMARY ? 2 : 3)
        copy_async<16>(&to.in[i][row][4 * column],
                       arrays[i].template at<Pairs4>(token, me.tile * TILE + 8 * column),
                       token < end);
    copy_async<8>(&to.bc[threadIdx.x], scan.bc.at<Pairs2>(token, 4 * column), token < end);
    commit_copies();
}

// Converts the four values of B or C that this thread fetched.
DEV void widen_bc(Stage &stage) {
    const int column = threadIdx.x % 8;
    const Floats4 values = unpack(stage.bc[threadIdx.x]);
    Floats4 *lanes = &stage.wide[threadIdx.x / 8][column / 4 * 4 + column % 2 * 2];
    UNROLLED(i, 2)
        reinterpret_cast<Floats2 *>(lanes + i)[column / 2 % 2] = {values[2 * i], values[2 * i + 1]};
}

// Past the piece's end dt is fetched as 0, which leaves the state alone.
template <Pass PASS> DEV void share_steps(Steps *steps, const Own (&in)[3], Lane me) {
    const Own &dt = in[DT];
    Own drive;
    UNROLLED(e, 4)
        drive[e] = in[U][e] * (PASS == GRADIENT_SUMMARY ? silu_of_twice(in[GATE][e] / 2) : dt[e]);
    UNROLLED(i, 2) steps[2 * me.q + i][me.quad] = {dt[i], dt[2 + i], drive[i], drive[2 + i]};
}

// Runs one chunk, and returns the thread's own C.h. A gradient's summary is the sum over the tokens
// of dy C, decayed by all the steps since the piece's start; so it too can walk forward.
template <Pass PASS>
DEV Own advance(State &h, float (&elapsed)[2], const Weights &weights, const Steps *steps,
                const Floats4 (*bc)[8], Lane me) {
    float part[CHUNK][2];
    UNROLLED(t, CHUNK) {
        const Floats4 step = steps[t][me.quad], B = bc[t][me.q], C = bc[t][4 + me.q];
        UNROLLED(c, 2) elapsed[c] += step[c];
        if (PASS == GRADIENT_SUMMARY) {
            const State a = weights.decay(elapsed[0], elapsed[1]);
            EACH_STATE(j, e) h[j][e] += a[j][e] * (step[2 + e / 2] * C[2 * j + e % 2]);
        } else {
            const State a = weights.decay(step[0], step[1]);
            EACH_STATE(j, e) h[j][e] = a[j][e] * h[j][e] + step[2 + e / 2] * B[2 * j + e % 2];
        }
        UNROLLED(c, 2)
            part[t][c] = h[0][2 * c] * C[0] + h[0][2 * c + 1] * C[1] + h[1][2 * c] * C[2] +
                         h[1][2 * c + 1] * C[3];
    }
    Own y{};
    if (PASS == OUTPUT)
        UNROLLED(c, 2)
            UNROLLED(i, 2)
                y[2 * c + i] = fold(fold(part[i][c], part[2 + i][c], 1),
                                    fold(part[4 + i][c], part[6 + i][c], 1), 2);
    return y;
}

DEV State entering_state(const Scan &scan, const Piece &piece, Lane me) {
    if (piece.before > 0) return load_state(summary_row(scan.entering, scan, piece), me);
    return load_state(piece.start == 0 ? scan.state.in : nullptr, me);
}

template <Pass PASS, int RESIDENT_BLOCKS = 3>
__global__ void __launch_bounds__(SCAN_THREADS, RESIDENT_BLOCKS)
    forward_kernel(const Scan scan, bool whole) {
    await_turn();
    __shared__ Stage stages[STAGES];
    __shared__ Steps steps[STAGE_TOKENS];
    const Lane me(scan);
    const Piece piece = scan.pieces[me.piece];
    if (PASS != OUTPUT && !whole && (PASS == STATE_SUMMARY ? piece.after : piece.before) == 0)
        return;
    const int end = piece.start + piece.length;
    UNROLLED(i, STAGES - 1) fetch<PASS>(stages[i], scan, piece.start + i * STAGE_TOKENS, end, me);

    const Weights weights(scan, me);
    State h{};
    if (PASS == OUTPUT) h = entering_state(scan, piece, me);
    float elapsed[2] = {};
    Pairs4 *checkpoint = checkpoint_of(scan, piece.start, me);
    const int kept_from = !scan.checkpoints ? end : piece.start + !has_first_checkpoint(piece);
    for (int first = piece.start, stage = 0, spare = STAGES - 1; first < end;
         first += STAGE_TOKENS) {
        Stage &now = stages[stage];
        await_copies<STAGES - 2>();
        widen_bc(now);
        __syncthreads();
        Own in[2][3];
        UNROLLED(k, 2)
            UNROLLED(i, 3) in[k][i] = load_own(now.in[i] + k * CHUNK, me);
        fetch<PASS>(stages[spare], scan, first + (STAGES - 1) * STAGE_TOKENS, end, me);
        spare = stage;
        stage = stage == STAGES - 1 ? 0 : stage + 1;

        const int own = first + 2 * me.q;
        UNROLLED(k, 2) share_steps<PASS>(steps + k * CHUNK, in[k], me);
        __syncwarp();
        UNROLLED(k, 2) {
            const int chunk = first + k * CHUNK;
            if (PASS == OUTPUT) store_if(chunk >= kept_from && chunk < end, checkpoint, pack(h));
            checkpoint += SCAN_THREADS;
            Own y = advance<PASS>(h, elapsed, weights, steps + k * CHUNK, now.wide + k * CHUNK, me);
            UNROLLED(e, 4)
                y[e] =
                    (y[e] + weights.skip[e / 2] * in[k][U][e]) * silu_of_twice(in[k][GATE][e] / 2);
            if (PASS == OUTPUT) store_own(scan.out, own + k * CHUNK, end, me, y);
        }
    }
    await_copies<0>();
    if (PASS == OUTPUT) {
        if (ends_batch(scan, piece)) store_state(scan.state.out, me, h);
        return;
    }
    store_state(summary_row(scan.summaries, scan, piece), me, h);
    float *piece_elapsed = scan.elapsed + int64_t(piece.summary) * scan.channels + me.channel;
    if (me.q == 0)
        UNROLLED(c, 2) piece_elapsed[c] = elapsed[c];
}

} // namespace

void summarize_pieces(Device &device, Scan scan, Pass pass, bool whole, float *decay) {
    const Batch &batch = device.batch;
    require(device, !whole || batch.segments == 1, "a scan's summary needs a batch of one segment");
    const int count = whole ? batch.scan.count : batch.scan.cut_count;
    if (count == 0) return;
    if (batch.scan.cut_count > 0) scan.pieces = batch.scan.cut;
    launch(device, "scan summary",
           pass == STATE_SUMMARY ? forward_kernel<STATE_SUMMARY> : forward_kernel<GRADIENT_SUMMARY>,
           int64_t(count) * scan.tiles, SCAN_THREADS, 0, scan, whole);
    carry_across_pieces(device, scan, count, pass, whole, decay);
}

void scan_forward(pm_device *base, const pm_scan *op) {
    Device &device = cuda_device(base);
    const Scan scan = describe_scan(device, *op);
    summarize_pieces(device, scan, STATE_SUMMARY, op->mode == PM_SUMMARY || op->decay, op->decay);
    // A fourth block adds speed but slows each, so it needs enough work to outlast a long document.
    constexpr int64_t LONG_TOKENS = 2048;
    const bool crowded =
        int64_t(scan.tokens) * scan.tiles >= LONG_TOKENS * 4 * device.multiprocessors;
    if (op->mode == PM_FULL)
        launch_late(device, "scan", crowded ? forward_kernel<OUTPUT, 4> : forward_kernel<OUTPUT>,
                    int64_t(device.batch.scan.count) * scan.tiles, SCAN_THREADS, 0, scan, false);
}
