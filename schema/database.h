// What the corpus, pack and run stores share: opening, statements, `meta` and the tokenizer.
// Only schema/ includes this. One database is used by one thread at a time.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "schema/store_kind.h"
#include "schema/tokenizer_record.h"

typedef struct pm_database pm_database;
typedef struct pm_statement pm_statement;

// ---- Opening

// Read-only, and safe on a stranger's file: its views and triggers are switched off. Refuses, by
// name, another kind of store, another format and a corpus or pack store that is unfinished.
// Those two are read without locks; a run, which is live, waits for its writer.
pm_database *pm_database_open(const char *path, pm_store_kind kind, pm_error *err);

// Opens `path` for writing. A missing or empty file becomes an unfinished store with the tables of
// database.sql and `schema_sql`, in one transaction; any other must be of this kind and format.
// `pragmas`, which may be NULL, run first: page size, journal mode and so on.
pm_database *pm_database_write(const char *path, pm_store_kind kind, const char *pragmas,
                               const char *schema_sql, pm_error *err);

// Records that a corpus or pack store is whole: the last write before the last COMMIT.
bool pm_database_mark_finished(pm_database *database, pm_error *err);
bool pm_database_is_finished(pm_database *database, bool *finished, pm_error *err);

// Rolls back an open transaction and frees the statements. Takes NULL.
void pm_database_close(pm_database *database);

const char *pm_database_path(const pm_database *database);
bool pm_database_was_busy(const pm_database *database); // whether a lock caused the last failure
bool pm_database_check(pm_database *database, pm_error *err); // SQLite's own integrity check

// Fills `err` with "<path>: the store is damaged: <text>" and the way out. Returns false.
bool pm_fail_damaged(const pm_database *database, pm_error *err, const char *format, ...)
    PM_PRINTF(3);

// ---- Statements
//
//   pm_statement_run(insert, PM_VALUES(pm_int(id), pm_text(path)), err)
//
//   pm_statement_start(select, PM_VALUES(pm_int(first)), err)
//   while ((row = pm_statement_next(select, PM_COLUMNS(pm_int_column(&id)), err)) == PM_ROW)

typedef struct {
    const void *data; // NULL stands for SQL's NULL
    size_t size;
} pm_bytes;

typedef enum { PM_SQL_END, PM_SQL_INT, PM_SQL_REAL, PM_SQL_TEXT, PM_SQL_BLOB } pm_sql_type;

typedef struct {
    pm_sql_type type;
    union {
        int64_t integer;
        double real;
        const char *text;
        pm_bytes blob;
    };
} pm_value;

typedef struct {
    pm_sql_type type;
    bool may_be_null;
    void *target;
} pm_column;

// Either list may also be NULL.
#define PM_VALUES(...) ((const pm_value[]){__VA_ARGS__, {.type = PM_SQL_END}})
#define PM_COLUMNS(...) ((const pm_column[]){__VA_ARGS__, {.type = PM_SQL_END}})

// Text and blobs are not copied: keep them until the statement has run. NULL and NaN bind as NULL.
static inline pm_value pm_int(int64_t value) {
    return (pm_value){.type = PM_SQL_INT, .integer = value};
}
static inline pm_value pm_real(double value) {
    return (pm_value){.type = PM_SQL_REAL, .real = value};
}
static inline pm_value pm_text(const char *value) {
    return (pm_value){.type = PM_SQL_TEXT, .text = value};
}
static inline pm_value pm_blob(const void *data, size_t size) {
    return (pm_value){.type = PM_SQL_BLOB, .blob = {data, size}};
}

// A column of another type is reported as damage. Text and blobs last until the statement moves on.
static inline pm_column pm_int_column(int64_t *target) {
    return (pm_column){.type = PM_SQL_INT, .target = target};
}
static inline pm_column pm_real_column(double *target) { // takes integers too
    return (pm_column){.type = PM_SQL_REAL, .target = target};
}
static inline pm_column pm_text_column(const char **target) { // takes numbers too
    return (pm_column){.type = PM_SQL_TEXT, .target = (void *)target};
}
static inline pm_column pm_blob_column(pm_bytes *target) {
    return (pm_column){.type = PM_SQL_BLOB, .target = target};
}
static inline pm_column pm_or_null(pm_column column) { // NULL then reads as 0, NaN or NULL
    column.may_be_null = true;
    return column;
}

typedef enum { PM_ROW_FAILED = -1, PM_NO_ROW = 0, PM_ROW = 1 } pm_row;

// The database owns the statement. Preparing the same text again returns the same statement.
pm_statement *pm_database_prepare(pm_database *database, const char *sql, pm_error *err);

// Each takes the NULL of a failed pm_database_prepare, and fails in turn.
bool pm_statement_start(pm_statement *statement, const pm_value *values, pm_error *err);
pm_row pm_statement_next(pm_statement *statement, const pm_column *columns, pm_error *err);
bool pm_statement_run(pm_statement *statement, const pm_value *values, pm_error *err); // no rows
void pm_statement_stop(pm_statement *statement); // leaves unread rows, and releases their lock

// Prepares and starts.
pm_statement *pm_database_query(pm_database *database, const char *sql, const pm_value *values,
                                pm_error *err);
// The numbers in the first row; having no row is damage.
bool pm_database_numbers(pm_database *database, const char *sql, const pm_value *values,
                         const pm_column *columns, pm_error *err);
bool pm_database_execute(pm_database *database, const char *sql,
                         pm_error *err); // any number of them

// ---- Parts of blobs

// Start from {0}, and close it before its database. It serves one column. SQLite finds a place in a
// blob by walking its pages; while the cursor stays on a row, it remembers them.
typedef struct {
    struct sqlite3_blob *handle;
    int64_t row;
} pm_blob_cursor;

typedef struct {
    const char *table, *column;
    int64_t row;
    size_t offset, size;
} pm_blob_part;

bool pm_blob_read(pm_database *database, pm_blob_cursor *cursor, const pm_blob_part *part,
                  void *bytes, pm_error *err);
void pm_blob_cursor_close(pm_blob_cursor *cursor);

// ---- The tables of database.sql

bool pm_meta_put(pm_database *database, const char *key, pm_value value, pm_error *err);
// `*text` is the caller's to free, and NULL if the key is missing.
bool pm_meta_find(pm_database *database, const char *key, char **text, pm_error *err);
// For these, a missing key or a value out of range is damage.
char *pm_meta_text(pm_database *database, const char *key, pm_error *err);
bool pm_meta_int(pm_database *database, const char *key, int64_t min, int64_t max, int64_t *value,
                 pm_error *err);
bool pm_meta_digest(pm_database *database, const char *key, char digest[33], pm_error *err);

bool pm_database_save_tokenizer(pm_database *database, const pm_tokenizer_record *record,
                                pm_error *err);
// Checks the row's checksum and ids. On failure `record` holds nothing to free.
bool pm_database_load_tokenizer(pm_database *database, pm_tokenizer_record *record, pm_error *err);
// Leaves out `json`, which is megabytes, and so cannot check the checksum.
bool pm_database_load_tokenizer_ids(pm_database *database, pm_tokenizer_record *record,
                                    pm_error *err);
