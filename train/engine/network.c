// Mamba-1, forward and backward.
//
//   residual = embedding[ids]
//   each layer:  normed   = rms_norm(residual)
//                x, gate  = in_proj(normed)
//                u        = silu(conv(x))
//                dt, B, C = x_proj(u)
//                dt       = softplus(dt_proj(dt))
//                out      = scan(u, dt, B, C) * silu(gate)
//                residual += out_proj(out)
//   logits = head(rms_norm(residual))
//
// Every operator reads its inputs where the one before wrote them: nothing is copied or cast.
#include "common/memory.h"
#include "train/engine/engine_private.h"

// y = x W^T, for a weight [outputs, inputs].
typedef struct {
    const char *name, *dx_name, *dw_name;
    int64_t offset, outputs, inputs;
} linear;

#define NAMES(name) name, name ".dx", name ".dw"

static pm_rows dense(void *data, int64_t pitch) {
    return (pm_rows){data, pitch};
}

static pm_rows from(const pm_engine *engine, pm_rows rows, int64_t row, int64_t column) {
    const size_t skipped = (size_t)(row * rows.pitch + column) * engine->device->activation_bytes;
    return (pm_rows){(char *)rows.data + skipped, rows.pitch};
}

static pm_rows operand(const pm_engine *engine, const linear *w) {
    return from(engine, dense(engine->buffers.weights.rounded, w->inputs), 0, w->offset);
}

static pm_matmul product(const pm_engine *engine, const linear *w, int64_t tokens, pm_rows x,
                         pm_rows y) {
    return (pm_matmul){.name = w->name,
                       .m = tokens,
                       .n = w->outputs,
                       .k = w->inputs,
                       .a = x,
                       .b = operand(engine, w),
                       .out = y,
                       .transpose_b = true};
}

static void project(pm_engine *engine, const linear *w, int64_t tokens, pm_rows x, pm_rows y) {
    const pm_matmul op = product(engine, w, tokens, x, y);
    engine->kernels->matmul(engine->device, &op);
}

static pm_matmul input_product(const pm_engine *engine, const linear *w, int64_t tokens, pm_rows dy,
                               pm_rows dx) {
    return (pm_matmul){.name = w->dx_name,
                       .m = tokens,
                       .n = w->inputs,
                       .k = w->outputs,
                       .a = dy,
                       .b = operand(engine, w),
                       .out = dx};
}

static void input_gradient(pm_engine *engine, const linear *w, int64_t tokens, pm_rows dy,
                           pm_rows dx) {
    const pm_matmul op = input_product(engine, w, tokens, dy, dx);
    engine->kernels->matmul(engine->device, &op);
}

static pm_matmul weight_product(const pm_engine *engine, const linear *w, int64_t tokens,
                                pm_rows dy, pm_rows x, bool accumulate) {
    return (pm_matmul){.name = w->dw_name,
                       .m = w->outputs,
                       .n = w->inputs,
                       .k = tokens,
                       .a = dy,
                       .b = x,
                       .out = dense(engine->buffers.gradients + w->offset, w->inputs),
                       .transpose_a = true,
                       .fp32_out = true,
                       .accumulate = accumulate};
}

// The outputs of in_proj and x_proj, or their gradients, with the parts that are read in place.
typedef struct {
    pm_rows xz, x, gate;
    pm_rows dt_bc, dt, bc;
} projections;

static projections projections_in(const pm_engine *engine, void *xz, void *projected) {
    const pm_model *model = &engine->model;
    const pm_rows wide = dense(xz, 2 * model->channels);
    const pm_rows thin = dense(projected, pm_projected_pitch(model));
    const int64_t bc_column = thin.pitch - 2L * PM_STATES;
    const pm_rows dt = from(engine, thin, 0, bc_column - model->dt_rank);
    return (projections){wide, wide, from(engine, wide, 0, model->channels),
                         dt,   dt,   from(engine, thin, 0, bc_column)};
}

static int64_t offset_of(const pm_engine *engine, int64_t layer, pm_layer_tensor tensor) {
    return engine->offsets.first_layer[tensor] + layer * engine->offsets.layer_stride;
}

static const float *whole(const pm_engine *engine, int64_t layer, pm_layer_tensor tensor) {
    return engine->buffers.whole[tensor] + layer * pm_whole_count(&engine->model, tensor);
}

static void *slot(pm_slots slots, const pm_pass *pass, int64_t layer) {
    return slots.first +
           (pass->purpose == PM_FOR_GRADIENTS ? (size_t)layer * slots.stride_bytes : 0);
}

