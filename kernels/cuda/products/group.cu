// Maths:  out = a b, or out += a b, for each product of a group or for the sum of two; in fp32.
// Shapes: a and b bf16 or FP8, out bf16 or fp32, as the model combines them. See tiles.cuh.
// Split:  a block has 128 rows of a tile, a warpgroup 64. A cluster's blocks each load half of b.
// Bytes:  operands come mostly from L2; the copy engine stores or adds each result once.
// Floor:  the tensor cores.
//
// A tile runs no faster than in cuBLASLt. This kernel gains by storing a tile during the next, by
// filling one product's last wave with the next product, and by leaving registers for a kernel
// that is bound by memory to run beside it. For that, no warps are set apart for loading: four
// load between their products.
#include <cuda.h>

#include "kernels/cuda/products/tiles.cuh"

namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP, WARP_ROWS = 16;
constexpr int STAGES = 4, OUTBOXES = 2;
constexpr int ROW_BYTES = 128; // of every box that is copied
constexpr int BOX_BYTES = BOX * ROW_BYTES, A_BOXES = 2;
constexpr int STAGE_BYTES = (A_BOXES + TILE_BOXES) * BOX_BYTES;
constexpr int OUTBOX_BYTES = WARP_ROWS * ROW_BYTES;
constexpr int OUTBOXES_AT = STAGES * STAGE_BYTES;
constexpr int BARRIERS_AT = OUTBOXES_AT + WARPS * OUTBOXES * OUTBOX_BYTES;
constexpr int TICKETS = 2 * STAGES; // no warp is more than STAGES + 1 tiles ahead of another
constexpr int TICKETS_AT = BARRIERS_AT + 2 * STAGES * sizeof(uint64_t);
constexpr int SHARED_BYTES = TICKETS_AT + TICKETS * sizeof(uint32_t);

// In an operand that is DOWN, k runs from row to row.
template <bool A, bool B, bool FLOATS, int MOST_HELD, bool BYTES = false> struct Kind {
    static constexpr bool A_DOWN = A, B_DOWN = B, FP32 = FLOATS, FP8 = BYTES;
    static constexpr bool TURNS_A = FP8 && A_DOWN; // see load_turned
    static constexpr int HELD = MOST_HELD;         // see Sender
    static constexpr bool IS_SUM = false;
    // Beside the weights' gradients, another kernel needs its share. (ptxas 13.0 crashes if
    // IntoResidual holds 5.)
    static constexpr int REGISTERS =
        A_DOWN ? (65536 - BESIDE_THREADS * BESIDE_REGISTERS) / THREADS : 240;
};

// Sums have kernels of their own, so that the others' feeders need not choose an operand each step.
template <class Plain> struct Sum : Plain { static constexpr bool IS_SUM = true; };

using Forward = Kind<false, false, false, 2>;
using IntoResidual = Kind<false, false, true, 4>;
using InputGradient = Kind<false, true, false, 2>;
using WeightGradient = Kind<true, true, true, 3>;
using Fp8Narrow = Kind<false, false, false, 2, true>;
using Fp8IntoResidual = Kind<false, false, true, 4, true>;
using Fp8WeightGradient = Kind<true, false, true, 2, true>;

struct Group {
    CUtensorMap operands[PM_MOST_PRODUCTS][2], results[PM_MOST_PRODUCTS];
    struct {
        const float *a_scales, *b_scale;
        int rows, accumulate;
    } details[PM_MOST_PRODUCTS];
    unsigned *next_turn; // 0 between launches
    Tiles tiles;
    int second_k; // where the second product of a sum takes over
};

} // namespace

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/primitives/hopper.cuh"

