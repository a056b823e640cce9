// Reads a finished corpus store (corpus.sql). The file is not trusted: every id, length and token
// is checked.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "schema/tokenizer_record.h"

typedef struct {
    uint64_t high, low;
} pm_content_hash;

// A document's identity: it depends on the ids and the mask alone. `mask` has a byte a token, and
// is NULL when all would be 1.
pm_content_hash pm_hash_document(const int32_t *tokens, const uint8_t *mask, size_t length);

typedef struct {
    int64_t id; // from 1, without gaps
    int64_t source_id, line;
    int64_t length; // 1 .. INT32_MAX
    bool masked;
    bool validation; // its source is a data set's validation split
    pm_content_hash hash;
    // Filled by a scan of PM_SCAN_TOKENS, and valid until its next document.
    const int32_t *tokens; // each is below the vocabulary's size
    const uint8_t *mask;   // 1 where the token is to be predicted, else 0; NULL unless `masked`
} pm_corpus_document;

typedef struct {
    pm_tokenizer_record tokenizer;
    char fingerprint[33];
    int64_t sources; // their ids run from 1
    int64_t documents, tokens, masked_documents, validation_documents, rejects;
} pm_corpus_facts;

typedef struct pm_corpus pm_corpus;

pm_corpus *pm_corpus_open(const char *path, pm_error *err);
void pm_corpus_close(pm_corpus *corpus); // takes NULL

// A scan that reaches its end has proved the totals and the fingerprint.
const pm_corpus_facts *pm_corpus_describe(const pm_corpus *corpus);

bool pm_corpus_check(pm_corpus *corpus, pm_error *err); // SQLite's own integrity check

char *pm_corpus_options(pm_corpus *corpus, pm_error *err); // pm-ingest's, as JSON; free() it
char *pm_corpus_source_path(pm_corpus *corpus, int64_t source_id, pm_error *err); // free() it

typedef enum {
    PM_SCAN_LENGTHS, // reads no token
    PM_SCAN_TOKENS,  // checks each document against its hash before handing it on
} pm_scan_depth;

// Returning false, with `err` filled, ends the scan.
typedef bool pm_corpus_visitor(void *context, const pm_corpus_document *document, pm_error *err);

// Visits every document in id order, holding one at a time in memory.
bool pm_corpus_scan(pm_corpus *corpus, pm_scan_depth depth, pm_corpus_visitor *visit, void *context,
                    pm_error *err);
