// Maths:  out = a b, or out += a b, for each product of a group; sums in fp32.
// Shapes: a and b bf16, out bf16 or fp32, in the model's four combinations. See tiles.cuh.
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
template <bool A, bool B, bool FLOATS, int MOST_HELD> struct Kind {
    static constexpr bool A_DOWN = A, B_DOWN = B, FP32 = FLOATS;
    static constexpr int HELD = MOST_HELD; // see Sender
    // Beside the weights' gradients, another kernel needs its share. (ptxas 13.0 crashes if
    // IntoResidual holds 5.)
    static constexpr int REGISTERS =
        A_DOWN ? (65536 - BESIDE_THREADS * BESIDE_REGISTERS) / THREADS : 240;
};

using Forward = Kind<false, false, false, 2>;
using IntoResidual = Kind<false, false, true, 4>;
using InputGradient = Kind<false, true, false, 2>;
using WeightGradient = Kind<true, true, true, 3>;

struct Group {
    CUtensorMap operands[PM_MOST_PRODUCTS][2], results[PM_MOST_PRODUCTS];
    int accumulate[PM_MOST_PRODUCTS];
    unsigned *next_turn; // 0 between launches
    Tiles tiles;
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
        stride = turn / (gridDim.x / 2) % 2 ? -BOX : BOX;
        k = stride > 0 ? 0 : (steps_left - 1) * BOX;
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
            if (index < A_BOXES)
                load_box(stage_of(step) + place, *source, K::A_DOWN ? k : side,
                         K::A_DOWN ? side : k, filled(step));
            else if (source)
                load_box_for_both(stage_of(step) + place, *source, K::B_DOWN ? k : side,
                                  K::B_DOWN ? side : k, filled(step));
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

    DEV bool has_more() const {
        return next * PARCEL_COLUMNS < tile.boxes * BOX;
    }
    DEV void send(const Parcel &parcel) {
        const int lane = threadIdx.x % WARP;
        const uint32_t box = shared_at(OUTBOXES_AT + (warp * OUTBOXES + outbox) * OUTBOX_BYTES);
        if (lane == 0) await_store_reads<OUTBOXES - 1>();
        __syncwarp();
        // The swizzle: a row's 16-byte units are numbered xor the row.
        const int row = K::FP32 ? lane / 4 : lane % 16, unit = K::FP32 ? lane / 2 % 2 : lane / 16;
        const uint32_t first = box + row * ROW_BYTES + (unit ^ row % 8) * 16;
        UNROLLED(j, 4) {
            if (K::FP32)
                UNROLLED(half, 2)
                    store_shared((first ^ 32 * j) + lane % 2 * 8 + half * 8 * ROW_BYTES,
                                 parcel[4 * j + 2 * half], parcel[4 * j + 2 * half + 1]);
            else
                store_matrices(first ^ 32 * j, parcel + 4 * j);
        }
        publish_shared();
        __syncwarp();
        if (lane == 0)
            store_box(group.results[tile.product], first_row(tile) + warp * WARP_ROWS,
                      tile.first_box * BOX + next * PARCEL_COLUMNS, box,
                      group.accumulate[tile.product]);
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
    DEV static void wrap(Parcel &parcel, const Sums &sums, int index) {
        const float *first = sums + index * PARCEL_COLUMNS / 2;
        UNROLLED(i, 16)
            parcel[i] = K::FP32 ? bits_of_sum(first[i]) : pack(first[2 * i], first[2 * i + 1]);
    }
    DEV void take(Tile finished, const Sums &sums) {
        finish();
        tile = finished;
        UNROLLED(i, PROMPT) {
            Parcel parcel;
            wrap(parcel, sums, i);
            next = i;
            if (has_more()) send(parcel);
        }
        UNROLLED(i, HELD) wrap(held[i], sums, PROMPT + i);
        next = PROMPT;
    }
};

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
    template <int BOXES> DEV void sum_tile() {
        // How far a descriptor moves for 16 of k.
        constexpr int A_MOVE = K::A_DOWN ? ROW_BYTES : 2, B_MOVE = K::B_DOWN ? ROW_BYTES : 2;
        int done = 0;
#pragma unroll 1
        do {
            await_phase(filled(step), step / STAGES % 2);
            const uint64_t a = describe_boxes(stage_of(step) + warp / 4 * BOX_BYTES);
            const uint64_t b = describe_boxes(stage_of(step) + A_BOXES * BOX_BYTES);
            begin_products();
            UNROLLED(i, BOX / 16)
                multiply<BOXES * BOX, K::A_DOWN, K::B_DOWN>(sums, a + i * A_MOVE, b + i * B_MOVE,
                                                            i || done);
            commit_products();
            await_products<1>();
            release_last_stage(done > 0);
            if (feeds && step > 0) feeder.feed();
            if (done % 4 == 3 && sender.has_more()) sender.send_held();
            step++;
        } while (++done < group.tiles.steps);
        await_products<0>();
        pin(sums);
        release_last_stage(true);
    }
    DEV void run() {
        if (is_dealer()) post_ticket(0, draw_turn(group));
        __syncwarp();
#pragma unroll 1
        for (int i = 0; feeds && i < STAGES; i++) feeder.feed();
#pragma unroll 1
        for (int ticket = 0, turn; (turn = await_ticket(ticket)) < group.tiles.count; ticket++) {
            const Tile tile = group.tiles.each[turn];
            if (tile.boxes == 1)
                sum_tile<1>();
            else if (tile.boxes == 2)
                sum_tile<2>();
            else if (tile.boxes == 3)
                sum_tile<3>();
            else
                sum_tile<TILE_BOXES>();
            sender.take(tile, sums);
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

bool describe_rows(CUtensorMap &map, pm_rows rows, int64_t row_count, int64_t columns, bool fp32,
                   uint32_t box_rows) {
    const uint32_t element_bytes = fp32 ? sizeof(float) : sizeof(bf16);
    const uint64_t sizes[] = {uint64_t(columns), uint64_t(row_count)};
    const uint64_t pitch_bytes = rows.pitch * element_bytes;
    const uint32_t box[] = {ROW_BYTES / element_bytes, box_rows};
    return describe_tensor(map, rows.data, fp32, 2, sizes, &pitch_bytes, box);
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

bool start_group(Device &device, const pm_products &products, bool alone) {
    const int clusters = device.clusters;
    Group group;
    group.next_turn = device.next_turn;
    if (!plan_tiles(products, alone, clusters, group.tiles)) return false;
    for (int i = 0; i < products.count; i++) {
        const pm_matmul &op = products.each[i];
        group.accumulate[i] = op.accumulate;
        if (!describe_rows(group.operands[i][0], op.a, op.transpose_a ? op.k : op.m,
                           op.transpose_a ? op.m : op.k, false, BOX) ||
            !describe_rows(group.operands[i][1], op.b, op.transpose_b ? op.n : op.k,
                           op.transpose_b ? op.k : op.n, false, BOX) ||
            !describe_rows(group.results[i], op.out, op.m, op.n, op.fp32_out, WARP_ROWS))
            return false;
    }
    const pm_matmul &first = products.each[0];
    const auto kernel = first.transpose_a    ? group_kernel<WeightGradient>
                        : !first.transpose_b ? group_kernel<InputGradient>
                        : first.fp32_out     ? group_kernel<IntoResidual>
                                             : group_kernel<Forward>;
    launch(device, "a group of products", kernel, 2 * PM_MIN(clusters, group.tiles.count), THREADS,
           SHARED_BYTES, group);
    return true;
}
