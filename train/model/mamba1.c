// Mamba-1's mixer.
//
//   x, gate  = in_proj(normed)
//   u        = silu(conv(x))
//   dt, B, C = x_proj(u)
//   dt       = softplus(dt_proj(dt))
//   out      = scan(u, dt, B, C) * silu(gate)
//   residual += out_proj(out)
//
// FalconMamba divides each of x_proj's dt, B and C by its own rms.
//
// Every operator reads its inputs where the one before wrote them: nothing is copied or cast.
#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "train/model/convolution.h"
#include "train/model/linear.h"

enum { IN_PROJ, CONV_WEIGHT, CONV_BIAS, X_PROJ, DT_PROJ, DT_BIAS, A_LOG, SKIP, OUT_PROJ };
enum { XZ, U, PROJECTED, INVERSE_RMS, DT, SAVED, OUT, D_OUT, D_XZ, D_U, D_DELTA, D_PROJECTED };
enum { BC_COLUMNS = 2 * PM_STATES };

// ---- Declarations

pm_model pm_mamba1_model_of(int64_t layers, int64_t width, int64_t vocab_size) {
    pm_model model = pm_empty_model("mamba", layers, width, vocab_size);
    model.mamba1 = (pm_mamba1_sizes){.channels = 2 * width, .dt_rank = pm_ceil_div(width, 16)};
    pm_model_add_block(&model, &pm_mamba1_block);
    return model;
}

static bool check(const pm_model *model, pm_error *err) {
    return pm_check_size("inner width", model->mamba1.channels, 2L * PM_WIDTH_UNIT,
                         PM_MOST_CHANNELS, err) &&
           pm_check_size("time step rank", model->mamba1.dt_rank, 1, PM_MOST_WIDTH, err);
}

static void describe(const pm_model *model, pm_shape_text *shape) {
    const pm_mamba1_sizes *sizes = &model->mamba1;
    pm_add_to_shape(shape, "%d channels, rank %d", (int)sizes->channels, (int)sizes->dt_rank);
    if (sizes->dt_bc_epsilon > 0)
        pm_add_to_shape(shape, ", mixer epsilon %g", (double)sizes->dt_bc_epsilon);
}

static double start_log_of_state(const pm_tensor_spec *tensor, int64_t element, pm_random *random) {
    (void)tensor, (void)random;
    return log((double)(element % PM_STATES + 1));
}

static int tensors(const pm_model *model, pm_tensor_spec *specs) {
    const int64_t channels = model->mamba1.channels, rank = model->mamba1.dt_rank;
    const pm_tensor_spec all[] = {
        [IN_PROJ] = PM_INPUT_PROJECTION("in_proj", 2 * channels, model),
        [CONV_WEIGHT] =
            {"conv1d.weight", {channels, 1, PM_CONV_TAPS}, true, pm_start_uniform, .scale = 0.5},
        [CONV_BIAS] = {"conv1d.bias", {channels}, false, pm_start_uniform, .scale = 0.5},
        [X_PROJ] = PM_THIN_PROJECTION("x_proj", rank + BC_COLUMNS, channels),
        [DT_PROJ] = PM_THIN_PROJECTION("dt_proj", channels, rank),
        [DT_BIAS] = {"dt_proj.bias", {channels}, .start = pm_start_time_step},
        [A_LOG] = {"A_log", {channels, PM_STATES}, .start = start_log_of_state},
        [SKIP] = {"D", {channels}, .start = pm_start_ones},
        [OUT_PROJ] = PM_OUTPUT_PROJECTION("out_proj", channels, model),
    };
    memcpy(specs, all, sizeof all);
    return PM_COUNT(all);
}

// dt, B and C, with B on a 16-byte boundary.
static int64_t projected_pitch(const pm_model *model) {
    return pm_round_up(model->mamba1.dt_rank, 8) + BC_COLUMNS;
}

