// Mamba-2's mixer.
//
//   gate, xBC, dt = in_proj(normed)
//   x, B, C       = silu(conv(xBC))
//   y             = ssd(x, softplus(dt), B, C)
//   out           = rms_norm(y * silu(gate)), within each group
//   residual     += out_proj(out)
//
// Every operator reads its inputs where the one before wrote them, and `out` takes the place of y.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "train/model/convolution.h"
#include "train/model/linear.h"

enum { IN_PROJ, CONV_WEIGHT, CONV_BIAS, DT_BIAS, A_LOG, SKIP, NORM, OUT_PROJ };
enum { PROJECTED, XBC, SAVED, OUT, INVERSE_RMS, D_OUT, D_XBC, D_PROJECTED };

// ---- Declarations

pm_model pm_mamba2_model_of(int64_t layers, int64_t width, int64_t vocab_size) {
    pm_model model = pm_empty_model("mamba2", layers, width, pm_round_up(vocab_size, 16));
    model.mamba2 = (pm_mamba2_sizes){
        .heads = width / 32, .head_size = 64, .states = 128, .groups = 1, .most_dt = INFINITY};
    pm_model_add_block(&model, &pm_mamba2_block);
    return model;
}

static pm_ssd_shape shape_of(const pm_model *model) {
    const pm_mamba2_sizes *sizes = &model->mamba2;
    return (pm_ssd_shape){sizes->heads, sizes->head_size, sizes->states, sizes->groups};
}

static int64_t channels_of(const pm_model *model) {
    return model->mamba2.heads * model->mamba2.head_size;
}

static int64_t xbc_columns(const pm_model *model) {
    return channels_of(model) + 2 * model->mamba2.groups * model->mamba2.states;
}

static int64_t projected_columns(const pm_model *model) {
    return channels_of(model) + xbc_columns(model) + model->mamba2.heads;
}

// Rows start on whole cache lines, whatever the number of heads.
static int64_t projected_pitch(const pm_model *model) {
    return pm_round_up(projected_columns(model), 64);
}

static int64_t ssd_state_floats(const pm_model *model) {
    return channels_of(model) * model->mamba2.states;
}

static bool check(const pm_model *model, pm_error *err) {
    const pm_mamba2_sizes *sizes = &model->mamba2;
    if (!pm_check_size("head size", sizes->head_size, PM_HEAD_UNIT, PM_MOST_CHANNELS, err) ||
        !pm_check_size("number of heads", sizes->heads, 1, PM_MOST_CHANNELS, err) ||
        !pm_check_size("inner width", channels_of(model), 2L * PM_WIDTH_UNIT, PM_MOST_CHANNELS,
                       err))
        return false;
    if (sizes->states != PM_SSD_FEWER_STATES && sizes->states != PM_SSD_MORE_STATES)
        return pm_fail(err, "the model's state size is %" PRId64 ", and must be %d or %d",
                       sizes->states, PM_SSD_FEWER_STATES, PM_SSD_MORE_STATES);
    return (sizes->groups > 0 && sizes->heads % sizes->groups == 0) ||
           pm_fail(err,
                   "the model's number of groups is %" PRId64 ", and must divide its %" PRId64
                   " heads",
                   sizes->groups, sizes->heads);
}

static void describe(const pm_model *model, pm_shape_text *shape) {
    const pm_mamba2_sizes *sizes = &model->mamba2;
    pm_add_to_shape(shape, "%d x %d heads, %d x %d states, time steps %g to %g", (int)sizes->heads,
                    (int)sizes->head_size, (int)sizes->groups, (int)sizes->states,
                    (double)sizes->least_dt, (double)sizes->most_dt);
}

// A is uniform on 1 to 16.
static double start_log_of_rate(const pm_tensor_spec *tensor, int64_t element, pm_random *random) {
    (void)tensor, (void)element;
    return log(1 + 15 * pm_random_unit(random));
}

static int tensors(const pm_model *model, pm_tensor_spec *specs) {
    const int64_t heads = model->mamba2.heads;
    const int64_t channels = channels_of(model), xbc = xbc_columns(model);
    const pm_tensor_spec all[] = {
        [IN_PROJ] = PM_INPUT_PROJECTION("in_proj", projected_columns(model), model),
        [CONV_WEIGHT] =
            {"conv1d.weight", {xbc, 1, PM_CONV_TAPS}, true, pm_start_uniform, .scale = 0.5},
        [CONV_BIAS] = {"conv1d.bias", {xbc}, false, pm_start_uniform, .scale = 0.5},
        [DT_BIAS] = {"dt_bias", {heads}, .start = pm_start_time_step},
        [A_LOG] = {"A_log", {heads}, .start = start_log_of_rate},
        [SKIP] = {"D", {heads}, .start = pm_start_ones},
        [NORM] = {"norm.weight", {channels}, .start = pm_start_ones},
        [OUT_PROJ] = PM_OUTPUT_PROJECTION("out_proj", channels, model),
    };
    memcpy(specs, all, sizeof all);
    return PM_COUNT(all);
}

