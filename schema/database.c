// Opening and closing a store, and the wording of its failures.
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files.h"
#include "common/memory.h"
#include "common/outputs.h"
#include "schema/database_private.h"

enum { BUSY_WAIT_MILLISECONDS = 10000, HEADER_BYTES = 100, APPLICATION_ID_OFFSET = 68 };

static const struct {
    const char *name, *maker;
    uint32_t application_id; // "PMco", "PMpk", "PMrn"
    int format;
} kinds[] = {
    [PM_STORE_CORPUS] = {"corpus store", "pm-ingest", 0x504D636F, 1},
    [PM_STORE_PACKS] = {"pack store", "pm-pack", 0x504D706B, 1},
    [PM_STORE_RUN] = {"run store", "pm-train", 0x504D726E, 1},
};

static const unsigned char shared_sql[] = {
#include "schema/database.sql.inc"
};

bool pm_fail_damaged(const pm_database *database, pm_error *err, const char *format, ...) {
    // SQLite calls a file corrupt when a read of it fails, which would blame the store for the
    // disk.
    int read_error = 0;
    (void)sqlite3_file_control(database->handle, "main", SQLITE_FCNTL_LAST_ERRNO, &read_error);
    if (read_error != 0)
        return pm_fail(err, "%s: cannot read: %s", database->path, strerror(read_error));
    char cause[sizeof err->message / 2];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (database->kind == PM_STORE_RUN)
        return pm_fail(err, "%s: the store is damaged: %s. Restore a copy.", database->path, cause);
    return pm_fail(err, "%s: the store is damaged: %s. Restore a copy, or run %s --force again.",
                   database->path, cause, kinds[database->kind].maker);
}

static bool fail_unfinished(const char *path, const char *maker, pm_error *err) {
    return pm_fail(err,
                   "%s: the store is unfinished: %s is still writing it, or was stopped. "
                   "Run the same command again to finish it.",
                   path, maker);
}

bool pm_fail_sqlite(pm_database *database, pm_error *err) {
    const char *path = database->path, *cause = sqlite3_errmsg(database->handle);
    int code = sqlite3_errcode(database->handle) & 0xFF;
    int extended = sqlite3_extended_errcode(database->handle);
    int system_error = sqlite3_system_errno(database->handle);
    database->was_busy = code == SQLITE_BUSY;
    if (code == SQLITE_NOMEM || extended == SQLITE_IOERR_NOMEM)
        return pm_fail(err, "%s: out of memory", path);
    if (extended == SQLITE_READONLY_ROLLBACK)
        return fail_unfinished(path, kinds[database->kind].maker, err);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB ||
        (code == SQLITE_ERROR && database->read_only))
        return pm_fail_damaged(database, err, "%s", cause);
    if (code == SQLITE_FULL)
        return pm_fail(err, "%s: no space left on the disk. Free some and run again.", path);
    if (code == SQLITE_BUSY)
        return pm_fail(err, "%s: another program has locked it. Close that and run again.", path);
    if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && system_error != 0)
        return pm_fail(err, "%s: %s: %s", path, cause, strerror(system_error));
    return pm_fail(err, "%s: %s", path, cause);
}

static bool find_side_file(const char *path, const char *suffix, bool *found, pm_error *err) {
    char *side = pm_format(err, "%s%s", path, suffix);
    if (!side) return false;
    *found = pm_path_exists(side);
    free(side);
    return true;
}

static bool fail_unreadable(const char *path, pm_error *err) {
    int cause = errno;
    bool partial = false;
    if (cause == ENOENT && !find_side_file(path, PM_PARTIAL_SUFFIX, &partial, err)) return false;
    if (partial) return fail_unfinished(path, "its command", err);
    errno = cause;
    return pm_fail_errno(err, "%s", path);
}

static bool find_kind(const char *path, uint32_t application_id, pm_store_kind *kind,
                      pm_error *err) {
    for (size_t i = 0; i < PM_COUNT(kinds); i++) {
        *kind = (pm_store_kind)i;
        if (kinds[i].application_id == application_id) return true;
    }
    return pm_fail(err, "%s: this SQLite database is not a PackMamba store", path);
}

