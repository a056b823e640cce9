// Opening a finished corpus store, and all that is read from it besides the documents.
#include "schema/corpus.h"

#include <stdlib.h>
#include <string.h>

#include "schema/corpus_private.h"

// Callers size their arrays by the totals, so those must not promise more than the file holds.
static bool check_totals(const pm_corpus *corpus, pm_error *err) {
    static const char sql[] = "SELECT (SELECT ifnull(max(id), 0) FROM sources),"
                              "       (SELECT ifnull(max(id), 0) FROM documents)";
    const pm_corpus_facts *facts = &corpus->facts;
    int64_t sources = 0, documents = 0, pages = 0, page_bytes = 0;
    pm_database *database = corpus->database;
    if (!pm_database_numbers(database, sql, NULL,
                             PM_COLUMNS(pm_int_column(&sources), pm_int_column(&documents)), err) ||
        !pm_database_numbers(database, "PRAGMA page_count", NULL, PM_COLUMNS(pm_int_column(&pages)),
                             err) ||
        !pm_database_numbers(database, "PRAGMA page_size", NULL,
                             PM_COLUMNS(pm_int_column(&page_bytes)), err))
        return false;
    if (sources != facts->sources || documents != facts->documents || documents > facts->tokens ||
        facts->tokens > pages * page_bytes || sources > pages * page_bytes)
        return pm_fail_damaged(database, err, "the totals in `meta` disagree with the tables");
    return true;
}

static bool load_facts(pm_corpus *corpus, pm_error *err) {
    pm_corpus_facts *facts = &corpus->facts;
    if (!pm_corpus_load_state(corpus->database, &corpus->state, err) ||
        !pm_meta_digest(corpus->database, "fingerprint", facts->fingerprint, err) ||
        !pm_database_load_tokenizer(corpus->database, &facts->tokenizer, err))
        return false;
    const int64_t *tallies = corpus->state.tallies;
    facts->sources = tallies[PM_TALLY_SOURCES];
    facts->documents = tallies[PM_TALLY_DOCUMENTS];
    facts->tokens = tallies[PM_TALLY_TOKENS];
    facts->masked_documents = tallies[PM_TALLY_MASKED_DOCUMENTS];
    facts->validation_documents = tallies[PM_TALLY_VALIDATION_DOCUMENTS];
    facts->rejects = tallies[PM_TALLY_REJECTS];
    return check_totals(corpus, err);
}

pm_corpus *pm_corpus_open(const char *path, pm_error *err) {
    pm_corpus *corpus = pm_allocate(1, sizeof *corpus, err);
    if (!corpus) return NULL;
    corpus->database = pm_database_open(path, PM_STORE_CORPUS, err);
    if (corpus->database && load_facts(corpus, err)) return corpus;
    pm_corpus_close(corpus);
    return NULL;
}

void pm_corpus_close(pm_corpus *corpus) {
    if (!corpus) return;
    pm_database_close(corpus->database);
    pm_tokenizer_record_free(&corpus->facts.tokenizer);
    free(corpus);
}

const pm_corpus_facts *pm_corpus_describe(const pm_corpus *corpus) {
    return &corpus->facts;
}

const pm_corpus_state *pm_corpus_final_state(const pm_corpus *corpus) {
    return &corpus->state;
}

bool pm_corpus_check(pm_corpus *corpus, pm_error *err) {
    return pm_database_check(corpus->database, err);
}

char *pm_corpus_options(pm_corpus *corpus, pm_error *err) {
    return pm_meta_text(corpus->database, "options", err);
}

char *pm_corpus_source_path(pm_corpus *corpus, int64_t source_id, pm_error *err) {
    const char *path = NULL;
    pm_statement *select =
        pm_database_query(corpus->database, "SELECT path FROM sources WHERE id = ?",
                          PM_VALUES(pm_int(source_id)), err);
    pm_row row = pm_statement_next(select, PM_COLUMNS(pm_text_column(&path)), err);
    if (row == PM_NO_ROW)
        pm_fail_damaged(corpus->database, err, "source %lld is missing", (long long)source_id);
    return row == PM_ROW ? pm_format(err, "%s", path) : NULL;
}

static bool list_reasons(pm_corpus *corpus, const char *sql, int limit, pm_buffer *lines,
                         pm_error *err) {
    const char *place = NULL, *reason = NULL;
    const pm_column *columns = PM_COLUMNS(pm_text_column(&place), pm_text_column(&reason));
    pm_statement *select = pm_database_query(corpus->database, sql, PM_VALUES(pm_int(limit)), err);
    pm_row row = PM_NO_ROW;
    while ((row = pm_statement_next(select, columns, err)) == PM_ROW) {
        if (!pm_buffer_printf(lines, err, "  %s: %s\n", place, reason)) return false;
    }
    return row == PM_NO_ROW;
}

bool pm_corpus_list_rejects(pm_corpus *corpus, int limit, pm_buffer *lines, pm_error *err) {
    return list_reasons(corpus,
                        "SELECT path || ':' || line, reason FROM rejects"
                        " JOIN sources ON sources.id = source_id ORDER BY rejects.rowid LIMIT ?",
                        limit, lines, err);
}

bool pm_corpus_list_passed_over(pm_corpus *corpus, int limit, pm_buffer *lines, pm_error *err) {
    return list_reasons(corpus, "SELECT path, reason FROM passed_over ORDER BY rowid LIMIT ?",
                        limit, lines, err);
}
