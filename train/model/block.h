// What a kind of block provides. Blocks declare and compute; the engine places and schedules.
//
// A kind indexes its tensors and its arrays by enums of its own. It never sees the engine.
#pragma once

#include "kernels/kernels.h"
#include "train/model/tensors.h"
#include "train/ranks/links.h"

enum { PM_BLOCK_TENSORS = 12, PM_BLOCK_ARRAYS = 16 };

// These keep every count of elements and of bytes far inside 64 bits.
enum { PM_MOST_WIDTH = 1 << 16, PM_MOST_CHANNELS = 1 << 18 };

// Each level keeps less for the backward pass than the one before, and computes more again.
typedef enum {
    PM_RECOMPUTE_AUTO,
    PM_RECOMPUTE_NONE,
    PM_RECOMPUTE_INNER,
    PM_RECOMPUTE_LAYER,
} pm_recompute;

#define PM_ALWAYS_KEPT ((pm_recompute)(PM_RECOMPUTE_LAYER + 1)) // as an array's `shared_from`

// ---- What a block declares

typedef enum {
    PM_ACTIVATION, // forward writes it
    PM_SAVED,      // likewise, but only training needs it
    PM_TEMPORARY,  // lives inside one block's backward pass
} pm_array_use;

typedef struct {
    int64_t bytes;
    pm_array_use use;
    pm_recompute shared_from; // from this level on, all blocks take turns at one copy
} pm_array_spec;

typedef struct {
    pm_array_spec each[PM_BLOCK_ARRAYS];
    // If not 0: at PM_RECOMPUTE_LAYER the block works on at most this many tokens at a time, and
    // its arrays are sized for them.
    int64_t mini_tokens;
} pm_array_specs;

// What passes from one piece of a document to the next; see state.h.
typedef struct {
    int64_t floats;
    int64_t recurrence_floats; // of those, in the part that pm_relay_recurrence passes on
    bool keeps_decay;          // the block uses pm_kept_decay
} pm_state_spec;

// The block's time for one token, beside that of its weights' products; see pm_costs.
typedef struct {
    double token, long_token, spread_token;
    double long_share;
    double pair;
} pm_block_costs;

// ---- What a block is given

typedef struct pm_adapter pm_adapter;

// Where linear.c finds and leaves the FP8 operands of one weight's products. The engine fills the
// weight's, and that which lies outside the block: `x` from the norm, or `dy` from the residual.
typedef struct {
    pm_projection_kind projection;
    pm_rows weight, transposed_weight;
    float *weight_scale;
    pm_fp8_rows x, dy; // x's scales are kept for backward
    pm_rows transposed_x;
    float *transposed_x_scale;
} pm_fp8_operands;

typedef struct {
    pm_rows operand; // a matrix, for linear.h
    int64_t outputs, inputs;
    pm_product_names names;
    const float *fp32; // any other tensor
    // A frozen matrix has none. Operators write that of any other frozen tensor to no effect.
    float *gradient;
    int64_t frozen_rows;        // of a matrix, before those that `gradient` covers
    const pm_adapter *adapter;  // or NULL
    const pm_fp8_operands *fp8; // or NULL
} pm_weight;

struct pm_adapter {
    pm_weight a, b;
    float scale;
    pm_rows low, d_low; // [tokens, rank]: scale x A^T, and the gradient of x A^T
};

// Bound once, when the engine opens.
typedef struct {
    pm_weight weights[PM_BLOCK_TENSORS];
    void *arrays[PM_BLOCK_ARRAYS];
    pm_rows normed;       // the input
    pm_rows output;       // for a block that runs alone, in place of the residual
    int64_t state_offset; // in a pm_flow
    float *decays;        // [recurrence_floats], kept while a document is spread
    pm_recompute redo;    // the arrays that this level shares are stale when backward starts
    pm_rows cache;        // [tokens, cached_columns], in a pass that `uses_cache`
    int64_t mini_tokens;  // see pm_array_specs; 0 for the whole micro-batch at once
    bool is_last;
} pm_block;

// All blocks' states going forward, or their gradients going back. NULL is as in pm_carry.
typedef struct {
    float *entering, *leaving;
} pm_flow;

// The neighbouring ranks that work on one document at once, each on one piece.
typedef struct {
    int first, count; // a count of 1: the document is not spread
    int rank;
    pm_links *links;
    float *summaries[2], *zeros; // for state.c
} pm_relay;

// One trip of one micro-batch through the model.
typedef struct {
    pm_device *device;
    const pm_model *model;
    pm_batch batch;
    enum { PM_FOR_STATES, PM_FOR_OUTPUT, PM_FOR_GRADIENTS } purpose;
    float *residual;                // [tokens, width]; in backward, its gradient
    const pm_flow *states;          // NULL unless the batch is one piece of a document
    const pm_flow *state_gradients; // likewise, and unless this trip goes back too
    pm_relay relay;
    // In generation, the batch follows this many tokens in each block's cache, and is added to
    // them.
    bool uses_cache;
    int64_t cached_tokens;
    bool fp8;        // the weights that have FP8 operands use them
    bool replay;     // an earlier pass left all the entering states
    bool accumulate; // add to the weights' gradients
    bool ends_step;  // on this rank, so each block's gradients are final
} pm_pass;

// Products that nothing in a block waits for. The engine runs them beside the block's norm.
typedef struct {
    pm_matmul each[PM_MOST_PRODUCTS];
    int count;
} pm_deferred;

struct pm_block_kind {
    bool (*check)(const pm_model *model, pm_error *err);
    void (*describe)(const pm_model *model, pm_shape_text *shape); // its sizes, by pm_add_to_shape
    int (*tensors)(const pm_model *model, pm_tensor_spec *specs);  // returns how many
    pm_array_specs (*arrays)(const pm_model *model, const pm_device *device, int64_t tokens);
    pm_block_costs (*costs)(const pm_model *model, bool is_gpu);
    // These two may be NULL.
    pm_state_spec (*state)(const pm_model *model);
    void (*raise_limits)(const pm_model *model, pm_limits *limits);

    // Adds the block's output to the residual, by pm_linear_into_residual.
    void (*forward)(const pm_pass *pass, const pm_block *block);
    // From the gradient of that output, writes those of `normed` and of the weights.
    void (*backward)(const pm_pass *pass, const pm_block *block, pm_rows d_out, pm_rows d_normed,
                     pm_deferred *deferred);

    // NULL unless a token reads all those before it: then the activations that it reads of each.
    // Such a block has no state of fixed size, so its documents stay whole.
    int64_t (*cached_columns)(const pm_model *model);
};

// For `describe` and `check`.
void pm_add_to_shape(pm_shape_text *shape, const char *format, ...) PM_PRINTF(2);
bool pm_check_size(const char *what, int64_t size, int64_t unit, int64_t most, pm_error *err);

static inline pm_rows pm_rows_at(const pm_device *device, pm_rows rows, int64_t row,
                                 int64_t column) {
    const size_t skipped = (size_t)(row * rows.pitch + column) * device->activation_bytes;
    return (pm_rows){(char *)rows.data + skipped, rows.pitch};
}