static bool read_header(const char *path, unsigned char header[HEADER_BYTES], pm_error *err) {
    struct stat status;
    if (stat(path, &status) != 0) return fail_unreadable(path, err);
    if (S_ISDIR(status.st_mode)) return pm_fail(err, "%s: this is a folder, not a store", path);
    if (!S_ISREG(status.st_mode))
        return pm_fail(err, "%s: a store must be a regular file, not a pipe or a device", path);
    if (status.st_size == 0) return pm_fail(err, "%s: the file is empty, not a store", path);
    if (status.st_size < HEADER_BYTES) return true;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_unreadable(path, err);
    bool ok = pm_read_at(descriptor, path, 0, header, HEADER_BYTES, err);
    close(descriptor);
    return ok;
}

bool pm_store_kind_of(const char *path, pm_store_kind *kind, pm_error *err) {
    static const char magic[] = "SQLite format 3";
    unsigned char header[HEADER_BYTES] = {0};
    if (!read_header(path, header, err)) return false;
    if (memcmp(header, magic, sizeof magic) != 0)
        return pm_fail(err,
                       "%s: this is not a PackMamba store. pm-ingest makes a corpus store from "
                       "text, and pm-pack makes a pack store from that.",
                       path);
    uint32_t application_id = 0;
    for (int i = 0; i < 4; i++)
        application_id = application_id << 8 | header[APPLICATION_ID_OFFSET + i];
    return find_kind(path, application_id, kind, err);
}

static bool check_kind(const char *path, pm_store_kind found, pm_store_kind wanted, pm_error *err) {
    if (found == wanted) return true;
    return pm_fail(err, "%s: this is a %s, but a %s is needed here. %s makes one.", path,
                   kinds[found].name, kinds[wanted].name, kinds[wanted].maker);
}

static bool read_pragma(pm_database *database, const char *sql, int64_t *value, pm_error *err) {
    return pm_database_numbers(database, sql, NULL, PM_COLUMNS(pm_int_column(value)), err);
}

static bool check_format(pm_database *database, pm_error *err) {
    int64_t format = 0;
    int known = kinds[database->kind].format;
    if (!read_pragma(database, "PRAGMA user_version", &format, err)) return false;
    if (format == known) return true;
    return pm_fail(err, "%s: this %s has format %lld, but this version reads format %d. %s",
                   database->path, kinds[database->kind].name, (long long)format, known,
                   format > known ? "Use a newer PackMamba." : "Make it again.");
}

// Always a URI, so that no file name is taken for one, nor for ":memory:".
static char *file_uri(const char *path, const char *query, pm_error *err) {
    char *escaped = pm_allocate(strlen(path) + 1, 3, err);
    if (!escaped) return NULL;
    char *end = escaped;
    for (const char *at = path; *at; at++) {
        if (strchr("%?#", *at))
            end += snprintf(end, 4, "%%%02X", *at);
        else
            *end++ = *at;
    }
    char *uri = pm_format(err, "file:%s%s%s", path[0] == '/' ? "//" : "./", escaped, query);
    free(escaped);
    return uri;
}

static bool configure(pm_database *database, pm_error *err) {
    sqlite3 *handle = database->handle;
    sqlite3_busy_timeout(handle, BUSY_WAIT_MILLISECONDS);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    if (!database->read_only) return true;
    sqlite3_db_config(handle, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    return pm_database_execute(database, "PRAGMA cell_size_check = ON", err);
}

// Lustre has none unless it is mounted with flock, nor NFS without its lock daemon. The byte that
// is tried is none of SQLite's.
static bool has_locks(const char *path, int access) {
    int descriptor =
        open(path, O_RDONLY | O_CLOEXEC | (access & SQLITE_OPEN_CREATE ? O_CREAT : 0), 0644);
    if (descriptor < 0) return true;
    struct flock first_byte = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_len = 1};
    bool works = fcntl(descriptor, F_SETLK, &first_byte) == 0 || errno == EAGAIN || errno == EACCES;
    close(descriptor);
    return works;
}

