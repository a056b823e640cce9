#include "train/planner/costs.h"

#include "common/memory.h"
#include "kernels/kernels.h"
#include "train/planner/pieces.h"

// Rates from which any model's costs follow. A cell is one token in one channel of one layer.
typedef struct {
    double flops_per_second, bytes_per_second;
    double cell_seconds, long_cell_seconds, summary_cell_seconds;
    double layer_launch_seconds;
    double link_latency_seconds, link_bytes_per_second;
} machine;

// The GPU's rates are an H100's, from whole steps of the 130M and 1.4B models.
static const machine gpu = {770e12, 3e12, 3.7e-11, 0.9e-11, 1.1e-11, 60e-6, 15e-6, 50e9};
static const machine cpu = {100e9, 20e9, 20e-9, 0, 8e-9, 50e-6, 20e-6, 5e9};

enum { BUSY_CHANNELS = 13500 }; // scanned at once when a GPU is nearly full

double pm_hop_seconds(const pm_model *model, double latency_seconds, double bytes_per_second) {
    const double bytes = 2.0 * PM_STATES * sizeof(float) * (double)model->channels;
    return (double)model->layers * (latency_seconds + bytes / bytes_per_second);
}

pm_costs pm_costs_of(const pm_model *model, bool is_gpu) {
    const machine *rates = is_gpu ? &gpu : &cpu;
    const double parameters = (double)pm_model_parameters(model), layers = (double)model->layers;
    const double cells = layers * (double)model->channels;
    const double token = 6 * parameters / rates->flops_per_second + cells * rates->cell_seconds;
    return (pm_costs){
        .step = 32 * parameters / rates->bytes_per_second,
        .micro_batch =
            8 * parameters / rates->bytes_per_second + layers * rates->layer_launch_seconds,
        .token = token,
        .long_token = cells * rates->long_cell_seconds,
        .replay_token = 0.42 * token,
        .spread_token = cells * rates->summary_cell_seconds,
        .hop = pm_hop_seconds(model, rates->link_latency_seconds, rates->link_bytes_per_second),
        .long_share = (double)model->channels / BUSY_CHANNELS,
    };
}

double pm_segment_seconds(const pm_costs *costs, int64_t tokens, int64_t micro_tokens) {
    const bool is_long = (double)tokens > costs->long_share * (double)micro_tokens;
    return (double)tokens * (costs->token + (is_long ? costs->long_token : 0));
}

// One way, each layer passes on the convolution's history, combines the scan's summaries by
// doubling, and passes on the result.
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
