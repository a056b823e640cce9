#include "schema/packs_writer.h"

#include <fcntl.h>
#include <libgen.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/options.h"
#include "schema/blobs.h"
#include "schema/row_batch.h"
#include "schema/store_files.h"

// No journal and no syncs: an unfinished file is thrown away, and pm_publish syncs a finished one.
// Larger pages would waste more of each pack's last one.
static const char pragmas[] = "PRAGMA page_size = 4096; PRAGMA journal_mode = OFF;"
                              "PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;"
                              "PRAGMA cache_size = -4096; PRAGMA threads = 2";

static const unsigned char schema_sql[] = {
#include "schema/packs.sql.inc"
};

struct pm_packs_writer {
    char *path, *partial_path;
    pm_database *database;
    pm_row_batch documents, packs, segments;
    pm_statement *add_tokens;
    int descriptor; // of the same file, to send pages to the disk early
    int token_bytes;
    pm_source_totals source; // what has not been added to its row yet
    pm_histogram lengths;
    pm_pack_tally tally;
};

static bool begin(pm_packs_writer *writer, const pm_tokenizer_record *tokenizer, pm_error *err) {
    if (!pm_store_remove(writer->partial_path, err)) return false;
    pm_database *database = writer->database = pm_database_write(
        writer->partial_path, PM_STORE_PACKS, pragmas, (const char *)schema_sql, err);
    if (!database) return false;
    writer->descriptor = open(writer->partial_path, O_RDONLY | O_CLOEXEC);
    writer->add_tokens =
        pm_database_prepare(database, "INSERT INTO pack_tokens VALUES (?, ?, ?)", err);
    return writer->add_tokens &&
           pm_row_batch_start(&writer->documents, database, "documents", 5, err) &&
           pm_row_batch_start(&writer->packs, database, "packs", 7, err) &&
           pm_row_batch_start(&writer->segments, database, "segments", 6, err) &&
           pm_database_execute(database, "BEGIN", err) &&
           pm_database_save_tokenizer(database, tokenizer, err);
}

pm_packs_writer *pm_packs_writer_open(const char *path, const pm_tokenizer_record *tokenizer,
                                      int64_t pack_length, pm_error *err) {
    pm_packs_writer *writer = pm_allocate(1, sizeof *writer, err);
    if (!writer) return NULL;
    writer->descriptor = -1;
    writer->token_bytes = pm_token_bytes(tokenizer->vocab_size);
    writer->tally = pm_pack_tally_start(tokenizer, pack_length);
    writer->path = pm_format(err, "%s", path);
    writer->partial_path = pm_format(err, "%s" PM_PARTIAL_SUFFIX, path);
    if (writer->path && writer->partial_path && begin(writer, tokenizer, err)) return writer;
    pm_packs_writer_close(writer);
    return NULL;
}

void pm_packs_writer_close(pm_packs_writer *writer) {
    if (!writer) return;
    pm_database_close(writer->database);
    if (writer->descriptor >= 0) close(writer->descriptor);
    if (writer->partial_path) (void)unlink(writer->partial_path);
    free(writer->path);
    free(writer->partial_path);
    free(writer);
}

static bool run(pm_packs_writer *writer, const char *sql, const pm_value *values, pm_error *err) {
    return pm_statement_run(pm_database_prepare(writer->database, sql, err), values, err);
}

bool pm_packs_add_source(pm_packs_writer *writer, int64_t id, const char *path, pm_error *err) {
    return run(writer, "INSERT INTO sources (id, path) VALUES (?, ?)",
               PM_VALUES(pm_int(id), pm_text(path)), err);
}

static bool flush_source(pm_packs_writer *writer, int64_t next_id, pm_error *err) {
    pm_source_totals source = writer->source;
    writer->source = (pm_source_totals){.id = next_id};
    return run(writer,
               "UPDATE sources SET documents = documents + ?, tokens = tokens + ? WHERE id = ?",
               PM_VALUES(pm_int(source.documents), pm_int(source.tokens), pm_int(source.id)), err);
}

bool pm_packs_add_document(pm_packs_writer *writer, const pm_corpus_document *document,
                           int64_t kept, pm_error *err) {
    pm_value id = pm_int(document->id), source_id = pm_int(document->source_id);
    pm_value line = pm_int(document->line);
    if (kept == 0)
        return run(writer, "INSERT INTO dropped VALUES (?, ?, ?, ?)",
                   PM_VALUES(id, source_id, line, pm_int(document->length)), err);
    if (document->source_id != writer->source.id && !flush_source(writer, document->source_id, err))
        return false;
    writer->source.documents++;
    writer->source.tokens += kept;
    pm_histogram_add(&writer->lengths, kept);
    return pm_row_batch_add(
        &writer->documents,
        PM_VALUES(id, source_id, line, pm_int(kept), pm_int(document->length - kept)), err);
}

