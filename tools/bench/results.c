#include "tools/bench/results.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/options.h"
#include "common/progress.h"
#include "kernels/cards.h"

pm_results pm_results_begin(const pm_machine *machine, bool json) {
    pm_results results = {.machine = machine, .json = json};
    if (!json) {
        printf("%s: copies at %.0f GB/s, multiplies at %.4g TFLOP/s\n", machine->device->name,
               machine->bytes_per_second / 1e9, machine->flops_per_second / 1e12);
        return results;
    }
    pm_json_writer *writer = &results.writer;
    pm_json_open_object(writer, NULL);
    pm_json_put_text(writer, "version", pm_version());
    pm_json_put_text(writer, "device", machine->device->name);
    pm_json_put_real(writer, "peak_bytes_per_second", machine->bytes_per_second);
    pm_json_put_real(writer, "peak_flops_per_second", machine->flops_per_second);
    pm_json_put_real(writer, "data_sheet_flops_per_second",
                     pm_data_sheet_flops(machine->device->name));
    pm_json_open_array(writer, "results");
    return results;
}

bool pm_results_end(pm_results *results, pm_error *err) {
    if (!results->json) return true;
    pm_json_close_array(&results->writer);
    pm_json_close_object(&results->writer);
    return pm_json_print(&results->writer, err);
}

static void print_operators(const pm_machine *machine, const pm_profile *profile) {
    if (profile->count > 0)
        printf("  %-20s %7s %10s %6s %8s %8s %7s\n", "operator", "calls", "ms", "share", "GB/s",
               "TFLOP/s", "of peak");
    for (const pm_profile_row *row = profile->rows; row < profile->rows + profile->count; row++) {
        char flops[16] = "";
        if (row->is_matmul) snprintf(flops, sizeof flops, "%.3g", row->flops / row->seconds / 1e12);
        printf("  %-20s %7" PRId64 " %10.3f %5.1f%% %8.1f %8s %6.0f%%\n", row->name, row->calls,
               row->seconds * 1e3, 100 * row->seconds / profile->seconds,
               row->bytes / row->seconds / 1e9, flops, 100 * pm_share_of_peak(machine, row));
    }
    fflush(stdout);
}

static void put_operators(pm_results *results, const pm_profile *profile) {
    pm_json_writer *writer = &results->writer;
    pm_json_open_array(writer, "operators");
    for (const pm_profile_row *row = profile->rows; row < profile->rows + profile->count; row++) {
        pm_json_open_object(writer, NULL);
        pm_json_put_text(writer, "name", row->name);
        pm_json_put_int(writer, "calls", row->calls);
        pm_json_put_real(writer, "seconds", row->seconds);
        pm_json_put_real(writer, "share", row->seconds / profile->seconds);
        pm_json_put_real(writer, "bytes", row->bytes);
        pm_json_put_real(writer, "flops", row->flops);
        pm_json_put_real(writer, "share_of_peak", pm_share_of_peak(results->machine, row));
        pm_json_close_object(writer);
    }
    pm_json_close_array(writer);
}

static void open_trial(pm_json_writer *writer, const pm_trial *trial, int64_t micro_tokens,
                       pm_recompute recompute) {
    pm_json_open_object(writer, NULL);
    pm_json_put_text(writer, "model", trial->model_name);
    pm_json_put_text(writer, "arch", trial->model.type);
    pm_json_put_int(writer, "layers", trial->model.layers);
    pm_json_put_int(writer, "width", trial->model.width);
    pm_json_put_int(writer, "vocab_size", trial->model.vocabulary);
    pm_json_put_int(writer, "lora_rank", trial->model.lora.rank);
    pm_json_put_text(writer, "moments", trial->bf16_moments ? "bf16" : "fp32");
    pm_json_put_text(writer, "precision", pm_precision_choices[trial->precision]);
    pm_json_put_text(writer, "mix", trial->workload->name);
    pm_json_put_text(writer, "mode", pm_mode_names[trial->mode]);
    pm_json_put_int(writer, "micro_tokens", micro_tokens);
    pm_json_put_int(writer, "head_tokens", trial->head_tokens);
    pm_json_put_text(writer, "recompute", pm_recompute_choices[recompute]);
}

static double utilisation(const pm_machine *machine, const pm_trial_result *result) {
    return result->model_flops / result->seconds / machine->flops_per_second;
}

static double data_sheet_utilisation(const pm_machine *machine, const pm_trial_result *result) {
    return result->model_flops / result->seconds / pm_data_sheet_flops(machine->device->name);
}

