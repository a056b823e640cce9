// Writes a corpus store front to back. What was added since the last commit is lost in a crash,
// and what was committed is not. After a failure a writer can only be closed.
#pragma once

#include "schema/corpus_state.h"

typedef struct pm_corpus_writer pm_corpus_writer;

// Creates the store, or opens an unfinished one. `tokenizer` must outlive the writer.
pm_corpus_writer *pm_corpus_writer_open(const char *path, const pm_tokenizer_record *tokenizer,
                                        pm_error *err);
void pm_corpus_writer_close(pm_corpus_writer *writer); // takes NULL

// The state of the last commit. If there was none, `*found` is false and `state` is left alone.
bool pm_corpus_writer_last_commit(pm_corpus_writer *writer, pm_corpus_state *state, bool *found,
                                  pm_error *err);
// Visits the committed documents; only `hash` is filled.
bool pm_corpus_writer_scan_hashes(pm_corpus_writer *writer, pm_corpus_visitor *visit, void *context,
                                  pm_error *err);

// Sources and documents get their ids in the order in which they are added.
bool pm_corpus_add_source(pm_corpus_writer *writer, const char *path, pm_error *err);
bool pm_corpus_hold_out_source(pm_corpus_writer *writer, int64_t source_id, pm_error *err);
// `blob` is the document's tokens from pm_encode_tokens; its own `tokens` and `id` are not read.
bool pm_corpus_add_document(pm_corpus_writer *writer, const pm_corpus_document *document,
                            const void *blob, pm_error *err);
bool pm_corpus_add_reject(pm_corpus_writer *writer, int64_t source_id, int64_t line,
                          const char *reason, pm_error *err);
bool pm_corpus_add_passed_over(pm_corpus_writer *writer, const char *path, const char *reason,
                               pm_error *err);

// `state` must count exactly what has been added, with 32 hex digits in each of its digests.
bool pm_corpus_commit(pm_corpus_writer *writer, const pm_corpus_state *state, pm_error *err);
// The last commit. `options` says, for people, how the store was made.
bool pm_corpus_finish(pm_corpus_writer *writer, const pm_corpus_state *state, const char *options,
                      pm_error *err);