static int64_t norm_offset(const pm_engine *engine, int64_t layer) {
    return layer < engine->model.layers ? offset_of(engine, layer, PM_NORM)
                                        : engine->offsets.last_norm;
}

// The norm before a layer; the one numbered `layers` comes before the head.
static pm_norm norm_before(const pm_engine *engine, const pm_pass *pass, int64_t layer) {
    const pm_buffers *b = &engine->buffers;
    return (pm_norm){.width = engine->model.width,
                     .epsilon = engine->model.norm_epsilon,
                     .weight = whole(engine, layer, PM_NORM),
                     .residual = b->residual,
                     .normed = slot(b->normed, pass, layer),
                     .inverse_rms = slot(b->inverse_rms, pass, layer)};
}

// One layer's weights and activations, as operators.
typedef struct {
    int64_t index, tokens;
    linear in_proj, x_proj, dt_proj, out_proj;
    pm_rows normed;
    projections parts;
    pm_conv conv;
    pm_scan scan;
} mixer;

static mixer mixer_of(const pm_engine *engine, const pm_pass *pass, int64_t layer) {
    const pm_model *model = &engine->model;
    const pm_buffers *b = &engine->buffers;
    const int64_t width = model->width, channels = model->channels, rank = model->dt_rank;
    const projections parts =
        projections_in(engine, slot(b->xz, pass, layer), slot(b->projected, pass, layer));
    const pm_rows u = dense(slot(b->u, pass, layer), channels);
    return (mixer){
        .index = layer,
        .tokens = pass->batch.tokens,
        .in_proj = {NAMES("in_proj"), offset_of(engine, layer, PM_IN_PROJ), 2 * channels, width},
        .x_proj = {NAMES("x_proj"), offset_of(engine, layer, PM_X_PROJ), rank + 2L * PM_STATES,
                   channels},
        .dt_proj = {NAMES("dt_proj"), offset_of(engine, layer, PM_DT_PROJ), channels, rank},
        .out_proj = {NAMES("out_proj"), offset_of(engine, layer, PM_OUT_PROJ), width, channels},
        .normed = dense(slot(b->normed, pass, layer), width),
        .parts = parts,
        .conv = {.channels = channels,
                 .weight = whole(engine, layer, PM_CONV_WEIGHT),
                 .bias = whole(engine, layer, PM_CONV_BIAS),
                 .x = parts.x,
                 .u = u,
                 .state.in = pm_conv_carry(model, pass->states, layer).in},
        .scan = {.channels = channels,
                 .a_log = whole(engine, layer, PM_A_LOG),
                 .skip = whole(engine, layer, PM_SKIP),
                 .u = u,
                 .dt = dense(slot(b->dt, pass, layer), channels),
                 .gate = parts.gate,
                 .bc = parts.bc,
                 .out = dense(slot(b->out, pass, layer), channels),
                 .saved = pass->purpose == PM_FOR_GRADIENTS ? slot(b->saved, pass, layer) : NULL,
                 .state.in = pm_scan_carry(model, pass->states, layer).in},
    };
}

// What the backward pass must redo for a layer. The last layer's values are still in place.
static pm_recompute recompute_of(const pm_engine *engine, int64_t layer) {
    return layer == engine->model.layers - 1 ? PM_RECOMPUTE_NONE : engine->plan.recompute;
}

static void find_dt(pm_engine *engine, const mixer *m) {
    const pm_matmul dt_proj = product(engine, &m->dt_proj, m->tokens, m->parts.dt, m->scan.dt);
    const pm_softplus op = {engine->model.channels, whole(engine, m->index, PM_DT_BIAS), m->scan.dt,
                            m->scan.dt, &dt_proj};
    engine->kernels->softplus(engine->device, &op);
}

// From `normed` to `out`. With `relay`, the entering states come from the group's other ranks.
static void mix(pm_engine *engine, const pm_pass *pass, const mixer *m, bool relay) {
    project(engine, &m->in_proj, m->tokens, m->normed, m->parts.xz);
    if (relay) pm_relay_conv(engine, pass, m->index, &m->conv);
    const pm_matmul x_proj = product(engine, &m->x_proj, m->tokens, m->conv.u, m->parts.dt_bc);
    pm_conv conv = m->conv;
    conv.product = &x_proj;
    engine->kernels->conv_forward(engine->device, &conv);
    find_dt(engine, m);
    if (relay) pm_relay_scan(engine, pass, m->index, &m->scan);
    engine->kernels->scan_forward(engine->device, &m->scan);
}

