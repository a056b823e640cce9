#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/progress.h"
#include "common/signals.h"
#include "train/run/trainer.h"

enum { READ_TOKENS_A_RANK = 1 << 18, CHECK_TOKENS = 64, MOST_NOTED_SOURCES = 8 };

double pm_mean_loss(const pm_score *score) {
    double loss = score->loss_sum / (double)score->targets;
    return isfinite(loss) ? loss : NAN;
}

static bool score_dataset(pm_trainer *trainer, pm_dataset *dataset, pm_score *score,
                          int64_t *stop_signal, pm_error *err) {
    pm_documents documents = {0};
    int64_t read_tokens = (int64_t)READ_TOKENS_A_RANK * pm_ranks_count(trainer->ranks);
    bool ok = true;
    for (int64_t chain = 0; ok && chain < pm_dataset_describe(dataset)->chains;) {
        *stop_signal = pm_stop_signal();
        ok = pm_ranks_largest(trainer->ranks, stop_signal, 1, err);
        if (*stop_signal) break;
        ok =
            ok && pm_dataset_read_next(dataset, &chain, read_tokens, &documents, err) &&
            pm_engine_evaluate(trainer->engine, documents.items, documents.count, score, NULL, err);
    }
    pm_documents_free(&documents);
    return ok;
}

static void add_score(pm_score *sum, const pm_score *score) {
    sum->loss_sum += score->loss_sum;
    sum->targets += score->targets;
    sum->hits += score->hits;
}

// A store that is named twice counts twice, in one row.
static void add_source(pm_run_source_eval *rows, size_t *count, pm_run_source_eval row) {
    for (size_t i = 0; i < *count; i++) {
        if (strcmp(rows[i].source, row.source) != 0) continue;
        rows[i].tokens += row.tokens;
        return;
    }
    rows[(*count)++] = row;
}

static void note_sources(const pm_run_source_eval *rows, size_t count) {
    for (size_t i = 0; count > 1 && count <= MOST_NOTED_SOURCES && i < count; i++)
        pm_note("step %" PRId64 ": validation loss %.4f on %s", rows[i].step, rows[i].loss,
                rows[i].source);
}

static bool record(pm_trainer *trainer, const pm_score *score, pm_run_source_eval *sources,
                   size_t source_count, bool *is_best, pm_error *err) {
    double loss = pm_mean_loss(score);
    pm_run_eval row = {.step = trainer->position.step,
                       .loss = loss,
                       .accuracy = isnan(loss) ? NAN : (double)score->hits / (double)score->targets,
                       .tokens = score->targets};
    pm_train_summary *summary = &trainer->summary;
    summary->validation_loss = row.loss;
    summary->validation_accuracy = row.accuracy;
    *is_best = row.loss < summary->best_loss;
    if (*is_best) {
        summary->best_loss = row.loss;
        summary->best_step = row.step;
    }
    pm_note("step %" PRId64 ": validation loss %.4f, accuracy %.2f%%%s", row.step, loss,
            100 * row.accuracy, *is_best ? ", the best so far" : "");
    note_sources(sources, source_count);
    return pm_journal_add_eval(trainer->journal, &row, sources, source_count, err);
}

bool pm_trainer_validate(pm_trainer *trainer, bool *is_best, pm_error *err) {
    const pm_mixture *mixture = trainer->mixture;
    pm_run_source_eval *sources = pm_allocate(mixture->validation_count, sizeof *sources, err);
    size_t source_count = 0;
    pm_score pooled = {0};
    int64_t stop_signal = 0;
    bool ok = sources != NULL;
    *is_best = false;
    for (size_t i = 0; ok && i < mixture->validation_count && !stop_signal; i++) {
        pm_score score = {0};
        ok = score_dataset(trainer, mixture->validation[i], &score, &stop_signal, err);
        add_score(&pooled, &score);
        add_source(sources, &source_count,
                   (pm_run_source_eval){trainer->position.step,
                                        pm_dataset_describe(mixture->validation[i])->path,
                                        pm_mean_loss(&score), score.targets});
    }
    ok = ok && (stop_signal || record(trainer, &pooled, sources, source_count, is_best, err));
    free(sources);
    return ok;
}

bool pm_trainer_check_weights(pm_trainer *trainer, bool *sound, pm_error *err) {
    int32_t ids[CHECK_TOKENS + 1];
    for (int32_t i = 0; i <= CHECK_TOKENS; i++)
        ids[i] = i % trainer->mixture->tokenizer->vocab_size;
    pm_document document = {.length = CHECK_TOKENS, .ids = ids, .targets = ids + 1};
    if (pm_model_needs_whole_documents(&trainer->recipe.model))
        document.length = PM_MIN(document.length, pm_engine_plan(trainer->engine)->micro_tokens);
    pm_score score = {0};
    if (!pm_engine_evaluate(trainer->engine, &document, 1, &score, NULL, err)) return false;
    *sound = !isnan(pm_mean_loss(&score));
    return true;
}
