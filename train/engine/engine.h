// Runs a model on a device: documents in; losses, gradients and updates out.
//
// For any micro-batch size, recomputation setting and number of ranks, a step's loss and gradients
// are those of running each of its documents alone, up to rounding.
//
// With several ranks, all of them make the same calls with the same documents and values, and all
// get the same results. Only pm_engine_feed is a rank's own affair. After a failure, a rank must
// end the others with pm_ranks_abort.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/kernels.h"
#include "train/model/block.h"
#include "train/planner/costs.h"
#include "train/ranks/ranks.h"

// In host memory, of any length from 1 up. Every id and target is below the vocabulary.
typedef struct {
    int64_t length;
    const int32_t *ids;
    const int32_t *targets; // PM_NO_TARGET for none
} pm_document;

extern const char *const pm_recompute_choices[]; // for --recompute

typedef struct {
    pm_model model;
    bool training;            // false: no gradients and no optimizer
    bool bf16_moments;        // AdamW's, rounded stochastically
    bool fp8;                 // for the large products of training; scores and logits never use it
    int64_t step_tokens;      // the most that one call will bring
    int64_t longest_document; // tokens
    int64_t micro_tokens;     // 0: chosen to fit
    int64_t head_tokens;      // the most that have logits at once; 0: chosen by the vocabulary
    pm_recompute recompute;
    int64_t memory_limit_bytes; // 0: what the device has free
    pm_ranks *ranks;            // NULL: this process alone
    const pm_costs *costs;      // what steps are planned by; NULL: pm_costs_of the model
} pm_engine_options;

// Opening an engine with a plan's `micro_tokens` and `recompute` gives the same bits again.
typedef struct {
    int64_t micro_tokens;
    pm_recompute recompute;
    int64_t parameter_bytes, optimizer_bytes, activation_bytes, scratch_bytes, context_bytes;
    int64_t device_bytes; // their sum
    int64_t host_bytes;   // pinned, for the states of long documents
} pm_memory_plan;

// Allocates nothing. If no plan fits, the message gives needed and free bytes and what to change.
bool pm_plan_memory(pm_device *device, const pm_engine_options *options, pm_memory_plan *plan,
                    pm_error *err);

typedef struct pm_engine pm_engine;

// Takes all the memory of its plan. Weights and optimizer state start as zeros. A device
// serves one engine at a time.
pm_engine *pm_engine_open(pm_device *device, const pm_engine_options *options, pm_error *err);
void pm_engine_close(pm_engine *engine); // takes NULL
const pm_memory_plan *pm_engine_plan(const pm_engine *engine);

// Starts the trained tensors: as published, or with LoRA so that the model is its base, which must
// have been written by then.
bool pm_engine_initialize(pm_engine *engine, uint64_t seed, pm_error *err);

// Part of a flat buffer, to or from the host, after all submitted steps. Both wait for the copy.
// All but the weights end with the trained zone. A rank that has no use for what is read passes
// NULL `values`.
typedef enum { PM_WEIGHTS, PM_MOMENTUM, PM_VARIANCE, PM_GRADIENTS } pm_flat_buffer;

bool pm_engine_read(pm_engine *engine, pm_flat_buffer buffer, int64_t offset, int64_t count,
                    float *values, pm_error *err);
bool pm_engine_write(pm_engine *engine, pm_flat_buffer buffer, int64_t offset, int64_t count,
                     const float *values, pm_error *err);

typedef struct {
    double rate, beta1, beta2, epsilon, weight_decay, clip_norm;
    int64_t step;  // from 1
    uint64_t seed; // of the rounding of bf16 moments
} pm_update;

typedef struct {
    double loss_sum; // over the targets
    int64_t tokens, targets, hits;
} pm_score;

typedef struct {
    pm_score score;
    double gradient_norm;  // before clipping; if not finite, the update was skipped
    int64_t micro_batches; // of all ranks
    int64_t busiest_rank_tokens, spread_documents;
} pm_step_result;

// Queues one step; with no `update`, only its gradients. The documents may be freed on return.
// Two steps may be submitted and not yet collected, so that the device never waits for the host.
bool pm_engine_submit(pm_engine *engine, const pm_document *documents, size_t count,
                      const pm_update *update, pm_error *err);
// Waits for the oldest submitted step.
bool pm_engine_collect(pm_engine *engine, pm_step_result *result, pm_error *err);

// Each is NULL or takes the documents' values end to end. A hit is 1 if the target has the largest
// logit, and else 0. A token with no target has 0 for both.
typedef struct {
    float *losses, *hits;
} pm_token_scores;

// Forward only; adds to `score`. `each` is NULL if no single token's scores are wanted.
bool pm_engine_evaluate(pm_engine *engine, const pm_document *documents, size_t count,
                        pm_score *score, const pm_token_scores *each, pm_error *err);

// Reads `count` more tokens of one running document, and gives the last one's `logits`
// [vocabulary]. `restart` begins a new document. Only attention's keys and values take more memory
// as it grows, which is allocated here.
bool pm_engine_feed(pm_engine *engine, const int32_t *ids, int64_t count, bool restart,
                    float *logits, pm_error *err);
