// Every buffer that the engine has on its device: one table of sizes, for one allocation.
#pragma once

#include "train/engine/engine.h"

typedef struct {
    double loss, hits, gradient_squares;
} pm_totals;

// A block with the norm before it. One more stage, whose kind is NULL, is the last norm.
typedef struct {
    const pm_block_kind *kind;
    pm_block block;
    pm_adapter adapters[PM_BLOCK_TENSORS];
    pm_fp8_operands fp8[PM_BLOCK_TENSORS];
    pm_fp8_rows fp8_normed;   // its values last until the next norm
    pm_fp8_rows fp8_gradient; // of the block's output
    pm_weight norm;
    float *inverse_rms;
    int64_t first_gradient; // the offset of the stage's own in the flat buffer
} pm_stage;

typedef struct {
    pm_halves weights[PM_ZONES];
    float *fp32_copies; // of the small tensors, which operators read as fp32
    float *gradients;
    float *unwanted_gradients; // of the small tensors, if they are frozen

    char *momentum, *variance; // this rank's slices, end to end
    uint8_t *decays;           // for each parameter block
    char *gathered;            // one bucket of all ranks' optimizer state

    float *residual;  // [tokens, width]; in the backward pass, its gradient
    void *streams[2]; // [tokens, width]: the gradient that one block hands to the next
    void *logits;     // of `head_tokens`, in the same memory as the blocks' temporaries
    int64_t head_tokens;
    int64_t logits_floats; // the room there, through which weights pass between steps
    float *losses, *hits;

    pm_flow states, state_gradients, fed_states;
    float *summaries[2], *zeros; // see pm_relay
    pm_totals *totals;
    void *scratch;
} pm_buffers;

// Completes the byte counts of a plan that has its `micro_tokens`, `recompute` and
// `context_bytes`.
void pm_count_buffers(const pm_device *device, const pm_engine_options *options,
                      pm_memory_plan *plan);

// Places them in `memory`, which holds all but the context's bytes, and gives each of the
// [blocks + 1] stages all but its weights.
pm_buffers pm_place_buffers(const pm_device *device, const pm_engine_options *options,
                            const pm_memory_plan *plan, void *memory, pm_stage *stages);

pm_limits pm_limits_of(const pm_model *model, int64_t micro_tokens);
int64_t pm_logits_pitch(const pm_model *model);
int64_t pm_moment_bytes(const pm_engine_options *options); // of one value
size_t pm_flow_bytes(const pm_model *model);
