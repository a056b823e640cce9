// Maths:  the scan's gradient: g = exp(dt A) g + dy C walks back in time beside the replayed h.
// Shapes: as forward; the gradients of B and C leave as bf16 partial sums for each tile.
// Split:  see scan.cuh. A chunk is replayed from its checkpoint into registers, then unwound.
// Bytes:  for each token and channel, reads 12 and writes 9.
// Floor:  instruction issue. The kernel is at the register limit: any edit can move its time by 4%.
//
// h and g accumulate in fp32; products take bf16 operands. mma does the outer products and every
// sum over states or channels, by two tricks:
//  - With a `b` operand that is zero but for one token's row of B or C, an mma of the chunk's own
//    [channels x tokens] values adds that token's outer product to a state.
//  - With the same matrix untransposed, an mma of a packed state sums over the states, into that
//    token's column of a [channels x tokens] result: the lane that owns the token gets it.
#include "kernels/cuda/scan/scan.cuh"

namespace {

constexpr Pair ONES = 0x3f803f80;

struct Stage {
    Pairs4 terms[CHUNK][SCAN_THREADS]; // each thread's share of dB and dC
    Pairs4 checkpoint[SCAN_THREADS];
    Row in[4][CHUNK];
    // For each two tokens, four one-row matrices: [token][half of the states].
    Pairs4 B[CHUNK / 2][WARP], C[CHUNK / 2][WARP];
};

// Passes each lane's own values to its quad, as [q][quad]. Padded against bank conflicts.
using SharedDt = Own[4][34];

struct Shared {
    Stage stages[2];
    SharedDt dt;
    Pairs4 drive[4][34];
    Pairs2 packed_dt[4][36];
};

struct Walk {
    State g, dA;
    State decay[CHUNK];
    Pairs4 A, h[CHUNK + 1]; // h[t] is the state before token t
    Pairs4 drive;           // own dt u for both channels, then own dy
};

// Recomputes the chunk's states from h[0], and adds C.h to y.
DEV void replay(Walk &walk, Own &y, const Weights &weights, const Stage &stage, const SharedDt &dt,
                Lane me) {
    State h;
    EACH_STATE(j, e) h[j][e] = unpack(walk.h[0][2 * j + e / 2], e % 2);
    UNROLLED(m, CHUNK / 2) {
        const Own step = dt[m][me.quad];
        const Pairs4 B = load_transposed(stage.B[m][me.lane]),
                     C = load_matrices(stage.C[m][me.lane]);
        UNROLLED(i, 2) {
            const int t = 2 * m + i;
            walk.decay[t] = weights.decay(step[i], step[2 + i]);
            EACH_STATE(j, e) h[j][e] *= walk.decay[t][j][e];
            UNROLLED(j, 2) mma(h[j], walk.drive[0], walk.drive[1], B[2 * i + j]);
            walk.h[t + 1] = pack(h);
            mma(y, walk.h[t + 1], C[2 * i], C[2 * i + 1]);
        }
    }
}

// g dt u and h dy for token i of a pair, each added over the thread's two channels.
DEV Pairs4 bc_terms(const Pairs4 &g, const Pairs4 &h, const Pairs4 &drive, int i) {
    Pairs4 terms;
    UNROLLED(j, 2) {
        terms[j] = fma2(g[2 * j], twice(drive[0], i), mul2(g[2 * j + 1], twice(drive[1], i)));
        terms[2 + j] = fma2(h[2 * j], twice(drive[2], i), mul2(h[2 * j + 1], twice(drive[3], i)));
    }
    return terms;
}

// Walks the chunk backward. Adds up, over states, gB = g B and gA = g decay h A.
DEV void unwind(Walk &walk, Own &gB, Own &gA, Stage &stage, const Shared &shared, Lane me) {
    const int slot = WARP * me.warp + 8 * me.q + (me.g + 2 * me.q) % 8; // rotated against conflicts
    Pairs4 dA;
    UNROLLED_DOWN(m, CHUNK / 2) {
        const Pairs4 drive = shared.drive[m][me.quad];
        const Pairs4 C = load_transposed(stage.C[m][me.lane]),
                     B = load_matrices(stage.B[m][me.lane]);
        const Pairs2 dt = shared.packed_dt[m][me.quad];
        Pairs4 weighted;
        UNROLLED_DOWN(i, 2) {
            const int t = 2 * m + i;
            UNROLLED(j, 2) mma(walk.g[j], walk.drive[2], walk.drive[3], C[2 * i + j]);
            const Pairs4 g = pack(walk.g);
            mma(gB, g, B[2 * i], B[2 * i + 1]);
            stage.terms[t][slot] = bc_terms(g, walk.h[t + 1], drive, i);
            EACH_STATE(j, e) walk.g[j][e] *= walk.decay[t][j][e];
            Pairs4 gh = pack(walk.g);
            UNROLLED(r, 4) {
                const Pair step = twice(dt[r % 2], i);
                gh[r] = mul2(gh[r], walk.h[t][r]);
                dA[r] = t == CHUNK - 1 ? mul2(gh[r], step) : fma2(gh[r], step, dA[r]);
            }
            UNROLLED(c, 2)
                weighted[2 * i + c] = fma2(gh[c], walk.A[c], mul2(gh[2 + c], walk.A[2 + c]));
        }
        mma(gA, weighted, me.g == 2 * m ? ONES : 0, me.g == 2 * m + 1 ? ONES : 0);
    }
    // Multiplying by the identity widens the chunk's dA and adds it, in one instruction.
    const Pair identity = me.g / 2 == me.q ? 0x3f80u << 16 * (me.g % 2) : 0;
    UNROLLED(j, 2) mma(walk.dA[j], dA[2 * j], dA[2 * j + 1], identity);
}

// Adds the terms of the chunk at `first` over the block's channels, two tokens a warp.
DEV void sum_channels(const Scan &scan, const Stage &stage, int first, int end, Lane me) {
    const Pair even = me.g % 2 ? 0 : ONES, odd = ONES - even;
    const int token = first + 2 * me.warp;
    Pairs2 *to = scan.dbc_parts + (int64_t(me.tile) * scan.tokens + token) * 8 + me.g;
    UNROLLED(i, 2) {
        Floats4 total{}; // term g of lanes q = 0, 2, 1, 3
        UNROLLED(warp, 4)
            mma(total, load_transposed(stage.terms[2 * me.warp + i][WARP * warp + me.lane]), even,
                odd);
        store_if(me.q == 0 && token + i < end, to + 8 * i,
                 Pairs2{pack(total[0], total[2]), pack(total[1], total[3])});
    }
}

// Fetches a piece's chunks from last to first. Warp i reads input i. dt comes one chunk before
// the rest, so that a replay finds it shared out.
struct Reader {
    const char *rows;
    int pitch_bytes;
    int lowest;            // the earliest chunk for which this warp has rows to read
    int lowest_checkpoint; // likewise
    const Pairs4 *checkpoint;

