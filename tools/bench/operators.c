// pm-bench operators: one layer's operators, without its products.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "tools/bench/commands.h"
#include "tools/bench/lists.h"
#include "tools/bench/results.h"
#include "train/engine/buffers.h"
#include "train/hub/choice.h"

enum { TIMINGS = 5 };
enum { MOST_ARRAYS = 32, BC_COLUMNS = 2 * PM_STATES, CHANNEL_UNIT = 2 * PM_WIDTH_UNIT };

typedef struct {
    pm_list channels, attention;
    int64_t tokens, repeats;
    int arch, device;
    bool json;
} settings;

// After one allocation has failed, the later ones give NULL too.
typedef struct {
    pm_device *device;
    int64_t tokens;
    void *arrays[MOST_ARRAYS];
    size_t count;
    pm_error *err;
} pool;

typedef struct {
    pm_arch arch;
    pm_norm norm;
    pm_conv conv;
    pm_softplus softplus;
    pm_scan scan;
    pm_ssd ssd;
    pm_gated_norm gated_norm;
    pm_norm_gradients d_norm;
    pm_conv_gradients d_conv;
    pm_scan_gradients d_scan;
    pm_ssd_gradients d_ssd;
    pm_gated_norm_gradients d_gated_norm;
    pm_attention attention; // if it has heads, it is all that runs
    pm_attention_gradients d_attention;
} layer;

static bool is_sound(const pool *p) {
    return p->count == 0 || p->arrays[p->count - 1];
}

static void *take(pool *p, int64_t count, bool floats) {
    if (!is_sound(p)) return NULL;
    p->arrays[p->count] = pm_random_array(p->device, count, floats, p->err);
    return p->arrays[p->count++];
}

static pm_rows take_rows(pool *p, int64_t columns) {
    return (pm_rows){take(p, p->tokens * columns, false), columns};
}

static pm_rows columns_from(const pool *p, pm_rows rows, int64_t first) {
    return rows.data ? pm_rows_at(p->device, rows, 0, first) : rows;
}

static void lay_out_norm(pool *p, int64_t width, layer *l) {
    l->norm = (pm_norm){width, 1e-5F, .weight = take(p, width, true)};
    l->norm.residual = l->d_norm.residual = take(p, p->tokens * width, true);
    l->d_norm.normed = take_rows(p, width).data;
    l->norm.normed = take_rows(p, width).data;
    l->norm.inverse_rms = take(p, p->tokens, true);
    l->d_norm.narrowed = take_rows(p, width).data;
    l->d_norm.weight = take(p, width, true);
}

// As in the model, x and the gate are the halves of one array, and so are their gradients.
static layer lay_out_mamba1(pool *p, int64_t channels) {
    int64_t tokens = p->tokens;
    const float *weights = take(p, channels * PM_STATES, true);
    layer l = {.arch = PM_ARCH_MAMBA,
               .conv = {channels, weights, .bias = weights},
               .softplus = {channels, .bias = weights},
               .scan = {channels, weights, .skip = weights}};
    l.conv.x = take_rows(p, 2 * channels);
    l.conv.u = l.scan.u = take_rows(p, channels);
    l.scan.gate = columns_from(p, l.conv.x, channels);
    l.softplus.delta = take_rows(p, channels);
    l.softplus.dt = l.scan.dt = take_rows(p, channels);
    l.scan.bc = take_rows(p, BC_COLUMNS);
    l.scan.out = take_rows(p, channels);
    size_t saved_bytes = p->device->kernels->scan_saved_bytes(p->device, tokens, channels);
    l.scan.saved = take(p, pm_ceil_div((int64_t)saved_bytes, sizeof(float)), true);
    l.d_conv.x = take_rows(p, 2 * channels);
    l.d_conv.u = l.d_scan.u = take_rows(p, channels);
    l.d_scan.gate = columns_from(p, l.d_conv.x, channels);
    l.d_scan.out = take_rows(p, channels);
    l.d_scan.delta = take_rows(p, channels);
    l.d_scan.bc = take_rows(p, BC_COLUMNS);
    l.d_scan.a_log = l.d_conv.weight = take(p, channels * PM_STATES, true);
    l.d_scan.skip = l.d_conv.bias = take(p, channels, true);
    l.d_scan.dt_bias = take(p, channels, true);
    return l;
}