// No block keeps `out`: the scan's backward pass writes it again, for about 1% of its time.
static pm_array_specs arrays(const pm_model *model, const pm_device *device, int64_t tokens) {
    const int64_t channels = model->mamba1.channels;
    const int64_t column = tokens * (int64_t)device->activation_bytes;
    const int64_t inner = column * channels, thin = column * projected_pitch(model);
    const int64_t saved = (int64_t)device->kernels->scan_saved_bytes(device, tokens, channels);
    const int64_t norms = model->mamba1.dt_bc_epsilon > 0 ? tokens * PM_NORM_PARTS : 0;
    return (pm_array_specs){
        .each = {
            [XZ] = {2 * inner, PM_ACTIVATION, PM_RECOMPUTE_LAYER},
            [U] = {inner, PM_ACTIVATION, PM_RECOMPUTE_INNER},
            [PROJECTED] = {thin, PM_ACTIVATION, PM_RECOMPUTE_LAYER},
            [INVERSE_RMS] = {norms * (int64_t)sizeof(float), PM_ACTIVATION, PM_RECOMPUTE_LAYER},
            [DT] = {inner, PM_ACTIVATION, PM_RECOMPUTE_INNER},
            [SAVED] = {saved, PM_SAVED, PM_RECOMPUTE_LAYER},
            [OUT] = {inner, PM_ACTIVATION, PM_RECOMPUTE_NONE},
            [D_OUT] = {inner, .use = PM_TEMPORARY},
            [D_XZ] = {2 * inner, .use = PM_TEMPORARY},
            [D_U] = {inner, .use = PM_TEMPORARY},
            [D_DELTA] = {inner, .use = PM_TEMPORARY},
            [D_PROJECTED] = {thin, .use = PM_TEMPORARY},
        }};
}

// Seconds for one token in one channel. The GPU's are an H100's, from whole steps of the 130M and
// 1.4B models, and it is nearly full when it scans 13,500 channels at once.
static pm_block_costs costs(const pm_model *model, bool is_gpu) {
    const double channels = (double)model->mamba1.channels;
    return (pm_block_costs){.token = channels * (is_gpu ? 3.7e-11 : 20e-9),
                            .long_token = channels * (is_gpu ? 0.9e-11 : 0),
                            .spread_token = channels * (is_gpu ? 1.1e-11 : 8e-9),
                            .long_share = channels / 13500};
}

static pm_state_spec state(const pm_model *model) {
    pm_state_spec spec = pm_mixer_state(model->mamba1.channels, model->mamba1.channels * PM_STATES);
    spec.keeps_decay = true;
    return spec;
}

static void raise_limits(const pm_model *model, pm_limits *limits) {
    limits->channels = PM_MAX(limits->channels, model->mamba1.channels);
}

// ---- One block's weights and activations, as operators

// The outputs of in_proj and x_proj, or their gradients, with the parts that are read in place.
typedef struct {
    pm_rows xz, x, gate;
    pm_rows dt_bc, dt, bc;
} projections;

static projections projections_in(const pm_pass *pass, void *xz, void *projected) {
    const pm_mamba1_sizes *sizes = &pass->model->mamba1;
    const pm_rows wide = {xz, 2 * sizes->channels};
    const pm_rows thin = {projected, projected_pitch(pass->model)};
    const int64_t bc_column = thin.pitch - BC_COLUMNS;
    const pm_rows dt = pm_rows_at(pass->device, thin, 0, bc_column - sizes->dt_rank);
    return (projections){wide, wide, pm_rows_at(pass->device, wide, 0, sizes->channels),
                         dt,   dt,   pm_rows_at(pass->device, thin, 0, bc_column)};
}

typedef struct {
    const pm_pass *pass;
    const pm_block *block;
    pm_linear in_proj, x_proj, dt_proj, out_proj;
    projections parts;
    pm_conv conv;
    pm_part_norm norms; // FalconMamba's; otherwise their epsilon is 0
    pm_scan scan;
    pm_state_part scan_state;
} mixer;

