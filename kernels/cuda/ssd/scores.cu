// Maths:  scores[i][j] = C[max(i, j)] . B[min(i, j)] within each chunk, so one array serves both
//         directions. Columns past the chunk's end are 0.
// Shapes: B, C [tokens, groups x states] bf16; scores [groups, tokens, 128] bf16.
// Split:  a block takes one chunk of one group, and a warpgroup 64 rows.
// Bytes:  reads B and C once.
// Floor:  memory bandwidth.
#include "kernels/cuda/ssd/ssd.cuh"

namespace {

constexpr int THREADS = 2 * WARPGROUP;

template <int STATES> struct Shared { Panel<STATES> b[2], c[2]; };

template <int STATES>
__global__ void __launch_bounds__(THREADS, 2) scores_kernel(const __grid_constant__ Ssd ssd) {
    await_turn();
    Shared<STATES> &shared = *dynamic_shared<Shared<STATES>>();
    const Seat me;
    const int half = warpgroup_index(), group = blockIdx.x % ssd.groups;
    const Chunk chunk = ssd.chunks[blockIdx.x / ssd.groups];
    const int first = chunk.start + half * SIDE, rows = chunk.length - half * SIDE;
    fetch_rows<WARPGROUP>(shared.b[half], ssd.ways[FORWARD].write, first, rows, group * STATES);
    fetch_rows<WARPGROUP>(shared.c[half], ssd.ways[FORWARD].read, first, rows, group * STATES);
    commit_copies();
    await_copies<0>();
    publish_panels();
    __syncthreads();

    Sums<SIDE> earlier, later, other; // with tokens of its own half, and of the other half
    begin_batch(earlier);
    start_product(earlier, shared.c[half], shared.b[half]);
    start_product(later, shared.b[half], shared.c[half]);
    start_product(other, half ? shared.c[1] : shared.b[0], half ? shared.b[0] : shared.c[1]);
    commit_batch();
    await_batches<0>(earlier, later, other);
    UNROLLED(i, SIDE / 2)
        if (me.column(i) > me.row(i)) earlier[i] = later[i];

    const Rows scores = ssd.scores_of(group);
    const Fragments<SIDE> packed[] = {pack(earlier), pack(other)};
    UNROLLED(k, 2)
        UNROLLED(i, SIDE / 4)
            store_if(me.row(2 * i) < rows,
                     scores.at<Pair>(first + me.row(2 * i), (half ^ k) * SIDE + me.column(2 * i)),
                     packed[k][i / 4][i % 4]);
}

template <int STATES> void run(Device &device, const Ssd &ssd) {
    launch(device, "SSD scores", scores_kernel<STATES>, int64_t(ssd.chunk_count) * ssd.groups,
           THREADS, sizeof(Shared<STATES>), ssd);
}

} // namespace

void find_scores(Device &device, const Ssd &ssd) {
    (ssd.states == PM_SSD_MORE_STATES ? run<PM_SSD_MORE_STATES> : run<PM_SSD_FEWER_STATES>)(device,
                                                                                            ssd);
}
