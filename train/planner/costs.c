#include "train/planner/costs.h"

#include <math.h>

#include "common/memory.h"
#include "train/planner/pieces.h"

// The rates that are the same for every block. Each block adds its own pm_block_costs.
typedef struct {
    double flops_per_second, bytes_per_second;
    double block_launch_seconds;
    double link_latency_seconds, link_bytes_per_second;
} machine;

// The GPU's rates are an H100's, from whole steps of the 130M and 1.4B models.
static const machine gpu = {770e12, 3e12, 60e-6, 15e-6, 50e9};
static const machine cpu = {100e9, 20e9, 50e-6, 20e-6, 5e9};

// How many times as fast a GPU's large products are in FP8, their quantizing included. It
// is fitted to the gain of an H100's whole steps, for Mamba 2.8B, Mamba-2 1.3B and Granite 1B.
static const double FP8_SPEEDUP = 1.7;

static const double REPLAY_SHARE = 0.42; // of a token's time, its forward pass

double pm_hop_seconds(const pm_model *model, double latency_seconds, double bytes_per_second) {
    double seconds = 0;
    for (int kind = 0; kind < model->kind_count; kind++) {
        const double floats = 2 * (double)pm_block_state(model, kind).recurrence_floats;
        if (floats > 0)
            seconds += (double)pm_model_blocks_of_kind(model, kind) *
                       (latency_seconds + floats * sizeof(float) / bytes_per_second);
    }
    return seconds;
}

static double large_product_flops(const pm_model *model) {
    double flops = 0;
    for (int64_t index = 0, end = pm_model_tensor_count(model); index < end; index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        if (tensor.part == PM_BASE && tensor.spec.projection != PM_NOT_LARGE)
            flops += (tensor.zone == PM_TRAINED ? 6 : 4) * (double)tensor.count;
    }
    return flops;
}

pm_costs pm_costs_of(const pm_model *model, bool is_gpu, bool fp8) {
    const machine *rates = is_gpu ? &gpu : &cpu;
    const pm_model_totals totals = pm_model_totals_of(model);
    const double trained = (double)totals.trained_parameters;
    const double frozen = model->lora.rank ? (double)totals.parameters : 0;
    pm_costs costs = {
        .step = 32 * trained / rates->bytes_per_second,
        .micro_batch = (8 * trained + 4 * frozen) / rates->bytes_per_second +
                       (double)pm_model_blocks(model) * rates->block_launch_seconds,
        .token = (6 * trained + 4 * frozen) / rates->flops_per_second,
        .hop = pm_hop_seconds(model, rates->link_latency_seconds, rates->link_bytes_per_second),
        .whole_documents = pm_model_needs_whole_documents(model),
    };
    for (int kind = 0; kind < model->kind_count; kind++) {
        const pm_block_costs one = model->kinds[kind]->costs(model, is_gpu);
        const double blocks = (double)pm_model_blocks_of_kind(model, kind);
        costs.token += blocks * one.token;
        costs.long_token += blocks * one.long_token;
        costs.spread_token += blocks * one.spread_token;
        costs.pair += blocks * one.pair;
        costs.long_share = PM_MAX(costs.long_share, one.long_share);
    }
    if (fp8 && is_gpu)
        costs.token -= (1 - 1 / FP8_SPEEDUP) * large_product_flops(model) / gpu.flops_per_second;
    costs.replay_token = REPLAY_SHARE * costs.token;
    return costs;
}

double pm_segment_seconds(const pm_costs *costs, int64_t tokens, int64_t micro_tokens) {
    const bool is_long = (double)tokens > costs->long_share * (double)micro_tokens;
    const double attention = costs->pair * (double)(tokens + 1) / 2;
    return (double)tokens * (costs->token + (is_long ? costs->long_token : 0) + attention);
}

// One way, a block passes on what the next piece looks back at, combines its recurrence's summaries
// by doubling, and passes on the result.
static int hops_of(int ranks) {
    int hops = 2;
    for (int64_t reach = 1; reach < ranks; reach *= 2) hops++;
    return hops;
}

static double round_seconds(const pm_costs *costs, int64_t tokens, int ranks) {
    const double alone = costs->micro_batch + (double)tokens * (costs->token + costs->long_token);
    if (ranks == 1) return alone;
    return alone + costs->spread_token * (double)tokens + 2 * hops_of(ranks) * costs->hop;
}

double pm_sweep_seconds(const pm_costs *costs, int64_t tokens, int ranks, int64_t micro_tokens) {
    const pm_cutting cutting = pm_cutting_of(tokens, ranks, micro_tokens);
    const double last =
        round_seconds(costs, pm_ceil_div(tokens - cutting.last_round_start, ranks), ranks);
    const int64_t early_rounds = cutting.rounds - 1;
    if (early_rounds == 0) return last;
    const int64_t early = pm_ceil_div(cutting.last_round_start, early_rounds * ranks);
    return last + (double)early_rounds *
                      (round_seconds(costs, early, ranks) + costs->replay_token * (double)early);
}

const pm_cluster pm_usual_cluster = {8, 360e9, 45e9, 15e-6};

double pm_collective_seconds(const pm_model *model, const pm_cluster *cluster, int gpus) {
    double bytes_per_second = cluster->node_bytes_per_second;
    if (gpus > cluster->gpus_per_node)
        bytes_per_second = fmin(bytes_per_second,
                                (double)cluster->gpus_per_node * cluster->network_bytes_per_second);
    const double bytes =
        sizeof(float) * (double)pm_model_totals_of(model).trained_parameters * (gpus - 1) / gpus;
    return 2 * (bytes / bytes_per_second +
                (double)model->layers * log2(gpus) * cluster->latency_seconds);
}