// As in the model, in_proj's output holds the gate, the convolution's input and dt.
static layer lay_out_mamba2(pool *p, pm_ssd_shape shape) {
    const int64_t channels = shape.heads * shape.head_size;
    const int64_t mixed = channels + 2 * shape.groups * shape.states;
    const int64_t pitch = pm_round_up(channels + mixed + shape.heads, 64);
    const float *weights = take(p, mixed * PM_CONV_TAPS, true);
    layer l = {.arch = PM_ARCH_MAMBA2,
               .conv = {mixed, weights, .bias = weights},
               .ssd = {shape, weights, weights, weights, .most_step = INFINITY},
               .gated_norm = {channels, shape.groups, 1e-5F, .weight = weights}};
    l.gated_norm.gate = take_rows(p, pitch);
    l.conv.x = columns_from(p, l.gated_norm.gate, channels);
    l.ssd.dt = columns_from(p, l.conv.x, mixed);
    l.conv.u = l.ssd.x = take_rows(p, mixed);
    l.ssd.bc = columns_from(p, l.ssd.x, channels);
    l.ssd.y = l.gated_norm.in = l.gated_norm.out = take_rows(p, channels);
    size_t saved_bytes = p->device->kernels->ssd_saved_bytes(p->device, p->tokens, &shape);
    l.ssd.saved = take(p, (int64_t)(saved_bytes / sizeof(float)) + 1, true);
    l.gated_norm.inverse_rms = take(p, p->tokens * shape.groups, true);
    l.d_gated_norm.out = take_rows(p, channels);
    l.d_gated_norm.in = l.d_ssd.y = take_rows(p, channels);
    l.d_gated_norm.gate = take_rows(p, pitch);
    l.d_conv.x = columns_from(p, l.d_gated_norm.gate, channels);
    l.d_ssd.dt = columns_from(p, l.d_conv.x, mixed);
    l.d_conv.u = l.d_ssd.x = take_rows(p, mixed);
    l.d_ssd.bc = columns_from(p, l.d_ssd.x, channels);
    l.d_ssd.a_log = l.d_conv.weight = take(p, mixed * PM_CONV_TAPS, true);
    l.d_ssd.skip = l.d_conv.bias = take(p, mixed, true);
    l.d_ssd.dt_bias = l.d_gated_norm.weight = take(p, channels, true);
    return l;
}

static layer lay_out_attention(pool *p, pm_attention_shape shape) {
    const int64_t queries = shape.heads * shape.head_size, keys = shape.key_heads * shape.head_size;
    layer l = {.attention = {shape, .scale = 1 / sqrtf((float)shape.head_size)}};
    pm_rows *const wide[] = {&l.attention.q, &l.attention.out, &l.d_attention.q,
                             &l.d_attention.out};
    pm_rows *const narrow[] = {&l.attention.k, &l.attention.v, &l.d_attention.k, &l.d_attention.v};
    for (size_t i = 0; i < PM_COUNT(wide); i++) {
        *wide[i] = take_rows(p, queries);
        *narrow[i] = take_rows(p, keys);
    }
    l.attention.log_sums = take(p, p->tokens * shape.heads, true);
    return l;
}

static void run_layer(pm_device *device, const layer *l) {
    const pm_kernels *kernels = device->kernels;
    if (l->attention.shape.heads > 0) {
        kernels->attention_forward(device, &l->attention);
        kernels->attention_backward(device, &l->attention, &l->d_attention);
        return;
    }
    kernels->norm_forward(device, &l->norm);
    kernels->conv_forward(device, &l->conv);
    if (l->arch == PM_ARCH_MAMBA) {
        kernels->softplus(device, &l->softplus);
        kernels->scan_forward(device, &l->scan);
        kernels->scan_backward(device, &l->scan, &l->d_scan);
    } else {
        kernels->ssd_forward(device, &l->ssd);
        kernels->gated_norm_forward(device, &l->gated_norm);
        kernels->gated_norm_backward(device, &l->gated_norm, &l->d_gated_norm);
        kernels->ssd_backward(device, &l->ssd, &l->d_ssd);
    }
    kernels->conv_backward(device, &l->conv, &l->d_conv);
    kernels->norm_backward(device, &l->norm, &l->d_norm);
}

static bool load_workload(pm_device *device, const pm_workload *workload, int64_t tokens,
                          pm_error *err) {
    int32_t *ids = pm_allocate((size_t)tokens + workload->count + 1, sizeof(int32_t), err);
    if (!ids) return false;
    int32_t *offsets = ids + tokens;
    for (size_t i = 0; i < workload->count; i++)
        offsets[i + 1] = offsets[i] + (int32_t)workload->documents[i].length;
    device->kernels->load_batch(device,
                                &(pm_batch){tokens, (int64_t)workload->count, offsets, ids, ids});
    free(ids);
    return true;
}

