// Maths:  scores[i][j] = C[max(i, j)] . B[min(i, j)] within each chunk, so one array serves both
//         directions. Columns past the chunk's end are 0.
// Shapes: B, C [tokens, groups x states] bf16; scores [groups, tokens, 128] bf16.
// Split:  a block takes one chunk of one group, and a warpgroup 64 rows.
// Bytes:  reads B and C once.
// Floor:  memory bandwidth.
#include "kernels/cuda/ssd/ssd.cuh"

namespace {

constexpr int THREADS = 2 * WARPGROUP;

template <int STATES> struct Shared {
    Panel<STATES> bc[2][2]; // B and C, for each half
    Panel<SIDE> scores[2][2];
    Arrival arrival;
};

// Starts once the steps' kernel has had its turn, and needs nothing of it. It waits at its end, so
// that later kernels find both done.
template <int STATES>
__global__ void __launch_bounds__(THREADS, 2) scores_kernel(const __grid_constant__ Ssd ssd) {
    constexpr int BOXES = STATES / SIDE;
    Shared<STATES> &shared = *dynamic_shared<Shared<STATES>>();
    const auto &b = shared.bc[0], &c = shared.bc[1];
    const Seat me;
    const int half = warp_index() / 4, warp = warp_index() % 4, group = blockIdx.x % ssd.groups;
    const Chunk chunk = ssd.chunks[blockIdx.x / ssd.groups];
    const int first = chunk.start + half * SIDE, rows = chunk.length - half * SIDE;
    if (threadIdx.x == 0) shared.arrival.start(4 * BOXES);
    __syncthreads();
    if (warp < 2 * BOXES)
        fetch_box(shared.bc[warp / BOXES][half].boxes[warp % BOXES], ssd.bc,
                  {first, rows, warp / BOXES * ssd.groups + group, warp % BOXES * SIDE},
                  shared.arrival);
    commit_copies();
    await_copies<0>();
    __syncthreads();
    shared.arrival.await(0);

    Sums<SIDE> earlier, later, other; // with tokens of its own half, and of the other half
    begin_batch(earlier);
    start_product(earlier, c[half], b[half]);
    start_product(later, b[half], c[half]);
    start_product(other, half ? c[1] : b[0], half ? b[0] : c[1]);
    commit_batch();
    await_batches<0>(earlier, later, other);
    UNROLLED(i, SIDE / 2)
        if (me.column(i) > me.row(i)) earlier[i] = later[i];

    const Fragments<SIDE> packed[] = {pack(earlier), pack(other)};
    UNROLLED(k, 2)
        UNROLLED(step, 4) store_fragment(shared.scores[half][half ^ k], step, packed[k][step]);
    publish_panels();
    __syncthreads();
    if (warp < 2)
        send_box(ssd.scores, {group * ssd.tokens + first, rows, 0, warp * SIDE},
                 shared.scores[half][warp].boxes[0]);
    await_sent_boxes();
    await_turn();
}

template <int STATES> void run(Device &device, const Ssd &ssd) {
    static_assert(sizeof(Shared<STATES>) <= LEAST_SHARED_BYTES);
    launch(device, "SSD scores", scores_kernel<STATES>, int64_t(ssd.chunk_count) * ssd.groups,
           THREADS, sizeof(Shared<STATES>), ssd);
}

} // namespace

void find_scores(Device &device, const Ssd &ssd) {
    (ssd.states == PM_SSD_MORE_STATES ? run<PM_SSD_MORE_STATES> : run<PM_SSD_FEWER_STATES>)(device,
                                                                                            ssd);
}
