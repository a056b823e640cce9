// How far the making of a corpus store has come, and from what. It is saved in `meta` with every
// commit, so a store can say whether it is up to date and an unfinished one can be taken up again.
#pragma once

#include "common/memory.h"
#include "schema/corpus.h"
#include "schema/key_list.h"

typedef enum {
    PM_TALLY_SOURCES,
    PM_TALLY_TEXT_SOURCES, // those among them that were read as plain text
    PM_TALLY_PASSED_OVER,
    PM_TALLY_DOCUMENTS,
    PM_TALLY_MASKED_DOCUMENTS,
    PM_TALLY_TOKENS,
    PM_TALLY_TEXT_BYTES,
    PM_TALLY_EMPTY,
    PM_TALLY_DUPLICATES,
    PM_TALLY_REJECTS,
    PM_TALLY_INVALID_UTF8,
    PM_TALLY_LONE_SURROGATES,
    // A store of version 0.1.0 lacks those from here on, and they read as 0.
    PM_TALLY_SPECIAL_SPELLINGS,
    PM_TALLY_TITLE_LINES, // above the headers of tables
    PM_TALLY_VALIDATION_DOCUMENTS,
    PM_TALLY_LEFT_OUT_TEXTS, // these five by a chat template
    PM_TALLY_LEFT_OUT_CALLS,
    PM_TALLY_LEFT_OUT_REASONING,
    PM_TALLY_LEFT_OUT_TOOLS,
    PM_TALLY_QUOTED_ARGUMENTS,
    PM_TALLY_KINDS,
} pm_tally;

const char *pm_tally_name(pm_tally tally); // its key in `meta` and in summaries

// Three digests, from the one that changes the result for certain to the one that may not.
typedef struct {
    char options[33];
    char input_sizes[33];
    char input_stamps[33]; // paths, inodes and times
    int64_t revision;      // of the rules by which records become documents; 0 in version 0.1.0
} pm_corpus_recipe;

// A place in the input: a file in the sorted list, and a batch of records in that file.
typedef struct {
    int64_t input, batch;
} pm_input_place;

// Start from {0}.
typedef struct {
    pm_corpus_recipe recipe;
    int64_t tallies[PM_TALLY_KINDS];
    pm_content_hash chain; // over the documents so far, in order
    pm_input_place next;   // all before it is in the store
    bool input_failed;     // the last run ended at bad input
    pm_key_list unused_keys;
    int64_t fields_found; // a bit for each repeated field that some record had
} pm_corpus_state;

// Counts the document, and adds its hash, length and kind to the chain.
void pm_corpus_state_add(pm_corpus_state *state, const pm_corpus_document *document);

// Depends on the documents, their order, their splits and what their ids mean; on nothing else.
void pm_corpus_fingerprint(const pm_corpus_state *state, const pm_tokenizer_record *tokenizer,
                           char fingerprint[33]);

const pm_corpus_state *pm_corpus_final_state(const pm_corpus *corpus);

// Each appends the first `limit` rows as indented lines of place and reason.
bool pm_corpus_list_rejects(pm_corpus *corpus, int limit, pm_buffer *lines, pm_error *err);
bool pm_corpus_list_passed_over(pm_corpus *corpus, int limit, pm_buffer *lines, pm_error *err);
