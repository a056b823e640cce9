#include "train/hub/formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/json.h"

enum { LENGTH_BYTES = 8, MAX_JSON_BYTES = 100 * 1000 * 1000, DATA_ALIGNMENT = 64 };

static const char *const type_names[] = {[PM_FP32] = "F32", [PM_BF16] = "BF16", [PM_FP16] = "F16"};

// The number of items, or -1 unless `array` holds at most `limit` integers that are not negative.
static int read_sizes(json_object *array, int64_t *sizes, size_t limit) {
    if (!array || json_object_array_length(array) > limit) return -1;
    int count = (int)json_object_array_length(array);
    for (int i = 0; i < count; i++) {
        json_object *item = json_object_array_get_idx(array, (size_t)i);
        sizes[i] = json_object_get_int64(item);
        if (!json_object_is_type(item, json_type_int) || sizes[i] < 0 || sizes[i] > INT64_MAX / 2)
            return -1;
    }
    return count;
}

static bool add_tensor(pm_tensor_index *index, const char *path, const char *name,
                       json_object *entry, int64_t data_start, pm_error *err) {
    pm_stored_tensor tensor = {0};
    int64_t span[2];
    tensor.rank =
        read_sizes(pm_json_member(entry, "shape", json_type_array), tensor.shape, PM_MAX_RANK);
    if (tensor.rank < 0 ||
        read_sizes(pm_json_member(entry, "data_offsets", json_type_array), span, 2) != 2)
        return pm_fail(err, "%s: damaged: %.100s has no valid shape and offsets", path, name);

    const char *type_name = pm_json_text(entry, "dtype", "no type");
    size_t type = 0;
    while (type < PM_COUNT(type_names) && strcmp(type_names[type], type_name) != 0) type++;
    if (type == PM_COUNT(type_names))
        return pm_fail(err, "%s: %.100s is stored as %.20s. Convert the model to F32, BF16 or F16.",
                       path, name, type_name);
    tensor.type = (pm_number_type)type;
    tensor.offset_bytes = data_start + span[0];
    if (!pm_tensor_index_add(index, name, strlen(name), &tensor, data_start + span[1], err))
        return false;
    if (tensor.count * (int64_t)pm_number_bytes(tensor.type) != span[1] - span[0])
        return pm_fail(err, "%s: damaged: the size of %s does not fit its shape", path,
                       tensor.name.text);
    return true;
}

static json_object *read_head(const pm_weights_file *file, int64_t *data_start, pm_error *err) {
    uint64_t size = 0;
    if (!pm_read_at(file->descriptor, file->path, 0, &size, LENGTH_BYTES, err)) return NULL;
    if (size > MAX_JSON_BYTES || (int64_t)size > file->size_bytes - LENGTH_BYTES) {
        pm_fail(err, "%s: not a safetensors file, or cut short. Copy it again.", file->path);
        return NULL;
    }
    *data_start = LENGTH_BYTES + (int64_t)size;
    json_object *head = NULL;
    char *text = pm_allocate(size + 1, 1, err);
    if (text && pm_read_at(file->descriptor, file->path, LENGTH_BYTES, text, size, err))
        head = pm_json_parse(text, size, file->path, err);
    free(text);
    return head;
}

static bool add_tensors(pm_tensor_index *index, const char *path, json_object *head,
                        int64_t data_start, pm_error *err) {
    if (!json_object_is_type(head, json_type_object))
        return pm_fail(err, "%s: not a safetensors file: its head is no JSON object", path);
    json_object_object_foreach(head, name, entry) {
        if (strcmp(name, "__metadata__") == 0) continue;
        if (!add_tensor(index, path, name, entry, data_start, err)) return false;
    }
    return true;
}

bool pm_index_safetensors(pm_tensor_index *index, const char *path, pm_error *err) {
    int64_t data_start = 0;
    const pm_weights_file *file = pm_tensor_index_open_file(index, path, err);
    json_object *head = file ? read_head(file, &data_start, err) : NULL;
    bool ok = head && add_tensors(index, path, head, data_start, err);
    json_object_put(head);
    return ok;
}

static void put_sizes(pm_json_writer *json, const char *key, const int64_t *sizes, int count) {
    pm_json_open_array(json, key);
    for (int i = 0; i < count; i++) pm_json_put_int(json, NULL, sizes[i]);
    pm_json_close_array(json);
}

static char *describe_tensors(const pm_stored_tensor *tensors, size_t count, pm_number_type type,
                              pm_error *err) {
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_open_object(&json, "__metadata__");
    pm_json_put_text(&json, "format", "pt");
    pm_json_close_object(&json);
    int64_t span[2] = {0, 0};
    for (const pm_stored_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        span[0] = span[1];
        span[1] += tensor->count * (int64_t)pm_number_bytes(type);
        pm_json_open_object(&json, tensor->name.text);
        pm_json_put_text(&json, "dtype", type_names[type]);
        put_sizes(&json, "shape", tensor->shape, tensor->rank);
        put_sizes(&json, "data_offsets", span, 2);
        pm_json_close_object(&json);
    }
    pm_json_close_object(&json);
    return pm_json_finish(&json, err);
}

bool pm_safetensors_head(const pm_stored_tensor *tensors, size_t count, pm_number_type type,
                         pm_buffer *head, pm_error *err) {
    char *text = describe_tensors(tensors, count, type, err);
    if (!text) return false;
    int64_t size = pm_round_up(LENGTH_BYTES + (int64_t)strlen(text), DATA_ALIGNMENT) - LENGTH_BYTES;
    bool ok = pm_buffer_append(head, &size, LENGTH_BYTES, err) &&
              pm_buffer_printf(head, err, "%-*s", (int)size, text);
    free(text);
    return ok;
}