namespace {

constexpr int FEEDERS = 4;
using Sums = float[TILE_SIDE / 2];

// Places in shared memory. `step` counts all of a block's steps, through its tiles.
DEV uint32_t shared_at(unsigned offset) {
    return shared_address(dynamic_shared<char>()) + offset;
}

DEV uint32_t stage_of(unsigned step) {
    return shared_at(step % STAGES * STAGE_BYTES);
}

DEV uint32_t filled(unsigned step) { // by the feeders
    return shared_at(BARRIERS_AT + step % STAGES * sizeof(uint64_t));
}

DEV uint32_t emptied(unsigned step) { // by every warp of both blocks
    return filled(step) + STAGES * sizeof(uint64_t);
}

DEV int first_row(Tile tile) {
    return tile.row_tile * TILE_SIDE + blockIdx.x % 2 * A_BOXES * BOX;
}

// Clusters take the tiles from one counter, so one that starts late, because NCCL holds its
// multiprocessors, delays nothing. Ticket n tells both blocks the cluster's n-th turn: it holds n
// in its high half, so that a ticket of an earlier lap is not taken for it.
DEV uint32_t ticket_of(int number) {
    return shared_at(TICKETS_AT + number % TICKETS * sizeof(uint32_t));
}

DEV int await_ticket(int number) {
    return __shfl_sync(ALL_LANES, await_high_half(ticket_of(number), number), 0) & 0xffff;
}

// Every cluster draws one turn past the last tile, and the last of those resets the counter.
DEV unsigned draw_turn(const Group &group) {
    return atomicInc(group.next_turn, group.tiles.count + gridDim.x / 2 - 1);
}

DEV void post_ticket(int number, unsigned turn) {
    UNROLLED(block, 2) store_in_block(ticket_of(number), block, number << 16 | turn);
}

DEV bool is_dealer() {
    return blockIdx.x % 2 == 0 && threadIdx.x == FEEDERS * WARP;
}

// Keeps one box of every stage full: feeders 0 and 1 those of a, 2 and 3 those of b. Every other
// wave goes down through k, to start with what L2 still holds.
template <class K> struct Feeder {
    const Group &group;
    const int index;
    int ticket = 0, steps_left = 0, k = 0, stride = 0;
    unsigned step = 0, drawn = 0;
    const CUtensorMap *source = nullptr; // none if the tile is too narrow for the box
    int side = 0, place = 0, expected_bytes = 0;

    DEV void start(int turn) {
        const Tile tile = group.tiles.each[turn];
        const bool of_b = index >= A_BOXES;
        const int pair = 2 * (index - A_BOXES), box = of_b ? pair + blockIdx.x % 2 : index;
        source = !of_b || box < tile.boxes ? &group.operands[tile.product][of_b] : nullptr;
        side = (of_b ? tile.first_box * BOX : first_row(tile)) + box * BOX;
        place = (of_b * A_BOXES + box) * BOX_BYTES;
        expected_bytes = (of_b ? max(min(tile.boxes - pair, 2), 0) : 1) * BOX_BYTES;
        steps_left = group.tiles.steps;
        stride = turn / (gridDim.x / 2) % 2 ? -step_depth(K::FP8) : step_depth(K::FP8);
        k = stride > 0 ? 0 : (steps_left - 1) * step_depth(K::FP8);
        if (K::TURNS_A && !of_b) { // a box is then as wide as both warpgroups, and half as deep
            side = first_row(tile);
            k += box * BOX;
        }
    }
    DEV void feed() {
        if (steps_left == 0) {
            const int turn = await_ticket(ticket);
            if (turn >= group.tiles.count) return;
            start(turn);
            ticket++;
        }
        await_phase(emptied(step), ~step / STAGES % 2);
        if (is_elected()) {
            arrive_expecting(filled(step), expected_bytes);
            const bool is_second = K::IS_SUM && k >= group.second_k;
            const CUtensorMap *from = is_second ? &group.operands[1][index >= A_BOXES] : source;
            const int at = is_second ? k - group.second_k : k;
            if (index < A_BOXES)
                load_box(stage_of(step) + place, *from, K::A_DOWN ? at : side,
                         K::A_DOWN ? side : at, filled(step));
            else if (source)
                load_box_for_both(stage_of(step) + place, *from, K::B_DOWN ? at : side,
                                  K::B_DOWN ? side : at, filled(step));
        }
        if (steps_left <= STAGES && is_dealer()) { // drawn early, to hide the counter's latency
            if (steps_left == min(STAGES, group.tiles.steps)) drawn = draw_turn(group);
            if (steps_left == 1) post_ticket(ticket, drawn);
        }
        __syncwarp();
        step++;
        steps_left--;
        k += stride;
    }
};

// Sends a warp's rows of a tile through its outboxes, a parcel of one box at a time. All blocks
// finish their tiles at once, which memory cannot take, so the last parcels wait in registers and
// leave during the next tile.
template <class K> struct Sender {
    static constexpr int PARCEL_COLUMNS = K::FP32 ? 32 : 64;
    static constexpr int HELD = K::HELD, PROMPT = TILE_SIDE / PARCEL_COLUMNS - HELD;
    using Parcel = uint32_t[16];

    const Group &group;
    const int warp;
    Parcel held[HELD];
    Tile tile{};
    int next = 0, outbox = 0;
    bool adds = false;

    DEV bool has_more() const {
        return next * PARCEL_COLUMNS < tile.boxes * BOX;
    }
    DEV void send(const Parcel &parcel) {
        const int lane = threadIdx.x % WARP;
        const uint32_t box = shared_at(OUTBOXES_AT + (warp * OUTBOXES + outbox) * OUTBOX_BYTES);
        if (lane == 0) await_store_reads<OUTBOXES - 1>();
        __syncwarp();
        // The swizzle: a row's 16-byte units are numbered xor the row.
        const int row = K::TURNS_A ? lane / 4 * 2 : K::FP32 ? lane / 4 : lane % 16;
        const int unit = K::FP32 ? lane / 2 % 2 : lane / 16;
        const uint32_t first = box + row * ROW_BYTES + (unit ^ row % 8) * 16;
        const uint32_t second = K::TURNS_A ? (first ^ 16) + ROW_BYTES : first + 8 * ROW_BYTES;
        UNROLLED(j, 4) {
            if (K::FP32)
                UNROLLED(half, 2)
                    store_shared(((half ? second : first) ^ 32 * j) + lane % 2 * 8,
                                 parcel[4 * j + 2 * half], parcel[4 * j + 2 * half + 1]);
            else
                store_matrices(first ^ 32 * j, parcel + 4 * j);
        }
        publish_shared();
        __syncwarp();
        if (lane == 0)
            store_box(group.results[tile.product], first_row(tile) + warp * WARP_ROWS,
                      tile.first_box * BOX + next * PARCEL_COLUMNS, box, adds);
        outbox ^= 1;
    }
    DEV void send_held() {
        UNROLLED(i, HELD)
            if (next == PROMPT + i) send(held[i]);
        next++;
    }
    DEV void finish() {
        while (has_more()) send_held();
    }
    // What the sums of this thread's two rows of a tile are multiplied by.
    DEV Floats2 factors_of(Tile of) const {
        if (!K::FP8) return {};
        const auto &details = group.details[of.product];
        const int row = first_row(of) + warp * WARP_ROWS + threadIdx.x % WARP / 4;
        Floats2 factors = {*details.b_scale, *details.b_scale};
        if (!K::A_DOWN)
            UNROLLED(i, 2) factors[i] *= details.a_scales[min(row + 8 * i, details.rows - 1)];
        return factors;
    }
    DEV static void wrap(Parcel &parcel, const Sums &sums, Floats2 factors, int index) {
        const auto value = [&](int i) {
            const float sum = sums[index * PARCEL_COLUMNS / 2 + i];
            return K::FP8 ? sum * factors[i / 2 % 2] : sum;
        };
        UNROLLED(i, 16)
            parcel[i] = K::FP32 ? bits_of_sum(value(i)) : pack(value(2 * i), value(2 * i + 1));
    }
    // With `again`, these sums are added to the last ones, which were of the same tile.
    DEV void take(Tile finished, const Sums &sums, Floats2 factors, bool again) {
        finish();
        if (again) await_stores();
        tile = finished;
        adds = again || group.details[tile.product].accumulate;
        UNROLLED(i, PROMPT) {
            Parcel parcel;
            wrap(parcel, sums, factors, i);
            next = i;
            if (has_more()) send(parcel);
        }
        UNROLLED(i, HELD) wrap(held[i], sums, factors, PROMPT + i);
        next = PROMPT;
    }
};

// In FP8, wgmma takes no operand from shared memory whose k runs from row to row, but it takes `a`
// from registers. This turns 32 rows of a warp's 16 columns on the way there, which saves the
// gradients a transposed copy. ldmatrix turns pairs of bytes, so the even columns become rows 0 to
// 7 of the sums, and the odd ones rows 8 to 15.
DEV Pairs4 load_turned(uint32_t first_row, int warp) {
    const unsigned lane = threadIdx.x % WARP, pair = lane % 8 / 2;
    // Lanes 2 and 3 of each four get their pairs of rows the other way round, against bank
    // conflicts.
    const unsigned row = lane / 16 * 16 + pair * 4 + (lane / 8 % 2 ^ pair / 2) * 2 + lane % 2;
    const Pairs4 pairs = load_transposed(first_row + row * ROW_BYTES + (warp ^ row % 8) * 16);
    const unsigned even = lane % 4 < 2 ? 0x6420 : 0x2064;
    Pairs4 turned;
    UNROLLED(i, 4)
        turned[i] = __byte_perm(pairs[i / 2 * 2], pairs[i / 2 * 2 + 1], even + i % 2 * 0x1111);
    return turned;
}

template <class K> struct Worker {
    const Group &group;
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); // known to be uniform
    const bool feeds = warp / FEEDERS == 1;
    Feeder<K> feeder{group, warp % FEEDERS};
    Sender<K> sender{group, warp};
    unsigned step = 0;
    Sums sums;

