// Chooses the micro-batch and the recomputation that are fastest in the memory at hand.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/progress.h"
#include "train/engine/buffers.h"
#include "train/engine/engine.h"
#include "train/ranks/links.h"

const char *const pm_recompute_choices[] = {"auto", "none", "inner", "layer", NULL};

#define MIB (INT64_C(1) << 20)

enum { LEAST_CHOSEN_TOKENS = 256, MOST_MICRO_TOKENS = 1 << 26 };

// If more of a GPU than MOST_CONTEXT_BYTES is taken before we allocate, others are using it too.
#define MOST_CONTEXT_BYTES (1024 * MIB)
#define USUAL_CONTEXT_BYTES (560 * MIB)
#define LATE_CONTEXT_BYTES (96 * MIB) // kernels that are loaded at their first call
#define SPARE_BYTES (384 * MIB)

typedef struct {
    int64_t context_bytes;
    int64_t room_bytes; // for the context and the buffers together
    bool limited;       // by the user
} budget;

static bool find_budget(pm_device *device, const pm_engine_options *options, budget *found,
                        pm_error *err) {
    pm_device_use use;
    if (!pm_survey_devices(options->ranks, device, &use, err)) return false;
    size_t free_bytes = 0, total_bytes = 0;
    device->kernels->memory(device, &free_bytes, &total_bytes);

    *found = (budget){.room_bytes = (int64_t)free_bytes / use.sharers};
    if (device->is_gpu) {
        const int64_t taken = (int64_t)(total_bytes - free_bytes);
        const int64_t context = taken > MOST_CONTEXT_BYTES ? USUAL_CONTEXT_BYTES : taken;
        found->context_bytes = context + LATE_CONTEXT_BYTES + use.link_bytes;
        found->room_bytes = PM_MAX(found->room_bytes + context - SPARE_BYTES, 0);
    }
    found->limited =
        options->memory_limit_bytes > 0 && options->memory_limit_bytes < found->room_bytes;
    if (found->limited) found->room_bytes = options->memory_limit_bytes;

    // All ranks need the same plan, so the one with least room sets it.
    int64_t agreed[] = {found->context_bytes, -found->room_bytes, found->limited};
    if (!pm_ranks_largest(options->ranks, agreed, PM_COUNT(agreed), err)) return false;
    *found = (budget){agreed[0], -agreed[1], agreed[2] != 0};
    return true;
}

// The least that a micro-batch must hold, because it cannot be cut.
static int64_t whole_tokens(const pm_engine_options *options) {
    return pm_model_needs_whole_documents(&options->model) ? options->longest_document : 0;
}

// Beyond this, a larger micro-batch gains nothing on a GPU, and falls out of a CPU's caches.
static int64_t wanted_tokens(const pm_device *device, const pm_engine_options *options) {
    const int64_t step_tokens = PM_MAX(options->step_tokens, 1);
    if (options->micro_tokens > 0) return PM_MIN(options->micro_tokens, step_tokens);
    if (!device->is_gpu)
        return PM_MIN(PM_MIN(PM_MAX(options->longest_document, 2048), 8192), step_tokens);
    const int64_t width = options->model.width;
    const int64_t enough = width > 1024 ? 32768 : width > 256 ? 65536 : 131072;
    return step_tokens <= enough + enough / 4 ? step_tokens : enough;
}

typedef struct {
    const pm_device *device;
    const pm_engine_options *options;
    budget budget;
} chooser;

static pm_memory_plan plan_of(const chooser *c, pm_recompute recompute, int64_t tokens) {
    pm_memory_plan plan = {
        .micro_tokens = tokens, .recompute = recompute, .context_bytes = c->budget.context_bytes};
    pm_count_buffers(c->device, c->options, &plan);
    return plan;
}

static bool fits(const chooser *c, pm_recompute recompute, int64_t tokens) {
    return plan_of(c, recompute, tokens).device_bytes <= c->budget.room_bytes;
}

