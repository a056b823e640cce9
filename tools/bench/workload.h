// The documents of a benchmark's steps, as lengths: drawn from a mix, or those of a pack store.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "train/data/dataset.h"

typedef enum { PM_MIX_CHAT, PM_MIX_PAPER, PM_MIX_DENSE, PM_MIX_LONG, PM_MIX_TAIL } pm_mix;
extern const char *const pm_mix_names[]; // ends with NULL

typedef struct {
    int64_t length;
    size_t step; // rises from 0
} pm_planned_document;

// Start from {0}, and free it after a failure too.
typedef struct {
    const char *name;   // a mix's, "document" or "store"
    int64_t vocab_size; // a store's; otherwise 0
    pm_planned_document *documents;
    size_t count, capacity;
} pm_workload;

typedef struct {
    int64_t steps, batch_tokens, seed;
    int64_t longest; // to which drawn lengths are clipped; 0 for no limit
} pm_workload_size;

// Every step has exactly `batch_tokens`: its last document is cut short.
bool pm_workload_of_mix(pm_mix mix, pm_workload_size size, pm_workload *workload, pm_error *err);
// Every step is one document of `batch_tokens`, or as few as `longest` allows.
bool pm_workload_of_document(pm_workload_size size, pm_workload *workload, pm_error *err);
// The first steps that pm-train would take with this batch and seed.
bool pm_workload_of_store(const char *path, pm_workload_size size, pm_workload *workload,
                          pm_error *err);
void pm_workload_free(pm_workload *workload);

typedef struct {
    int64_t index, vocab_size;
    const pm_documents *documents;
} pm_store_step;
typedef bool pm_step_visitor(void *context, const pm_store_step *step, pm_error *err);

// The steps of pm_workload_of_store with their tokens, one at a time.
bool pm_visit_store_steps(const char *path, pm_workload_size size, pm_step_visitor *visit,
                          void *context, pm_error *err);
