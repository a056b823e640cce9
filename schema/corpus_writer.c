#include "schema/corpus_writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "schema/blobs.h"
#include "schema/corpus_private.h"

enum {
    // Eight overflow pages of 65,532 bytes, and a rest that SQLite keeps in the table's own page.
    BLOCK_BYTES = 8 * 65532 + 8192,
    BLOCKS_PER_WRITE_BACK = 16,
    ROW_COLUMNS = 6,
    ROWS_PER_INSERT = 128, // one statement for many rows costs a third of one for each
};

static const unsigned char corpus_sql[] = {
#include "schema/corpus.sql.inc"
};

static const char pragmas[] = "PRAGMA page_size = 65536; PRAGMA locking_mode = EXCLUSIVE;"
                              "PRAGMA journal_mode = DELETE; PRAGMA synchronous = FULL;"
                              "PRAGMA secure_delete = OFF; PRAGMA cache_size = 16";

struct pm_corpus_writer {
    pm_database *database;
    const pm_tokenizer_record *tokenizer;
    size_t token_bytes;
    int descriptor; // of the same file; closed after the database, whose locks it would drop
    bool has_commit;

    pm_statement *insert_one, *insert_many;
    pm_value rows[ROWS_PER_INSERT * ROW_COLUMNS + 1];
    size_t row_count;

    int64_t full_blocks;
    size_t block_length; // in tokens
    bool block_is_masked;
    char block[BLOCK_BYTES];
    uint8_t block_mask[BLOCK_BYTES / 2 / 8 + 1];
};

static pm_statement *prepare_insert(pm_database *database, int rows, pm_error *err) {
    // OR FAIL spares SQLite a statement journal.
    pm_buffer sql = {0};
    bool ok = pm_buffer_printf(&sql, err,
                               "INSERT OR FAIL INTO documents"
                               " (source_id, line, length, masked, hash_high, hash_low) VALUES ");
    for (int row = 0; ok && row < rows; row++)
        ok = pm_buffer_printf(&sql, err, "%s(?,?,?,?,?,?)", row > 0 ? "," : "");
    pm_statement *statement = ok ? pm_database_prepare(database, sql.data, err) : NULL;
    pm_buffer_free(&sql);
    return statement;
}

// Goes on in the last block, so that where blocks end does not depend on when commits fell.
static bool reopen_last_block(pm_corpus_writer *writer, pm_error *err) {
    static const char sql[] = "SELECT id, tokens, mask FROM token_blocks ORDER BY id DESC LIMIT 1";
    int64_t id = 0;
    pm_bytes tokens, mask;
    pm_statement *select = pm_database_query(writer->database, sql, NULL, err);
    pm_row row = pm_statement_next(
        select,
        PM_COLUMNS(pm_int_column(&id), pm_blob_column(&tokens), pm_or_null(pm_blob_column(&mask))),
        err);
    if (row != PM_ROW) return row == PM_NO_ROW;
    size_t length = tokens.size / writer->token_bytes;
    if (id < 1 || id > INT64_MAX / 2 || length == 0 || tokens.size > BLOCK_BYTES ||
        (mask.data && mask.size != pm_mask_bytes(length)))
        return pm_fail_damaged(writer->database, err, "its last block has the wrong size");
    writer->full_blocks = id - (tokens.size < BLOCK_BYTES);
    if (tokens.size < BLOCK_BYTES) {
        memcpy(writer->block, tokens.data, tokens.size);
        if (mask.data) memcpy(writer->block_mask, mask.data, mask.size);
        writer->block_length = length;
        writer->block_is_masked = mask.data != NULL;
    }
    pm_statement_stop(select);
    return true;
}