    DEV void release_last_stage(bool on) const {
        const int lane = threadIdx.x % WARP;
        arrive_if(on && lane < 2, emptied(step - 1), lane);
    }
    DEV uint64_t b_of_step() const {
        return describe_boxes(stage_of(step) + A_BOXES * BOX_BYTES);
    }
    template <int BOXES> DEV void start_step(bool add) {
        // How far a descriptor moves for a quarter of the step.
        constexpr int A_MOVE = K::A_DOWN ? ROW_BYTES : 2, B_MOVE = K::B_DOWN ? ROW_BYTES : 2;
        const uint64_t a = describe_boxes(stage_of(step) + warp / 4 * BOX_BYTES), b = b_of_step();
        begin_products();
        UNROLLED(i, 4) {
            if constexpr (K::FP8)
                multiply_fp8<BOXES * BOX>(sums, a + i * A_MOVE, b + i * B_MOVE, i || add);
            else
                multiply<BOXES * BOX, K::A_DOWN, K::B_DOWN>(sums, a + i * A_MOVE, b + i * B_MOVE,
                                                            i || add);
        }
        commit_products();
    }
    // One half's registers are loaded while the other's products run.
    template <int BOXES> DEV void start_turned_half(int half, bool add) {
        Pairs4 a[2];
        UNROLLED(i, 2) a[i] = load_turned(stage_of(step) + (2 * half + i) * 32 * ROW_BYTES, warp);
        const uint64_t b = b_of_step() + 4 * half;
        begin_products();
        UNROLLED(i, 2) multiply_fp8<BOXES * BOX>(sums, a[i], b + 2 * i, i || add);
        commit_products();
    }
    template <int BOXES> DEV void sum_tile(int steps) {
        constexpr int SEND_STEPS = K::FP8 ? 2 : 4;
        int done = 0;
#pragma unroll 1
        do {
            await_phase(filled(step), step / STAGES % 2);
            if constexpr (K::TURNS_A)
                start_turned_half<BOXES>(0, done);
            else
                start_step<BOXES>(done);
            await_products<1>();
            release_last_stage(done > 0);
            if constexpr (K::TURNS_A) start_turned_half<BOXES>(1, true);
            if (feeds && step > 0) feeder.feed();
            if (done % SEND_STEPS == SEND_STEPS - 1 && sender.has_more()) sender.send_held();
            if constexpr (K::TURNS_A) await_products<1>();
            step++;
        } while (++done < steps);
        await_products<0>();
        pin(sums);
        release_last_stage(true);
    }
    DEV void sum_and_send(Tile tile, int steps, bool again) {
        const Floats2 factors = sender.factors_of(tile);
        // Each width that turns `a` takes registers of its own, and two are all that fit.
        if constexpr (K::TURNS_A)
            tile.boxes <= 2 ? sum_tile<2>(steps) : sum_tile<TILE_BOXES>(steps);
        else if (tile.boxes == 1)
            sum_tile<1>(steps);
        else if (tile.boxes == 2)
            sum_tile<2>(steps);
        else if (tile.boxes == 3)
            sum_tile<3>(steps);
        else
            sum_tile<TILE_BOXES>(steps);
        sender.take(tile, sums, factors, again);
    }
    DEV void run() {
        if (is_dealer()) post_ticket(0, draw_turn(group));
        __syncwarp();
#pragma unroll 1
        for (int i = 0; feeds && i < STAGES; i++) feeder.feed();
#pragma unroll 1
        for (int ticket = 0, turn; (turn = await_ticket(ticket)) < group.tiles.count; ticket++) {
            const Tile tile = group.tiles.each[turn];
            const int steps = group.tiles.steps, most = group.tiles.sum_steps;
            if (!K::TURNS_A) sum_and_send(tile, steps, false);
#pragma unroll 1
            for (int done = 0; K::TURNS_A && done < steps; done += most)
                sum_and_send(tile, min(most, steps - done), done > 0);
        }
        sender.finish();
        await_store_reads<0>();
    }
};

