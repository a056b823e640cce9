// Holds a conversation: a turn of the user's from standard input, then an answer, until input ends.
//
// Each turn, the template spells the whole conversation, as it did in training. A template may
// spell earlier turns anew, for instance without their reasoning; the model then reads it all
// again.
#pragma once

#include "tools/generate/generate.h"

bool pm_converse(const pm_generate_options *options, pm_prompt *prompt, bool json, pm_error *err);
