#include "train/hub/flat.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/files.h"
#include "common/memory.h"
#include "train/hub/formats/safetensors.h"

// A piece stays in the processor's cache between being copied, checked and passed on.
enum { PIECE_NUMBERS = 1 << 19, PIECE_BYTES = PIECE_NUMBERS * sizeof(float) };

typedef struct {
    float values[PIECE_NUMBERS];
    uint16_t halves[PIECE_NUMBERS];
} piece;

static XXH3_state_t *start_hash(pm_error *err) {
    XXH3_state_t *hash = XXH3_createState();
    if (hash)
        XXH3_64bits_reset(hash);
    else
        pm_fail(err, "out of memory for a checksum");
    return hash;
}

typedef struct {
    const char *path;
    pm_flat from;
    pm_manifest manifest;
    pm_number_type type;
    pm_output *output;
    XXH3_state_t *hash;
    piece *piece;
} saver;

static bool emit(saver *save, const void *bytes, size_t size, pm_error *err) {
    XXH3_64bits_update(save->hash, bytes, size);
    return pm_output_write(save->output, bytes, size, err);
}

static bool save_piece(saver *save, size_t index, int64_t first, pm_error *err) {
    const pm_stored_tensor *tensor = &save->manifest.tensors[index];
    int64_t offset = save->manifest.offsets[index] + first;
    size_t count = (size_t)PM_MIN(tensor->count - first, PIECE_NUMBERS);
    float *values = save->from.host ? save->from.host + offset : save->piece->values;
    if (!save->from.host &&
        !pm_engine_read(save->from.engine, save->from.buffer, offset, (int64_t)count, values, err))
        return false;
    const void *stored = values;
    if (save->type != PM_FP32) {
        pm_narrow_numbers(save->type, values, count, save->piece->halves);
        stored = save->piece->halves;
    }
    if (!pm_numbers_finite(save->type, stored, count))
        return pm_fail(err, "%s: not written: %s has a value that is not finite in %s", save->path,
                       tensor->name.text, pm_number_type_choices[save->type]);
    return emit(save, stored, count * pm_number_bytes(save->type), err);
}

bool pm_save_flat(const char *path, const pm_model *model, pm_flat from, pm_number_type type,
                  uint64_t *checksum, pm_error *err) {
    bool ok = false;
    pm_buffer head = {0};
    saver save = {.path = path, .from = from, .type = type};
    save.piece = pm_allocate(1, sizeof *save.piece, err);
    save.hash = save.piece ? start_hash(err) : NULL;
    if (!save.hash || !pm_manifest_of(model, &save.manifest, err) ||
        !pm_safetensors_head(save.manifest.tensors, save.manifest.count, type, &head, err))
        goto done;
    save.output = pm_output_open(path, err);
    if (!save.output || !emit(&save, head.data, head.size, err)) goto done;
    for (size_t i = 0; i < save.manifest.count; i++)
        for (int64_t first = 0; first < save.manifest.tensors[i].count; first += PIECE_NUMBERS)
            if (!save_piece(&save, i, first, err)) goto done;
    if (checksum) *checksum = XXH3_64bits_digest(save.hash);
    ok = pm_output_commit(save.output, err);
done:
    pm_output_close(save.output);
    XXH3_freeState(save.hash);
    free(save.piece);
    pm_manifest_free(&save.manifest);
    pm_buffer_free(&head);
    return ok;
}

static bool load_tensor(const pm_tensor_index *index, const pm_stored_tensor *tensor, int64_t start,
                        pm_flat to, piece *piece, pm_error *err) {
    const pm_stored_tensor *source = pm_tensor_index_find(index, tensor->name.text);
    for (int64_t first = 0; first < tensor->count; first += PIECE_NUMBERS) {
        int64_t offset = start + first;
        int64_t count = PM_MIN(tensor->count - first, PIECE_NUMBERS);
        float *values = to.host ? to.host + offset : piece->values;
        void *stored = source->type == PM_FP32 ? (void *)values : piece->halves;
        if (!pm_tensor_index_read(index, source, first, count, stored, err)) return false;
        if (!pm_numbers_finite(source->type, stored, (size_t)count))
            return pm_fail(err, "%s: %s has a value that is not finite: the model is damaged",
                           index->files[source->file].path, tensor->name.text);
        if (stored != values) pm_widen_numbers(source->type, stored, (size_t)count, values);
        if (!to.host && !pm_engine_write(to.engine, to.buffer, offset, count, values, err))
            return false;
    }
    return true;
}

bool pm_load_indexed(const pm_tensor_index *index, const pm_manifest *manifest, pm_flat to,
                     pm_error *err) {
    // The disk then reads further ahead while a piece is converted and sent to the device.
    for (size_t i = 0; i < index->file_count; i++)
        posix_fadvise(index->files[i].descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
    piece *piece = pm_allocate(1, sizeof *piece, err);
    bool ok = piece != NULL;
    for (size_t i = 0; ok && i < manifest->count; i++)
        ok = load_tensor(index, &manifest->tensors[i], manifest->offsets[i], to, piece, err);
    free(piece);
    return ok;
}

bool pm_load_flat(const char *path, const pm_model *model, pm_flat to, pm_error *err) {
    pm_tensor_index index = {0};
    pm_manifest manifest;
    bool ok = pm_manifest_of(model, &manifest, err) && pm_index_safetensors(&index, path, err) &&
              pm_manifest_matches(&manifest, &index, path, err) &&
              pm_load_indexed(&index, &manifest, to, err);
    pm_manifest_free(&manifest);
    pm_tensor_index_free(&index);
    return ok;
}

static bool hash_file(int descriptor, const char *path, XXH3_state_t *hash, pm_error *err) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return pm_fail_errno(err, "%s: cannot read", path);
    char *bytes = pm_allocate(PIECE_BYTES, 1, err);
    bool ok = bytes != NULL;
    for (int64_t offset = 0; ok && offset < status.st_size; offset += PIECE_BYTES) {
        size_t size = (size_t)PM_MIN(status.st_size - offset, PIECE_BYTES);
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