void pm_packs_start_writing_back(const pm_packs_writer *writer) {
    (void)sync_file_range(writer->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
}

bool pm_packs_add_pack(pm_packs_writer *writer, const pm_pack *pack, pm_error *err) {
    pm_value id = pm_int(pack->id);
    size_t tokens = (size_t)pack->token_count;
    for (int64_t i = 0; i < pack->segment_count; i++) {
        const pm_segment *segment = &pack->segments[i];
        if (!pm_row_batch_add(&writer->segments,
                              PM_VALUES(id, pm_int(segment->start), pm_int(segment->length),
                                        pm_int(segment->document_id),
                                        pm_int(segment->document_start), pm_int(segment->carried)),
                              err))
            return false;
    }
    pm_pack_tally_add(&writer->tally, pack);
    return pm_row_batch_add(&writer->packs,
                            PM_VALUES(id, pm_text(pm_split_names[pack->split]),
                                      pm_int(pack->token_count), pm_int(pack->target_count),
                                      pm_int(pack->chain_id), pm_int(pack->segment_count),
                                      pm_int((int64_t)pack->checksum)),
                            err) &&
           pm_statement_run(writer->add_tokens,
                            PM_VALUES(id,
                                      pm_blob(pack->tokens, tokens * (size_t)writer->token_bytes),
                                      pm_blob(pack->mask, pm_mask_bytes(tokens))),
                            err);
}

static bool put_totals(pm_packs_writer *writer, pm_split split, pm_error *err) {
    const pm_split_totals *totals = &writer->tally.splits[split];
    return run(writer, "INSERT INTO splits VALUES (?, ?, ?, ?, ?, ?, ?)",
               PM_VALUES(pm_text(pm_split_names[split]), pm_int(totals->packs),
                         pm_int(totals->chains), pm_int(totals->segments), pm_int(totals->tokens),
                         pm_int(totals->targets), pm_int(totals->documents)),
               err);
}

static bool put_histogram(pm_packs_writer *writer, const char *measure,
                          const pm_histogram *histogram, pm_error *err) {
    for (int i = 0; i < PM_BUCKETS; i++) {
        if (histogram->count[i] > 0 &&
            !run(writer, "INSERT INTO histograms VALUES (?, ?, ?, ?, ?)",
                 PM_VALUES(pm_text(measure), pm_int(pm_bucket_low(i)), pm_int(pm_bucket_high(i)),
                           pm_int(histogram->count[i]), pm_int(histogram->total[i])),
                 err))
            return false;
    }
    return true;
}

static bool put_meta(pm_packs_writer *writer, const pm_packs_summary *summary, pm_error *err) {
    char fingerprint[33];
    pm_pack_tally_fingerprint(&writer->tally, fingerprint);
    const struct {
        const char *key;
        pm_value value;
    } rows[] = {
        {"fingerprint", pm_text(fingerprint)},
        {"length", pm_int(writer->tally.pack_length)},
        {"longest_document", pm_int(writer->tally.longest_document)},
        {"token_bytes", pm_int(writer->token_bytes)},
        {"recipe", pm_text(summary->recipe)},
        {"strategy", pm_text(summary->strategy)},
        {"long", pm_text(summary->long_documents)},
        {"window", pm_int(summary->window)},
        {"seed", pm_int(summary->seed)},
        {"val", pm_real(summary->val)},
        {"missing_shards", pm_int(summary->missing_shards)},
        {"version", pm_text(pm_version())},
    };
    bool ok = true;
    for (size_t i = 0; ok && i < PM_COUNT(rows); i++)
        ok = pm_meta_put(writer->database, rows[i].key, rows[i].value, err);
    for (int i = 0; ok && i < PM_EFFECT_COUNT; i++)
        ok = pm_meta_put(writer->database, pm_effect_names[i], pm_int(summary->effects[i]), err);
    return ok;
}

// Built last: one sort is far quicker than inserting in random order. The sort takes 20 bytes a
// segment, for which /tmp is often too small, so it goes beside the store unless the user chose.
static bool add_index(pm_packs_writer *writer, pm_error *err) {
    static const char sql[] =
        "CREATE INDEX segments_by_document ON segments (document_id, document_start); COMMIT";
    char *path = pm_format(err, "%s", writer->path);
    if (!path) return false;
    sqlite3_temp_directory = getenv("SQLITE_TMPDIR") ? NULL : dirname(path);
    bool ok = pm_database_execute(writer->database, sql, err);
    sqlite3_temp_directory = NULL;
    free(path);
    return ok;
}

bool pm_packs_writer_finish(pm_packs_writer *writer, const pm_packs_summary *summary,
                            pm_error *err) {
    if (!pm_row_batch_flush(&writer->documents, err) || !pm_row_batch_flush(&writer->packs, err) ||
        !pm_row_batch_flush(&writer->segments, err) || !flush_source(writer, 0, err) ||
        !put_totals(writer, PM_SPLIT_TRAIN, err) || !put_totals(writer, PM_SPLIT_VAL, err) ||
        !put_histogram(writer, "length", &writer->lengths, err) ||
        !put_histogram(writer, "padding", &writer->tally.padding, err) ||
        !put_meta(writer, summary, err) || !add_index(writer, err) ||
        !pm_database_mark_finished(writer->database, err))
        return false;
    pm_database_close(writer->database);
    writer->database = NULL;
    return pm_store_publish(writer->partial_path, writer->path, err);
}
