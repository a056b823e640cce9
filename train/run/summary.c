#include "train/run/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/memory.h"
#include "common/progress.h"
#include "common/terminal.h"
#include "train/checkpoint/paths.h"

typedef enum { FIELD_INT, FIELD_REAL, FIELD_TEXT } field_kind;

typedef struct {
    const char *key;
    field_kind kind;
    size_t offset, bytes;
} field;

#define MEMBER(name) (((pm_train_summary *)NULL)->name)
#define KIND_OF(name)                                                                              \
    _Generic(MEMBER(name), int64_t : FIELD_INT, double : FIELD_REAL, char * : FIELD_TEXT)
#define FIELD(key, name)                                                                           \
    { key, KIND_OF(name), offsetof(pm_train_summary, name), sizeof MEMBER(name) }

static const field fields[] = {
    FIELD("steps", steps),
    FIELD("tokens", tokens),
    FIELD("first_loss", first_loss),
    FIELD("loss", loss),
    FIELD("val_loss", validation_loss),
    FIELD("val_accuracy", validation_accuracy),
    FIELD("best_val_loss", best_loss),
    FIELD("best_step", best_step),
    FIELD("skipped_steps", skipped_steps),
    FIELD("resumed_from", resumed_from),
    FIELD("tokens_per_second", tokens_per_second),
    FIELD("data_sheet_mfu", data_sheet_mfu),
    FIELD("seconds", seconds),
    FIELD("startup_seconds", startup_seconds),
    FIELD("save_stall_seconds", save_stall_seconds),
    FIELD("save_write_seconds", save_write_seconds),
    FIELD("model_dtype", model_type),
    FIELD("arch", arch),
    FIELD("parameters", parameters),
    FIELD("trained_parameters", trained_parameters),
    FIELD("lora_rank", lora_rank),
    FIELD("layers", layers),
    FIELD("width", width),
    FIELD("vocabulary", vocabulary),
    FIELD("steps_per_epoch", epoch_steps),
    FIELD("batch_tokens", batch_tokens),
    FIELD("lr", rate),
    FIELD("warmup_steps", warmup_steps),
    FIELD("device", device),
    FIELD("ranks", ranks),
    FIELD("micro_tokens", micro_tokens),
    FIELD("recompute", recompute),
    FIELD("parameter_bytes", parameter_bytes),
    FIELD("optimizer_bytes", optimizer_bytes),
    FIELD("activation_bytes", activation_bytes),
    FIELD("scratch_bytes", scratch_bytes),
    FIELD("context_bytes", context_bytes),
    FIELD("device_bytes", device_bytes),
    FIELD("host_bytes", host_bytes),
    FIELD("planned_tokens", planned_tokens),
    FIELD("most_passes", most_passes),
    FIELD("disk_bytes", disk_bytes),
    FIELD("estimated_seconds", estimated_seconds),
    FIELD("measured_device_bytes", measured_device_bytes),
};

pm_train_summary pm_summary_empty(void) {
    return pm_summary_get(NULL);
}

static void put_fields(pm_json_writer *writer, const pm_train_summary *summary) {
    for (const field *at = fields; at < fields + PM_COUNT(fields); at++) {
        const void *value = (const char *)summary + at->offset;
        const char *text = value;
        if (at->kind == FIELD_INT) pm_json_put_int(writer, at->key, *(const int64_t *)value);
        if (at->kind == FIELD_REAL) pm_json_put_real(writer, at->key, *(const double *)value);
        if (at->kind == FIELD_TEXT) pm_json_put_text(writer, at->key, *text ? text : NULL);
    }
}

static void put_precision(pm_json_writer *writer, const pm_train_summary *summary) {
    pm_json_put_text(writer, "precision", pm_precision_choices[summary->precision]);
}

void pm_summary_put(pm_json_writer *writer, const pm_train_summary *summary) {
    put_fields(writer, summary);
    if (summary->precision != PM_PRECISION_BF16) put_precision(writer, summary);
}

pm_train_summary pm_summary_get(json_object *object) {
    pm_train_summary summary = {.precision =
                                    pm_precision_named(pm_json_text(object, "precision", ""))};
    for (const field *at = fields; at < fields + PM_COUNT(fields); at++) {
        void *value = (char *)&summary + at->offset;
        if (at->kind == FIELD_INT) *(int64_t *)value = pm_json_int(object, at->key, 0);
        if (at->kind == FIELD_REAL) *(double *)value = pm_json_real(object, at->key, NAN);
        if (at->kind == FIELD_TEXT)
            (void)snprintf(value, at->bytes, "%s", pm_json_text(object, at->key, ""));
    }
    // Release 0.1.0 trained them all, and did not say so.
    if (summary.trained_parameters == 0) summary.trained_parameters = summary.parameters;
    return summary;
}

static pm_figure show_bytes(int64_t bytes) {
    return pm_show_bytes((double)bytes);
}

