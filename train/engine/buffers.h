// Every buffer that the engine has on its device: one table of sizes, for one allocation.
#pragma once

#include "train/engine/engine.h"

// One array for each layer; with a stride of 0, one array that all layers use in turn.
typedef struct {
    char *first;
    size_t stride_bytes;
} pm_slots;

// What passes from piece to piece of a document: states going forward, their gradients going back.
// Each holds, for every layer, the convolution's [3, channels] and then the scan's [channels, 16].
typedef struct {
    float *entering, *leaving;
} pm_flow;

typedef struct {
    double loss, hits, gradient_squares;
} pm_totals;

typedef struct {
    pm_halves weights;
    float *whole[PM_LAYER_TENSORS]; // see pm_whole_count: [layers, count], then the last norm's
    float *gradients;

    float *momentum, *variance; // this rank's slices, end to end
    uint8_t *decays;            // for each parameter block
    float *gathered;            // one bucket of all ranks' optimizer state

    float *residual;              // [tokens, width]; in the backward pass, its gradient
    void *streams[2];             // [tokens, width]: the gradient that one layer hands to the next
    pm_slots normed, inverse_rms; // these two have one more slot, for the last norm
    pm_slots xz, u, projected, dt, saved, out;
    void *d_out, *d_xz, *d_u, *d_delta, *d_projected;
    void *logits; // of `head_tokens`, in the same memory as the five above
    int64_t head_tokens;
    int64_t logits_floats; // the room there, through which weights pass between steps
    float *losses, *hits;

    pm_flow states, state_gradients, fed_states;
    float *state_decays;         // [layers, channels, 16], over this rank's piece
    float *summaries[2], *zeros; // for relay.c: [2, channels, 16] each, and [channels, 16]
    pm_totals *totals;
    void *scratch;
} pm_buffers;

// Completes the byte counts of a plan that has its `micro_tokens`, `recompute` and
// `context_bytes`. With `memory`, which holds all but the context's bytes, also places the buffers.
pm_buffers pm_lay_out_buffers(const pm_device *device, const pm_engine_options *options,
                              pm_memory_plan *plan, void *memory);

// The small tensors, which operators read as fp32, are also kept whole. For the others this is 0.
int64_t pm_whole_count(const pm_model *model, pm_layer_tensor tensor);

pm_limits pm_limits_of(const pm_model *model, int64_t micro_tokens);
int64_t pm_projected_pitch(const pm_model *model); // dt, B and C, with B on a 16-byte boundary
int64_t pm_logits_pitch(const pm_model *model);
size_t pm_flow_bytes(const pm_model *model);

pm_carry pm_conv_carry(const pm_model *model, const pm_flow *flow, int64_t layer); // in: entering
pm_carry pm_scan_carry(const pm_model *model, const pm_flow *flow, int64_t layer);
