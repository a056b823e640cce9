#include "train/hub/flat.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/files.h"
#include "common/memory.h"
#include "train/hub/formats/safetensors.h"

// A portion stays in the processor's cache between being copied, checked and passed on.
enum { PORTION_NUMBERS = 1 << 19, PORTION_BYTES = PORTION_NUMBERS * sizeof(float) };

typedef struct {
    float values[PORTION_NUMBERS];
    uint16_t halves[PORTION_NUMBERS];
} portion;

static XXH3_state_t *start_hash(pm_error *err) {
    XXH3_state_t *hash = XXH3_createState();
    if (hash)
        XXH3_64bits_reset(hash);
    else
        pm_fail(err, "out of memory for a checksum");
    return hash;
}

static int64_t row_numbers(const pm_tensor *tensor) {
    return tensor->count / tensor->spec.shape[0];
}

// No row is longer than a portion; see PM_MOST_CHANNELS.
static int64_t portion_rows(const pm_tensor *tensor, int64_t first_row) {
    return PM_MIN(tensor->spec.shape[0] - first_row, PORTION_NUMBERS / row_numbers(tensor));
}

typedef struct {
    const char *path;
    pm_row_source from;
    pm_number_type type;
    pm_output *output;
    XXH3_state_t *hash;
    portion *portion;
} saver;

static bool emit(saver *save, const void *bytes, size_t size, pm_error *err) {
    XXH3_64bits_update(save->hash, bytes, size);
    return pm_output_write(save->output, bytes, size, err);
}

static bool save_tensor(saver *save, const pm_tensor *tensor, const char *name, pm_error *err) {
    float *values = save->portion->values;
    void *stored = save->type == PM_FP32 ? (void *)values : save->portion->halves;
    for (int64_t row = 0, rows; (rows = portion_rows(tensor, row)) > 0; row += rows) {
        const size_t count = (size_t)(rows * row_numbers(tensor));
        if (!save->from.read(save->from.context, tensor, row, rows, values, err)) return false;
        if (stored != values) pm_narrow_numbers(save->type, values, count, stored);
        if (!pm_numbers_finite(save->type, stored, count))
            return pm_fail(err, "%s: not written: %s has a value that is not finite in %s",
                           save->path, name, pm_number_type_choices[save->type]);
        if (!emit(save, stored, count * pm_number_bytes(save->type), err)) return false;
    }
    return true;
}

bool pm_save_rows(const char *path, const pm_manifest *manifest, pm_row_source from,
                  pm_number_type type, uint64_t *checksum, pm_error *err) {
    bool ok = false;
    pm_buffer head = {0};
    saver save = {.path = path, .from = from, .type = type};
    save.portion = pm_allocate(1, sizeof *save.portion, err);
    save.hash = save.portion ? start_hash(err) : NULL;
    if (!save.hash || !pm_safetensors_head(manifest->tensors, manifest->count, type, &head, err))
        goto done;
    save.output = pm_output_open(path, err);
    if (!save.output || !emit(&save, head.data, head.size, err)) goto done;
    for (size_t i = 0; i < manifest->count; i++)
        if (!save_tensor(&save, &manifest->in_model[i], manifest->tensors[i].name.text, err))
            goto done;
    if (checksum) *checksum = XXH3_64bits_digest(save.hash);
    ok = pm_output_commit(save.output, err);
done:
    pm_output_close(save.output);
    XXH3_freeState(save.hash);
    free(save.portion);
    pm_buffer_free(&head);
    return ok;
}

static bool read_flat(const void *context, const pm_tensor *tensor, int64_t first_row, int64_t rows,
                      float *values, pm_error *err) {
    const pm_flat *from = context;
    const int64_t offset = tensor->offset + first_row * row_numbers(tensor);
    const int64_t count = rows * row_numbers(tensor);
    if (!from->host) return pm_engine_read(from->engine, from->buffer, offset, count, values, err);
    memcpy(values, from->host + offset, (size_t)count * sizeof *values);
    return true;
}

bool pm_save_flat(const char *path, const pm_model *model, pm_flat from, pm_number_type type,
                  uint64_t *checksum, pm_error *err) {
    pm_manifest manifest;
    const bool ok =
        pm_manifest_of(model, PM_TRAINED_TENSORS, &manifest, err) &&
        pm_save_rows(path, &manifest, (pm_row_source){read_flat, &from}, type, checksum, err);
    pm_manifest_free(&manifest);
    return ok;
}

bool pm_fill_flat(const pm_manifest *manifest, pm_row_source from, pm_flat to, pm_error *err) {
    float *passing = pm_allocate(PORTION_NUMBERS, sizeof *passing, err);
    bool ok = passing != NULL;
    for (size_t i = 0; ok && i < manifest->count; i++) {
        const pm_tensor *tensor = &manifest->in_model[i];
        for (int64_t row = 0, rows; ok && (rows = portion_rows(tensor, row)) > 0; row += rows) {
            const int64_t offset = tensor->offset + row * row_numbers(tensor);
            float *values = to.host ? to.host + offset : passing;
            ok = from.read(from.context, tensor, row, rows, values, err) &&
                 (to.host || pm_engine_write(to.engine, to.buffer, offset,
                                             rows * row_numbers(tensor), values, err));
        }
    }
    free(passing);
    return ok;
}

typedef struct {
    pm_manifest manifest;
    pm_tensor_index index;
} flat_file;

static bool read_file(const void *context, const pm_tensor *tensor, int64_t first_row, int64_t rows,
                      float *values, pm_error *err) {
    const flat_file *file = context;
    const char *name = file->manifest.tensors[tensor - file->manifest.in_model].name.text;
    return pm_tensor_index_read_floats(&file->index, pm_tensor_index_find(&file->index, name),
                                       first_row * row_numbers(tensor), rows * row_numbers(tensor),
                                       values, err);
}

bool pm_load_flat(const char *path, const pm_model *model, pm_flat to, pm_error *err) {
    flat_file file = {0};
    bool ok = pm_manifest_of(model, PM_TRAINED_TENSORS, &file.manifest, err) &&
              pm_index_safetensors(&file.index, path, err) &&
              pm_manifest_matches(&file.manifest, &file.index, path, err);
    pm_tensor_index_read_ahead(&file.index);
    ok = ok && pm_fill_flat(&file.manifest, (pm_row_source){read_file, &file}, to, err);
    pm_manifest_free(&file.manifest);
    pm_tensor_index_free(&file.index);
    return ok;
}

static bool hash_file(int descriptor, const char *path, XXH3_state_t *hash, pm_error *err) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return pm_fail_errno(err, "%s: cannot read", path);
    char *bytes = pm_allocate(PORTION_BYTES, 1, err);
    bool ok = bytes != NULL;
    for (int64_t offset = 0; ok && offset < status.st_size; offset += PORTION_BYTES) {
        size_t size = (size_t)PM_MIN(status.st_size - offset, PORTION_BYTES);
        ok = pm_read_at(descriptor, path, offset, bytes, size, err);
        if (ok) XXH3_64bits_update(hash, bytes, size);
    }
    free(bytes);
    return ok;
}

bool pm_file_checksum(const char *path, uint64_t *checksum, pm_error *err) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return pm_fail_errno(err, "%s: cannot open", path);
    XXH3_state_t *hash = start_hash(err);
    bool ok = hash && hash_file(descriptor, path, hash, err);
    if (ok) *checksum = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    close(descriptor);
    return ok;
}
