// Puts documents together again from their segments, and verifies a whole store.
//
// Neighbouring documents lie in packs far apart. So a pack is read whole only once, to check it,
// and after that only the bytes of one segment at a time.
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/progress.h"
#include "schema/blobs.h"
#include "schema/packs_private.h"

typedef enum { PACK_UNCHECKED, PACK_PLAIN, PACK_MASKED } pack_state;

// Finding a place in a long pack means walking many pages, so each such pack keeps a cursor, as far
// as they go round. Every cursor pins a page of the cache.
enum { CURSORS = 1024, LONG_PACK_TOKENS = 1 << 14 };

typedef struct {
    pm_blob_cursor tokens, mask;
} pack_cursors;

typedef struct {
    pm_packs *packs;
    unsigned wanted; // of the other splits, only the rows are checked
    pm_corpus_visitor *visit;
    void *context;
    pm_statement *select_segments, *select_held;
    uint8_t *pack_states; // by id
    size_t state_count, state_capacity;
    pack_cursors *cursors; // [CURSORS], by id modulo that
    uint8_t *part;
    pm_corpus_document document;
    int32_t *tokens;
    uint8_t *mask;
    size_t part_capacity, token_capacity, mask_capacity;
    int64_t documents, segments;
    pm_histogram lengths;
} document_scan;

static bool fail_document(const document_scan *scan, pm_error *err) {
    return pm_fail_damaged(scan->packs->database, err,
                           "document %lld is not in the packs whole and exactly once",
                           (long long)scan->document.id);
}

static bool check_pack_once(document_scan *scan, int64_t id, pm_error *err) {
    if ((size_t)id < scan->state_count && scan->pack_states[id] != PACK_UNCHECKED) return true;
    pm_pack pack;
    if (!pm_packs_read_pack(scan->packs, id, &pack, err) ||
        !pm_reserve(&scan->pack_states, &scan->state_capacity, (size_t)id + 1, 1, err))
        return false;
    while (scan->state_count <= (size_t)id) scan->pack_states[scan->state_count++] = PACK_UNCHECKED;
    scan->pack_states[id] = pack.mask ? PACK_MASKED : PACK_PLAIN;
    return true;
}

// No checksum covers the index, so what it says is held against the pack's own rows.
static bool check_held(document_scan *scan, int64_t pack_id, const pm_segment *segment,
                       pm_error *err) {
    pm_segment held = {0};
    if (!pm_statement_start(scan->select_held, PM_VALUES(pm_int(pack_id), pm_int(segment->start)),
                            err))
        return false;
    pm_row row =
        pm_statement_next(scan->select_held,
                          PM_COLUMNS(pm_int_column(&held.length), pm_int_column(&held.document_id),
                                     pm_int_column(&held.document_start)),
                          err);
    if (row == PM_ROW_FAILED) return false;
    return (row == PM_ROW && held.length == segment->length &&
            held.document_id == scan->document.id &&
            held.document_start == segment->document_start) ||
           fail_document(scan, err);
}

static pack_cursors *cursors_of(const document_scan *scan, int64_t pack_id) {
    return &scan->cursors[scan->packs->info.pack_length > LONG_PACK_TOKENS ? pack_id % CURSORS : 0];
}

static bool read_part(document_scan *scan, pm_blob_cursor *cursor, pm_blob_part part,
                      pm_error *err) {
    part.table = "pack_tokens";
    return pm_reserve(&scan->part, &scan->part_capacity, part.size, 1, err) &&
           pm_blob_read(scan->packs->database, cursor, &part, scan->part, err);
}

static bool copy_tokens(document_scan *scan, int64_t pack_id, const pm_segment *segment,
                        pm_error *err) {
    int32_t vocab_size = scan->packs->info.tokenizer.vocab_size;
    size_t token_bytes = (size_t)pm_token_bytes(vocab_size), length = (size_t)segment->length;
    pm_blob_part part = {.column = "tokens",
                         .row = pack_id,
                         .offset = (size_t)segment->start * token_bytes,
                         .size = length * token_bytes};
    return read_part(scan, &cursors_of(scan, pack_id)->tokens, part, err) &&
           (pm_decode_tokens(scan->part, length, vocab_size,
                             scan->tokens + segment->document_start) ||
            pm_fail_pack(scan->packs, pack_id, "has a token outside the vocabulary", err));
}

