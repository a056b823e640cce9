// The inside of an engine, for the files of this folder only.
#pragma once

#include "train/engine/buffers.h"
#include "train/engine/engine.h"
#include "train/engine/shards.h"
#include "train/planner/step_plan.h"
#include "train/ranks/links.h"

enum { PM_QUEUED_STEPS = 2 };

typedef struct {
    pm_step_result result; // all that the host knows beforehand
    pm_mark done;
} pm_queued_step;

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} pm_row_copy;

typedef struct {
    void *memory;
    int64_t tokens, room_tokens;
} pm_cache;

struct pm_engine {
    pm_device *device;
    const pm_kernels *kernels;
    pm_engine_options options;
    pm_model model;
    pm_model_totals totals;
    pm_memory_plan plan;
    pm_costs costs;
    pm_shards shards;
    pm_links *links; // NULL outside a launch

    void *memory;
    pm_buffers buffers;
    pm_stage *stages; // [blocks + 1]
    pm_weight embedding, head;
    pm_halves embedding_table;
    pm_row_copy added_rows[2]; // into the embedding and an untied head
    pm_join *joins;            // from the weights to their fp32 copies
    size_t join_count;
    pm_cache cache;

    int32_t *ids, *targets, *segment_offsets; // the micro-batch being put together
    char *kept_states;                        // pinned: one flow for each cut
    pm_totals *results; // pinned: one for each queued step, and a last one for evaluation
    float *readback;    // pinned: a micro-batch's losses and hits, or one token's logits

    pm_queued_step queue[PM_QUEUED_STEPS];
    int64_t submitted, collected;

    enum { PM_COPIES_STALE, PM_TRAINED_COPIES_STALE, PM_COPIES_CURRENT } copies; // see weights.c
    bool has_gradients;        // this step has written to them
    float gradient_scale;      // one over this step's targets
    int64_t unsummed_buckets;  // those below this have not been handed to the links
    const void *gathered_from; // the slice whose bucket `buffers.gathered` holds, or NULL
};

// weights.c
typedef struct {
    pm_halves values;
    int64_t count; // up to the end of their zone
} pm_stored_weights;

pm_stored_weights pm_weights_from(const pm_engine *engine, int64_t offset);
bool pm_bind_weights(pm_engine *engine, pm_error *err);
void pm_refresh_copies(pm_engine *engine);

// network.c. Forward leaves the last norm's output, which pm_head scores.
void pm_forward(pm_engine *engine, const pm_pass *pass);
void pm_backward(pm_engine *engine, const pm_pass *pass);
pm_rows pm_stream_of(const pm_engine *engine, int64_t stage); // the gradient of its norm's output
void pm_zero_gradient(pm_engine *engine, const pm_weight *matrix);

// head.c
void pm_head(pm_engine *engine, const pm_pass *pass);
void pm_last_logits(pm_engine *engine, const pm_pass *pass); // as fp32, in `buffers.logits`

// cache.c. Gives each block's cache room for more tokens, and keeps those that it holds.
bool pm_reserve_cache(pm_engine *engine, int64_t more_tokens, pm_error *err);

// tasks.c. Queues this rank's share of a plan. Only evaluation with `scores` waits.
typedef struct {
    const pm_document *documents;
    pm_step_plan plan;
    bool gradients;
    pm_token_scores scores;
    const int64_t *starts; // of each document in `scores`
} pm_work;

bool pm_run_tasks(pm_engine *engine, const pm_work *work, pm_error *err);
pm_pass pm_pass_of(const pm_engine *engine, pm_batch batch); // on this rank alone
void pm_turn_flow(pm_flow *flow);                            // what left this piece enters the next

// optimizer.c
void pm_gradients_final(pm_engine *engine, int64_t offset); // from this offset to the end
void pm_sum_gradients(pm_engine *engine); // leaves this rank's part of their squares in the totals
void pm_apply_update(pm_engine *engine, const pm_update *update);

// lifetime.c. Both report the device's or the links' first failure.
bool pm_engine_wait(pm_engine *engine, pm_mark mark, pm_error *err);
bool pm_engine_finish(pm_engine *engine, pm_error *err);