static mixer mixer_of(const pm_pass *pass, const pm_block *block) {
    const pm_weight *w = block->weights;
    const int64_t channels = pass->model->mamba1.channels;
    const projections parts = projections_in(pass, block->arrays[XZ], block->arrays[PROJECTED]);
    const pm_rows u = {block->arrays[U], channels}, out = {block->arrays[OUT], channels};
    const pm_state_part scan_state = pm_recurrence_of(block, state(pass->model));
    return (mixer){
        .pass = pass,
        .block = block,
        .in_proj = pm_linear_of(pass, &w[IN_PROJ], block->normed),
        .x_proj = pm_linear_of(pass, &w[X_PROJ], u),
        .dt_proj = pm_linear_of(pass, &w[DT_PROJ], parts.dt),
        .out_proj = pm_linear_of(pass, &w[OUT_PROJ], out),
        .parts = parts,
        .conv = pm_convolution_of(pass, block, &w[CONV_WEIGHT], &w[CONV_BIAS], parts.x, u),
        .norms = {.widths = {pass->model->mamba1.dt_rank, PM_STATES, PM_STATES},
                  .epsilon = pass->model->mamba1.dt_bc_epsilon,
                  .rows = parts.dt_bc,
                  .inverse_rms = block->arrays[INVERSE_RMS]},
        .scan = {.channels = channels,
                 .a_log = w[A_LOG].fp32,
                 .skip = w[SKIP].fp32,
                 .u = u,
                 .dt = {block->arrays[DT], channels},
                 .gate = parts.gate,
                 .bc = parts.bc,
                 .out = out,
                 .saved = pass->purpose == PM_FOR_GRADIENTS ? block->arrays[SAVED] : NULL,
                 .state = pm_carry_of(pass, scan_state, PM_FORWARD)},
        .scan_state = scan_state,
    };
}

// ---- Forward

static void find_dt(const mixer *m) {
    pm_matmul dt_proj;
    const pm_softplus op = {m->scan.channels, m->block->weights[DT_BIAS].fp32, m->scan.dt,
                            m->scan.dt,
                            pm_linear_before_operator(&m->dt_proj, m->scan.dt, &dt_proj)};
    m->pass->device->kernels->softplus(m->pass->device, &op);
}

static void relay_scan(const mixer *m) {
    pm_scan summary = m->scan;
    summary.mode = PM_SUMMARY;
    summary.state = pm_summary_carry(m->pass, m->scan_state, PM_FORWARD);
    summary.decay = pm_summary_decay(m->pass, m->scan_state);
    m->pass->device->kernels->scan_forward(m->pass->device, &summary);
    pm_relay_recurrence(m->pass, m->scan_state, PM_FORWARD);
}

// From `normed` to `out`. With `relay`, the entering states come from other ranks.
static void mix(const mixer *m, bool relay) {
    pm_device *device = m->pass->device;
    pm_linear_forward(&m->in_proj, m->parts.xz);
    if (relay) pm_relay_convolution(m->pass, m->block, &m->conv);
    pm_matmul x_proj;
    pm_conv conv = m->conv;
    conv.product = pm_linear_after_operator(&m->x_proj, m->parts.dt_bc, &x_proj);
    device->kernels->conv_forward(device, &conv);
    pm_linear_complete(&m->x_proj, m->parts.dt_bc);
    if (m->norms.epsilon > 0) device->kernels->part_norm_forward(device, &m->norms);
    find_dt(m);
    if (relay) relay_scan(m);
    device->kernels->scan_forward(device, &m->scan);
}

static void forward(const pm_pass *pass, const pm_block *block) {
    mixer m = mixer_of(pass, block);
    if (block->redo == PM_RECOMPUTE_LAYER) m.scan.saved = NULL;
    m.scan.decay = pm_kept_decay(pass, block);
    mix(&m, pm_must_relay(pass, PM_FORWARD));
    pm_linear_into_residual(&m.out_proj, block);
}

