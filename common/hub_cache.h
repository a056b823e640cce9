// Finds what Hugging Face's own tools have downloaded. Nothing here touches the network.
#pragma once

#include "common/error.h"
#include "common/view.h"

// The file or folder that the user means: `path_or_name` itself if it exists, else the snapshot of
// "owner/name" or "owner/name@revision" in the local Hugging Face cache. The message for a name
// that is not there says how to download it. The caller frees the result.
char *pm_find_path_or_name(const char *path_or_name, pm_error *err);
char *pm_find_tokenizer_files(const char *path_or_name, pm_error *err); // its hint gets no weights

// The folder of the data set that `text`, which is no path, stands for: its snapshot, or if that
// holds no data, the Arrow files that `datasets` has prepared. Only if `may_be_name` does the
// message for a missing one speak of the cache. The caller frees the result.
char *pm_find_data_set(const char *text, bool may_be_name, pm_error *err);

// Where the current files of a repository in the cache would lie. The caller frees the result.
char *pm_main_snapshot(pm_view repository, pm_error *err);
