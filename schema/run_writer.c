#include <stdlib.h>

#include "common/files.h"
#include "common/memory.h"
#include "schema/database.h"
#include "schema/run.h"
#include "schema/store_files.h"

static const unsigned char run_sql[] = {
#include "schema/run.sql.inc"
};

struct pm_run_writer {
    pm_database *database;
    char *partial_path;
};

// A rollback journal, since WAL does not work on a cluster's file system.
static pm_database *open_for_writing(const char *path, pm_error *err) {
    return pm_database_write(path, PM_STORE_RUN, NULL, (const char *)run_sql, err);
}

// Under another name at first, so that no reader finds the file without its tables.
static bool create(const pm_run_writer *writer, const char *path, pm_error *err) {
    if (!pm_store_remove(writer->partial_path, err)) return false;
    pm_database *fresh = open_for_writing(writer->partial_path, err);
    if (!fresh) return false;
    pm_database_close(fresh);
    return pm_store_publish(writer->partial_path, path, err);
}

pm_run_writer *pm_run_writer_open(const char *output, pm_error *err) {
    char path[PATH_MAX];
    if (!pm_follow_links(output, path, err)) return NULL;
    pm_run_writer *writer = pm_allocate(1, sizeof *writer, err);
    if (!writer) return NULL;
    if (!(writer->partial_path = pm_format(err, "%s" PM_PARTIAL_SUFFIX, path))) goto failed;
    if (!pm_path_exists(path) && !create(writer, path, err)) goto failed;
    if (!(writer->database = open_for_writing(path, err))) goto failed;
    if (pm_database_execute(writer->database, "PRAGMA busy_timeout = 250", err)) return writer;
failed:
    pm_run_writer_close(writer);
    return NULL;
}

void pm_run_writer_close(pm_run_writer *writer) {
    if (!writer) return;
    pm_database_close(writer->database);
    free(writer->partial_path);
    free(writer);
}

static bool run(pm_database *database, const char *sql, const pm_value *values, pm_error *err) {
    return pm_statement_run(pm_database_prepare(database, sql, err), values, err);
}

// Columns are named, since users add their own.
static bool put_step(pm_database *database, const pm_run_step *row, pm_error *err) {
    return run(database,
               "REPLACE INTO steps (step, loss, lr, grad_norm, tokens, seconds, micro_batches, "
               "busiest_rank_tokens, targets, accuracy, epoch, skipped) VALUES (?, ?, ?, ?, ?, ?, "
               "?, ?, ?, ?, ?, ?)",
               PM_VALUES(pm_int(row->step), pm_real(row->loss), pm_real(row->rate),
                         pm_real(row->gradient_norm), pm_int(row->tokens), pm_real(row->seconds),
                         pm_int(row->micro_batches), pm_int(row->busiest_rank_tokens),
                         pm_int(row->targets), pm_real(row->accuracy), pm_int(row->epoch),
                         pm_int(row->skipped)),
               err);
}

static bool put_eval(pm_database *database, const pm_run_eval *row, pm_error *err) {
    return run(database, "REPLACE INTO evals (step, loss, accuracy, tokens) VALUES (?, ?, ?, ?)",
               PM_VALUES(pm_int(row->step), pm_real(row->loss), pm_real(row->accuracy),
                         pm_int(row->tokens)),
               err);
}

static bool put_source_eval(pm_database *database, const pm_run_source_eval *row, pm_error *err) {
    return run(
        database, "REPLACE INTO source_evals (step, source, loss, tokens) VALUES (?, ?, ?, ?)",
        PM_VALUES(pm_int(row->step), pm_text(row->source), pm_real(row->loss), pm_int(row->tokens)),
        err);
}

// The stores may go by other paths than when this step was last validated.
static bool put_evals(pm_database *database, const pm_run_record *rows, pm_error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < rows->eval_count; i++)
        ok = put_eval(database, &rows->evals[i], err) &&
             run(database, "DELETE FROM source_evals WHERE step = ?",
                 PM_VALUES(pm_int(rows->evals[i].step)), err);
    for (size_t i = 0; ok && i < rows->source_eval_count; i++)
        ok = put_source_eval(database, &rows->source_evals[i], err);
    return ok;
}

static bool put_operator(pm_database *database, const pm_run_operator *row, pm_error *err) {
    return run(database,
               "REPLACE INTO profile (operator, calls, seconds, share, bytes, flops) VALUES (?, ?, "
               "?, ?, ?, ?)",
               PM_VALUES(pm_text(row->name), pm_int(row->calls), pm_real(row->seconds),
                         pm_real(row->share), pm_real(row->bytes), pm_real(row->flops)),
               err);
}

// The schema runs again, to add the tables that an earlier release lacked.
#define DROP_PRECISIONS                                                                            \
    "DELETE FROM meta WHERE key GLOB '" PM_RUN_PRECISION_KEY "*' AND "                             \
    "CAST(replace(key, '" PM_RUN_PRECISION_KEY "', '') AS INTEGER) > ?"

static bool commit_rows(pm_database *database, int64_t keep_through, const pm_run_record *rows,
                        pm_error *err) {
    const pm_value *last = PM_VALUES(pm_int(keep_through));
    bool ok = pm_database_execute(database, "BEGIN EXCLUSIVE", err) &&
              pm_database_execute(database, (const char *)run_sql, err) &&
              run(database, "DELETE FROM steps WHERE step > ?", last, err) &&
              run(database, "DELETE FROM evals WHERE step > ?", last, err) &&
              run(database, "DELETE FROM source_evals WHERE step > ?", last, err) &&
              run(database, DROP_PRECISIONS, last, err) &&
              (rows->operator_count == 0 || run(database, "DELETE FROM profile", NULL, err));
    for (size_t i = 0; ok && i < rows->setting_count; i++)
        ok = pm_meta_put(database, rows->settings[i].key, pm_text(rows->settings[i].value), err);
    for (size_t i = 0; ok && i < rows->step_count; i++)
        ok = put_step(database, &rows->steps[i], err);
    ok = ok && put_evals(database, rows, err);
    for (size_t i = 0; ok && i < rows->operator_count; i++)
        ok = put_operator(database, &rows->profile[i], err);
    return ok && pm_database_execute(database, "COMMIT", err);
}

pm_run_outcome pm_run_writer_put(pm_run_writer *writer, int64_t keep_through,
                                 const pm_run_record *rows, pm_error *err) {
    if (commit_rows(writer->database, keep_through, rows, err)) return PM_RUN_WRITTEN;
    bool busy = pm_database_was_busy(writer->database);
    pm_error unneeded; // the failure may have ended the transaction already
    (void)pm_database_execute(writer->database, "ROLLBACK", &unneeded);
    return busy ? PM_RUN_BUSY : PM_RUN_FAILED;
}

bool pm_run_writer_put_aside(pm_run_writer *writer, int64_t keep_through, const pm_run_record *rows,
                             pm_error *err) {
    if (!pm_store_remove(writer->partial_path, err) ||
        !run(writer->database, "VACUUM INTO iif(?1 LIKE '/%', ?1, './' || ?1)",
             PM_VALUES(pm_text(writer->partial_path)), err))
        return false;
    pm_database *copy = open_for_writing(writer->partial_path, err);
    bool ok = copy && commit_rows(copy, keep_through, rows, err);
    pm_database_close(copy);
    return ok && pm_store_publish(writer->partial_path, pm_database_path(writer->database), err);
}
