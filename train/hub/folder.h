// Model folders: Hugging Face's, written and read, and the original state-spaces ones, read.
// A PEFT adapter's folder stands for its base model with the adapter applied.
#pragma once

#include <stdint.h>

#include "schema/tokenizer_record.h"
#include "train/hub/config.h"
#include "train/hub/flat.h"
#include "train/hub/formats/weights_files.h"
#include "train/hub/peft/adapter.h"

// The same in an adapter's folder, where transformers would take a config.json for a whole model's.
#define PM_MERGED_CONFIG_FILE "merged_config.json"

enum { PM_MOST_ADAPTERS = 8 }; // each of which has the next as its base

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
    bool ours;     // saved by pm_save_model, so it was trained with these start and end tokens
    bool original; // in the state-spaces format
    pm_tensor_index tensors;
    pm_manifest manifest;                        // which they match
    pm_saved_adapter adapters[PM_MOST_ADAPTERS]; // the outermost first
    int adapter_count;
    char *base_folder;               // of `tensors`
    int64_t first_new_row, new_rows; // of the embedding and the head, for a store's added tokens
} pm_saved_model;

// The folder itself, a run's model/, or that of a name in the local Hugging Face cache. The caller
// frees it.
char *pm_find_model_folder(const char *name, pm_error *err);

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
// As the base of `model`, which differs from the saved one by its LoRA at most.
bool pm_saved_model_load_as(const pm_saved_model *saved, const pm_model *model, pm_flat weights,
                            pm_error *err);
// A pm_row_source. Rows that are planned for new tokens are not yet filled in.
bool pm_saved_model_read(const void *saved_model, const pm_tensor *tensor, int64_t first_row,
                         int64_t rows, float *values, pm_error *err);

// As pm_save_model, for a model with LoRA over `base`: a PEFT folder, in fp32. `checksum` is that
// of PM_ADAPTER_WEIGHTS_FILE.
bool pm_save_adapter(const char *folder, const pm_model *model, const pm_saved_model *base,
                     const pm_tokenizer_record *tokenizer, pm_flat weights, uint64_t *checksum,
                     pm_error *err);
// A whole model from `base`'s files and that folder, so what is not adapted keeps every bit.
bool pm_save_merged(const char *folder, const pm_saved_model *base, const char *adapter_folder,
                    const pm_tokenizer_record *tokenizer, pm_number_type type, pm_error *err);

// Tells one set of weights from another, whatever files they lie in. The fingerprint, by which
// release 0.1.0 knew a model, takes the start of every tensor; the checksum reads them whole.
bool pm_saved_model_checksum(const pm_saved_model *saved, uint64_t *checksum, pm_error *err);
bool pm_saved_model_fingerprint(const pm_saved_model *saved, uint64_t *fingerprint, pm_error *err);
