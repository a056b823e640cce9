#include "tools/eval/evaluate.h"

#include <math.h>
#include <stdlib.h>

#include "common/progress.h"
#include "tools/eval/documents_file.h"

// Enough for one call to keep the device busy, and few enough for progress to move.
enum { GPU_CALL_TOKENS = 1 << 19, CPU_CALL_TOKENS = 1 << 13 };

static bool score_documents(pm_engine *engine, const pm_documents *documents, pm_origins *origins,
                            pm_score *score, pm_ledger *ledger, pm_error *err) {
    float *memory = pm_allocate((size_t)documents->tokens, 2 * sizeof(float), err);
    if (!memory) return false;
    pm_token_scores scores = {memory, memory + documents->tokens};
    bool ok = pm_engine_evaluate(engine, documents->items, documents->count, score, &scores, err);
    for (size_t i = 0; ok && i < documents->count; i++) {
        pm_origin origin;
        ok = pm_origins_next(origins, &origin, err) &&
             pm_ledger_add(ledger, &documents->items[i], &origin, scores, err);
        scores.losses += documents->items[i].length;
        scores.hits += documents->items[i].length;
    }
    free(memory);
    return ok;
}

static bool score_split(pm_engine *engine, pm_eval_data *data, int64_t call_tokens,
                        pm_evaluation *result, pm_error *err) {
    const pm_dataset_facts *facts = pm_dataset_describe(data->dataset);
    pm_documents documents = {0};
    pm_score score = {0};
    double started = pm_seconds();
    pm_progress progress = pm_progress_start(0, (double)facts->tokens);
    bool ok = true;
    for (int64_t chain = 0; ok && chain < facts->chains && isfinite(score.loss_sum);) {
        ok = pm_dataset_read_next(data->dataset, &chain, call_tokens, &documents, err) &&
             score_documents(engine, &documents, &data->origins, &score, &result->ledger, err);
        pm_progress_show(&progress, (double)score.tokens, "loss %.4f",
                         score.loss_sum / (double)PM_MAX(score.targets, 1));
    }
    pm_progress_end(&progress);
    pm_ledger_finish(&result->ledger);
    result->seconds = pm_seconds() - started;
    pm_documents_free(&documents);
    return ok;
}

static bool run_model(const pm_eval_options *options, const pm_saved_model *saved,
                      pm_eval_data *data, pm_evaluation *result, pm_error *err) {
    pm_device *device = pm_device_open(options->device, 0, err);
    if (!device) return false;
    const pm_dataset_facts *facts = pm_dataset_describe(data->dataset);
    int64_t call_tokens = device->is_gpu ? GPU_CALL_TOKENS : CPU_CALL_TOKENS;
    pm_engine_options engine_options = {
        .model = saved->model,
        .step_tokens = PM_MIN(call_tokens + facts->longest_chain, facts->tokens),
        .longest_document = facts->longest_chain,
        .micro_tokens = options->micro_tokens,
        .memory_limit_bytes = options->memory_limit_bytes,
    };
    pm_engine *engine = pm_engine_open(device, &engine_options, err);
    bool ok = engine && pm_saved_model_load(saved, (pm_flat){.engine = engine}, err) &&
              score_split(engine, data, call_tokens, result, err);
    pm_engine_close(engine);
    pm_device_close(device);
    if (ok && !isfinite(result->ledger.total.loss_sum))
        return pm_fail(err, "%s: the loss on %s is not finite: the model's weights have diverged",
                       saved->name, data->name);
    return ok;
}

bool pm_evaluate(const pm_eval_options *options, pm_evaluation *result, pm_error *err) {
    *result = (pm_evaluation){0};
    pm_eval_data data = {0};
    const char *path = options->documents;
    pm_saved_model *saved = pm_saved_model_open(options->model, err);
    bool ok = saved && (!path || pm_documents_file_check(path, &options->reading, saved, err)) &&
              pm_eval_data_open(&options->reading, options->split, saved, &data, err) &&
              pm_ledger_start(&result->ledger, pm_dataset_describe(data.dataset)->tokenizer,
                              data.origins.sources, path != NULL, err) &&
              run_model(options, saved, &data, result, err) &&
              (!path || pm_documents_file_write(path, &result->ledger, err));
    result->validation = data.validation;
    result->of_text = data.is_text;
    pm_eval_data_close(&data);
    pm_saved_model_close(saved);
    return ok;
}
