// Statements with typed values in and type-checked columns out.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "schema/database_private.h"

pm_statement *pm_database_prepare(pm_database *database, const char *sql, pm_error *err) {
    for (pm_statement *known = database->statements; known; known = known->next) {
        if (strcmp(known->sql, sql) == 0) return known;
    }
    size_t sql_bytes = strlen(sql) + 1;
    pm_statement *statement = pm_allocate(1, sizeof *statement + sql_bytes, err);
    if (!statement) return NULL;
    if (sqlite3_prepare_v2(database->handle, sql, -1, &statement->handle, NULL) != SQLITE_OK) {
        pm_fail_sqlite(database, err);
        free(statement);
        return NULL;
    }
    memcpy(statement->sql, sql, sql_bytes);
    statement->database = database;
    statement->next = database->statements;
    database->statements = statement;
    return statement;
}

static int bind_value(sqlite3_stmt *handle, int index, const pm_value *value) {
    switch (value->type) {
    case PM_SQL_INT:
        return sqlite3_bind_int64(handle, index, value->integer);
    case PM_SQL_REAL:
        return sqlite3_bind_double(handle, index, value->real);
    case PM_SQL_TEXT:
        return sqlite3_bind_text(handle, index, value->text, -1, SQLITE_STATIC);
    default:
        return sqlite3_bind_blob64(handle, index, value->blob.data, value->blob.size,
                                   SQLITE_STATIC);
    }
}

bool pm_statement_start(pm_statement *statement, const pm_value *values, pm_error *err) {
    if (!statement) return false;
    sqlite3_reset(statement->handle);
    for (int i = 0; values && values[i].type != PM_SQL_END; i++) {
        int code = bind_value(statement->handle, i + 1, &values[i]);
        if (code != SQLITE_OK)
            return pm_fail(err, "%s: %s", statement->database->path, sqlite3_errstr(code));
    }
    return true;
}

static bool accepts(const pm_column *column, int stored_type) {
    switch (stored_type) {
    case SQLITE_NULL:
        return column->may_be_null;
    case SQLITE_INTEGER:
        return column->type != PM_SQL_BLOB;
    case SQLITE_FLOAT:
        return column->type == PM_SQL_REAL || column->type == PM_SQL_TEXT;
    case SQLITE_TEXT:
        return column->type == PM_SQL_TEXT;
    default:
        return column->type == PM_SQL_BLOB;
    }
}

static bool read_column(pm_statement *statement, int index, const pm_column *column,
                        pm_error *err) {
    sqlite3_value *value = sqlite3_column_value(statement->handle, index);
    int stored_type = sqlite3_value_type(value);
    bool is_null = stored_type == SQLITE_NULL;
    if (!accepts(column, stored_type)) {
        const char *name = sqlite3_column_name(statement->handle, index);
        return pm_fail_damaged(statement->database, err, "a value of \"%s\" has the wrong type",
                               name ? name : "a column");
    }
    if (column->type == PM_SQL_INT) {
        *(int64_t *)column->target = sqlite3_value_int64(value);
    } else if (column->type == PM_SQL_REAL) {
        *(double *)column->target = is_null ? NAN : sqlite3_value_double(value);
    } else if (column->type == PM_SQL_TEXT) {
        const char *text = (const char *)sqlite3_value_text(value);
        if (!text && !is_null) return pm_fail(err, "%s: out of memory", statement->database->path);
        *(const char **)column->target = text;
    } else {
        pm_bytes blob = {sqlite3_value_blob(value), (size_t)sqlite3_value_bytes(value)};
        if (!blob.data && !is_null) blob = (pm_bytes){"", 0};
        *(pm_bytes *)column->target = blob;
    }
    return true;
}

pm_row pm_statement_next(pm_statement *statement, const pm_column *columns, pm_error *err) {
    if (!statement) return PM_ROW_FAILED;
    int code = sqlite3_step(statement->handle);
    if (code == SQLITE_DONE) return PM_NO_ROW;
    bool ok = code == SQLITE_ROW || pm_fail_sqlite(statement->database, err);
    for (int i = 0; ok && columns && columns[i].type != PM_SQL_END; i++)
        ok = read_column(statement, i, &columns[i], err);
    if (ok) return PM_ROW;
    pm_statement_stop(statement);
    return PM_ROW_FAILED;
}

bool pm_statement_run(pm_statement *statement, const pm_value *values, pm_error *err) {
    return pm_statement_start(statement, values, err) &&
           pm_statement_next(statement, NULL, err) != PM_ROW_FAILED;
}

void pm_statement_stop(pm_statement *statement) {
    if (statement) sqlite3_reset(statement->handle);
}

pm_statement *pm_database_query(pm_database *database, const char *sql, const pm_value *values,
                                pm_error *err) {
    pm_statement *statement = pm_database_prepare(database, sql, err);
    return pm_statement_start(statement, values, err) ? statement : NULL;
}

bool pm_database_numbers(pm_database *database, const char *sql, const pm_value *values,
                         const pm_column *columns, pm_error *err) {
    pm_statement *statement = pm_database_query(database, sql, values, err);
    pm_row row = pm_statement_next(statement, columns, err);
    pm_statement_stop(statement);
    if (row == PM_NO_ROW) return pm_fail_damaged(database, err, "no row answers \"%s\"", sql);
    return row == PM_ROW;
}

bool pm_database_execute(pm_database *database, const char *sql, pm_error *err) {
    return sqlite3_exec(database->handle, sql, NULL, NULL, NULL) == SQLITE_OK ||
           pm_fail_sqlite(database, err);
}

bool pm_blob_read(pm_database *database, pm_blob_cursor *cursor, const pm_blob_part *part,
                  void *bytes, pm_error *err) {
    int code = SQLITE_OK;
    if (!cursor->handle)
        code = sqlite3_blob_open(database->handle, "main", part->table, part->column, part->row, 0,
                                 &cursor->handle);
    else if (cursor->row != part->row)
        code = sqlite3_blob_reopen(cursor->handle, part->row);
    cursor->row = part->row;
    if (code == SQLITE_OK)
        code = sqlite3_blob_read(cursor->handle, bytes, (int)part->size, (int)part->offset);
    return code == SQLITE_OK || pm_fail_sqlite(database, err);
}

void pm_blob_cursor_close(pm_blob_cursor *cursor) {
    if (cursor->handle) sqlite3_blob_close(cursor->handle);
    cursor->handle = NULL;
}
