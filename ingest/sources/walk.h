// Finds the files that the command line stands for, and which of them are no data.
#pragma once

#include "ingest/sources/inputs.h"

// Appends them in the order of the command line and, within a folder, of their names.
bool pm_walk_inputs(const pm_ingest_settings *settings, pm_input_files *inputs, pm_error *err);
