// Walks a corpus store's documents and its token blocks side by side.
#include <stdlib.h>
#include <string.h>

#include "schema/blobs.h"
#include "schema/corpus_private.h"

typedef struct {
    pm_corpus *corpus;
    pm_corpus_state seen;
    pm_statement *blocks;
    pm_bytes block_tokens, block_mask;
    size_t block_length, block_position; // in tokens
    int32_t *tokens;
    uint8_t *mask;
    size_t token_capacity, mask_capacity;
} corpus_scan;

static bool fail_document(const corpus_scan *scan, const char *cause, pm_error *err) {
    return pm_fail_damaged(scan->corpus->database, err, "document %lld %s",
                           (long long)scan->seen.tallies[PM_TALLY_DOCUMENTS] + 1, cause);
}

static pm_row next_block(corpus_scan *scan, pm_error *err) {
    pm_row row = pm_statement_next(scan->blocks,
                                   PM_COLUMNS(pm_blob_column(&scan->block_tokens),
                                              pm_or_null(pm_blob_column(&scan->block_mask))),
                                   err);
    if (row != PM_ROW) return row;
    size_t token_bytes = (size_t)pm_token_bytes(scan->corpus->facts.tokenizer.vocab_size);
    scan->block_length = scan->block_tokens.size / token_bytes;
    scan->block_position = 0;
    if (scan->block_length > 0 && scan->block_tokens.size % token_bytes == 0 &&
        (!scan->block_mask.data || scan->block_mask.size == pm_mask_bytes(scan->block_length)))
        return PM_ROW;
    fail_document(scan, "lies in a block of the wrong size", err);
    return PM_ROW_FAILED;
}

// Copies `count` tokens of the current block to the document's position `start`.
static bool take_tokens(corpus_scan *scan, bool masked, size_t start, size_t count, pm_error *err) {
    int32_t vocab_size = scan->corpus->facts.tokenizer.vocab_size;
    const char *blob = scan->block_tokens.data;
    const uint8_t *bits = scan->block_mask.data;
    size_t first = scan->block_position;
    if (!pm_reserve(&scan->tokens, &scan->token_capacity, start + count, sizeof(int32_t), err) ||
        (masked && !pm_reserve(&scan->mask, &scan->mask_capacity, start + count, 1, err)))
        return false;
    if (!pm_decode_tokens(blob + first * (size_t)pm_token_bytes(vocab_size), count, vocab_size,
                          scan->tokens + start))
        return fail_document(scan, "holds an id beyond the vocabulary", err);
    if (!masked && pm_mask_count(bits, first, count) != count)
        return fail_document(scan, "has a mask that it should not have", err);
    for (size_t i = 0; masked && i < count; i++)
        scan->mask[start + i] = !bits || pm_mask_get(bits, first + i);
    scan->block_position += count;
    return true;
}

static bool read_tokens(corpus_scan *scan, pm_corpus_document *document, pm_error *err) {
    size_t length = (size_t)document->length;
    for (size_t done = 0; done < length;) {
        pm_row row = scan->block_position < scan->block_length ? PM_ROW : next_block(scan, err);
        if (row == PM_NO_ROW) return fail_document(scan, "lacks its tokens", err);
        size_t count = PM_MIN(length - done, scan->block_length - scan->block_position);
        if (row != PM_ROW || !take_tokens(scan, document->masked, done, count, err)) return false;
        done += count;
    }
    document->tokens = scan->tokens;
    document->mask = document->masked ? scan->mask : NULL;
    pm_content_hash hash = pm_hash_document(document->tokens, document->mask, length);
    if (hash.high != document->hash.high || hash.low != document->hash.low)
        return fail_document(scan, "does not match its checksum", err);
    return true;
}

static bool check_row(const corpus_scan *scan, const pm_corpus_document *document, pm_error *err) {
    const pm_corpus_facts *facts = &scan->corpus->facts;
    if (document->id != scan->seen.tallies[PM_TALLY_DOCUMENTS] + 1 ||
        document->id > facts->documents)
        return fail_document(scan, "is missing", err);
    if (document->source_id < 1 || document->source_id > facts->sources)
        return fail_document(scan, "comes from no known source", err);
    if (document->length < 1 || document->length > INT32_MAX ||
        document->length > facts->tokens - scan->seen.tallies[PM_TALLY_TOKENS])
        return fail_document(scan, "has an impossible length", err);
    return true;
}

static bool check_end(corpus_scan *scan, pm_error *err) {
    const pm_corpus_facts *facts = &scan->corpus->facts;
    const int64_t *seen = scan->seen.tallies;
    char fingerprint[33];
    pm_corpus_fingerprint(&scan->seen, &facts->tokenizer, fingerprint);
    if (seen[PM_TALLY_DOCUMENTS] != facts->documents || seen[PM_TALLY_TOKENS] != facts->tokens ||
        seen[PM_TALLY_MASKED_DOCUMENTS] != facts->masked_documents ||
        seen[PM_TALLY_VALIDATION_DOCUMENTS] != facts->validation_documents ||
        strcmp(fingerprint, facts->fingerprint) != 0)
        return pm_fail_damaged(scan->corpus->database, err,
                               "its documents do not match its totals and fingerprint");
    if (!scan->blocks) return true;
    pm_row row = scan->block_position < scan->block_length ? PM_ROW : next_block(scan, err);
    if (row == PM_ROW)
        return pm_fail_damaged(scan->corpus->database, err, "some tokens belong to no document");
    return row == PM_NO_ROW;
}

#define SELECT_DOCUMENTS(validation)                                                               \
    "SELECT id, source_id, line, length, masked, hash_high, hash_low, " validation                 \
    " FROM documents ORDER BY id"

static bool visit_all(corpus_scan *scan, pm_corpus_visitor *visit, void *context, pm_error *err) {
    // A store of version 0.1.0 lacks that table.
    const char *sql =
        scan->corpus->facts.validation_documents > 0
            ? SELECT_DOCUMENTS("source_id IN (SELECT source_id FROM validation_sources)")
            : SELECT_DOCUMENTS("0");
    pm_corpus_document document = {0};
    int64_t masked = 0, validation = 0;
    const pm_column *columns =
        PM_COLUMNS(pm_int_column(&document.id), pm_int_column(&document.source_id),
                   pm_int_column(&document.line), pm_int_column(&document.length),
                   pm_int_column(&masked), pm_int_column((int64_t *)&document.hash.high),
                   pm_int_column((int64_t *)&document.hash.low), pm_int_column(&validation));
    pm_statement *select = pm_database_query(scan->corpus->database, sql, NULL, err);
    pm_row row = PM_NO_ROW;
    while ((row = pm_statement_next(select, columns, err)) == PM_ROW) {
        document.masked = masked != 0;
        document.validation = validation != 0;
        if (!check_row(scan, &document, err) ||
            (scan->blocks && !read_tokens(scan, &document, err)) || !visit(context, &document, err))
            return false;
        pm_corpus_state_add(&scan->seen, &document);
    }
    return row == PM_NO_ROW;
}

bool pm_corpus_scan(pm_corpus *corpus, pm_scan_depth depth, pm_corpus_visitor *visit, void *context,
                    pm_error *err) {
    corpus_scan scan = {.corpus = corpus};
    if (depth == PM_SCAN_TOKENS) {
        scan.blocks = pm_database_query(
            corpus->database, "SELECT tokens, mask FROM token_blocks ORDER BY id", NULL, err);
        if (!scan.blocks) return false;
    }
    bool ok = visit_all(&scan, visit, context, err) && check_end(&scan, err);
    free(scan.tokens);
    free(scan.mask);
    return ok;
}
