// The two tables that every store has: `meta` and `tokenizer`.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/memory.h"
#include "schema/database.h"

enum { DIGEST_DIGITS = 32 };

static bool copy_text(const char *text, char **copy, pm_error *err) {
    *copy = text ? strdup(text) : NULL;
    return !text || *copy || pm_fail(err, "out of memory for a store's text");
}

bool pm_meta_put(pm_database *database, const char *key, pm_value value, pm_error *err) {
    return pm_statement_run(
        pm_database_prepare(database, "REPLACE INTO meta (key, value) VALUES (?, ?)", err),
        PM_VALUES(pm_text(key), value), err);
}

bool pm_meta_find(pm_database *database, const char *key, char **text, pm_error *err) {
    const char *value = NULL;
    *text = NULL;
    pm_statement *select = pm_database_query(database, "SELECT value FROM meta WHERE key = ?",
                                             PM_VALUES(pm_text(key)), err);
    pm_row row = pm_statement_next(select, PM_COLUMNS(pm_or_null(pm_text_column(&value))), err);
    bool ok = row != PM_ROW_FAILED && copy_text(value, text, err);
    pm_statement_stop(select);
    return ok;
}

char *pm_meta_text(pm_database *database, const char *key, pm_error *err) {
    char *text = NULL;
    if (pm_meta_find(database, key, &text, err) && !text)
        pm_fail_damaged(database, err, "meta lacks the key \"%s\"", key);
    return text;
}

bool pm_meta_int(pm_database *database, const char *key, int64_t min, int64_t max, int64_t *value,
                 pm_error *err) {
    char *text = pm_meta_text(database, key, err), *end = NULL;
    if (!text) return false;
    errno = 0;
    *value = strtoll(text, &end, 10);
    bool ok = (errno == 0 && end != text && *end == '\0' && *value >= min && *value <= max) ||
              pm_fail_damaged(database, err, "meta's \"%s\" is out of range", key);
    free(text);
    return ok;
}

bool pm_meta_digest(pm_database *database, const char *key, char digest[33], pm_error *err) {
    char *text = pm_meta_text(database, key, err);
    if (!text) return false;
    bool ok = strspn(text, "0123456789abcdef") == DIGEST_DIGITS && text[DIGEST_DIGITS] == '\0';
    if (ok) memcpy(digest, text, DIGEST_DIGITS + 1);
    free(text);
    return ok || pm_fail_damaged(database, err, "meta's \"%s\" is not 32 hex digits", key);
}

bool pm_database_mark_finished(pm_database *database, pm_error *err) {
    return pm_meta_put(database, "finished", pm_int(1), err);
}

bool pm_database_is_finished(pm_database *database, bool *finished, pm_error *err) {
    char *text = NULL;
    if (!pm_meta_find(database, "finished", &text, err)) return false;
    *finished = text && strcmp(text, "1") == 0;
    free(text);
    return true;
}

static int64_t tokenizer_checksum(const pm_tokenizer_record *record) {
    const int32_t numbers[] = {record->vocab_size, record->start_token, record->end_token};
    const char *texts[] = {record->name, record->identity, record->chat_style, record->config_json,
                           record->json};
    uint64_t checksum = XXH3_64bits(numbers, sizeof numbers);
    for (size_t i = 0; i < PM_COUNT(texts); i++)
        checksum = XXH3_64bits_withSeed(texts[i], texts[i] ? strlen(texts[i]) + 1 : 0, checksum);
    return (int64_t)checksum;
}

bool pm_database_save_tokenizer(pm_database *database, const pm_tokenizer_record *record,
                                pm_error *err) {
    static const char sql[] =
        "REPLACE INTO tokenizer (rowid, name, identity, vocab_size, start_token, end_token,"
        " chat_style, checksum, config_json, json) VALUES (1, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    return pm_statement_run(pm_database_prepare(database, sql, err),
                            PM_VALUES(pm_text(record->name), pm_text(record->identity),
                                      pm_int(record->vocab_size), pm_int(record->start_token),
                                      pm_int(record->end_token), pm_text(record->chat_style),
                                      pm_int(tokenizer_checksum(record)),
                                      pm_text(record->config_json), pm_text(record->json)),
                            err);
}

static bool read_tokenizer(pm_database *database, pm_statement *select, bool whole,
                           pm_tokenizer_record *record, pm_error *err) {
    const char *name = NULL, *identity = NULL, *chat_style = NULL, *config = NULL, *json = NULL;
    int64_t vocab_size = 0, start = 0, end = 0, checksum = 0;
    pm_row row = pm_statement_next(
        select,
        PM_COLUMNS(pm_text_column(&name), pm_text_column(&identity), pm_int_column(&vocab_size),
                   pm_int_column(&start), pm_int_column(&end),
                   pm_or_null(pm_text_column(&chat_style)), pm_int_column(&checksum),
                   pm_or_null(pm_text_column(&config)), pm_or_null(pm_text_column(&json))),
        err);
    if (row == PM_ROW_FAILED) return false;
    if (row == PM_NO_ROW) return pm_fail_damaged(database, err, "it has no tokenizer");
    if (vocab_size < 1 || vocab_size > INT32_MAX || start < -1 || start >= vocab_size || end < -1 ||
        end >= vocab_size || strlen(identity) > DIGEST_DIGITS)
        return pm_fail_damaged(database, err, "its tokenizer has a value out of range");
    memcpy(record->identity, identity, strlen(identity) + 1);
    record->vocab_size = (int32_t)vocab_size;
    record->start_token = (int32_t)start;
    record->end_token = (int32_t)end;
    return copy_text(name, &record->name, err) && copy_text(chat_style, &record->chat_style, err) &&
           copy_text(config, &record->config_json, err) && copy_text(json, &record->json, err) &&
           (!whole || tokenizer_checksum(record) == checksum ||
            pm_fail_damaged(database, err, "its tokenizer fails its checksum"));
}

#define TOKENIZER_IDS_SQL                                                                          \
    "SELECT name, identity, vocab_size, start_token, end_token, chat_style, checksum"

static bool load_tokenizer(pm_database *database, bool whole, pm_tokenizer_record *record,
                           pm_error *err) {
    const char *sql = whole ? TOKENIZER_IDS_SQL ", config_json, json FROM tokenizer"
                            : TOKENIZER_IDS_SQL ", config_json, NULL FROM tokenizer";
    *record = (pm_tokenizer_record){0};
    pm_statement *select = pm_database_query(database, sql, NULL, err);
    bool ok = read_tokenizer(database, select, whole, record, err);
    pm_statement_stop(select);
    if (!ok) {
        pm_tokenizer_record_free(record);
        *record = (pm_tokenizer_record){0};
    }
    return ok;
}

bool pm_database_load_tokenizer(pm_database *database, pm_tokenizer_record *record, pm_error *err) {
    return load_tokenizer(database, true, record, err);
}

bool pm_database_load_tokenizer_ids(pm_database *database, pm_tokenizer_record *record,
                                    pm_error *err) {
    return load_tokenizer(database, false, record, err);
}