static bool time_once(pm_device *device, const layer *l, int64_t repeats, pm_profile *mean,
                      pm_error *err) {
    run_layer(device, l);
    pm_profile_record(device, true);
    for (int64_t i = 0; i < repeats; i++) run_layer(device, l);
    pm_profile_record(device, false);
    if (!pm_profile_take(device, mean, err)) return false;
    mean->seconds /= (double)repeats;
    for (pm_profile_row *row = mean->rows; row < mean->rows + mean->count; row++) {
        row->calls /= repeats;
        row->seconds /= (double)repeats;
        row->bytes /= (double)repeats;
        row->flops /= (double)repeats;
    }
    return true;
}

// The first repetitions still run at the lower clock that measuring the peaks left.
static bool time_layer(pm_device *device, const layer *l, int64_t repeats, pm_profile *best,
                       pm_error *err) {
    for (int timing = 0; timing < TIMINGS; timing++) {
        pm_profile mean;
        if (!time_once(device, l, repeats, &mean, err)) return false;
        if (timing == 0 || mean.seconds < best->seconds) *best = mean;
    }
    return true;
}

// Whether a second run of attention gives its output and its three gradients the same bits.
static bool repeat_attention(const pool *p, const layer *l, bool *same_bits, pm_error *err) {
    pm_device *device = p->device;
    const pm_rows outputs[] = {l->attention.out, l->d_attention.q, l->d_attention.k,
                               l->d_attention.v};
    size_t starts[PM_COUNT(outputs) + 1] = {0};
    for (size_t i = 0; i < PM_COUNT(outputs); i++)
        starts[i + 1] =
            starts[i] + (size_t)(p->tokens * outputs[i].pitch) * device->activation_bytes;
    const size_t bytes = starts[PM_COUNT(outputs)];
    char *copies = pm_allocate(2, bytes, err);
    if (!copies) return false;
    for (size_t run = 0; run < 2; run++) {
        run_layer(device, l);
        for (size_t i = 0; i < PM_COUNT(outputs); i++)
            device->kernels->copy(device, copies + run * bytes + starts[i], outputs[i].data,
                                  starts[i + 1] - starts[i]);
    }
    const bool ok = pm_device_finish(device, err);
    *same_bits = ok && memcmp(copies, copies + bytes, bytes) == 0;
    free(copies);
    return ok;
}

static layer lay_out_mamba(pool *p, pm_arch arch, int64_t channels, pm_limits *limits) {
    const pm_model model =
        (arch == PM_ARCH_MAMBA ? pm_mamba1_model_of : pm_mamba2_model_of)(1, channels / 2, 1);
    *limits = pm_limits_of(&model, p->tokens);
    layer l = arch == PM_ARCH_MAMBA ? lay_out_mamba1(p, channels) : lay_out_mamba2(p, limits->ssd);
    lay_out_norm(p, limits->width, &l);
    return l;
}

static bool time_channels(const settings *s, int64_t channels, const pm_workload *workloads,
                          size_t count, pm_results *results, pm_error *err) {
    pm_device *device = results->machine->device;
    const int64_t *sizes = s->attention.items;
    pm_limits limits = {s->tokens, channels, channels, .attention_heads = sizes[0]};
    pool p = {device, s->tokens, .err = err};
    const layer l = s->attention.text
                        ? lay_out_attention(&p, (pm_attention_shape){sizes[0], sizes[1], sizes[2]})
                        : lay_out_mamba(&p, (pm_arch)s->arch, channels, &limits);
    if (is_sound(&p)) p.arrays[p.count++] = pm_prepared_scratch(device, &limits, err);
    limits.channels = channels; // for the results, without Mamba-2's B and C
    bool ok = is_sound(&p);
    for (size_t i = 0; ok && i < count; i++) {
        pm_profile mean;
        bool same_bits, *compared = s->attention.text ? &same_bits : NULL;
        ok = load_workload(device, &workloads[i], s->tokens, err) &&
             time_layer(device, &l, s->repeats, &mean, err) &&
             (!compared || repeat_attention(&p, &l, compared, err));
        if (ok) pm_results_add_operators(results, workloads[i].name, &limits, &mean, compared);
    }
    for (size_t i = 0; i < p.count; i++)
        device->kernels->release(device, PM_DEVICE_MEMORY, p.arrays[i]);
    return ok;
}

