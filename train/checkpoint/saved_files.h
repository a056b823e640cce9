// Replaces and removes what a run has saved. People keep their own things in those folders, such as
// a model card, .git or scores, so only the files that a save writes are ever deleted.
#pragma once

#include "train/checkpoint/paths.h"

// Removes those files from a model's folder or a checkpoint, and the folder if that empties it. A
// link is followed, and stays. A missing folder is no error.
bool pm_remove_saved_files(const char *folder, pm_error *err);

bool pm_is_saved_adapter(const char *folder); // by pm-train

// Refuses a model in `folder` that pm-train did not save, since a save would replace it.
bool pm_check_model_is_ours(const char *folder, pm_error *err);

// All on one disk, also where the folder is a link.
typedef struct {
    pm_path folder, draft, replaced;
} pm_model_places;

bool pm_find_model_places(const char *folder, pm_model_places *places, pm_error *err);

// Makes the draft into the folder, which is never seen half-written. What an earlier folder held
// under other names than the draft's is kept in the new one.
bool pm_publish_model(const pm_model_places *places, pm_error *err);

// Clears up after a crash in that, or in writing the draft.
bool pm_tidy_model(const char *folder, pm_error *err);