static pm_database *connect_to(const char *path, pm_store_kind kind, int access, bool immutable,
                               pm_error *err) {
    size_t path_bytes = strlen(path) + 1;
    pm_database *database = pm_allocate(1, sizeof *database + path_bytes, err);
    if (!database) return NULL;
    memcpy(database->path, path, path_bytes);
    database->kind = kind;
    database->read_only = access == SQLITE_OPEN_READONLY;
    const char *query = immutable ? "?immutable=1" : has_locks(path, access) ? "" : "?nolock=1";
    char *uri = file_uri(path, query, err);
    int flags = access | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX;
    bool ok = uri && (sqlite3_open_v2(uri, &database->handle, flags, NULL) == SQLITE_OK ||
                      pm_fail_sqlite(database, err));
    free(uri);
    if (ok && configure(database, err)) return database;
    pm_database_close(database);
    return NULL;
}

static bool check_finished(pm_database *database, pm_error *err) {
    bool finished = database->kind == PM_STORE_RUN;
    if (!finished && !pm_database_is_finished(database, &finished, err)) return false;
    return finished || fail_unfinished(database->path, kinds[database->kind].maker, err);
}

pm_database *pm_database_open(const char *path, pm_store_kind kind, pm_error *err) {
    pm_store_kind found = kind;
    bool journal = false, log = false;
    if (!pm_store_kind_of(path, &found, err) || !check_kind(path, found, kind, err) ||
        !find_side_file(path, "-journal", &journal, err) ||
        !find_side_file(path, "-wal", &log, err))
        return NULL;
    // A side file means a writer, live or dead, so the main file alone cannot be trusted.
    bool immutable = kind != PM_STORE_RUN && !journal && !log;
    pm_database *database = connect_to(path, kind, SQLITE_OPEN_READONLY, immutable, err);
    if (database && check_format(database, err) && check_finished(database, err)) return database;
    pm_database_close(database);
    return NULL;
}

static bool create_tables(pm_database *database, const char *schema_sql, pm_error *err) {
    char begin[128];
    (void)snprintf(begin, sizeof begin,
                   "BEGIN; PRAGMA application_id = %u; PRAGMA user_version = %d",
                   kinds[database->kind].application_id, kinds[database->kind].format);
    return pm_database_execute(database, begin, err) &&
           pm_database_execute(database, (const char *)shared_sql, err) &&
           pm_database_execute(database, schema_sql, err) &&
           pm_database_execute(database, "COMMIT", err);
}

static bool create_or_check(pm_database *database, const char *schema_sql, pm_error *err) {
    int64_t tables = 0, application_id = 0;
    pm_store_kind found = database->kind;
    if (!read_pragma(database, "SELECT count(*) FROM sqlite_master", &tables, err)) return false;
    if (tables == 0) return create_tables(database, schema_sql, err);
    return read_pragma(database, "PRAGMA application_id", &application_id, err) &&
           find_kind(database->path, (uint32_t)application_id, &found, err) &&
           check_kind(database->path, found, database->kind, err) && check_format(database, err);
}

pm_database *pm_database_write(const char *path, pm_store_kind kind, const char *pragmas,
                               const char *schema_sql, pm_error *err) {
    int access = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
    pm_database *database = connect_to(path, kind, access, false, err);
    if (database && (!pragmas || pm_database_execute(database, pragmas, err)) &&
        create_or_check(database, schema_sql, err))
        return database;
    pm_database_close(database);
    return NULL;
}

void pm_database_close(pm_database *database) {
    if (!database) return;
    while (database->statements) {
        pm_statement *statement = database->statements;
        database->statements = statement->next;
        sqlite3_finalize(statement->handle);
        free(statement);
    }
    sqlite3_close(database->handle);
    free(database);
}

const char *pm_database_path(const pm_database *database) {
    return database->path;
}

bool pm_database_was_busy(const pm_database *database) {
    return database->was_busy;
}

bool pm_database_check(pm_database *database, pm_error *err) {
    const char *verdict = "";
    pm_statement *check = pm_database_query(database, "PRAGMA integrity_check(1)", NULL, err);
    if (pm_statement_next(check, PM_COLUMNS(pm_text_column(&verdict)), err) == PM_ROW_FAILED)
        return false;
    const char *last_line = strrchr(verdict, '\n');
    bool ok =
        strcmp(verdict, "ok") == 0 || pm_fail_damaged(database, err, "SQLite's check says \"%s\"",
                                                      last_line ? last_line + 1 : verdict);
    pm_statement_stop(check);
    return ok;
}