    DEV Reader(const Scan &scan, const Piece &piece, int first, Lane me)
        : lowest(piece.start + (me.warp == DT)),
          lowest_checkpoint(piece.start + !has_first_checkpoint(piece)),
          checkpoint(checkpoint_of(scan, first, me)) {
        const Rows input = me.warp == U      ? scan.u
                           : me.warp == DT   ? scan.dt
                           : me.warp == GATE ? scan.gate
                                             : scan.dout;
        pitch_bytes = input.pitch_bytes;
        rows = input.at<char>(first - (me.warp == DT ? CHUNK : 0) + me.lane / 8,
                              me.tile * TILE + me.lane % 8 * 8);
    }
    // `tokens` of the chunk at `first` exist.
    DEV void fetch(Stage &to, const Scan &scan, int start, int first, int tokens, Lane me) {
        UNROLLED(i, 2) {
            const int t = 4 * i + me.lane / 8;
            copy_async<16>(&to.in[me.warp][t][me.lane % 8 * 4], rows + 4 * i * pitch_bytes,
                           first >= lowest && (me.warp == DT || t < tokens));
        }
        // Sixteen threads fetch token t, a quad for each half of B and of C. A half becomes row t
        // of an 8 x 8 matrix of its own, whose other rows stay zero: see the top of this file.
        const int t = threadIdx.x / 16, matrix = t % 2 * 2 + me.g % 2;
        Pairs4 &row = (me.g & 2 ? to.C : to.B)[t / 2][8 * matrix + t];
        copy_async<4>(&row[me.q], scan.bc.at<Pair>(first + t, threadIdx.x % 16 * 2),
                      first >= start && t < tokens);
        copy_async<16>(&to.checkpoint[threadIdx.x], checkpoint, first >= lowest_checkpoint);
        commit_copies();
        rows -= CHUNK * pitch_bytes;
        checkpoint -= SCAN_THREADS;
    }
};

DEV State entering_gradient(const Scan &scan, const Piece &piece, Lane me) {
    if (piece.after > 0) return load_state(summary_row(scan.entering, scan, piece), me);
    return load_state(ends_batch(scan, piece) ? scan.dstate.out : nullptr, me);
}

// That of the piece's last chunk, which the reader does not fetch.
DEV Own load_last_dt(const Scan &scan, int own, int end, Lane me) {
    Own dt;
    UNROLLED(e, 4)
        dt[e] = own + e % 2 < end ? unpack(*scan.dt.at<Pair>(own + e % 2, me.channel), e / 2) : 0;
    return dt;
}

DEV void store_parameter_parts(const Scan &scan, const Weights &weights, State dA,
                               const float (&dskip)[2], const float (&dbias)[2], Lane me) {
    float *part = scan.parameter_parts + int64_t(me.piece) * scan.channels * (STATES + 2);
    EACH_STATE(j, e) dA[j][e] *= weights.rate[j][e] * (1 / LOG2E); // dA / da_log = A
    store_state(part, me, dA);
    part[(STATES + me.q / 2) * scan.channels + me.channel + me.q % 2] =
        fold(fold(dskip[0], dskip[1], 1), fold(dbias[0], dbias[1], 1), 2);
}

__global__ void __launch_bounds__(SCAN_THREADS, 2) backward_kernel(const Scan scan) {
    await_turn();
    Shared &shared = *dynamic_shared<Shared>();
    const Lane me(scan);
    const Piece piece = scan.pieces[me.piece];
    const int end = piece.start + piece.length;
    const int last = piece.start + (piece.length - 1) / CHUNK * CHUNK;
    UNROLLED(i, 2) shared.stages[i].B[me.warp][me.lane] = shared.stages[i].C[me.warp][me.lane] = {};
    __syncthreads();
    Reader reader(scan, piece, last, me);
    reader.fetch(shared.stages[0], scan, piece.start, last, end - last, me);

    const Weights weights(scan, me);
    Walk walk;
    walk.g = entering_gradient(scan, piece, me);
    walk.dA = {};
    walk.A = pack(load_a(scan, me));
    float dskip[2] = {}, dbias[2] = {};
    Own dt = load_last_dt(scan, last + 2 * me.q, end, me);
    shared.dt[me.q][me.quad] = dt;

    int turn = 0;
    for (int first = last; first >= piece.start; first -= CHUNK, turn ^= 1) {
        Stage &now = shared.stages[turn], &other = shared.stages[turn ^ 1];
        await_copies<0>();
        __syncthreads();
        const Own u = load_own(now.in[U], me), next_dt = load_own(now.in[DT], me);
        const Own gate = load_own(now.in[GATE], me), dout = load_own(now.in[DOUT], me);
        walk.h[0] = now.checkpoint[threadIdx.x];
        reader.fetch(other, scan, piece.start, first - CHUNK, CHUNK, me);
        sum_channels(scan, other, first + CHUNK, end, me); // the chunk unwound before, if any

        Own y, dy, dgate, out;
        UNROLLED(c, 2) walk.drive[c] = pack(dt[2 * c] * u[2 * c], dt[2 * c + 1] * u[2 * c + 1]);
        UNROLLED(e, 4) y[e] = weights.skip[e / 2] * u[e];
        replay(walk, y, weights, now, shared.dt, me);
        UNROLLED(e, 4) {
            const float open = sigmoid(gate[e]), silu = gate[e] * open;
            dy[e] = dout[e] * silu;
            dgate[e] = fmaf(open, dout[e] - dy[e], dy[e]) * y[e];
            out[e] = y[e] * silu;
            dskip[e / 2] += dy[e] * u[e];
        }
        UNROLLED(c, 2) walk.drive[2 + c] = pack(dy[2 * c], dy[2 * c + 1]);
        __syncwarp();
        shared.dt[me.q][me.quad] = next_dt;
        shared.drive[me.q][me.quad] = walk.drive;
        shared.packed_dt[me.q][me.quad] = pack(dt);
        __syncwarp();
        const int own = first + 2 * me.q;
        store_own(scan.dgate, own, end, me, dgate);
        store_own(scan.out, own, end, me, out);

        Own gB{}, gA{}, du, ddelta;
        unwind(walk, gB, gA, now, shared, me);
        UNROLLED(e, 4) {
            du[e] = gB[e] * dt[e] + weights.skip[e / 2] * dy[e];
            ddelta[e] = (gA[e] + gB[e] * u[e]) * softplus_slope(dt[e]);
            dbias[e / 2] += ddelta[e];
        }
        store_own(scan.du, own, end, me, du);
        store_own(scan.ddelta, own, end, me, ddelta);
        dt = next_dt;
    }
    await_copies<0>();
    __syncthreads();
    sum_channels(scan, shared.stages[turn ^ 1], piece.start, end, me);
    if (piece.start == 0) store_state(scan.dstate.in, me, walk.g);
    store_parameter_parts(scan, weights, walk.dA, dskip, dbias, me);
}

// Adds the tiles' dB and dC in a fixed order. A thread takes 8 states, stored evens first.
__global__ void sum_tiles_kernel(const Scan scan) {
    await_turn();
    const int index = blockIdx.x * SCAN_THREADS + threadIdx.x;
    if (index >= 4 * scan.tokens) return;
    const Pairs4 *parts = reinterpret_cast<const Pairs4 *>(scan.dbc_parts) + index;
    float total[8] = {};
#pragma unroll 8
    for (int tile = 0; tile < scan.tiles; tile++) {
        const Pairs4 part = parts[int64_t(tile) * 4 * scan.tokens];
        UNROLLED(n, 8) total[n] += unpack(part[n % 2 * 2 + n / 4], n / 2 % 2);
    }
    Pairs4 packed;
    UNROLLED(i, 4) packed[i] = pack(total[2 * i], total[2 * i + 1]);
    *scan.dbc.at<Pairs4>(index / 4, index % 4 * 8) = packed;
}

} // namespace

