#include "train/hub/formats/torch_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/memory.h"
#include "train/hub/formats/pickle.h"
#include "train/hub/formats/zip.h"

enum { MAX_PICKLE_BYTES = 4 << 20 };

#define WAY_OUT "Save only model.state_dict(), or convert it to safetensors."
#define SHOWN(value) (int)PM_MIN((value)->text_size, 100), (value)->text ? (value)->text : ""

static const char *const storage_names[] = {
    [PM_FP32] = "FloatStorage", [PM_BF16] = "BFloat16Storage", [PM_FP16] = "HalfStorage"};

// False unless the strides are those of a contiguous, row-major tensor.
static bool read_shape(const pm_pickle_value *sizes, const pm_pickle_value *strides,
                       pm_stored_tensor *tensor) {
    if (!sizes || sizes->count > PM_MAX_RANK) return false;
    tensor->rank = (int)sizes->count;
    int64_t expected = 1;
    for (size_t i = sizes->count; i-- > 0;) {
        const pm_pickle_value *size = pm_pickle_item(sizes, i, PM_PICKLE_INTEGER);
        const pm_pickle_value *stride = pm_pickle_item(strides, i, PM_PICKLE_INTEGER);
        if (!size || !stride || (size->integer != 1 && stride->integer != expected)) return false;
        tensor->shape[i] = size->integer;
        if (__builtin_mul_overflow(expected, size->integer, &expected)) return false;
    }
    return true;
}

// A storage is referred to as ("storage", its type, its member's name, a device, a count).
static const pm_zip_member *find_storage(const pm_zip *zip, const pm_pickle_value *reference,
                                         pm_number_type *type) {
    const pm_pickle_value *id = reference ? reference->argument : NULL;
    const pm_pickle_value *key = pm_pickle_item(id, 2, PM_PICKLE_TEXT);
    if (!key) return NULL;
    char name[128];
    snprintf(name, sizeof name, "data/%.*s", SHOWN(key));
    for (size_t i = 0; i < PM_COUNT(storage_names); i++) {
        *type = (pm_number_type)i;
        if (pm_pickle_is(pm_pickle_item(id, 1, PM_PICKLE_GLOBAL), PM_PICKLE_GLOBAL,
                         storage_names[i]))
            return pm_zip_find(zip, name);
    }
    return NULL;
}

// A tensor is the call _rebuild_tensor_v2(storage, offset, sizes, strides, ...).
static bool add_tensor(pm_tensor_index *index, const pm_zip *zip, const pm_pickle_value *name,
                       const pm_pickle_value *call, pm_error *err) {
    const char *path = zip->file.path;
    if (pm_pickle_is(call, PM_PICKLE_CALL, "_rebuild_parameter"))
        call = pm_pickle_item(call->argument, 0, PM_PICKLE_CALL);
    if (!call || name->kind != PM_PICKLE_TEXT ||
        !pm_pickle_is(call, PM_PICKLE_CALL, "_rebuild_tensor_v2"))
        return pm_fail(err, "%s: \"%.*s\" is not a tensor. " WAY_OUT, path, SHOWN(name));

    const pm_pickle_value *arguments = call->argument;
    pm_stored_tensor tensor = {0};
    const pm_zip_member *storage =
        find_storage(zip, pm_pickle_item(arguments, 0, PM_PICKLE_REFERENCE), &tensor.type);
    const pm_pickle_value *first = pm_pickle_item(arguments, 1, PM_PICKLE_INTEGER);
    if (!storage || !first || first->integer < 0 || first->integer > storage->size_bytes)
        return pm_fail(err, "%s: %.*s has no fp32, bf16 or fp16 values in this file", path,
                       SHOWN(name));
    if (!read_shape(pm_pickle_item(arguments, 2, PM_PICKLE_SEQUENCE),
                    pm_pickle_item(arguments, 3, PM_PICKLE_SEQUENCE), &tensor))
        return pm_fail(err, "%s: %.*s is not contiguous. Convert the file to safetensors.", path,
                       SHOWN(name));
    int64_t start = 0;
    if (!pm_zip_locate(zip, storage, &start, err)) return false;
    tensor.offset_bytes = start + first->integer * (int64_t)pm_number_bytes(tensor.type);
    return pm_tensor_index_add(index, name->text, name->text_size, &tensor,
                               start + storage->size_bytes, err);
}

static bool add_tensors(pm_tensor_index *index, const pm_zip *zip, const pm_pickle_value *root,
                        pm_error *err) {
    if (root->kind != PM_PICKLE_DICT && !pm_pickle_is(root, PM_PICKLE_CALL, "OrderedDict"))
        return pm_fail(err, "%s: not a dictionary of tensors. " WAY_OUT, zip->file.path);
    for (size_t i = 0; i + 1 < root->count; i += 2)
        if (!add_tensor(index, zip, root->items[i], root->items[i + 1], err)) return false;
    return true;
}

// The member's bytes, terminated, or NULL with a message.
static char *read_member(const pm_zip *zip, const pm_zip_member *member, pm_error *err) {
    if (!member || member->size_bytes > MAX_PICKLE_BYTES) {
        pm_fail(err, "%s: not a state dictionary from torch.save. " WAY_OUT, zip->file.path);
        return NULL;
    }
    int64_t offset = 0;
    size_t size = (size_t)member->size_bytes;
    char *bytes = pm_allocate(size + 1, 1, err);
    if (bytes && pm_zip_locate(zip, member, &offset, err) &&
        pm_read_at(zip->file.descriptor, zip->file.path, offset, bytes, size, err))
        return bytes;
    free(bytes);
    return NULL;
}

static bool open_zip(pm_zip *zip, const pm_weights_file *file, pm_error *err) {
    char magic[2];
    if (!pm_read_at(file->descriptor, file->path, 0, magic, sizeof magic, err)) return false;
    if (memcmp(magic, "PK", sizeof magic) != 0)
        return pm_fail(err,
                       "%s: not in the zip format that torch.save has written since version 1.6. "
                       "Convert it to safetensors.",
                       file->path);
    if (!pm_zip_open(zip, file, err)) return false;
    const pm_zip_member *order = pm_zip_find(zip, "byteorder");
    if (order && order->size_bytes != (int64_t)strlen("little"))
        return pm_fail(err, "%s: saved on a big-endian machine. Convert it to safetensors.",
                       file->path);
    return true;
}

bool pm_index_torch_file(pm_tensor_index *index, const char *path, pm_error *err) {
    bool ok = false;
    pm_zip zip = {0};
    pm_pickle pickle = {0};
    char *bytes = NULL;
    const pm_weights_file *file = pm_tensor_index_open_file(index, path, err);
    if (!file || !open_zip(&zip, file, err)) goto done;
    const pm_zip_member *member = pm_zip_find(&zip, "data.pkl");
    bytes = read_member(&zip, member, err);
    if (!bytes) goto done;
    if (pm_pickle_parse(bytes, (size_t)member->size_bytes, &pickle, err))
        ok = add_tensors(index, &zip, pickle.root, err);
    else
        pm_fail_at(err, "%s", path);
done:
    pm_pickle_free(&pickle);
    free(bytes);
    pm_zip_free(&zip);
    return ok;
}