template <class K>
__global__ void __cluster_dims__(2, 1, 1) __maxnreg__(K::REGISTERS)
    group_kernel(const __grid_constant__ Group group) {
    if (threadIdx.x < STAGES) {
        start_barrier(filled(threadIdx.x), FEEDERS);
        start_barrier(emptied(threadIdx.x), 2 * WARPS);
    }
    if (threadIdx.x < TICKETS) store_shared(ticket_of(threadIdx.x), ~0u);
    sync_cluster();
    await_turn();
    Worker<K>{group}.run();
    sync_cluster(); // the other block may still arrive at this one's barriers
}

} // namespace
#else
namespace {
template <class K> __global__ void group_kernel(const __grid_constant__ Group) {}
} // namespace
#endif

namespace {

bool describe_rows(CUtensorMap &map, pm_rows rows, int64_t row_count, int64_t columns,
                   uint32_t element_bytes, uint32_t box_rows) {
    const uint64_t sizes[] = {uint64_t(columns), uint64_t(row_count)};
    const uint64_t pitch_bytes = rows.pitch * element_bytes;
    const uint32_t box[] = {ROW_BYTES / element_bytes, box_rows};
    return describe_tensor(map, rows.data, element_bytes, 2, sizes, &pitch_bytes, box);
}

auto kernel_for(const pm_matmul &op, Grouping grouping) {
    if (grouping == SUMMED)
        return !op.transpose_b ? group_kernel<Sum<InputGradient>>
               : op.fp32_out   ? group_kernel<Sum<IntoResidual>>
                               : group_kernel<Sum<Forward>>;
    if (op.b_scale)
        return op.transpose_a ? group_kernel<Fp8WeightGradient>
               : op.fp32_out  ? group_kernel<Fp8IntoResidual>
                              : group_kernel<Fp8Narrow>;
    return op.transpose_a    ? group_kernel<WeightGradient>
           : !op.transpose_b ? group_kernel<InputGradient>
           : op.fp32_out     ? group_kernel<IntoResidual>
                             : group_kernel<Forward>;
}

} // namespace

