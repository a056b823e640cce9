// One thread's work: parses a batch's records, tokenizes them, and hashes and spells the documents
// as the store will hold them.
#pragma once

#include "ingest/batch.h"
#include "ingest/documents/rules.h"

typedef struct pm_worker pm_worker;

pm_worker *pm_worker_new(const pm_document_rules *rules, pm_error *err);
void pm_worker_free(pm_worker *worker); // takes NULL

// A bad record becomes one of the batch's rejects, and none of its documents is kept; without
// --on-error skip the work on the batch ends there. Failure is for faults that are not a record's.
bool pm_worker_run(pm_worker *worker, pm_record_batch *batch, pm_error *err);