// No block keeps y: the norm's backward pass works from `out`, which out_proj needs anyway.
static pm_array_specs arrays(const pm_model *model, const pm_device *device, int64_t tokens) {
    const pm_ssd_shape shape = shape_of(model);
    const int64_t column = tokens * (int64_t)device->activation_bytes;
    const int64_t projected = column * projected_pitch(model), xbc = column * xbc_columns(model);
    const int64_t out = column * channels_of(model);
    const int64_t saved = (int64_t)device->kernels->ssd_saved_bytes(device, tokens, &shape);
    const int64_t inverse_rms = tokens * shape.groups * (int64_t)sizeof(float);
    return (pm_array_specs){.each = {
                                [PROJECTED] = {projected, PM_ACTIVATION, PM_RECOMPUTE_LAYER},
                                [XBC] = {xbc, PM_ACTIVATION, PM_RECOMPUTE_INNER},
                                [SAVED] = {saved, PM_SAVED, PM_RECOMPUTE_LAYER},
                                [OUT] = {out, PM_ACTIVATION, PM_RECOMPUTE_LAYER},
                                [INVERSE_RMS] = {inverse_rms, PM_ACTIVATION, PM_RECOMPUTE_LAYER},
                                [D_OUT] = {out, .use = PM_TEMPORARY},
                                [D_XBC] = {xbc, .use = PM_TEMPORARY},
                                [D_PROJECTED] = {projected, .use = PM_TEMPORARY},
                            }};
}

// Seconds for one token in one channel of 128 states. On a GPU they are an H100's at 64 heads,
// from `pm-bench operators` and `costs`. Those for a spread document are estimates from memory
// traffic.
static pm_block_costs costs(const pm_model *model, bool is_gpu) {
    const double channels = (double)channels_of(model);
    const double scanned = (double)ssd_state_floats(model) / 128;
    return (pm_block_costs){.token =
                                is_gpu ? channels * 1.85e-11 + scanned * 0.9e-11 : scanned * 60e-9,
                            .long_token = scanned * (is_gpu ? 0.2e-11 : 0),
                            .spread_token = scanned * (is_gpu ? 0.4e-11 : 20e-9),
                            .long_share = (double)model->mamba2.heads / 176};
}

static pm_state_spec state(const pm_model *model) {
    return pm_mixer_state(xbc_columns(model), ssd_state_floats(model));
}

static void raise_limits(const pm_model *model, pm_limits *limits) {
    limits->channels = PM_MAX(limits->channels, xbc_columns(model));
    limits->ssd = shape_of(model);
}

// ---- One block's weights and activations, as operators

// The outputs of in_proj and of the convolution, or their gradients, with the parts of each.
typedef struct {
    pm_rows projected, gate, unmixed, dt;
    pm_rows xbc, x, bc;
} projections;

static projections projections_in(const pm_pass *pass, void *projected, void *xbc) {
    const int64_t channels = channels_of(pass->model), columns = xbc_columns(pass->model);
    const pm_rows wide = {projected, projected_pitch(pass->model)}, mixed = {xbc, columns};
    return (projections){.projected = wide,
                         .gate = wide,
                         .unmixed = pm_rows_at(pass->device, wide, 0, channels),
                         .dt = pm_rows_at(pass->device, wide, 0, channels + columns),
                         .xbc = mixed,
                         .x = mixed,
                         .bc = pm_rows_at(pass->device, mixed, 0, channels)};
}

typedef struct {
    const pm_pass *pass;
    const pm_block *block;
    pm_linear in_proj, out_proj;
    projections parts;
    pm_conv conv;
    pm_ssd ssd;
    pm_gated_norm norm;
    pm_state_part ssd_state;
} mixer;

static mixer mixer_of(const pm_pass *pass, const pm_block *block) {
    const pm_model *model = pass->model;
    const pm_weight *w = block->weights;
    const projections parts = projections_in(pass, block->arrays[PROJECTED], block->arrays[XBC]);
    const pm_rows out = {block->arrays[OUT], channels_of(model)};
    const pm_state_part ssd_state = pm_recurrence_of(block, state(model));
    return (mixer){
        .pass = pass,
        .block = block,
        .in_proj = pm_linear_of(pass, &w[IN_PROJ], block->normed),
        .out_proj = pm_linear_of(pass, &w[OUT_PROJ], out),
        .parts = parts,
        .conv = pm_convolution_of(pass, block, &w[CONV_WEIGHT], &w[CONV_BIAS], parts.unmixed,
                                  parts.xbc),
        .ssd = {.shape = shape_of(model),
                .a_log = w[A_LOG].fp32,
                .skip = w[SKIP].fp32,
                .dt_bias = w[DT_BIAS].fp32,
                .least_step = model->mamba2.least_dt,
                .most_step = model->mamba2.most_dt,
                .x = parts.x,
                .bc = parts.bc,
                .dt = parts.dt,
                .y = out,
                .saved = pass->purpose == PM_FOR_GRADIENTS ? block->arrays[SAVED] : NULL,
                .state = pm_carry_of(pass, ssd_state, PM_FORWARD)},
        .norm = {.channels = channels_of(model),
                 .groups = model->mamba2.groups,
                 .epsilon = model->norm_epsilon,
                 .weight = w[NORM].fp32,
                 .in = out,
                 .gate = parts.gate,
                 .out = out,
                 .inverse_rms = block->arrays[INVERSE_RMS]},
        .ssd_state = ssd_state,
    };
}

