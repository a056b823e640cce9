// Which split a path names.
#pragma once

#include "common/view.h"

typedef enum {
    PM_ROLE_NONE, // the path names no split
    PM_ROLE_TRAIN,
    PM_ROLE_VALIDATION,
    PM_ROLE_TEST,
    PM_ROLE_OTHER, // a split of some other name
    PM_ROLE_COUNT,
} pm_split_role;

typedef struct {
    pm_split_role role;
    pm_view name;     // within the path
    bool is_declared; // the layout says that this is a split's whole name, as with "train_sft"
} pm_split_name;

// By a word such as "train" or "dev", between any of "-._ /" and digits. A folder of just that name
// comes first, then the file's name, then the other folders.
pm_split_name pm_split_by_words(const char *relative_path);

// Also knows the layouts that declare their splits: data/NAME-00000-of-00002.parquet, the folders
// of a saved DatasetDict, and the files of the `datasets` cache. Looks at the disk for those two.
// Of `path`, only the part from `relative` on can name a split.
pm_split_name pm_split_of_file(const char *path, const char *relative);

pm_split_role pm_role_of_word(pm_view word); // PM_ROLE_NONE unless it is one of those words
bool pm_path_has_word(const char *path, const char *word);
