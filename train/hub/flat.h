// One of a model's flat buffers (weights, momentum, ...) to and from a safetensors file.
#pragma once

#include <stdint.h>

#include "train/engine/engine.h"
#include "train/hub/formats/numbers.h"
#include "train/hub/manifest.h"

// Where the buffer lives: in `host`, laid out by train/model/tensors.h, or else in `engine`. A host
// buffer may be saved from any thread. Loading leaves the gaps between tensors as they are.
typedef struct {
    float *host;
    pm_engine *engine;
    pm_flat_buffer buffer;
} pm_flat;

// Writes every trained tensor under its name, in a few megabytes of memory. The file appears whole
// or not at all. `checksum` is NULL or takes what pm_file_checksum would give.
bool pm_save_flat(const char *path, const pm_model *model, pm_flat from, pm_number_type type,
                  uint64_t *checksum, pm_error *err);

// Refuses a file whose tensors are not exactly those, or that has a value that is not finite.
bool pm_load_flat(const char *path, const pm_model *model, pm_flat to, pm_error *err);

// Any other place that values come from, some rows of a tensor at a time.
typedef struct {
    bool (*read)(const void *context, const pm_tensor *tensor, int64_t first_row, int64_t rows,
                 float *values, pm_error *err);
    const void *context;
} pm_row_source;

bool pm_save_rows(const char *path, const pm_manifest *manifest, pm_row_source from,
                  pm_number_type type, uint64_t *checksum, pm_error *err);
bool pm_fill_flat(const pm_manifest *manifest, pm_row_source from, pm_flat to, pm_error *err);

// XXH3-64 of all the bytes of any file.
bool pm_file_checksum(const char *path, uint64_t *checksum, pm_error *err);
