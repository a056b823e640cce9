// Model folders: Hugging Face's, written and read, and the original state-spaces ones, read.
#pragma once

#include <stdint.h>

#include "schema/tokenizer_record.h"
#include "train/hub/flat.h"
#include "train/hub/formats/weights_files.h"

// Writes the weights, the tokenizer (unless it is bare ids), generation_config.json and, last,
// config.json into `folder`, which is created. Each file appears whole; for the folder to do so,
// write under another name and pm_publish it. `checksum` is NULL or takes that of PM_WEIGHTS_FILE.
bool pm_save_model(const char *folder, const pm_model *model, const pm_tokenizer_record *tokenizer,
                   pm_flat weights, pm_number_type type, uint64_t *checksum, pm_error *err);

typedef struct {
    char *name;   // as the user gave it
    char *folder; // where it was found
    pm_model model;
    // `json` is NULL if the folder has no tokenizer.json, and `vocab_size` is config.json's.
    pm_tokenizer_record tokenizer;
    bool
        ours; // saved by pm_save_model: the start and end tokens are those that it was trained with
    bool original; // in the state-spaces format
    pm_tensor_index tensors;
    pm_manifest manifest;            // which they match
    int64_t first_new_row, new_rows; // of the embedding and the head, for a store's added tokens
} pm_saved_model;

// Takes a folder, a run's folder (for its model/), or a name in the local Hugging Face cache. Loads
// no weights yet, but refuses another architecture, and a tensor that is missing or misshapen.
pm_saved_model *pm_saved_model_open(const char *folder_or_name, pm_error *err);
void pm_saved_model_close(pm_saved_model *saved); // takes NULL

// Refuses a store whose ids do not mean what the model's mean, naming both. `store` is its path.
bool pm_saved_model_check_tokenizer(const pm_saved_model *saved, const pm_tokenizer_record *record,
                                    const char *store, pm_error *err);

// The same for a run that starts from the model. It also takes a tokenizer that only adds tokens:
// `model` grows if it has too few spare rows, and the new tokens' rows load as the mean of the
// others. `record` gets what it lacks of the model's tokenizer files.
bool pm_saved_model_adopt_tokenizer(pm_saved_model *saved, pm_tokenizer_record *record,
                                    const char *store, pm_error *err);

// Streams the weights in as fp32. A value that is not finite is refused.
bool pm_saved_model_load(const pm_saved_model *saved, pm_flat weights, pm_error *err);

// Tells one set of weights from another by a sample of every tensor; quick at any size.
bool pm_saved_model_fingerprint(const pm_saved_model *saved, uint64_t *fingerprint, pm_error *err);