static void layer_forward(pm_engine *engine, const pm_pass *pass, int64_t layer) {
    const pm_model *model = &engine->model;
    const bool spread = pass->group.count > 1, backward_follows = pass->purpose == PM_FOR_GRADIENTS;
    mixer m = mixer_of(engine, pass, layer);
    if (recompute_of(engine, layer) == PM_RECOMPUTE_LAYER) m.scan.saved = NULL;
    if (spread && backward_follows)
        m.scan.decay = engine->buffers.state_decays + layer * model->channels * PM_STATES;
    if (!spread && !backward_follows) {
        m.conv.state.out = pm_conv_carry(model, pass->states, layer).out;
        m.scan.state.out = pm_scan_carry(model, pass->states, layer).out;
    }

    const pm_norm norm = norm_before(engine, pass, layer);
    engine->kernels->norm_forward(engine->device, &norm);
    mix(engine, pass, &m, spread && !pass->replay);
    if (pass->purpose == PM_FOR_STATES && layer == model->layers - 1) return;
    pm_matmul into_residual = product(engine, &m.out_proj, m.tokens, m.scan.out,
                                      dense(engine->buffers.residual, model->width));
    into_residual.fp32_out = into_residual.accumulate = true;
    engine->kernels->matmul(engine->device, &into_residual);
}

void pm_forward(pm_engine *engine, const pm_pass *pass) {
    const pm_buffers *b = &engine->buffers;
    const pm_embedding embedding = {
        engine->model.width, pm_halves_at(engine->device, b->weights, engine->offsets.embedding),
        b->residual};
    const pm_norm last_norm = norm_before(engine, pass, engine->model.layers);

    engine->kernels->phase(engine->device, pass->purpose == PM_FOR_STATES ? "states" : "forward");
    pm_refresh_wholes(engine);
    engine->kernels->load_batch(engine->device, &pass->batch);
    engine->kernels->embedding_forward(engine->device, &embedding);
    for (int64_t layer = 0; layer < engine->model.layers; layer++)
        layer_forward(engine, pass, layer);
    if (pass->purpose != PM_FOR_STATES) engine->kernels->norm_forward(engine->device, &last_norm);
    engine->kernels->phase(engine->device, NULL);
}

static linear head_of(const pm_engine *engine) {
    return (linear){NAMES("head"), engine->offsets.head, engine->model.vocabulary,
                    engine->model.width};
}

static pm_rows head_input(const pm_engine *engine, const pm_pass *pass, int64_t token) {
    void *normed = slot(engine->buffers.normed, pass, engine->model.layers);
    return from(engine, dense(normed, engine->model.width), token, 0);
}

// The gradient of what a layer's norm gave, which the norm replaces by that of its input. Layers
// take turns at two buffers, since out_proj's gradient still reads the one before.
static pm_rows stream_of(const pm_engine *engine, int64_t layer) {
    return dense(engine->buffers.streams[layer % 2], engine->model.width);
}

static void zero_table_gradient(pm_engine *engine, int64_t offset) {
    const size_t count = (size_t)(engine->model.vocabulary * engine->model.width);
    engine->kernels->zero(engine->device, engine->buffers.gradients + offset,
                          count * sizeof(float));
}

static void score_chunk(pm_engine *engine, const pm_pass *pass, int64_t first, int64_t tokens,
                        bool accumulate) {
    const pm_buffers *b = &engine->buffers;
    const linear head = head_of(engine);
    const pm_rows normed = head_input(engine, pass, first);
    const pm_loss loss = {.first = first,
                          .tokens = tokens,
                          .vocabulary = engine->model.vocabulary,
                          .logits = dense(b->logits, pm_logits_pitch(&engine->model)),
                          .gradient = pass->purpose == PM_FOR_GRADIENTS,
                          .gradient_scale = engine->gradient_scale,
                          .losses = b->losses + first,
                          .hits = b->hits + first};
    project(engine, &head, tokens, normed, loss.logits);
    engine->kernels->loss(engine->device, &loss);
    if (!loss.gradient) return;
    const pm_rows d_normed = from(engine, stream_of(engine, engine->model.layers), first, 0);
    input_gradient(engine, &head, tokens, loss.logits, d_normed);
    const pm_matmul d_head = weight_product(engine, &head, tokens, loss.logits, normed, accumulate);
    engine->kernels->matmul(engine->device, &d_head);
}

