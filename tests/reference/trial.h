// A model, weights and documents that can be run through an engine or through the reference, and
// the comparison of the two.
//
// PM_TEST_DEVICE=cpu or cuda leaves out the other back end. PM_TEST_SMALL=1 keeps a few tiny
// cases, for emulators and sanitizers.
#pragma once

#include "tests/support/support.h"
#include "train/engine/engine.h"

// Runs a cmocka test once on each back end; the test calls device_of(state).
extern const pm_device_choice trial_cpu, trial_cuda;
#define ON_BOTH_DEVICES(test)                                                                      \
    {#test " (cpu)", test, NULL, NULL, (void *)&trial_cpu}, {                                      \
#test " (cuda)", test, NULL, NULL, (void *)&trial_cuda                                     \
    }

pm_device *device_of(void **state);     // open until close_devices; skips where there is none
pm_device *fp8_device_of(void **state); // also skips a GPU that has no FP8
int close_devices(void **state);        // a group's teardown
void use_ranks(pm_ranks *ranks);        // picks each rank's GPU
bool small_only(void);

typedef struct {
    pm_model model;
    double *weights; // flat; each is exact in bf16
    pm_document *documents;
    size_t count;
    int32_t *ids, *targets; // of all documents, end to end
    int64_t tokens;
    bool fp8; // its engines train in FP8, and their steps are given FP8's tolerances
} trial;

pm_model small_model(void);   // 2 layers of width 32, vocabulary 40
pm_model grouped_model(void); // the same of Mamba-2, with two groups of two heads

// Small models that between them have every kind of block, small_model first. What must hold for
// any model is tested on each.
size_t sample_models(void);
pm_model sample_model(size_t index);
pm_model with_adapters(pm_model model, int64_t rank, int64_t added_rows); // on every matrix

// Weights under which states are large and last long, so that a fault in them shows. Tokens are
// random, and all but each document's last have a target. `lengths` ends with 0.
trial trial_of(pm_model model, const int64_t *lengths);
void mask_targets(trial *t, size_t document, int64_t first, int64_t end);
void trial_free(trial *t);

// More than is wanted, if the model's documents must stay whole. open_engine goes by this.
int64_t micro_tokens_for(const trial *t, int64_t wanted);

// `options` gets the trial's model, and its sizes where they are 0. The engine has its weights.
pm_engine *open_engine(pm_device *device, const trial *t, pm_engine_options options);
float *read_flat(pm_engine *engine, const trial *t, pm_flat_buffer buffer); // release with free()

typedef struct {
    pm_step_result step;
    float *gradients; // flat, of the mean loss
    float *losses;    // of each token
} outcome;

outcome reference_outcome(const trial *t);
outcome run_step(pm_engine *engine, const trial *t); // its gradients, then an evaluation
outcome engine_outcome(pm_device *device, const trial *t, pm_engine_options options);
void outcome_free(outcome *o);

// Compares every trained tensor on its own: |got - want| <= tolerance |want|, and gaps hold zeros.
void assert_tensors_close(const pm_model *model, const float *got, const float *want,
                          double tolerance, const char *what);
double rounding_of(const pm_device *device); // the tolerance for gradients
void assert_outcome(const pm_device *device, const trial *t, const outcome *got,
                    const outcome *want, const char *what);