static bool parse_channels(pm_list *channels, pm_error *err) {
    if (!pm_parse_numbers(channels, "channels", CHANNEL_UNIT, 1 << 17, err)) return false;
    for (size_t i = 0; i < channels->count; i++)
        if (channels->items[i] % CHANNEL_UNIT != 0)
            return pm_fail_usage(err, "--channels takes multiples of %d, not %" PRId64,
                                 CHANNEL_UNIT, channels->items[i]);
    return true;
}

// Its heads together take the place of --channels.
static bool parse_attention(settings *s, pm_error *err) {
    const int64_t *sizes = s->attention.items;
    if (!pm_parse_numbers(&s->attention, "attention", 1, 1024, err)) return false;
    if (s->attention.count != 3 || sizes[0] % sizes[1] != 0 ||
        (sizes[2] != PM_SMALL_HEAD && sizes[2] != PM_LARGE_HEAD))
        return pm_fail_usage(err, "--attention takes the heads, the key heads that divide them, "
                                  "and a size of 64 or 128, such as 12,4,128");
    s->channels = (pm_list){.items = {sizes[0] * sizes[2]}, .count = 1};
    return true;
}

static bool run(settings *s, pm_error *err) {
    const pm_workload_size size = {.steps = 1, .batch_tokens = s->tokens};
    pm_workload workloads[4] = {0};
    // The last is for Mamba-2 alone: short documents waste the SSD's chunks.
    const size_t count = s->arch == PM_ARCH_MAMBA2 ? 4 : 3;
    pm_machine machine = {0};
    bool ok = (s->attention.text ? parse_attention(s, err) : parse_channels(&s->channels, err)) &&
              pm_workload_of_mix(PM_MIX_DENSE, size, &workloads[0], err) &&
              pm_workload_of_mix(PM_MIX_PAPER, size, &workloads[1], err) &&
              pm_workload_of_document(size, &workloads[2], err) &&
              pm_workload_of_mix(PM_MIX_CHAT, size, &workloads[3], err) &&
              pm_machine_open((pm_device_choice)s->device, &machine, err);
    if (ok) {
        pm_results results = pm_results_begin(&machine, s->json);
        for (size_t i = 0; ok && i < s->channels.count; i++)
            ok = time_channels(s, s->channels.items[i], workloads, count, &results, err);
        pm_error later;
        ok = pm_results_end(&results, ok ? err : &later) && ok;
    }
    for (size_t i = 0; i < PM_COUNT(workloads); i++) pm_workload_free(&workloads[i]);
    pm_device_close(machine.device);
    return ok;
}

int pm_bench_operators(int argc, char **argv) {
    settings s = {.channels = {.text = "1536,4096"}, .tokens = 32768, .repeats = 10};
    const pm_option options[] = {
        {"channels", PM_OPTION_TEXT, &s.channels.text, "LIST",
         .help = "Inner widths; the norm gets half (default: 1536,4096)."},
        {"arch", PM_OPTION_CHOICE, &s.arch,
         .help = "Whose layer; Mamba-2 has heads of 64 and 128 states (default: mamba).",
         .choices = pm_arch_choices},
        {"attention", PM_OPTION_TEXT, &s.attention.text, "HEADS,KEY_HEADS,SIZE",
         .help = "Time attention of this shape instead, such as 12,4,128."},
        {"tokens", PM_OPTION_INT, &s.tokens, "N", "Tokens in the micro-batch (default: 32K).",
         .min = 1, .max = 1 << 26},
        {"repeats", PM_OPTION_INT, &s.repeats, "N", "Calls to take the mean of (default: 10).",
         .min = 1, .max = 1e6},
        {"device", PM_OPTION_CHOICE, &s.device, .help = "Where to run (default: auto).",
         .choices = pm_device_choices},
        {"json", PM_OPTION_FLAG, &s.json, .help = "Print the results as one JSON object."},
        {0},
    };
    const pm_command command = {
        .name = "pm-bench operators",
        .summary =
            "Times a layer's norms, convolution and scan alone, forward and backward: on the "
            "dense mix, on the paper mix and on one document; for Mamba-2, on the chat mix too.",
        .example = "pm-bench operators --channels 1536,4096 --tokens 32K",
        .options = options,
    };
    int status;
    if (!pm_parse_options(&command, argc, argv, NULL, &status)) return status;
    pm_error err;
    return run(&s, &err) ? PM_EXIT_DONE : pm_print_error(command.name, &err);
}
