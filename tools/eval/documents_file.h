// The file of --documents: one JSON line for each document.
#pragma once

#include "ingest/settings.h"
#include "tools/eval/ledger.h"
#include "train/hub/folder.h"

// Before the work: refuses a path that cannot be written, that is one of the inputs, or that is a
// file of the model or the tokenizer. "-" is standard output.
bool pm_documents_file_check(const char *path, const pm_ingest_settings *reading,
                             const pm_saved_model *saved, pm_error *err);
bool pm_documents_file_write(const char *path, const pm_ledger *ledger, pm_error *err);