void scan_backward(pm_device *base, const pm_scan *op, const pm_scan_gradients *gradients) {
    Device &device = cuda_device(base);
    Scan scan = describe_scan(device, *op);
    scan.dout = gradients->out;
    scan.du = gradients->u;
    scan.ddelta = gradients->delta;
    scan.dgate = gradients->gate;
    scan.dbc = gradients->bc;
    scan.dstate = gradients->state;
    summarize_pieces(device, scan, GRADIENT_SUMMARY, gradients->mode == PM_SUMMARY, nullptr);
    if (gradients->mode == PM_SUMMARY) return;
    if (gradients->out_is_kept) scan.out = scan.du; // each thread overwrites it a moment later

    // Pieces take several launches, so that scratch does not grow with the number of segments.
    const int64_t piece_count = device.batch.scan.count, most = pieces_per_launch(device.limits);
    for (int64_t done = 0; done < piece_count; done += most) {
        const int count = PM_MIN(most, piece_count - done);
        scan.pieces = device.batch.scan.all + done;
        launch(device, "scan gradient", backward_kernel, int64_t(count) * scan.tiles, SCAN_THREADS,
               sizeof(Shared), scan);
        add_parts(device, {scan.parameter_parts,
                           count,
                           gradients->accumulate || done > 0,
                           {gradients->a_log, gradients->skip, gradients->dt_bias},
                           {scan.channels * STATES, scan.channels, scan.channels}});
    }
    launch(device, "scan gradient", sum_tiles_kernel, pm_ceil_div(4 * scan.tokens, SCAN_THREADS),
           SCAN_THREADS, 0, scan);
}
