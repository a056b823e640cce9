// Lays out the SSD's memory, and queues its kernels. See ssd.cuh.
#include "kernels/cuda/ssd/ssd.cuh"

namespace {

int64_t count_edge_rows(int64_t tokens, const pm_ssd_shape &shape) {
    return pm_ceil_div(tokens, SSD_CHUNK) * shape.heads * shape.head_size;
}

Rows take_edges(Carver &carver, int64_t tokens, const pm_ssd_shape &shape) {
    return Rows(carver.take<bf16>(count_edge_rows(tokens, shape) * shape.states), shape.states);
}

void carve_steps(Carver &carver, int64_t tokens, const pm_ssd_shape &shape, Ssd &ssd) {
    ssd.sums = carver.take<float>(shape.heads * tokens);
    ssd.keys = carver.take<float>(shape.heads * tokens);
    ssd.scores.rows = Rows(carver.take<bf16>(shape.groups * tokens * SSD_CHUNK), SSD_CHUNK);
}

void carve_saved(Carver &saved, int64_t tokens, const pm_ssd_shape &shape, Ssd &ssd) {
    carve_steps(saved, tokens, shape, ssd);
    ssd.ways[FORWARD].edges.rows = take_edges(saved, tokens, shape);
}

// There can be as many chunks as tokens.
void carve_work(Carver &work, const Device &device, const pm_limits &limits, Ssd &ssd) {
    const pm_ssd_shape &shape = limits.ssd;
    const int64_t cuts = most_ssd_cuts(device, limits);
    carve_steps(work, limits.tokens, shape, ssd);
    ssd.summaries = work.take<float>(cuts * shape.heads * shape.head_size * shape.states);
    ssd.elapsed = work.take<float>(cuts * shape.heads);
    ssd.ways[BACKWARD].edges.rows = take_edges(work, limits.tokens, shape);
    for (Way &way : ssd.ways) {
        way.flows = work.take<Flow>(count_slices(shape) * limits.tokens);
        way.chunk_sums = work.take<ChunkSums>(count_slices(shape) * limits.tokens);
    }
    ssd.bc_parts = work.take<float>(bc_part_floats(device, shape));
    ssd.parameter_parts = work.take<float>(3 * shape.heads * limits.tokens);
}

bool is_planned(Device &device, const pm_ssd_shape &shape) {
    return require(device,
                   pm_ssd_takes(&shape) && !memcmp(&shape, &device.limits.ssd, sizeof shape),
                   "the SSD's shape is not supported, or not the one that was planned");
}

Ssd describe(const Device &device, const pm_ssd &op, pm_operator_mode mode) {
    const pm_ssd_shape &shape = op.shape;
    Ssd ssd{};
    ssd.tokens = device.batch.tokens;
    ssd.heads = shape.heads;
    ssd.head_size = shape.head_size;
    ssd.states = shape.states;
    ssd.groups = shape.groups;
    ssd.slices = count_slices(shape);
    ssd.head_slices = ssd.slices / ssd.heads;
    ssd.chunks = device.batch.chunks;
    ssd.chunk_count = device.batch.chunk_count;
    ssd.a_log = op.a_log;
    ssd.skip = op.skip;
    ssd.dt_bias = op.dt_bias;
    ssd.least_step = op.least_step;
    ssd.most_step = op.most_step;
    ssd.dt = op.dt;
    ssd.bc.rows = op.bc;
    Way &forward = ssd.ways[FORWARD];
    forward.in.rows = op.x;
    forward.from = op.state.in;
    forward.to = op.state.out;
    Carver work{device.work}, saved{static_cast<char *>(op.saved)};
    carve_work(work, device, device.limits, ssd);
    if (op.saved && mode == PM_FULL) carve_saved(saved, ssd.tokens, shape, ssd);
    return ssd;
}

// For those that this call has.
void map_matrices(Device &device, Ssd &ssd, const pm_ssd_shape &shape) {
    const auto map = [&](Matrix &matrix, int64_t rows, int spans, int span_columns) {
        require(device,
                !matrix.rows.data ||
                    (rows <= INT32_MAX && describe_matrix(matrix, rows, spans, span_columns)),
                "the SSD's arrays are too large, or not aligned");
    };
    map(ssd.bc, ssd.tokens, 2 * ssd.groups, ssd.states);
    map(ssd.scores, int64_t(ssd.groups) * ssd.tokens, 1, SSD_CHUNK);
    for (Way &way : ssd.ways) {
        map(way.in, ssd.tokens, ssd.heads, ssd.head_size);
        map(way.out, ssd.tokens, ssd.heads, ssd.head_size);
        map(way.edges, count_edge_rows(ssd.tokens, shape), 1, ssd.states);
    }
}

void summarize(Device &device, const Ssd &ssd, Direction direction, float *decay) {
    require(device, device.batch.segments == 1, "an SSD's summary needs a batch of one segment");
    find_steps(device, ssd);
    join_pieces(device, ssd, direction, true, decay);
}

} // namespace

size_t ssd_saved_bytes(const pm_device *, int64_t tokens, const pm_ssd_shape *shape) {
    Carver counter{nullptr};
    Ssd unused;
    carve_saved(counter, tokens, *shape, unused);
    return counter.used_bytes;
}

size_t ssd_work_bytes(const Device &device, const pm_limits &limits) {
    Carver counter{nullptr};
    Ssd unused;
    if (pm_ssd_takes(&limits.ssd)) carve_work(counter, device, limits, unused);
    return counter.used_bytes;
}

void ssd_forward(pm_device *base, const pm_ssd *op) {
    Device &device = cuda_device(base);
    if (!is_planned(device, op->shape)) return;
    Ssd ssd = describe(device, *op, op->mode);
    ssd.ways[FORWARD].out.rows = op->y;
    map_matrices(device, ssd, op->shape);
    if (op->mode == PM_SUMMARY) return summarize(device, ssd, FORWARD, op->decay);
    find_steps(device, ssd);
    find_scores(device, ssd);
    join_pieces(device, ssd, FORWARD, false, nullptr);
    walk_pieces(device, ssd, FORWARD);
}

void ssd_backward(pm_device *base, const pm_ssd *op, const pm_ssd_gradients *gradients) {
    Device &device = cuda_device(base);
    if (!is_planned(device, op->shape)) return;
    Ssd ssd = describe(device, *op, gradients->mode);
    Way &backward = ssd.ways[BACKWARD];
    backward.in.rows = gradients->y;
    backward.from = gradients->state.out;
    backward.to = gradients->state.in;
    backward.out.rows = gradients->x;
    ssd.dbc = gradients->bc;
    map_matrices(device, ssd, op->shape);
    if (gradients->mode == PM_SUMMARY) return summarize(device, ssd, BACKWARD, op->decay);
    join_pieces(device, ssd, BACKWARD, false, nullptr);
    walk_pieces(device, ssd, BACKWARD);
    find_bc_gradients(device, ssd);
    find_step_gradients(device, ssd, *gradients);
}
