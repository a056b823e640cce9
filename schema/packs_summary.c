// Reads the small tables that describe a pack store.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "schema/packs_private.h"

#define LARGEST_TOTAL (INT64_MAX / PM_BUCKETS)

const char *const pm_effect_names[PM_EFFECT_COUNT] = {
    [PM_SPLIT_DOCUMENTS] = "split_documents",
    [PM_SPLIT_TOKENS] = "split_tokens",
    [PM_SPLIT_CUTS] = "split_cuts",
    [PM_SPLIT_MASKED_DOCUMENTS] = "split_masked_documents",
    [PM_CARRIED_DOCUMENTS] = "carried_documents",
    [PM_CARRIED_TOKENS] = "carried_tokens",
    [PM_TRUNCATED_DOCUMENTS] = "truncated_documents",
    [PM_TRUNCATED_TOKENS] = "truncated_tokens",
    [PM_DROPPED_DOCUMENTS] = "dropped_documents",
    [PM_DROPPED_TOKENS] = "dropped_tokens",
    [PM_LOST_TARGETS] = "lost_targets",
    [PM_DOCUMENTS_WITHOUT_TARGETS] = "documents_without_targets",
};

static bool read_word(pm_database *database, const char *key, char *word, size_t size,
                      pm_error *err) {
    char *text = pm_meta_text(database, key, err);
    if (!text) return false;
    (void)snprintf(word, size, "%.*s", (int)strspn(text, "abcdefghijklmnopqrstuvwxyz-"), text);
    free(text);
    return true;
}

static bool read_histogram(pm_database *database, const char *measure, pm_histogram *histogram,
                           pm_error *err) {
    int64_t low = 0, count = 0, total = 0;
    const pm_column *columns =
        PM_COLUMNS(pm_int_column(&low), pm_int_column(&count), pm_int_column(&total));
    pm_statement *select =
        pm_database_query(database, "SELECT low, count, total FROM histograms WHERE measure = ?",
                          PM_VALUES(pm_text(measure)), err);
    pm_row row;
    while ((row = pm_statement_next(select, columns, err)) == PM_ROW) {
        if (low < 0 || low > INT32_MAX || count < 0 || count > LARGEST_TOTAL || total < 0 ||
            total > LARGEST_TOTAL)
            return pm_fail_damaged(database, err, "its %s histogram is impossible", measure);
        histogram->count[pm_bucket_of(low)] = count;
        histogram->total[pm_bucket_of(low)] = total;
    }
    return row == PM_NO_ROW;
}

static bool read_missing_shards(pm_database *database, int64_t *count, pm_error *err) {
    static const char sql[] =
        "SELECT ifnull((SELECT value FROM meta WHERE key = 'missing_shards'), 0)";
    return pm_database_numbers(database, sql, NULL, PM_COLUMNS(pm_int_column(count)), err);
}

bool pm_packs_read_summary(pm_packs *packs, pm_packs_summary *summary, pm_error *err) {
    pm_database *database = packs->database;
    *summary = (pm_packs_summary){0};
    for (int i = 0; i < PM_EFFECT_COUNT; i++) {
        if (!pm_meta_int(database, pm_effect_names[i], 0, LARGEST_TOTAL, &summary->effects[i], err))
            return false;
    }
    return pm_meta_digest(database, "recipe", summary->recipe, err) &&
           read_word(database, "strategy", summary->strategy, sizeof summary->strategy, err) &&
           read_word(database, "long", summary->long_documents, sizeof summary->long_documents,
                     err) &&
           pm_meta_int(database, "window", 0, INT64_MAX, &summary->window, err) &&
           pm_meta_int(database, "seed", 0, INT64_MAX, &summary->seed, err) &&
           pm_database_numbers(database, "SELECT value FROM meta WHERE key = 'val'", NULL,
                               PM_COLUMNS(pm_real_column(&summary->val)), err) &&
           read_missing_shards(database, &summary->missing_shards, err) &&
           read_histogram(database, "length", &summary->lengths, err) &&
           read_histogram(database, "padding", &summary->padding, err);
}

bool pm_packs_largest_sources(pm_packs *packs, int64_t limit, pm_source_visitor *visit,
                              void *context, int64_t *source_count, pm_error *err) {
    static const char sql[] =
        "SELECT id, path, documents, tokens FROM sources ORDER BY tokens DESC, id LIMIT ?";
    pm_source_totals source = {0};
    const pm_column *columns =
        PM_COLUMNS(pm_int_column(&source.id), pm_text_column(&source.path),
                   pm_int_column(&source.documents), pm_int_column(&source.tokens));
    if (!pm_database_numbers(packs->database, "SELECT count(*) FROM sources", NULL,
                             PM_COLUMNS(pm_int_column(source_count)), err))
        return false;
    pm_statement *select = pm_database_query(packs->database, sql, PM_VALUES(pm_int(limit)), err);
    pm_row row;
    while ((row = pm_statement_next(select, columns, err)) == PM_ROW) {
        if (!visit(context, &source, err)) return false;
    }
    return row == PM_NO_ROW;
}