static void put_trial(pm_results *results, const pm_trial *trial, const pm_trial_result *result) {
    pm_json_writer *writer = &results->writer;
    open_trial(writer, trial, result->plan.micro_tokens, result->plan.recompute);
    pm_json_put_int(writer, "trained_parameters",
                    pm_model_totals_of(&trial->model).trained_parameters);
    pm_json_put_int(writer, "steps", result->steps);
    pm_json_put_int(writer, "micro_batches", result->micro_batches);
    pm_json_put_int(writer, "longest_document", result->longest_document);
    pm_json_put_int(writer, "tokens", result->tokens);
    pm_json_put_int(writer, "padded_tokens", result->padded_tokens);
    pm_json_put_real(writer, "seconds", result->seconds);
    pm_json_put_real(writer, "tokens_per_second", (double)result->tokens / result->seconds);
    pm_json_put_real(writer, "model_flops", result->model_flops);
    pm_json_put_real(writer, "mfu", utilisation(results->machine, result));
    pm_json_put_real(writer, "data_sheet_mfu", data_sheet_utilisation(results->machine, result));
    pm_json_put_real(writer, "loss", result->last_loss);
    pm_json_put_int(writer, "planned_bytes", result->plan.device_bytes);
    pm_json_put_int(writer, "peak_bytes", result->peak_bytes);
    pm_json_put_int(writer, "planned_host_bytes", result->plan.host_bytes);
    pm_json_put_int(writer, "host_peak_bytes", result->host_peak_bytes);
    put_operators(results, &result->profile);
    pm_json_close_object(writer);
}

static void print_trial(const pm_machine *machine, const pm_trial_result *result) {
    printf("  %" PRId64 " steps in %s: %s tokens in %s micro-batches of up to %s, recompute %s\n",
           result->steps, pm_show_duration(result->seconds).text,
           pm_show_count(result->tokens).text, pm_show_count(result->micro_batches).text,
           pm_show_count(result->plan.micro_tokens).text,
           pm_recompute_choices[result->plan.recompute]);
    printf("  memory: %s at the peak, %s planned", pm_show_bytes((double)result->peak_bytes).text,
           pm_show_bytes((double)result->plan.device_bytes).text);
    if (result->plan.host_bytes > 0)
        printf("; %s of states on the host", pm_show_bytes((double)result->plan.host_bytes).text);
    printf("\n");
    print_operators(machine, &result->profile);
}

static const char *precision_suffix(const pm_trial *trial) {
    return trial->precision == PM_PRECISION_FP8 ? ", fp8" : "";
}

void pm_results_add_trial(pm_results *results, const pm_trial *trial,
                          const pm_trial_result *result) {
    char headline[512], by_data_sheet[64] = "";
    const double share = data_sheet_utilisation(results->machine, result);
    if (isfinite(share))
        snprintf(by_data_sheet, sizeof by_data_sheet, " (%.1f%% by the data sheet)", 100 * share);
    snprintf(headline, sizeof headline, "%s, %s, %s%s: %s tokens/s, %.1f%% MFU%s",
             trial->model_name, trial->workload->name, pm_mode_names[trial->mode],
             precision_suffix(trial),
             pm_show_count(llround((double)result->tokens / result->seconds)).text,
             100 * utilisation(results->machine, result), by_data_sheet);
    if (results->json) {
        pm_note("%s", headline);
        put_trial(results, trial, result);
    } else {
        printf("\n%s\n", headline);
        print_trial(results->machine, result);
    }
}

void pm_results_add_failure(pm_results *results, const pm_trial *trial, const pm_error *failure) {
    pm_note("%s, %s, %s%s: %s", trial->model_name, trial->workload->name,
            pm_mode_names[trial->mode], precision_suffix(trial), failure->message);
    if (!results->json) return;
    open_trial(&results->writer, trial, trial->micro_tokens, trial->recompute);
    pm_json_put_text(&results->writer, "error", failure->message);
    pm_json_close_object(&results->writer);
}

void pm_results_add_operators(pm_results *results, const char *shape, const pm_limits *limits,
                              const pm_profile *profile, const bool *repeats_its_bits) {
    if (!results->json) {
        printf("\n%s: %s tokens, %s channels, width %s\n", shape,
               pm_show_count(limits->tokens).text, pm_show_count(limits->channels).text,
               pm_show_count(limits->width).text);
        if (repeats_its_bits)
            printf("  a second run gives %s bits\n", *repeats_its_bits ? "the same" : "other");
        print_operators(results->machine, profile);
        return;
    }
    pm_json_writer *writer = &results->writer;
    pm_json_open_object(writer, NULL);
    pm_json_put_text(writer, "mix", shape);
    pm_json_put_int(writer, "tokens", limits->tokens);
    pm_json_put_int(writer, "channels", limits->channels);
    pm_json_put_int(writer, "width", limits->width);
    if (repeats_its_bits) pm_json_put_bool(writer, "repeats_its_bits", *repeats_its_bits);
    put_operators(results, profile);
    pm_json_close_object(writer);
}
