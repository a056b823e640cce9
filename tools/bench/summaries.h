// What spreading a document adds on each rank: every block's summaries of its piece, both ways.
#pragma once

#include "kernels/profile.h"
#include "train/model/model.h"

// For one token in the whole model. `device` is a profiling one, with recording off.
bool pm_time_summaries(pm_device *device, const pm_model *model, int64_t tokens, double *seconds,
                       pm_error *err);
