// Refuses an output that would replace a file which is read: data, a tokenizer's or a template.
#pragma once

#include "ingest/sources/inputs.h"

// For the settings' own output. `inputs` is their list.
bool pm_output_spares_inputs(const pm_ingest_settings *settings, const pm_input_files *inputs,
                             pm_error *err);

// For the `output` of another command that reads as these settings say.
bool pm_ingest_spares_inputs(const pm_ingest_settings *settings, const char *output, pm_error *err);
