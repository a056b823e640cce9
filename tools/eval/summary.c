#include "tools/eval/summary.h"

#include <math.h>
#include <stdio.h>

#include "common/json.h"
#include "common/progress.h"
#include "common/terminal.h"

enum { SHOWN_SOURCES = 20 };

static double mean(double sum, int64_t count) {
    return sum / (double)count;
}

static int64_t range_start(int range) {
    return INT64_C(1) << range;
}

static double loss_of(const pm_sums *sums) {
    return mean(sums->loss_sum, sums->targets);
}

// Not finite if no target has text.
static double bits_per_byte(const pm_sums *sums) {
    return sums->bytes > 0 ? mean(sums->loss_sum / M_LN2, sums->bytes) : NAN;
}

static void print_sources(const pm_ledger *ledger) {
    size_t count = 0, shown = 0;
    for (size_t i = 0; i < ledger->source_count; i++) count += ledger->sources[i].sums.targets > 0;
    if (count < 2) return;
    printf("\n%15s %9s %9s %10s  %s\n", "targets", "loss", "accuracy", "bits/byte", "source");
    for (const pm_source_sums *source = ledger->sources; shown < PM_MIN(count, SHOWN_SOURCES);
         source++) {
        const pm_sums *sums = &source->sums;
        if (sums->targets == 0) continue;
        char bits[32] = "-";
        if (sums->bytes > 0) snprintf(bits, sizeof bits, "%.4f", bits_per_byte(sums));
        printf("%15s %9.4f %8.2f%% %10s  %s\n", pm_show_count(sums->targets).text, loss_of(sums),
               100 * mean((double)sums->hits, sums->targets), bits,
               pm_show_name(source->path).text);
        shown++;
    }
    if (count > shown)
        printf("and %s more, which --json lists\n", pm_show_count((int64_t)(count - shown)).text);
}

static void print_positions(const pm_sums *ranges) {
    printf("\n%26s %15s %9s\n", "position", "targets", "loss");
    for (int i = 0; i < PM_POSITION_RANGES; i++) {
        const pm_sums *range = &ranges[i];
        if (range->targets == 0) continue;
        char label[80] = "1";
        if (i > 0)
            snprintf(label, sizeof label, "%s to %s", pm_show_count(range_start(i)).text,
                     pm_show_count(range_start(i + 1) - 1).text);
        printf("%26s %15s %9.4f\n", label, pm_show_count(range->targets).text, loss_of(range));
    }
}

void pm_print_evaluation(const pm_evaluation *result) {
    const pm_sums *total = &result->ledger.total;
    printf("loss %.4f, perplexity %.2f, accuracy %.2f%%", loss_of(total), exp(loss_of(total)),
           100 * mean((double)total->hits, total->targets));
    if (total->bytes > 0) printf(", %.4f bits per byte", bits_per_byte(total));
    putchar('\n');
    if (result->validation || !result->of_text)
        printf("%s split: ", pm_split_names[result->validation]);
    printf("%s targets in %s documents, %s\n", pm_show_count(total->targets).text,
           pm_show_count(total->documents).text, pm_show_duration(result->seconds).text);
    print_sources(&result->ledger);
    print_positions(result->ledger.positions);
}

static void put_positions(pm_json_writer *json, const pm_sums *ranges) {
    pm_json_open_array(json, "by_position");
    for (int i = 0; i < PM_POSITION_RANGES; i++) {
        if (ranges[i].targets == 0) continue;
        pm_json_open_object(json, NULL);
        pm_json_put_int(json, "first", range_start(i));
        pm_json_put_int(json, "last", range_start(i + 1) - 1);
        pm_json_put_int(json, "tokens", ranges[i].targets);
        pm_json_put_real(json, "loss", loss_of(&ranges[i]));
        pm_json_close_object(json);
    }
    pm_json_close_array(json);
}

static void put_sums(pm_json_writer *json, const pm_sums *sums) {
    pm_json_put_real(json, "loss", loss_of(sums));
    pm_json_put_real(json, "perplexity", exp(loss_of(sums)));
    pm_json_put_real(json, "accuracy", mean((double)sums->hits, sums->targets));
    pm_json_put_real(json, "bits_per_byte", bits_per_byte(sums));
    pm_json_put_int(json, "tokens", sums->targets);
    pm_json_put_int(json, "bytes", sums->bytes);
    pm_json_put_int(json, "documents", sums->documents);
}

static void put_sources(pm_json_writer *json, const pm_ledger *ledger) {
    pm_json_open_array(json, "by_source");
    for (size_t i = 0; i < ledger->source_count; i++) {
        if (ledger->sources[i].sums.documents == 0) continue;
        pm_json_open_object(json, NULL);
        pm_json_put_text(json, "source", ledger->sources[i].path);
        put_sums(json, &ledger->sources[i].sums);
        pm_json_close_object(json);
    }
    pm_json_close_array(json);
}

bool pm_print_evaluation_json(const pm_evaluation *result, pm_error *err) {
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    put_sums(&json, &result->ledger.total);
    pm_json_put_text(&json, "split", pm_split_names[result->validation]);
    pm_json_put_real(&json, "seconds", result->seconds);
    put_positions(&json, result->ledger.positions);
    put_sources(&json, &result->ledger);
    pm_json_close_object(&json);
    return pm_json_print(&json, err);
}
