// Decompresses, unpacks and decodes each input, and sends its records onward in batches.
#pragma once

#include "ingest/sources/inputs.h"

// Starts at the feed's `first_wanted`. A message names the file, or the member, at fault.
bool pm_read_inputs(const pm_input_files *inputs, pm_feed *feed, pm_error *err);