static bool copy_mask(document_scan *scan, int64_t pack_id, const pm_segment *segment,
                      pm_error *err) {
    size_t start = (size_t)segment->start, length = (size_t)segment->length;
    uint8_t *mask = scan->mask + segment->document_start;
    memset(mask, 1, length);
    if (scan->pack_states[pack_id] == PACK_PLAIN) return true;
    pm_blob_part part = {.column = "mask",
                         .row = pack_id,
                         .offset = start / 8,
                         .size = pm_mask_bytes(start % 8 + length)};
    if (!read_part(scan, &cursors_of(scan, pack_id)->mask, part, err)) return false;
    for (size_t i = 0; i < length; i++) {
        mask[i] = pm_mask_get(scan->part, start % 8 + i);
        scan->document.masked |= !mask[i];
    }
    return true;
}

static bool copy_segment(document_scan *scan, int64_t pack_id, const pm_segment *segment,
                         pm_error *err) {
    size_t end = (size_t)(segment->document_start + segment->length);
    return check_held(scan, pack_id, segment, err) &&
           pm_reserve(&scan->tokens, &scan->token_capacity, end, sizeof(int32_t), err) &&
           pm_reserve(&scan->mask, &scan->mask_capacity, end, 1, err) &&
           copy_tokens(scan, pack_id, segment, err) && copy_mask(scan, pack_id, segment, err);
}

static bool gather_document(document_scan *scan, pm_error *err) {
    pm_corpus_document *document = &scan->document;
    pm_segment segment = {0};
    int64_t pack_id = 0, end = 0;
    const pm_column *columns =
        PM_COLUMNS(pm_int_column(&pack_id), pm_int_column(&segment.start),
                   pm_int_column(&segment.length), pm_int_column(&segment.document_start));
    if (document->length < 1 || document->length > INT32_MAX) return fail_document(scan, err);
    if (!pm_statement_start(scan->select_segments, PM_VALUES(pm_int(document->id)), err))
        return false;
    bool wanted = false;
    document->masked = false;
    pm_row row;
    while ((row = pm_statement_next(scan->select_segments, columns, err)) == PM_ROW) {
        bool in_train = pack_id <= scan->packs->info.splits[PM_SPLIT_TRAIN].packs;
        if (end == 0) wanted = (scan->wanted >> (in_train ? PM_SPLIT_TRAIN : PM_SPLIT_VAL)) & 1;
        if (wanted && !check_pack_once(scan, pack_id, err)) return false;
        if (segment.document_start != end || segment.length < 1 ||
            segment.length > document->length - end)
            return fail_document(scan, err);
        if (wanted && !copy_segment(scan, pack_id, &segment, err)) return false;
        end += segment.length;
        scan->segments++;
    }
    if (row == PM_ROW_FAILED) return false;
    if (end != document->length) return fail_document(scan, err);
    scan->documents++;
    pm_histogram_add(&scan->lengths, document->length);
    document->tokens = scan->tokens;
    document->mask = document->masked ? scan->mask : NULL;
    return !wanted || scan->visit(scan->context, document, err);
}

static bool check_counts(const document_scan *scan, pm_error *err) {
    const pm_split_totals *train = &scan->packs->info.splits[PM_SPLIT_TRAIN];
    const pm_split_totals *val = &scan->packs->info.splits[PM_SPLIT_VAL];
    return (scan->documents == train->documents + val->documents &&
            scan->segments == train->segments + val->segments) ||
           pm_fail_damaged(scan->packs->database, err, "its documents do not add up to its totals");
}

static bool run_scan(document_scan *scan, pm_error *err) {
    static const char segments_sql[] =
        "SELECT pack_id, start, length, document_start FROM segments"
        " INDEXED BY segments_by_document WHERE document_id = ? ORDER BY document_start";
    static const char documents_sql[] =
        "SELECT id, source_id, line, length FROM documents ORDER BY id";
    pm_corpus_document *document = &scan->document;
    const pm_column *columns =
        PM_COLUMNS(pm_int_column(&document->id), pm_int_column(&document->source_id),
                   pm_int_column(&document->line), pm_int_column(&document->length));
    scan->select_segments = pm_database_prepare(scan->packs->database, segments_sql, err);
    if (!scan->select_segments) return false;
    pm_statement *select = pm_database_query(scan->packs->database, documents_sql, NULL, err);
    pm_row row;
    do row = pm_statement_next(select, columns, err);
    while (row == PM_ROW && gather_document(scan, err));
    return row == PM_NO_ROW && check_counts(scan, err);
}

