#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "schema/database.h"
#include "schema/run.h"

typedef pm_row (*row_reader)(pm_statement *select, void *item, pm_error *err);

// Appends each row of `sql` to the array at `array_address`.
static bool read_table(pm_database *database, const char *sql, row_reader read_row,
                       void *array_address, size_t item_bytes, size_t *count, pm_error *err) {
    pm_statement *select = pm_database_query(database, sql, NULL, err);
    for (size_t capacity = 0; select; ++*count) {
        if (!pm_reserve(array_address, &capacity, *count + 1, item_bytes, err)) return false;
        char *items;
        memcpy((void *)&items, array_address, sizeof items);
        pm_row row = read_row(select, items + *count * item_bytes, err);
        if (row != PM_ROW) return row == PM_NO_ROW;
    }
    return false;
}

static pm_column figure(double *target) {
    return pm_or_null(pm_real_column(target));
}

static pm_row read_setting(pm_statement *select, void *item, pm_error *err) {
    pm_run_setting *setting = item;
    const char *key = NULL, *value = NULL;
    pm_row row = pm_statement_next(
        select, PM_COLUMNS(pm_text_column(&key), pm_or_null(pm_text_column(&value))), err);
    if (row != PM_ROW) return row;
    if (!(setting->key = pm_format(err, "%s", key))) return PM_ROW_FAILED;
    if ((setting->value = pm_format(err, "%s", value ? value : ""))) return PM_ROW;
    free(setting->key);
    return PM_ROW_FAILED;
}

static pm_row read_step(pm_statement *select, void *item, pm_error *err) {
    pm_run_step *step = item;
    int64_t skipped = 0;
    pm_row row = pm_statement_next(
        select,
        PM_COLUMNS(pm_int_column(&step->step), figure(&step->loss), figure(&step->rate),
                   figure(&step->gradient_norm), pm_int_column(&step->tokens),
                   figure(&step->seconds), pm_int_column(&step->micro_batches),
                   pm_int_column(&step->busiest_rank_tokens), pm_int_column(&step->targets),
                   figure(&step->accuracy), pm_int_column(&step->epoch), pm_int_column(&skipped)),
        err);
    step->skipped = skipped != 0;
    return row;
}

static pm_row read_eval(pm_statement *select, void *item, pm_error *err) {
    pm_run_eval *eval = item;
    return pm_statement_next(select,
                             PM_COLUMNS(pm_int_column(&eval->step), figure(&eval->loss),
                                        figure(&eval->accuracy), pm_int_column(&eval->tokens)),
                             err);
}

static pm_row read_source_eval(pm_statement *select, void *item, pm_error *err) {
    pm_run_source_eval *eval = item;
    const char *source = "";
    pm_row row = pm_statement_next(select,
                                   PM_COLUMNS(pm_int_column(&eval->step), pm_text_column(&source),
                                              figure(&eval->loss), pm_int_column(&eval->tokens)),
                                   err);
    if (row != PM_ROW) return row;
    return (eval->source = pm_format(err, "%s", source)) ? PM_ROW : PM_ROW_FAILED;
}

// Release 0.1.0 wrote no such table.
static bool read_source_evals(pm_database *database, pm_run_record *record, pm_error *err) {
    int64_t tables = 0;
    return pm_database_numbers(database,
                               "SELECT count(*) FROM sqlite_master WHERE name = 'source_evals'",
                               NULL, PM_COLUMNS(pm_int_column(&tables)), err) &&
           (tables == 0 ||
            read_table(database,
                       "SELECT step, source, loss, tokens FROM source_evals ORDER BY 1, 2",
                       read_source_eval, (void *)&record->source_evals,
                       sizeof *record->source_evals, &record->source_eval_count, err));
}

static pm_row read_operator(pm_statement *select, void *item, pm_error *err) {
    pm_run_operator *entry = item;
    const char *name = "";
    pm_row row = pm_statement_next(select,
                                   PM_COLUMNS(pm_text_column(&name), pm_int_column(&entry->calls),
                                              figure(&entry->seconds), figure(&entry->share),
                                              figure(&entry->bytes), figure(&entry->flops)),
                                   err);
    if (row == PM_ROW) (void)snprintf(entry->name, sizeof entry->name, "%s", name);
    return row;
}

static bool read_tables(pm_database *database, pm_run_record *record, pm_error *err) {
    return pm_database_execute(database, "BEGIN", err) &&
           read_table(database, "SELECT key, value FROM meta ORDER BY key", read_setting,
                      (void *)&record->settings, sizeof *record->settings, &record->setting_count,
                      err) &&
           read_table(database,
                      "SELECT step, loss, lr, grad_norm, tokens, seconds, micro_batches, "
                      "busiest_rank_tokens, targets, accuracy, epoch, skipped "
                      "FROM steps ORDER BY step",
                      read_step, (void *)&record->steps, sizeof *record->steps, &record->step_count,
                      err) &&
           read_table(database, "SELECT step, loss, accuracy, tokens FROM evals ORDER BY step",
                      read_eval, (void *)&record->evals, sizeof *record->evals, &record->eval_count,
                      err) &&
           read_table(database,
                      "SELECT operator, calls, seconds, share, bytes, flops "
                      "FROM profile ORDER BY seconds DESC",
                      read_operator, (void *)&record->profile, sizeof *record->profile,
                      &record->operator_count, err);
}

bool pm_run_record_read(const char *path, pm_run_record *record, pm_error *err) {
    *record = (pm_run_record){0};
    pm_database *database = pm_database_open(path, PM_STORE_RUN, err);
    bool ok =
        database && read_tables(database, record, err) && read_source_evals(database, record, err);
    pm_database_close(database);
    if (!ok) pm_run_record_free(record);
    return ok;
}

const char *pm_run_record_setting(const pm_run_record *record, const char *key) {
    for (size_t i = 0; i < record->setting_count; i++)
        if (strcmp(record->settings[i].key, key) == 0) return record->settings[i].value;
    return NULL;
}

void pm_run_record_free(pm_run_record *record) {
    for (size_t i = 0; i < record->setting_count; i++) {
        free(record->settings[i].key);
        free(record->settings[i].value);
    }
    for (size_t i = 0; i < record->source_eval_count; i++)
        free((char *)record->source_evals[i].source);
    free(record->source_evals);
    free(record->settings);
    free(record->steps);
    free(record->evals);
    free(record->profile);
    *record = (pm_run_record){0};
}
