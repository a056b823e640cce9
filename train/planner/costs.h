// What a step's parts cost in time. The step planner sees a device only through these figures.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "train/model/tensors.h"

// For the whole model on one device; all but the last two are seconds.
typedef struct {
    double step;          // once a step: the optimizer
    double micro_batch;   // once for each forward and backward pass
    double token;         // forward and backward
    double long_token;    // more, for each token of a long segment, which a GPU cuts to stay busy
    double replay_token;  // more, for each token of a cut document that goes forward twice
    double spread_token;  // more, for each token of a spread document: its piece's summaries
    double hop;           // every block passing one state to another rank
    double pair;          // attention's, for each token and each one that it sees
    double long_share;    // a segment is long if it is more than this part of its micro-batch
    bool whole_documents; // none may be spread
} pm_costs;

// Built-in figures. They are never timed during a run, so the same run always has the same plan.
pm_costs pm_costs_of(const pm_model *model, bool is_gpu, bool fp8);

// One way of a spread document's exchange between two ranks, for all blocks.
double pm_hop_seconds(const pm_model *model, double latency_seconds, double bytes_per_second);

// The part of a micro-batch's time that is due to one whole document.
double pm_segment_seconds(const pm_costs *costs, int64_t tokens, int64_t micro_tokens);

// A document that passes through `ranks` ranks together, in micro-batches of its own.
double pm_sweep_seconds(const pm_costs *costs, int64_t tokens, int ranks, int64_t micro_tokens);

typedef struct {
    int64_t gpus_per_node;
    double node_bytes_per_second;    // each way, between two GPUs of a node
    double network_bytes_per_second; // each way, for each GPU
    double latency_seconds;
} pm_cluster;

extern const pm_cluster pm_usual_cluster; // H100 nodes, with 400 Gb/s for each GPU

// A reduce-scatter and an all-gather of fp32 over rings that use all of a node's network links,
// in one bucket a layer. No credit is taken for their overlap with other work.
double pm_collective_seconds(const pm_model *model, const pm_cluster *cluster, int gpus);
