// Runs the three stages: one reader, the workers, and the collector on the calling thread.
//
//   reader --> [ring of batches] --> any worker --> [same ring, same order] --> collector
//
// With one thread, the caller does all three in turn and no other thread is started.
#pragma once

#include "ingest/collector.h"
#include "ingest/documents/rules.h"
#include "ingest/sources/inputs.h"

// How long each stage was at work and not waiting for another; the workers' is their sum.
typedef struct {
    double reading, encoding, writing;
} pm_stage_seconds;

// Begins at the collector's `state.next`. Of several faults it reports the first in the input.
bool pm_run_pipeline(const pm_input_files *inputs, const pm_document_rules *rules,
                     pm_collector *collector, pm_stage_seconds *busy, pm_error *err);