bool pm_packs_scan_documents(pm_packs *packs, unsigned wanted, pm_corpus_visitor *visit,
                             void *context, pm_error *err) {
    static const char held_sql[] =
        "SELECT length, document_id, document_start FROM segments WHERE pack_id = ? AND start = ?";
    document_scan scan = {.packs = packs, .wanted = wanted, .visit = visit, .context = context};
    scan.select_held = pm_database_prepare(packs->database, held_sql, err);
    scan.cursors = pm_allocate(CURSORS, sizeof *scan.cursors, err);
    bool ok = scan.select_held && scan.cursors &&
              pm_database_execute(packs->database, "PRAGMA cache_size = -16384", err) &&
              run_scan(&scan, err);
    for (size_t i = 0; scan.cursors && i < CURSORS; i++) {
        pm_blob_cursor_close(&scan.cursors[i].tokens);
        pm_blob_cursor_close(&scan.cursors[i].mask);
    }
    free(scan.cursors);
    free(scan.pack_states);
    free(scan.part);
    free(scan.tokens);
    free(scan.mask);
    return ok;
}

static bool verify_packs(pm_packs *packs, pm_pack_tally *tally, pm_error *err) {
    int64_t count = pm_packs_count(packs), chain_id = 0;
    pm_progress progress = pm_progress_start(0, (double)count);
    pm_segment before = {0};
    bool ok = true;
    for (int64_t id = 1; id <= count; id++) {
        pm_pack pack;
        ok = pm_packs_read_pack(packs, id, &pack, err) &&
             (pm_pack_follows(&pack, chain_id, &before) ||
              pm_fail_pack(packs, id, "does not fit into its chain", err));
        if (!ok) break;
        pm_pack_tally_add(tally, &pack);
        before = pack.segments[0];
        chain_id = pack.segment_count == 1 ? pack.chain_id : 0; // a shared pack ends its chain
        pm_progress_show(&progress, (double)id, "checking packs");
    }
    pm_progress_end(&progress);
    return ok;
}

static bool verify_totals(pm_packs *packs, const pm_pack_tally *tally, const pm_histogram *lengths,
                          pm_error *err) {
    static const char rows_sql[] =
        "SELECT (SELECT count(*) FROM packs), (SELECT count(*) FROM segments)";
    const pm_packs_info *info = &packs->info;
    pm_packs_summary summary;
    char fingerprint[33];
    int64_t pack_rows = 0, segment_rows = 0;
    pm_pack_tally_fingerprint(tally, fingerprint);
    if (!pm_packs_read_summary(packs, &summary, err) ||
        !pm_database_numbers(packs->database, rows_sql, NULL,
                             PM_COLUMNS(pm_int_column(&pack_rows), pm_int_column(&segment_rows)),
                             err))
        return false;
    if (strcmp(fingerprint, info->fingerprint) != 0)
        return pm_fail_damaged(packs->database, err, "its packs do not match its fingerprint");
    int64_t segments = info->splits[PM_SPLIT_TRAIN].segments + info->splits[PM_SPLIT_VAL].segments;
    return (memcmp(tally->splits, info->splits, sizeof info->splits) == 0 &&
            tally->longest_document == info->longest_document &&
            pack_rows == pm_packs_count(packs) && segment_rows == segments &&
            memcmp(&tally->padding, &summary.padding, sizeof summary.padding) == 0 &&
            memcmp(lengths, &summary.lengths, sizeof *lengths) == 0) ||
           pm_fail_damaged(packs->database, err, "its packs do not add up to its totals");
}

bool pm_packs_verify(pm_packs *packs, pm_error *err) {
    pm_pack_tally tally = pm_pack_tally_start(&packs->info.tokenizer, packs->info.pack_length);
    document_scan scan = {.packs = packs};
    return verify_packs(packs, &tally, err) && run_scan(&scan, err) &&
           verify_totals(packs, &tally, &scan.lengths, err) &&
           pm_database_check(packs->database, err);
}