static bool begin(pm_corpus_writer *writer, const char *path, pm_error *err) {
    char *saved = NULL;
    writer->database =
        pm_database_write(path, PM_STORE_CORPUS, pragmas, (const char *)corpus_sql, err);
    if (!writer->database || !pm_meta_find(writer->database, "next_input", &saved, err))
        return false;
    writer->has_commit = saved != NULL;
    free(saved);
    if (!reopen_last_block(writer, err)) return false;
    writer->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (writer->descriptor < 0) return pm_fail_errno(err, "%s", path);
    writer->insert_one = prepare_insert(writer->database, 1, err);
    if (!writer->insert_one) return false;
    writer->insert_many = prepare_insert(writer->database, ROWS_PER_INSERT, err);
    return writer->insert_many && pm_database_execute(writer->database, "BEGIN", err);
}

pm_corpus_writer *pm_corpus_writer_open(const char *path, const pm_tokenizer_record *tokenizer,
                                        pm_error *err) {
    pm_corpus_writer *writer = pm_allocate(1, sizeof *writer, err);
    if (!writer) return NULL;
    writer->tokenizer = tokenizer;
    writer->token_bytes = (size_t)pm_token_bytes(tokenizer->vocab_size);
    writer->descriptor = -1;
    if (begin(writer, path, err)) return writer;
    pm_corpus_writer_close(writer);
    return NULL;
}

void pm_corpus_writer_close(pm_corpus_writer *writer) {
    if (!writer) return;
    pm_database_close(writer->database);
    if (writer->descriptor >= 0) close(writer->descriptor);
    free(writer);
}

bool pm_corpus_writer_last_commit(pm_corpus_writer *writer, pm_corpus_state *state, bool *found,
                                  pm_error *err) {
    *found = writer->has_commit;
    return !*found || pm_corpus_load_state(writer->database, state, err);
}

bool pm_corpus_writer_scan_hashes(pm_corpus_writer *writer, pm_corpus_visitor *visit, void *context,
                                  pm_error *err) {
    pm_corpus_document document = {0};
    const pm_column *columns = PM_COLUMNS(pm_int_column((int64_t *)&document.hash.high),
                                          pm_int_column((int64_t *)&document.hash.low));
    pm_statement *select =
        pm_database_query(writer->database, "SELECT hash_high, hash_low FROM documents", NULL, err);
    pm_row row = PM_NO_ROW;
    while ((row = pm_statement_next(select, columns, err)) == PM_ROW) {
        if (!visit(context, &document, err)) return false;
    }
    return row == PM_NO_ROW;
}

static bool run(pm_corpus_writer *writer, const char *sql, const pm_value *values, pm_error *err) {
    return pm_statement_run(pm_database_prepare(writer->database, sql, err), values, err);
}

bool pm_corpus_add_source(pm_corpus_writer *writer, const char *path, pm_error *err) {
    return run(writer, "INSERT INTO sources (path) VALUES (?)", PM_VALUES(pm_text(path)), err);
}

bool pm_corpus_hold_out_source(pm_corpus_writer *writer, int64_t source_id, pm_error *err) {
    return run(writer, "INSERT INTO validation_sources VALUES (?)", PM_VALUES(pm_int(source_id)),
               err);
}

bool pm_corpus_add_reject(pm_corpus_writer *writer, int64_t source_id, int64_t line,
                          const char *reason, pm_error *err) {
    return run(writer, "INSERT INTO rejects VALUES (?, ?, ?)",
               PM_VALUES(pm_int(source_id), pm_int(line), pm_text(reason)), err);
}

bool pm_corpus_add_passed_over(pm_corpus_writer *writer, const char *path, const char *reason,
                               pm_error *err) {
    return run(writer, "INSERT INTO passed_over VALUES (?, ?)",
               PM_VALUES(pm_text(path), pm_text(reason)), err);
}

static bool flush_rows(pm_corpus_writer *writer, pm_error *err) {
    size_t count = writer->row_count;
    writer->row_count = 0;
    if (count == ROWS_PER_INSERT) return pm_statement_run(writer->insert_many, writer->rows, err);
    for (size_t row = 0; row < count; row++) {
        pm_value values[ROW_COLUMNS + 1] = {0};
        memcpy(values, &writer->rows[row * ROW_COLUMNS], ROW_COLUMNS * sizeof *values);
        if (!pm_statement_run(writer->insert_one, values, err)) return false;
    }
    return true;
}