// ---- Backward

static void recompute(const mixer *m) {
    if (m->block->redo == PM_RECOMPUTE_LAYER) mix(m, false);
    if (m->block->redo != PM_RECOMPUTE_INNER) return;
    m->pass->device->kernels->conv_forward(m->pass->device, &m->conv);
    find_dt(m);
}

static void relay_scan_gradients(const mixer *m, pm_rows d_out) {
    const pm_scan_gradients summary = {.out = d_out,
                                       .state =
                                           pm_summary_carry(m->pass, m->scan_state, PM_BACKWARD),
                                       .mode = PM_SUMMARY};
    m->pass->device->kernels->scan_backward(m->pass->device, &m->scan, &summary);
    pm_summarize_kept_decay(m->pass, m->block, m->scan_state);
    pm_relay_recurrence(m->pass, m->scan_state, PM_BACKWARD);
}

static void backward(const pm_pass *pass, const pm_block *block, pm_rows d_out, pm_rows d_normed,
                     pm_deferred *deferred) {
    const mixer m = mixer_of(pass, block);
    const pm_weight *w = block->weights;
    const projections d = projections_in(pass, block->arrays[D_XZ], block->arrays[D_PROJECTED]);
    const pm_scan_gradients d_scan = {.out = {block->arrays[D_OUT], m.scan.channels},
                                      .u = {block->arrays[D_U], m.scan.channels},
                                      .delta = {block->arrays[D_DELTA], m.scan.channels},
                                      .gate = d.gate,
                                      .bc = d.bc,
                                      .a_log = w[A_LOG].gradient,
                                      .skip = w[SKIP].gradient,
                                      .dt_bias = w[DT_BIAS].gradient,
                                      .accumulate = pass->accumulate,
                                      .state = pm_carry_of(pass, m.scan_state, PM_BACKWARD),
                                      .out_is_kept = block->redo == PM_RECOMPUTE_LAYER};
    recompute(&m);
    pm_linear_input_gradient(&m.out_proj, d_out, d_scan.out);
    if (pm_must_relay(pass, PM_BACKWARD)) relay_scan_gradients(&m, d_scan.out);
    pass->device->kernels->scan_backward(pass->device, &m.scan, &d_scan);
    pm_linear_input_gradient(&m.dt_proj, d_scan.delta, d.dt);
    if (m.norms.epsilon > 0)
        pass->device->kernels->part_norm_backward(pass->device, &m.norms, d.dt_bc);

    // u also went into x_proj. That share of its gradient is added on the way, saving two passes.
    pm_matmul x_proj;
    const pm_conv_gradients d_conv = {
        .u = d_scan.u,
        .x = d.x,
        .u_product = pm_linear_gradient_before_operator(&m.x_proj, d.dt_bc, d_scan.u, &x_proj),
        .weight = w[CONV_WEIGHT].gradient,
        .bias = w[CONV_BIAS].gradient};
    pm_convolution_backward(pass, block, &m.conv, d_conv);
    pm_linear_input_gradient(&m.in_proj, d.xz, d_normed);

    // These four run as one kernel, whose last wave the narrowest fills.
    pm_linear_weight_gradient(&m.x_proj, d.dt_bc, deferred);
    pm_linear_weight_gradient(&m.in_proj, d.xz, deferred);
    pm_linear_weight_gradient(&m.out_proj, d_out, deferred);
    pm_linear_weight_gradient(&m.dt_proj, d_scan.delta, deferred);
}

const pm_block_kind pm_mamba1_block = {.check = check,
                                       .describe = describe,
                                       .tensors = tensors,
                                       .arrays = arrays,
                                       .costs = costs,
                                       .state = state,
                                       .raise_limits = raise_limits,
                                       .forward = forward,
                                       .backward = backward};
