// A model's shape: an embedding, a list of blocks, a last norm and a head.
//
//   residual = embedding[ids]
//   each block:  residual += block(rms_norm(residual))
//   logits = head(rms_norm(residual))
//
// Each of the three lines may have a constant factor; see pm_factors.
#pragma once

#include <stdint.h>

#include "common/error.h"

typedef struct pm_block_kind pm_block_kind; // see block.h

// The kinds of block, each with the sizes that all its blocks in a model share.
extern const pm_block_kind pm_mamba1_block;
typedef struct {
    int64_t channels;    // the inner width, 2 x width as published
    int64_t dt_rank;     // ceil(width / 16) as published
    float dt_bc_epsilon; // of FalconMamba's norms on dt, B and C; 0 for no such norms
} pm_mamba1_sizes;

extern const pm_block_kind pm_mamba2_block;
typedef struct {
    int64_t heads, head_size; // their product is the inner width, 2 x width as published
    int64_t states, groups;   // a group's heads share B and C, and are normalised together
    float least_dt, most_dt;  // the time step's limits: 0 and infinity as published
} pm_mamba2_sizes;

extern const pm_block_kind pm_mlp_block;
typedef struct {
    int64_t channels;
    bool gated; // SwiGLU; otherwise squared ReLU
} pm_mlp_sizes;

extern const pm_block_kind pm_attention_block;
typedef struct {
    int64_t heads, key_heads, head_size;
    float scale; // of the scores
} pm_attention_sizes;

// Granite's. They are 1 in any other model.
typedef struct {
    float embedding, branch; // multiply the embedding's rows, and every block's output
    float logit_divisor;
} pm_factors;

enum { PM_MOST_KINDS = 4, PM_LONGEST_PATTERN = 256, PM_SOURCE_CONFIG_BYTES = 16 << 10 };

// LoRA: a matrix W acts as W + alpha / rank B A. Only A and B are trained, and added tokens' rows.
typedef struct {
    int64_t rank; // 0: no adapters, and everything is trained
    float alpha;
    uint16_t targets[PM_MOST_KINDS]; // a bit for each of a kind's tensors
    int64_t added_rows;              // the last of the embedding, and of an untied head
} pm_lora;

// A plain value, which may be copied.
typedef struct {
    const char *type;      // Hugging Face's model_type, which selects the family in train/hub
    int64_t layers, width; // as its configuration counts them
    int64_t layer_blocks;  // in one layer: 2 where a mixer and an MLP make a layer
    int64_t vocabulary;    // rows of the embedding, spare ones included
    float norm_epsilon;
    bool untied_head;
    pm_factors factors;

    // The blocks repeat a pattern, which pm_model_add_block extends.
    const pm_block_kind *kinds[PM_MOST_KINDS];
    uint8_t pattern[PM_LONGEST_PATTERN]; // indices into `kinds`
    int kind_count, pattern_length;

    pm_lora lora;

    pm_mamba1_sizes mamba1;
    pm_mamba2_sizes mamba2;
    pm_mlp_sizes mlp;
    pm_attention_sizes attention;

    char source_config[PM_SOURCE_CONFIG_BYTES]; // a config.json that saving keeps, or empty
} pm_model;

// With no blocks yet. The vocabulary is rounded up to a multiple of 8.
pm_model pm_empty_model(const char *type, int64_t layers, int64_t width, int64_t vocab_size);
void pm_model_add_block(pm_model *model, const pm_block_kind *kind);
// Mamba-1 and Mamba-2, in the published proportions.
pm_model pm_mamba1_model_of(int64_t layers, int64_t width, int64_t vocab_size);
pm_model pm_mamba2_model_of(int64_t layers, int64_t width, int64_t vocab_size);

// Refuses what the kernels cannot run. All that follows takes a model that has passed.
bool pm_model_check(const pm_model *model, pm_error *err);

static inline int64_t pm_model_blocks(const pm_model *model) {
    return model->layers * model->layer_blocks;
}

// An index into `kinds`.
static inline int pm_model_kind_at(const pm_model *model, int64_t block) {
    return model->pattern[block % model->pattern_length];
}

int64_t pm_model_blocks_of_kind(const pm_model *model, int kind);

// With attention, a document can be neither cut nor spread: it must fit one micro-batch.
bool pm_model_needs_whole_documents(const pm_model *model);

// In words, all that sets a model apart beside its layers, width and vocabulary. A run records
// them, so the words for one shape must never change.
typedef struct {
    char text[1024];
} pm_shape_text;
pm_shape_text pm_model_shape(const pm_model *model);

typedef struct {
    int64_t layers, width;
    double peak_rate; // of the published recipe
    bool only_mamba2; // its name for a depth and width that Mamba-1 has too
} pm_model_size;

extern const char *const pm_model_size_names[]; // tiny, 130m, ...; ends with NULL
extern const pm_model_size pm_model_sizes[];    // in the same order