static bool save_block(pm_corpus_writer *writer, pm_error *err) {
    size_t length = writer->block_length;
    const uint8_t *mask = writer->block_is_masked ? writer->block_mask : NULL;
    return length == 0 || run(writer, "REPLACE INTO token_blocks VALUES (?, ?, ?)",
                              PM_VALUES(pm_int(writer->full_blocks + 1),
                                        pm_blob(writer->block, length * writer->token_bytes),
                                        pm_blob(mask, pm_mask_bytes(length))),
                              err);
}

static bool end_block(pm_corpus_writer *writer, pm_error *err) {
    if (!save_block(writer, err)) return false;
    if (writer->block_is_masked) memset(writer->block_mask, 0, sizeof writer->block_mask);
    writer->block_length = 0;
    writer->block_is_masked = false;
    // Only a hint: with the disk already at work, a commit has little left to wait for.
    if (++writer->full_blocks % BLOCKS_PER_WRITE_BACK == 0)
        (void)sync_file_range(writer->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    return true;
}

// A block has no mask until its first masked document.
static void extend_mask(pm_corpus_writer *writer, const uint8_t *flags, size_t count) {
    if (flags && !writer->block_is_masked) {
        pm_mask_copy(writer->block_mask, 0, NULL, 0, writer->block_length);
        writer->block_is_masked = true;
    }
    for (size_t i = 0; writer->block_is_masked && i < count; i++) {
        if (!flags || flags[i]) pm_mask_set(writer->block_mask, writer->block_length + i);
    }
}

bool pm_corpus_add_document(pm_corpus_writer *writer, const pm_corpus_document *document,
                            const void *blob, pm_error *err) {
    size_t token_bytes = writer->token_bytes, capacity = BLOCK_BYTES / token_bytes;
    for (size_t done = 0; done < (size_t)document->length;) {
        size_t count = PM_MIN((size_t)document->length - done, capacity - writer->block_length);
        memcpy(writer->block + writer->block_length * token_bytes,
               (const char *)blob + done * token_bytes, count * token_bytes);
        extend_mask(writer, document->masked ? document->mask + done : NULL, count);
        writer->block_length += count;
        done += count;
        if (writer->block_length == capacity && !end_block(writer, err)) return false;
    }
    const int64_t columns[ROW_COLUMNS] = {document->source_id,
                                          document->line,
                                          document->length,
                                          document->masked,
                                          (int64_t)document->hash.high,
                                          (int64_t)document->hash.low};
    pm_value *row = &writer->rows[writer->row_count++ * ROW_COLUMNS];
    for (int i = 0; i < ROW_COLUMNS; i++) row[i] = pm_int(columns[i]);
    return writer->row_count < ROWS_PER_INSERT || flush_rows(writer, err);
}

static bool flush(pm_corpus_writer *writer, const pm_corpus_state *state, pm_error *err) {
    return flush_rows(writer, err) && save_block(writer, err) &&
           pm_corpus_save_state(writer->database, state, err);
}

bool pm_corpus_commit(pm_corpus_writer *writer, const pm_corpus_state *state, pm_error *err) {
    return flush(writer, state, err) && pm_database_execute(writer->database, "COMMIT; BEGIN", err);
}

bool pm_corpus_finish(pm_corpus_writer *writer, const pm_corpus_state *state, const char *options,
                      pm_error *err) {
    pm_database *database = writer->database;
    char fingerprint[33];
    pm_corpus_fingerprint(state, writer->tokenizer, fingerprint);
    return flush(writer, state, err) &&
           pm_database_save_tokenizer(database, writer->tokenizer, err) &&
           pm_meta_put(database, "options", pm_text(options), err) &&
           pm_meta_put(database, "fingerprint", pm_text(fingerprint), err) &&
           pm_database_mark_finished(database, err) && pm_database_execute(database, "COMMIT", err);
}
