// Where the tensors of one or more weights files lie, whatever the files' format.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "train/hub/formats/numbers.h"

enum { PM_MAX_RANK = 4 };

typedef struct {
    char *path;
    int descriptor;
    int64_t size_bytes;
} pm_weights_file;

typedef struct {
    char text[128];
} pm_tensor_name;

pm_tensor_name pm_name_tensor(const char *format, ...) PM_PRINTF(1);
const char *pm_after_prefix(const char *text, const char *prefix); // `text`, if it lacks that

// Row-major and contiguous, and wholly inside its file.
typedef struct {
    pm_tensor_name name;
    pm_number_type type;
    int rank;
    int64_t shape[PM_MAX_RANK];
    int64_t count, offset_bytes;
    size_t file;
} pm_stored_tensor;

// Start from {0}.
typedef struct pm_tensor_index {
    pm_weights_file *files;
    pm_stored_tensor *tensors;
    size_t file_count, file_capacity, tensor_count, tensor_capacity;
} pm_tensor_index;

void pm_tensor_index_free(pm_tensor_index *index);

// For the formats' readers. A tensor belongs to the file opened last, and must end by `end_bytes`.
// Its `count` is filled in, and its name loses what DDP and torch.compile put before it.
const pm_weights_file *pm_tensor_index_open_file(pm_tensor_index *index, const char *path,
                                                 pm_error *err);
bool pm_tensor_index_add(pm_tensor_index *index, const char *name, size_t name_size,
                         pm_stored_tensor *tensor, int64_t end_bytes, pm_error *err);

pm_stored_tensor *pm_tensor_index_find(const pm_tensor_index *index, const char *name); // or NULL
void pm_tensor_index_remove(pm_tensor_index *index, pm_stored_tensor *tensor); // moves another one

// Gives each tensor the name that `respell` makes of its own.
bool pm_tensor_index_respell(pm_tensor_index *index, pm_tensor_name (*respell)(const char *),
                             pm_error *err);

// For one pass from start to end: the disk then reads on while a part is converted and sent.
void pm_tensor_index_read_ahead(const pm_tensor_index *index);

// Reads `count` numbers from number `first` on, as they are stored.
bool pm_tensor_index_read(const pm_tensor_index *index, const pm_stored_tensor *tensor,
                          int64_t first, int64_t count, void *stored, pm_error *err);
// The same as fp32. A value that is not finite is refused.
bool pm_tensor_index_read_floats(const pm_tensor_index *index, const pm_stored_tensor *tensor,
                                 int64_t first, int64_t count, float *values, pm_error *err);