static void describe_data(const pm_train_summary *summary,
                          void (*say)(const char *format, ...) PM_PRINTF(1)) {
    enum { MOST_LISTED = 10 };
    if (summary->store_count == 0) return;
    const double spread = summary->most_passes / summary->stores[summary->store_count - 1].passes;
    if (!(spread > 1.001)) {
        say("data: %s tokens, %.2f times the store%s", pm_show_count(summary->planned_tokens).text,
            summary->most_passes, summary->store_count > 1 ? "s" : "");
        return;
    }
    say("data: %s tokens", pm_show_count(summary->planned_tokens).text);
    for (size_t i = 0; i < PM_MIN(summary->store_count, MOST_LISTED); i++)
        say("%10.2f times %s", summary->stores[i].passes,
            pm_show_name(summary->stores[i].path).text);
    if (summary->store_count > MOST_LISTED)
        say("%10s and %zu more stores, none more often", "", summary->store_count - MOST_LISTED);
}

void pm_summary_describe_plan(const pm_train_summary *summary,
                              void (*say)(const char *format, ...) PM_PRINTF(1)) {
    say("model: %" PRId64 " %s layers of width %" PRId64 ", %s parameters", summary->layers,
        summary->arch, summary->width, pm_show_count(summary->parameters).text);
    say("recipe: %s steps (%s to an epoch), --batch-tokens %" PRId64 " --lr %g --warmup %" PRId64,
        pm_show_count(summary->steps).text, pm_show_count(summary->epoch_steps).text,
        summary->batch_tokens, summary->rate, summary->warmup_steps);
    describe_data(summary, say);
    say("device: %" PRId64 " x %s, --micro-tokens %" PRId64 " --recompute %s%s", summary->ranks,
        summary->device, summary->micro_tokens, summary->recompute,
        summary->precision == PM_PRECISION_FP8 ? " --precision fp8" : "");
    say("memory: %s = parameters %s + optimizer %s + activations %s + scratch %s + context %s",
        show_bytes(summary->device_bytes).text, show_bytes(summary->parameter_bytes).text,
        show_bytes(summary->optimizer_bytes).text, show_bytes(summary->activation_bytes).text,
        show_bytes(summary->scratch_bytes).text, show_bytes(summary->context_bytes).text);
    if (summary->host_bytes > 0)
        say("host memory: %s for the states of long documents",
            show_bytes(summary->host_bytes).text);
    if (summary->disk_bytes > 0) say("disk: up to %s", show_bytes(summary->disk_bytes).text);
    if (summary->estimated_card)
        say("time: about %s, an estimate by the cost model for the %s, not a measurement",
            pm_show_duration(summary->estimated_seconds).text, summary->estimated_card);
}

PM_PRINTF(1) static void print_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

static void print_speed(const pm_train_summary *summary) {
    printf("speed: %s tokens/s while stepping",
           pm_show_count(llround(summary->tokens_per_second)).text);
    if (isfinite(summary->data_sheet_mfu))
        printf(", %.1f%% MFU by the data sheet", 100 * summary->data_sheet_mfu);
    printf("; %s in all\n", pm_show_duration(summary->seconds).text);
}

static void print_result(const pm_train_summary *summary, const char *run) {
    printf("%s %s: %s steps, %s tokens, loss %.4f -> %.4f\n", pm_show_name(run).text,
           summary->status == PM_RUN_UP_TO_DATE ? "is up to date" : "is finished",
           pm_show_count(summary->steps).text, pm_show_count(summary->tokens).text,
           summary->first_loss, summary->loss);
    if (summary->skipped_steps > 0)
        printf("skipped: %" PRId64 " steps that were not finite\n", summary->skipped_steps);
    if (isfinite(summary->validation_loss))
        printf("validation: loss %.4f, accuracy %.2f%%; best %.4f at step %" PRId64 "\n",
               summary->validation_loss, 100 * summary->validation_accuracy, summary->best_loss,
               summary->best_step);
    if (summary->status == PM_RUN_FINISHED && isfinite(summary->tokens_per_second))
        print_speed(summary);
    if (!*summary->model_type) return;
    if (summary->lora_rank > 0)
        printf("adapter: %s/" PM_ADAPTER_FOLDER "\n", pm_show_name(run).text);
    printf("model: %s/" PM_MODEL_FOLDER "\n", pm_show_name(run).text);
}

static bool is_planned(const pm_train_summary *summary) {
    return summary->status == PM_RUN_PLANNED || summary->status == PM_RUN_PLANNED_UP_TO_DATE;
}

static void put_stores(pm_json_writer *writer, const pm_train_summary *summary) {
    pm_json_open_array(writer, "stores");
    for (size_t i = 0; i < summary->store_count; i++) {
        pm_json_open_object(writer, NULL);
        pm_json_put_text(writer, "path", summary->stores[i].path);
        pm_json_put_real(writer, "passes", summary->stores[i].passes);
        pm_json_close_object(writer);
    }
    pm_json_close_array(writer);
}

static bool print_json(const pm_train_summary *summary, pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    pm_json_put_bool(&writer, "up_to_date",
                     summary->status == PM_RUN_UP_TO_DATE ||
                         summary->status == PM_RUN_PLANNED_UP_TO_DATE);
    pm_json_put_bool(&writer, "dry_run", is_planned(summary));
    put_fields(&writer, summary);
    put_precision(&writer, summary);
    if (is_planned(summary)) put_stores(&writer, summary);
    pm_json_close_object(&writer);
    return pm_json_print(&writer, err);
}

bool pm_summary_print(const pm_train_summary *summary, const char *run, bool as_json,
                      pm_error *err) {
    if (as_json) return print_json(summary, err);
    if (is_planned(summary))
        pm_summary_describe_plan(summary, print_line);
    else
        print_result(summary, run);
    return true;
}
