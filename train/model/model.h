// Mamba-1's shape: its sizes, its tensors, their places in one flat buffer and how they start.
#pragma once

#include <stdint.h>

#include "common/error.h"

typedef struct {
    int64_t layers, width;
    int64_t channels;   // the inner width, 2 x width as published
    int64_t dt_rank;    // ceil(width / 16) as published
    int64_t vocabulary; // rows of the embedding, spare ones included
    float norm_epsilon;
    bool untied_head;
} pm_model;

// The published shape for these sizes; the vocabulary is rounded up to a multiple of 8.
pm_model pm_model_of(int64_t layers, int64_t width, int64_t vocab_size);
bool pm_model_check(const pm_model *model, pm_error *err); // refuses what the kernels cannot run

typedef struct {
    int64_t layers, width;
    double peak_rate; // of the published recipe
} pm_model_size;

extern const char *const pm_model_size_names[]; // tiny, 130m, ... 2.8b; ends with NULL
extern const pm_model_size pm_model_sizes[];    // in the same order

typedef struct {
    char name[64]; // Hugging Face's
    int rank;
    int64_t shape[3];
    int64_t offset, count; // elements; the gap up to the next tensor holds zeros
    bool decays;
} pm_tensor;

int64_t pm_model_tensor_count(const pm_model *model);
pm_tensor pm_model_tensor(const pm_model *model, int64_t index); // in order of offset
int64_t pm_model_parameters(const pm_model *model);
int64_t pm_model_flat_count(const pm_model *model); // the parameters and the gaps

// A layer's tensors, in order of offset.
typedef enum {
    PM_NORM,
    PM_IN_PROJ,
    PM_CONV_WEIGHT,
    PM_CONV_BIAS,
    PM_X_PROJ,
    PM_DT_PROJ,
    PM_DT_BIAS,
    PM_A_LOG,
    PM_SKIP,
    PM_OUT_PROJ,
    PM_LAYER_TENSORS,
} pm_layer_tensor;

// Offsets in the flat buffer: the embedding, the layers, the last norm, then an untied head.
typedef struct {
    int64_t embedding;
    int64_t first_layer[PM_LAYER_TENSORS], layer_stride;
    int64_t last_norm;
    int64_t head; // the embedding, if tied
} pm_model_offsets;

pm_model_offsets pm_model_offsets_of(const pm_model *model);

// Fills `values` with one tensor's published starting values, whatever the number of cores.
void pm_model_initial_values(const pm_model *model, int64_t index, uint64_t seed, float *values);