// What score_chunk would leave for tokens that have no target, such as a long prompt.
static void skip_chunk(pm_engine *engine, const pm_pass *pass, int64_t first, int64_t tokens) {
    const pm_buffers *b = &engine->buffers;
    engine->kernels->zero(engine->device, b->losses + first, (size_t)tokens * sizeof(float));
    engine->kernels->zero(engine->device, b->hits + first, (size_t)tokens * sizeof(float));
    if (pass->purpose != PM_FOR_GRADIENTS) return;
    const pm_rows d_normed = from(engine, stream_of(engine, engine->model.layers), first, 0);
    engine->kernels->zero(engine->device, d_normed.data,
                          (size_t)(tokens * d_normed.pitch) * engine->device->activation_bytes);
}

static bool has_target(const int32_t *targets, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (targets[i] != PM_NO_TARGET) return true;
    return false;
}

// Logits exist for one chunk at a time, and become their own gradient.
void pm_head(pm_engine *engine, const pm_pass *pass) {
    const pm_buffers *b = &engine->buffers;
    const int64_t all = pass->batch.tokens;
    const int64_t even = pm_ceil_div(all, pm_ceil_div(all, b->head_tokens));
    const int64_t chunk = PM_MIN(pm_round_up(even, 128), b->head_tokens);
    bool written = engine->has_gradients;

    engine->kernels->phase(engine->device, "head");
    for (int64_t first = 0; first < all; first += chunk) {
        const int64_t tokens = PM_MIN(chunk, all - first);
        if (has_target(pass->batch.targets + first, tokens)) {
            score_chunk(engine, pass, first, tokens, written);
            written = true;
        } else {
            skip_chunk(engine, pass, first, tokens);
        }
    }
    if (pass->purpose == PM_FOR_GRADIENTS && !written)
        zero_table_gradient(engine, engine->offsets.head);
    engine->kernels->sum(engine->device, b->losses, all, false, &b->totals->loss);
    engine->kernels->sum(engine->device, b->hits, all, false, &b->totals->hits);
    engine->kernels->phase(engine->device, NULL);
}

void pm_last_logits(pm_engine *engine, const pm_pass *pass) {
    const linear head = head_of(engine);
    pm_matmul op = product(engine, &head, 1, head_input(engine, pass, pass->batch.tokens - 1),
                           dense(engine->buffers.logits, pm_logits_pitch(&engine->model)));
    op.fp32_out = true;
    engine->kernels->matmul(engine->device, &op);
}

static void norm_backward(pm_engine *engine, const pm_pass *pass, int64_t layer,
                          pm_products beside) {
    const pm_buffers *b = &engine->buffers;
    const pm_norm norm = norm_before(engine, pass, layer);
    void *stream = stream_of(engine, layer).data;
    const pm_norm_gradients gradients = {.normed = stream,
                                         .residual = b->residual,
                                         .fresh_residual = layer == engine->model.layers,
                                         .narrowed = layer > 0 ? stream : NULL,
                                         .weight = b->gradients + norm_offset(engine, layer),
                                         .accumulate = engine->has_gradients,
                                         .beside = beside};
    engine->kernels->norm_backward(engine->device, &norm, &gradients);
    if (pass->ends_step) pm_gradients_final(engine, norm_offset(engine, layer));
}

// Gradients enter a piece at its end and leave at its start.
static pm_carry reversed(const pm_pass *pass, pm_carry flow) {
    return (pm_carry){.in = pass->group.count > 1 ? NULL : flow.out, .out = flow.in};
}

static const pm_flow *gradient_flow(const pm_engine *engine, const pm_pass *pass) {
    return pass->states ? &engine->buffers.state_gradients : NULL;
}

static void scan_backward(pm_engine *engine, const pm_pass *pass, const mixer *m,
                          const projections *d) {
    const pm_buffers *b = &engine->buffers;
    const int64_t channels = engine->model.channels;
    const pm_scan_gradients gradients = {
        .out = dense(b->d_out, channels),
        .u = dense(b->d_u, channels),
        .delta = dense(b->d_delta, channels),
        .gate = d->gate,
        .bc = d->bc,
        .a_log = b->gradients + offset_of(engine, m->index, PM_A_LOG),
        .skip = b->gradients + offset_of(engine, m->index, PM_SKIP),
        .dt_bias = b->gradients + offset_of(engine, m->index, PM_DT_BIAS),
        .accumulate = engine->has_gradients,
        .state =
            reversed(pass, pm_scan_carry(&engine->model, gradient_flow(engine, pass), m->index)),
        // No layer keeps `out`: the scan has it at hand again, for about 1% of its time.
        .out_is_kept = recompute_of(engine, m->index) == PM_RECOMPUTE_LAYER};
    if (pass->group.count > 1)
        pm_relay_scan_gradients(engine, pass, m->index, &m->scan, &gradients);
    engine->kernels->scan_backward(engine->device, &m->scan, &gradients);
}