// In either direction, the SSD that leaves its piece's decay after the rest of the summary.
static pm_ssd summary_of(const mixer *m) {
    pm_ssd summary = m->ssd;
    summary.mode = PM_SUMMARY;
    summary.decay = pm_summary_decay(m->pass, m->ssd_state);
    return summary;
}

// ---- Forward

static void relay_ssd(const mixer *m) {
    pm_ssd summary = summary_of(m);
    summary.state = pm_summary_carry(m->pass, m->ssd_state, PM_FORWARD);
    m->pass->device->kernels->ssd_forward(m->pass->device, &summary);
    pm_relay_recurrence(m->pass, m->ssd_state, PM_FORWARD);
}

// From `normed` to `out`. With `relay`, the entering states come from other ranks.
static void mix(const mixer *m, bool relay) {
    pm_device *device = m->pass->device;
    pm_linear_forward(&m->in_proj, m->parts.projected);
    if (relay) pm_relay_convolution(m->pass, m->block, &m->conv);
    device->kernels->conv_forward(device, &m->conv);
    if (relay) relay_ssd(m);
    device->kernels->ssd_forward(device, &m->ssd);
    device->kernels->gated_norm_forward(device, &m->norm);
}

static void forward(const pm_pass *pass, const pm_block *block) {
    mixer m = mixer_of(pass, block);
    if (block->redo == PM_RECOMPUTE_LAYER) m.ssd.saved = NULL;
    m.norm.fp8 = pm_linear_fp8_operand(&m.out_proj, PM_ALSO_READ);
    mix(&m, pm_must_relay(pass, PM_FORWARD));
    pm_linear_into_residual(&m.out_proj, block);
}

// ---- Backward

static void recompute(const mixer *m) {
    if (m->block->redo == PM_RECOMPUTE_LAYER) mix(m, false);
    if (m->block->redo == PM_RECOMPUTE_INNER)
        m->pass->device->kernels->conv_forward(m->pass->device, &m->conv);
}

static void relay_ssd_gradients(const mixer *m, pm_rows d_y) {
    const pm_ssd summary = summary_of(m);
    const pm_ssd_gradients gradients = {.y = d_y,
                                        .state =
                                            pm_summary_carry(m->pass, m->ssd_state, PM_BACKWARD),
                                        .mode = PM_SUMMARY};
    m->pass->device->kernels->ssd_backward(m->pass->device, &summary, &gradients);
    pm_relay_recurrence(m->pass, m->ssd_state, PM_BACKWARD);
}

static void backward(const pm_pass *pass, const pm_block *block, pm_rows d_out, pm_rows d_normed,
                     pm_deferred *deferred) {
    const mixer m = mixer_of(pass, block);
    const pm_weight *w = block->weights;
    const projections d = projections_in(pass, block->arrays[D_PROJECTED], block->arrays[D_XBC]);
    const pm_rows d_y = {block->arrays[D_OUT], m.norm.channels}; // first that of `out`
    const pm_gated_norm_gradients d_norm = {.out = d_y,
                                            .in = d_y,
                                            .gate = d.gate,
                                            .weight = w[NORM].gradient,
                                            .accumulate = pass->accumulate};
    const pm_ssd_gradients d_ssd = {.y = d_y,
                                    .x = d.x,
                                    .bc = d.bc,
                                    .dt = d.dt,
                                    .a_log = w[A_LOG].gradient,
                                    .skip = w[SKIP].gradient,
                                    .dt_bias = w[DT_BIAS].gradient,
                                    .accumulate = pass->accumulate,
                                    .state = pm_carry_of(pass, m.ssd_state, PM_BACKWARD)};
    recompute(&m);
    pm_linear_input_gradient(&m.out_proj, d_out, d_norm.out);
    pass->device->kernels->gated_norm_backward(pass->device, &m.norm, &d_norm);
    if (pm_must_relay(pass, PM_BACKWARD)) relay_ssd_gradients(&m, d_y);
    pass->device->kernels->ssd_backward(pass->device, &m.ssd, &d_ssd);
    pm_convolution_backward(pass, block, &m.conv,
                            (pm_conv_gradients){.u = d.xbc,
                                                .x = d.unmixed,
                                                .weight = w[CONV_WEIGHT].gradient,
                                                .bias = w[CONV_BIAS].gradient});
    pm_linear_input_gradient(&m.in_proj, d.projected, d_normed);
    pm_linear_weight_gradient(&m.in_proj, d.projected, deferred);
    pm_linear_weight_gradient(&m.out_proj, d_out, deferred);
}

const pm_block_kind pm_mamba2_block = {.check = check,
                                       .describe = describe,
                                       .tensors = tensors,
                                       .arrays = arrays,
                                       .costs = costs,
                                       .state = state,
                                       .raise_limits = raise_limits,
                                       .forward = forward,
                                       .backward = backward};