// Up to `wanted`; 0 if not even LEAST_CHOSEN_TOKENS fit. Just over one GEMM wave is slower.
static int64_t most_tokens(const chooser *c, pm_recompute recompute, int64_t wanted) {
    if (fits(c, recompute, wanted)) return wanted;
    int64_t fitting = 0, too_many = pm_ceil_div(wanted, LEAST_CHOSEN_TOKENS);
    while (too_many - fitting > 1) {
        const int64_t middle = (fitting + too_many) / 2;
        if (fits(c, recompute, middle * LEAST_CHOSEN_TOKENS))
            fitting = middle;
        else
            too_many = middle;
    }
    const int64_t tokens = fitting * LEAST_CHOSEN_TOKENS, wave = c->device->wave_tokens;
    return tokens > wave && tokens < wave + wave / 8 ? wave : tokens;
}

// With fewer tokens than this, the next level of recomputation and its larger micro-batch is
// faster.
static int64_t worthwhile_tokens(pm_recompute recompute) {
    return recompute == PM_RECOMPUTE_NONE ? 6144 : 4096;
}

// Adds "FLAGS (N GiB)" to the list if the smallest plan of these options fits.
static void offer(const chooser *c, pm_engine_options options, const char *flags, char *list,
                  size_t size) {
    chooser other = *c;
    other.options = &options;
    const int64_t tokens = PM_MIN(LEAST_CHOSEN_TOKENS, wanted_tokens(c->device, &options));
    if (!fits(&other, PM_RECOMPUTE_LAYER, tokens)) return;
    const size_t used = strlen(list);
    snprintf(list + used, size - used, "%s%s (from %s)",
             used ? ", or " : "These would fit: ", flags,
             pm_show_bytes((double)plan_of(&other, PM_RECOMPUTE_LAYER, tokens).device_bytes).text);
}

static void offer_smaller_training(const chooser *c, char *list, size_t size) {
    pm_engine_options plain = *c->options, narrow = *c->options, adapted = *c->options;
    narrow.bf16_moments = true;
    adapted.model.lora = pm_default_lora(&adapted.model, 16);
    plain.fp8 = false;
    if (c->options->fp8) offer(c, plain, "--precision bf16", list, size);
    offer(c, narrow, "--moments bf16", list, size);
    offer(c, adapted, "--lora 16, with --init", list, size);
}

static bool refuse(const chooser *c, const pm_memory_plan *least, pm_error *err) {
    const pm_engine_options *options = c->options;
    const bool model_fits =
        fits(c, PM_RECOMPUTE_LAYER, PM_MIN(LEAST_CHOSEN_TOKENS, least->micro_tokens));
    const char *way_out =
        options->training && !options->model.lora.rank
            ? "Choose a smaller model, or share the optimizer among more GPUs with mpirun"
            : "Choose a device with more memory";
    char offers[256] = "";
    if (options->training && !model_fits) offer_smaller_training(c, offers, sizeof offers);
    if (*offers) way_out = offers;
    if (model_fits)
        way_out = options->micro_tokens > 0 ? "Lower --micro-tokens, or leave it out"
                                            : "Try --recompute auto";
    return pm_fail(
        err,
        "out of memory on %s: this model needs %s (%s for weights and optimizer, %s for a "
        "micro-batch of %s tokens), and %s %s. %s%s.",
        c->device->name, pm_show_bytes((double)least->device_bytes).text,
        pm_show_bytes((double)(least->parameter_bytes + least->optimizer_bytes)).text,
        pm_show_bytes((double)least->activation_bytes).text,
        pm_show_count(least->micro_tokens).text, pm_show_bytes((double)c->budget.room_bytes).text,
        c->budget.limited ? "is free under --memory-limit" : "is free", way_out,
        c->budget.limited ? ", or raise the limit" : "");
}

#define WHOLE_DOCUMENTS                                                                            \
    "a model with attention takes each document whole, and the data has documents or packs of %s " \
    "tokens"