int count_clusters() {
    const auto kernel = group_kernel<WeightGradient>;
    cudaFuncAttributes attributes;
    const cudaLaunchConfig_t config{2, THREADS, SHARED_BYTES, nullptr, nullptr, 0};
    int clusters = 0;
    if (cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess &&
        attributes.requiredClusterWidth == 2 &&
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES) ==
            cudaSuccess)
        cudaOccupancyMaxActiveClusters(&clusters, kernel, &config);
    return clusters;
}

bool start_group(Device &device, const pm_products &products, Grouping grouping) {
    const int clusters = device.clusters;
    Group group;
    group.next_turn = device.next_turn;
    if (!plan_tiles(products, grouping, clusters, group.tiles)) return false;
    group.second_k = pm_round_up(products.each[0].k, BOX);
    for (int i = 0; i < products.count; i++) {
        const pm_matmul &op = products.each[i];
        group.details[i] = {op.a_scales, op.b_scale, int(op.m), op.accumulate};
        if (!describe_rows(group.operands[i][0], op.a, op.transpose_a ? op.k : op.m,
                           op.transpose_a ? op.m : op.k, operand_bytes(op), BOX) ||
            !describe_rows(group.operands[i][1], op.b, op.transpose_b ? op.n : op.k,
                           op.transpose_b ? op.k : op.n, operand_bytes(op), BOX) ||
            !describe_rows(group.results[i], op.out, op.m, op.n, result_bytes(op), WARP_ROWS))
            return false;
    }
    launch(device, "a group of products", kernel_for(products.each[0], grouping),
           2 * PM_MIN(clusters, group.tiles.count), THREADS, SHARED_BYTES, group);
    return true;
}
