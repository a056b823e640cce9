// The table of a model's tensors: what each is, and its place in the flat buffers.
#pragma once

#include "common/random.h"
#include "train/model/model.h"

typedef struct pm_tensor_spec pm_tensor_spec;

// The starting value of one element.
typedef double pm_initializer(const pm_tensor_spec *tensor, int64_t element, pm_random *random);
pm_initializer pm_start_ones, pm_start_uniform, pm_start_normal;
// The bias under which softplus gives a time step that is log-uniform on 0.001 to 0.1.
pm_initializer pm_start_time_step;

// String literals, for profiles.
typedef struct {
    const char *forward, *input_gradient, *weight_gradient;
} pm_product_names;

// A tensor as its block declares it.
struct pm_tensor_spec {
    const char *name; // inside the block, such as "in_proj.weight"; a family adds the rest
    int64_t shape[3]; // 0 past the rank
    bool decays;
    pm_initializer *start;
    double scale;              // a uniform's bound, or a normal's deviation
    pm_product_names products; // of a matrix for linear.h; operators read any other tensor as fp32
};

#define PM_PRODUCT_NAMES(name)                                                                     \
    { name, name ".dx", name ".dw" }

// The weight of y = x W^T, which starts uniform within `bound`.
#define PM_PROJECTION(name, outputs, inputs, bound)                                                \
    { name ".weight", {outputs, inputs}, true, pm_start_uniform, bound, PM_PRODUCT_NAMES(name) }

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

typedef struct {
    pm_tensor_spec spec;
    pm_tensor_role role;
    int64_t block; // pm_model_blocks for the last norm and the head, and -1 for the embedding
    int slot;      // of a PM_IN_BLOCK tensor, in its kind's list
    int rank;
    int64_t offset, count; // elements; the gap up to the next tensor holds zeros
} pm_tensor;

// In the order in which the forward pass uses them.
int64_t pm_model_tensor_count(const pm_model *model);
pm_tensor pm_model_tensor(const pm_model *model, int64_t index);

int64_t pm_model_parameters(const pm_model *model);
int64_t pm_model_product_parameters(const pm_model *model); // those that multiply every token
int64_t pm_model_flat_count(const pm_model *model);         // the parameters and the gaps
int64_t pm_model_layer_count(const pm_model *model);        // of that, a mean layer's share
int64_t pm_model_fp32_count(const pm_model *model); // and that of the tensors that are no matrix

// Fills `values` with one tensor's published starting values, whatever the number of cores.
void pm_model_initial_values(const pm_model *model, int64_t index, uint64_t seed, float *values);