static bool refuse_length(const chooser *c, pm_recompute level, int64_t fitting, pm_error *err) {
    const int64_t whole = whole_tokens(c->options);
    const bool could_recompute = c->options->training && level != PM_RECOMPUTE_LAYER;
    return pm_fail(err,
                   "out of memory on %s: " WHOLE_DOCUMENTS ". That needs %s, and %s is free%s. The "
                   "longest that fits is %s: pack with --length %" PRId64 " --long split%s.",
                   c->device->name, pm_show_count(whole).text,
                   pm_show_bytes((double)plan_of(c, level, whole).device_bytes).text,
                   pm_show_bytes((double)c->budget.room_bytes).text,
                   c->budget.limited ? " under --memory-limit" : "", pm_show_count(fitting).text,
                   fitting, could_recompute ? ", or try --recompute auto" : "");
}

static bool choose(const chooser *c, pm_memory_plan *plan, pm_error *err) {
    const pm_engine_options *options = c->options;
    const int64_t whole = whole_tokens(options);
    const int64_t wanted = PM_MAX(wanted_tokens(c->device, options), whole);
    if (options->micro_tokens > 0 && options->micro_tokens < whole)
        return pm_fail_usage(err,
                             WHOLE_DOCUMENTS ". Raise --micro-tokens to that, or leave it out.",
                             pm_show_count(whole).text);
    if (wanted > MOST_MICRO_TOKENS && whole < wanted)
        return pm_fail(err, "a micro-batch holds at most %s tokens. Lower --micro-tokens.",
                       pm_show_count(MOST_MICRO_TOKENS).text);
    const bool automatic = options->recompute == PM_RECOMPUTE_AUTO;
    const pm_recompute last = automatic ? PM_RECOMPUTE_LAYER : options->recompute;
    int64_t least = wanted;
    for (pm_recompute level = automatic ? PM_RECOMPUTE_NONE : last; level <= last; level++) {
        if (options->micro_tokens <= 0)
            least = PM_MIN(wanted, level == last ? LEAST_CHOSEN_TOKENS : worthwhile_tokens(level));
        const int64_t tokens = PM_MAX(most_tokens(c, level, wanted), whole);
        if (tokens < least || !fits(c, level, tokens)) continue;
        *plan = plan_of(c, level, tokens);
        return true;
    }
    const int64_t fitting = most_tokens(c, last, wanted);
    if (fitting > 0 && !fits(c, last, PM_MAX(whole, 1)))
        return refuse_length(c, last, fitting, err);
    const pm_memory_plan smallest = plan_of(c, last, least);
    return refuse(c, &smallest, err);
}

// A cut document keeps the states that enter each of its pieces but the last.
static bool plan_host(const pm_engine_options *options, pm_memory_plan *plan, pm_error *err) {
    if (!options->training || options->longest_document <= plan->micro_tokens) return true;
    const int64_t cuts = pm_ceil_div(options->longest_document, plan->micro_tokens) - 1;
    const double bytes = (double)cuts * (double)pm_flow_bytes(&options->model);
    const double host_bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) /
                              pm_ranks_local_count(options->ranks);
    if (bytes > host_bytes && !pm_ranks_imagined(options->ranks))
        return pm_fail(
            err,
            "a document of %s tokens in micro-batches of %s needs %s of host memory for "
            "its states, and there is %s. Raise --micro-tokens, or try --recompute layer.",
            pm_show_count(options->longest_document).text, pm_show_count(plan->micro_tokens).text,
            pm_show_bytes(bytes).text, pm_show_bytes(host_bytes).text);
    plan->host_bytes = cuts * (int64_t)pm_flow_bytes(&options->model);
    return true;
}

bool pm_plan_memory(pm_device *device, const pm_engine_options *options, pm_memory_plan *plan,
                    pm_error *err) {
    if (options->fp8 && options->training && !device->has_fp8)
        return pm_fail(err,
                       "%s cannot run --precision fp8, which needs an H100 or H200 and a build "
                       "with 90 among its CUDA_ARCHS. Use --precision bf16.",
                       device->name);
    chooser c = {.device = device, .options = options};
    return pm_model_check(&options->model, err) && find_budget(device, options, &c.budget, err) &&
           choose(&c, plan, err) && plan_host(options, plan, err);
}
