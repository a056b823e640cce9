// The table of a model's tensors: what each is, and its place in the flat buffers.
#pragma once

#include <math.h>

#include "common/random.h"
#include "train/model/model.h"

typedef struct pm_tensor_spec pm_tensor_spec;

// The starting value of one element.
typedef double pm_initializer(const pm_tensor_spec *tensor, int64_t element, pm_random *random);
pm_initializer pm_start_zeros, pm_start_ones, pm_start_uniform, pm_start_normal;
// The bias under which softplus gives a time step that is log-uniform on 0.001 to 0.1.
pm_initializer pm_start_time_step;

// String literals, for profiles.
typedef struct {
    const char *forward, *input_gradient, *weight_gradient;
} pm_product_names;

// The large matrices, which take adapters unless asked otherwise, and may run in FP8.
typedef enum {
    PM_NOT_LARGE,
    PM_FROM_NORM,     // its input is the block's
    PM_INTO_RESIDUAL, // its output is the block's
} pm_projection_kind;

// A tensor as its block declares it.
struct pm_tensor_spec {
    const char *name; // inside the block, such as "in_proj.weight"; a family adds the rest
    int64_t shape[3]; // 0 past the rank
    bool decays;
    pm_initializer *start;
    double scale;              // a uniform's bound, or a normal's deviation
    pm_product_names products; // of a matrix for linear.h; operators read any other tensor as fp32
    pm_projection_kind projection;
};

#define PM_PRODUCT_NAMES(name)                                                                     \
    { name, name ".dx", name ".dw" }

// The weight of y = x W^T. It starts uniform within 1 / sqrt(fan_in), where the fan-in of the
// residual counts all the blocks that add to it.
#define PM_MATRIX(name, outputs, inputs, fan_in, kind)                                             \
    {                                                                                              \
        name ".weight", {outputs, inputs}, true, pm_start_uniform, 1 / sqrt((double)(fan_in)),     \
            PM_PRODUCT_NAMES(name), kind                                                           \
    }
#define PM_INPUT_PROJECTION(name, outputs, model)                                                  \
    PM_MATRIX(name, outputs, (model)->width, (model)->width, PM_FROM_NORM)
#define PM_OUTPUT_PROJECTION(name, inputs, model)                                                  \
    PM_MATRIX(name, (model)->width, inputs, pm_model_blocks(model) * (inputs), PM_INTO_RESIDUAL)
#define PM_THIN_PROJECTION(name, outputs, inputs)                                                  \
    PM_MATRIX(name, outputs, inputs, inputs, PM_NOT_LARGE)

static inline bool pm_is_matrix(const pm_tensor_spec *spec) {
    return spec->products.forward != NULL;
}

typedef enum {
    PM_EMBEDDING,
    PM_BLOCK_NORM, // before a block
    PM_IN_BLOCK,
    PM_LAST_NORM,
    PM_HEAD, // only if untied
} pm_tensor_role;

// With LoRA, these follow the tensor that they adapt, and have its role, block, slot and name.
typedef enum {
    PM_BASE,
    PM_LORA_A,     // [rank, inputs]
    PM_LORA_B,     // [outputs, rank]
    PM_ADDED_ROWS, // take the place of the last rows of the embedding or the head
} pm_tensor_part;

// A flat buffer holds these zones in turn. Gradients and the optimizer's state have only the first.
typedef enum {
    PM_TRAINED,
    PM_FROZEN_SMALL,  // kept exactly
    PM_FROZEN_MATRIX, // kept only as products read it
    PM_ZONES,
} pm_zone;

typedef struct {
    pm_tensor_spec spec;
    pm_tensor_role role;
    int64_t block; // pm_model_blocks for the last norm and the head, and -1 for the embedding
    int slot;      // of a PM_IN_BLOCK tensor, in its kind's list
    pm_tensor_part part;
    pm_zone zone;
    int rank;
    int64_t offset, count; // elements; the gap up to the next tensor holds zeros
} pm_tensor;

// In the order in which the forward pass uses them.
int64_t pm_model_tensor_count(const pm_model *model);
pm_tensor pm_model_tensor(const pm_model *model, int64_t index);

typedef struct {
    int64_t parameters;            // of the model itself, adapters aside
    int64_t trained_parameters;    // with LoRA, the adapters'
    int64_t product_parameters[2]; // of the matrices that multiply every token: frozen, trained
    int64_t zone_counts[PM_ZONES]; // in a flat buffer: parameters and gaps
    int64_t layer_count;           // of the trained zone, a mean layer's share
    int64_t small_count;           // of all zones, the share of the tensors that are no matrix
} pm_model_totals;

pm_model_totals pm_model_totals_of(const pm_model *model);
int64_t pm_model_parameters(const pm_model *model);
int64_t pm_model_flat_count(const pm_model *model);    // all zones
int64_t pm_model_trained_count(const pm_model *model); // the first
// Of the weights' products, forward and backward.
double pm_model_token_flops(const pm_model *model);

// Adapters of this rank on every large matrix.
pm_lora pm_default_lora(const pm_model *model, int64_t rank);

// Fills `values` with one tensor's published starting values, whatever the number of cores.
void pm_model_initial_values(const pm_model *model, int64_t index, uint64_t seed, float *values);
