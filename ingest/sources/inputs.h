// The files that the command line stands for, in the order in which they are read, and this
// shard's part in each.
#pragma once

#include "ingest/feed.h"
#include "ingest/sources/split_names.h"

typedef struct {
    char *path;
    const char *stray; // why it is passed over; or NULL
    bool named;        // written on the command line, and so data whatever it looks like
    int64_t size;      // -1 for a pipe
    uint64_t stamp;    // a digest of its inode and times
    pm_share share;    // a count of 0 leaves the file to other shards

    size_t root_size; // of the path's beginning that names the folder in which the walk began
    uint64_t device, inode;
    bool is_text; // --include asks for it, so it is read as text unless it holds records
    pm_split_name split;
    bool validation;
    bool splits_members; // if it is an archive, --split picks among its members
} pm_input;

typedef struct {
    pm_input *items;
    size_t count, capacity;
    bool has_pipe; // which can be read only once, and may differ next time
} pm_input_files;

// Folders are walked in bytewise order, through symbolic links. The output and its side files are
// left out. Free `inputs` after a failure too.
bool pm_list_inputs(const pm_ingest_settings *settings, pm_input_files *inputs, pm_error *err);
void pm_inputs_free(pm_input_files *inputs);

// The size on disk of this shard's files before number `end`.
int64_t pm_inputs_bytes(const pm_input_files *inputs, int64_t end);

// Fills the two digests of the input; `salt` goes into that of the stamps.
void pm_inputs_digest(const pm_input_files *inputs, uint64_t salt, pm_corpus_recipe *recipe);