// u also went into x_proj. That share of its gradient is added on the way, which saves two passes.
static void conv_backward(pm_engine *engine, const pm_pass *pass, const mixer *m,
                          const projections *d) {
    const pm_buffers *b = &engine->buffers;
    const pm_rows d_u = dense(b->d_u, engine->model.channels);
    pm_matmul through_x_proj = input_product(engine, &m->x_proj, m->tokens, d->dt_bc, d_u);
    through_x_proj.accumulate = true;
    pm_conv_gradients gradients = {
        .u = d_u,
        .x = d->x,
        .weight = b->gradients + offset_of(engine, m->index, PM_CONV_WEIGHT),
        .bias = b->gradients + offset_of(engine, m->index, PM_CONV_BIAS),
        .accumulate = engine->has_gradients,
        .state =
            reversed(pass, pm_conv_carry(&engine->model, gradient_flow(engine, pass), m->index))};
    if (pass->group.count > 1) { // the relay needs all of it beforehand
        engine->kernels->matmul(engine->device, &through_x_proj);
        pm_relay_conv_gradients(engine, pass, m->index, &m->conv, &gradients);
    } else {
        gradients.u_product = &through_x_proj;
    }
    engine->kernels->conv_backward(engine->device, &m->conv, &gradients);
}

static void recompute(pm_engine *engine, const pm_pass *pass, const mixer *m) {
    if (recompute_of(engine, m->index) == PM_RECOMPUTE_LAYER) mix(engine, pass, m, false);
    if (recompute_of(engine, m->index) != PM_RECOMPUTE_INNER) return;
    engine->kernels->conv_forward(engine->device, &m->conv);
    find_dt(engine, m);
}

static void layer_backward(pm_engine *engine, const pm_pass *pass, int64_t layer) {
    const pm_buffers *b = &engine->buffers;
    const mixer m = mixer_of(engine, pass, layer);
    const projections d = projections_in(engine, b->d_xz, b->d_projected);
    const int64_t tokens = m.tokens, channels = engine->model.channels;
    const pm_rows stream = stream_of(engine, layer + 1);
    const pm_rows d_delta = dense(b->d_delta, channels);
    const bool accumulate = engine->has_gradients;

    recompute(engine, pass, &m);
    input_gradient(engine, &m.out_proj, tokens, stream, dense(b->d_out, channels));
    scan_backward(engine, pass, &m, &d);
    input_gradient(engine, &m.dt_proj, tokens, d_delta, d.dt);
    conv_backward(engine, pass, &m, &d);
    input_gradient(engine, &m.in_proj, tokens, d.xz, stream_of(engine, layer));

    // Nothing waits for these, so they go together and hide the norm. The narrowest fills the end.
    const pm_matmul d_weights[] = {
        weight_product(engine, &m.x_proj, tokens, d.dt_bc, m.conv.u, accumulate),
        weight_product(engine, &m.in_proj, tokens, d.xz, m.normed, accumulate),
        weight_product(engine, &m.out_proj, tokens, stream, m.scan.out, accumulate),
        weight_product(engine, &m.dt_proj, tokens, d_delta, m.parts.dt, accumulate),
    };
    norm_backward(engine, pass, layer,
                  (pm_products){"weight_gradients+norm", d_weights, PM_COUNT(d_weights)});
}

void pm_backward(pm_engine *engine, const pm_pass *pass) {
    const pm_buffers *b = &engine->buffers;
    const pm_embedding_gradients embedding = {
        engine->model.width, b->gradients + engine->offsets.embedding, b->residual};

    engine->kernels->phase(engine->device, "backward");
    norm_backward(engine, pass, engine->model.layers, (pm_products){0});
    for (int64_t layer = engine->model.layers; layer-- > 0;) layer_backward(engine, pass, layer);
    if (engine->model.untied_head && !engine->has_gradients)
        zero_table_gradient(engine, engine->offsets.embedding);
    engine->kernels->embedding_backward(engine->device, &embedding);
    engine->kernels->phase(engine->device, NULL);
    engine->has_gradients = true;
}
