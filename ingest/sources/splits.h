// What becomes of a data set's splits: which files are trained on, which are held out for
// validation, and which are left out.
#pragma once

#include "ingest/sources/inputs.h"

// Sets `stray`, `validation` and `splits_members` of the inputs from `first` on, which one walk has
// found, and tells the user what that comes to.
bool pm_split_folder(const pm_ingest_settings *settings, const char *folder, pm_input_files *inputs,
                     size_t first, pm_error *err);

// A file on the command line is left out only by --split. So is an archive's member, since what
// else the archive holds is not known in time.
void pm_split_named_file(const pm_ingest_settings *settings, pm_input *input);
const char *pm_member_split_reason(const pm_ingest_settings *settings, const char *name); // or NULL

// For those two, when there is no --split. `roles` has a bit for each pm_split_role among them.
void pm_warn_of_mixed_splits(const pm_ingest_settings *settings, const char *place, unsigned roles);
