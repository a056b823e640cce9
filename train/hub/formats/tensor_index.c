#include "train/hub/formats/tensor_index.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files.h"
#include "common/memory.h"

// Names are looked up one by one, which this keeps quick. The 2.8B model has 642.
enum { MAX_TENSORS = 1 << 14 };

void pm_tensor_index_free(pm_tensor_index *index) {
    for (size_t i = 0; i < index->file_count; i++) {
        if (index->files[i].descriptor >= 0) close(index->files[i].descriptor);
        free(index->files[i].path);
    }
    free(index->files);
    free(index->tensors);
    *index = (pm_tensor_index){0};
}

static bool check_file(pm_weights_file *file, pm_error *err) {
    static const char pointer[] = "version https://git-lfs";
    struct stat status;
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return pm_fail_errno(err, "%s: cannot open", file->path);
    if (!S_ISREG(status.st_mode)) return pm_fail(err, "%s: not a regular file", file->path);
    file->size_bytes = status.st_size;
    char start[sizeof pointer - 1];
    if (file->size_bytes < (int64_t)sizeof start)
        return pm_fail(err, "%s: too short to hold weights. Copy it again.", file->path);
    if (!pm_read_at(file->descriptor, file->path, 0, start, sizeof start, err)) return false;
    if (memcmp(start, pointer, sizeof start) == 0)
        return pm_fail(err, "%s: a Git LFS pointer, not the weights. Run: git lfs pull",
                       file->path);
    return true;
}

const pm_weights_file *pm_tensor_index_open_file(pm_tensor_index *index, const char *path,
                                                 pm_error *err) {
    if (!pm_reserve(&index->files, &index->file_capacity, index->file_count + 1,
                    sizeof *index->files, err))
        return NULL;
    char *copy = pm_format(err, "%s", path);
    if (!copy) return NULL;
    pm_weights_file *file = &index->files[index->file_count++];
    *file = (pm_weights_file){copy, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), 0};
    return check_file(file, err) ? file : NULL;
}

pm_tensor_name pm_name_tensor(const char *format, ...) {
    pm_tensor_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

const char *pm_after_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

static pm_tensor_name unwrapped(const char *stored, size_t size) {
    const pm_tensor_name whole = pm_name_tensor("%.*s", (int)PM_MIN(size, sizeof whole), stored);
    const char *inner = pm_after_prefix(pm_after_prefix(whole.text, "module."), "_orig_mod.");
    return pm_name_tensor("%s", pm_after_prefix(inner, "module."));
}

static bool count_numbers(pm_stored_tensor *tensor, int64_t end_bytes) {
    if (tensor->offset_bytes < 0 || tensor->offset_bytes > end_bytes) return false;
    tensor->count = 1;
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] < 0 ||
            __builtin_mul_overflow(tensor->count, tensor->shape[i], &tensor->count))
            return false;
    return tensor->count <=
           (end_bytes - tensor->offset_bytes) / (int64_t)pm_number_bytes(tensor->type);
}

bool pm_tensor_index_add(pm_tensor_index *index, const char *name, size_t name_size,
                         pm_stored_tensor *tensor, int64_t end_bytes, pm_error *err) {
    tensor->file = index->file_count - 1;
    const pm_weights_file *file = &index->files[tensor->file];
    tensor->name = unwrapped(name, name_size);
    if (!count_numbers(tensor, PM_MIN(end_bytes, file->size_bytes)))
        return pm_fail(err, "%s: cut short or damaged: %s does not fit in it. Copy it again.",
                       file->path, tensor->name.text);
    if (index->tensor_count == MAX_TENSORS)
        return pm_fail(err, "%s: more than %d tensors: not a Mamba model", file->path, MAX_TENSORS);
    if (pm_tensor_index_find(index, tensor->name.text))
        return pm_fail(err, "%s: %s is stored twice", file->path, tensor->name.text);
    if (!pm_reserve(&index->tensors, &index->tensor_capacity, index->tensor_count + 1,
                    sizeof *index->tensors, err))
        return false;
    index->tensors[index->tensor_count++] = *tensor;
    return true;
}

pm_stored_tensor *pm_tensor_index_find(const pm_tensor_index *index, const char *name) {
    for (size_t i = 0; i < index->tensor_count; i++)
        if (strcmp(index->tensors[i].name.text, name) == 0) return &index->tensors[i];
    return NULL;
}

void pm_tensor_index_remove(pm_tensor_index *index, pm_stored_tensor *tensor) {
    *tensor = index->tensors[--index->tensor_count];
}

bool pm_tensor_index_respell(pm_tensor_index *index, pm_tensor_name (*respell)(const char *),
                             pm_error *err) {
    for (size_t i = 0; i < index->tensor_count; i++) {
        pm_stored_tensor *tensor = &index->tensors[i];
        const pm_tensor_name name = respell(tensor->name.text);
        if (strcmp(name.text, tensor->name.text) != 0 && pm_tensor_index_find(index, name.text))
            return pm_fail(err, "%s: %s is stored twice", index->files[tensor->file].path,
                           name.text);
        tensor->name = name;
    }
    return true;
}

bool pm_tensor_index_read(const pm_tensor_index *index, const pm_stored_tensor *tensor,
                          int64_t first, int64_t count, void *stored, pm_error *err) {
    const pm_weights_file *file = &index->files[tensor->file];
    int64_t number_bytes = (int64_t)pm_number_bytes(tensor->type);
    return pm_read_at(file->descriptor, file->path, tensor->offset_bytes + first * number_bytes,
                      stored, (size_t)(count * number_bytes), err);
}

bool pm_tensor_index_read_floats(const pm_tensor_index *index, const pm_stored_tensor *tensor,
                                 int64_t first, int64_t count, float *values, pm_error *err) {
    uint16_t halves[1 << 15];
    const bool wide = tensor->type == PM_FP32;
    for (int64_t done = 0, part; done < count; done += part) {
        part = wide ? count : PM_MIN(count - done, (int64_t)PM_COUNT(halves));
        void *stored = wide ? (void *)values : halves;
        if (!pm_tensor_index_read(index, tensor, first + done, part, stored, err)) return false;
        if (!pm_numbers_finite(tensor->type, stored, (size_t)part))
            return pm_fail(err, "%s: %s has a value that is not finite: the model is damaged",
                           index->files[tensor->file].path, tensor->name.text);
        if (!wide) pm_widen_numbers(tensor->type, halves, (size_t)part, values + done);
    }
    return true;
}

void pm_tensor_index_read_ahead(const pm_tensor_index *index) {
    for (size_t i = 0; i < index->file_count; i++)
        posix_fadvise(index->files[i].descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
}
