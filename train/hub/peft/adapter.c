#include "train/hub/peft/adapter.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/files.h"
#include "train/hub/formats/safetensors.h"
#include "train/hub/formats/torch_file.h"

static bool index_weights(pm_saved_adapter *adapter, pm_error *err) {
    char *safe = pm_format(err, "%s/" PM_ADAPTER_WEIGHTS_FILE, adapter->folder);
    char *pickled = safe ? pm_format(err, "%s/adapter_model.bin", adapter->folder) : NULL;
    const bool ok = pickled && (pm_path_exists(pickled) && !pm_path_exists(safe)
                                    ? pm_index_torch_file(&adapter->tensors, pickled, err)
                                    : pm_index_safetensors(&adapter->tensors, safe, err));
    free(safe);
    free(pickled);
    return ok;
}

bool pm_saved_adapter_open(const char *folder, pm_saved_adapter *adapter, pm_error *err) {
    *adapter = (pm_saved_adapter){.folder = pm_format(err, "%s", folder)};
    char *path = adapter->folder ? pm_format(err, "%s/" PM_ADAPTER_CONFIG_FILE, folder) : NULL;
    adapter->json = path ? pm_json_read(path, err) : NULL;
    const bool ok = adapter->json &&
                    pm_adapter_config_parse(adapter->json, path, &adapter->config, err) &&
                    index_weights(adapter, err);
    free(path);
    return ok;
}

void pm_saved_adapter_close(pm_saved_adapter *adapter) {
    pm_tensor_index_free(&adapter->tensors);
    json_object_put(adapter->json);
    free(adapter->folder);
    *adapter = (pm_saved_adapter){0};
}

char *pm_saved_adapter_base(const pm_saved_adapter *adapter, pm_error *err) {
    const pm_adapter_config *config = &adapter->config;
    if (!config->base || !*config->base) {
        pm_fail(err,
                "%s/" PM_ADAPTER_CONFIG_FILE ": it names no base model. Set its "
                "\"base_model_name_or_path\".",
                adapter->folder);
        return NULL;
    }
    if (config->revision && !pm_path_exists(config->base))
        return pm_format(err, "%s@%s", config->base, config->revision);
    return pm_format(err, "%s", config->base);
}

// What the adapter holds for one base tensor. Each may be NULL.
typedef struct {
    const pm_stored_tensor *a, *b, *rows;
    json_object *ids; // of `rows`
} parts;

static const pm_stored_tensor *find(const pm_saved_adapter *adapter, const pm_model *model,
                                    const pm_tensor *tensor, pm_tensor_part part) {
    const pm_tensor_name name = pm_peft_name(model, tensor, part);
    return pm_tensor_index_find(&adapter->tensors, name.text);
}

static parts parts_of(const pm_saved_adapter *adapter, const pm_model *model,
                      const pm_tensor *tensor) {
    parts found = {0};
    if (!pm_is_matrix(&tensor->spec)) return found;
    if (tensor->role != PM_EMBEDDING) {
        found.a = find(adapter, model, tensor, PM_LORA_A);
        found.b = find(adapter, model, tensor, PM_LORA_B);
    }
    if (tensor->role == PM_IN_BLOCK) return found;
    const pm_tensor_name table = pm_target_name(model, tensor);
    found.rows = find(adapter, model, tensor, PM_ADDED_ROWS);
    found.ids = found.rows ? pm_adapter_token_ids(adapter->json, table.text) : NULL;
    return found;
}

static int64_t id_count(const parts *found) {
    return found->ids ? (int64_t)json_object_array_length(found->ids) : 0;
}

static int64_t id_at(const parts *found, int64_t index) {
    json_object *id = json_object_array_get_idx(found->ids, (size_t)index);
    return json_object_is_type(id, json_type_int) ? json_object_get_int64(id) : -1;
}

static bool check_shape(const pm_saved_adapter *adapter, const pm_stored_tensor *stored,
                        int64_t rows, int64_t columns, pm_error *err) {
    if (stored->rank == 2 && stored->shape[0] == rows && stored->shape[1] == columns) return true;
    return pm_fail(err,
                   "%s: %s is not of shape [%" PRId64 ", %" PRId64
                   "], so the adapter was made for another base model than it names",
                   adapter->folder, stored->name.text, rows, columns);
}

// The rows that the table has with the adapter's. They are listed in any order within the base's
// own, and in rising order beyond.
static bool count_rows(const pm_saved_adapter *adapter, const parts *found, int64_t *rows,
                       pm_error *err) {
    for (int64_t i = 0; i < id_count(found); i++) {
        const int64_t id = id_at(found, i);
        if (id < 0 || id > *rows)
            return pm_fail(err, "%s: it trains token %" PRId64 ", and its base has %" PRId64,
                           adapter->folder, id, *rows);
        *rows += id == *rows;
    }
    return true;
}

static bool refuse_stray(const pm_saved_adapter *adapter, const bool *used, pm_error *err) {
    size_t stray = 0;
    while (stray < adapter->tensors.tensor_count && used[stray]) stray++;
    if (stray == adapter->tensors.tensor_count) return true;
    return pm_fail(err,
                   "%s: holds %s, which is no half of a LoRA pair on a projection of its base. "
                   "Merge it with PEFT's merge_and_unload, and use that model.",
                   adapter->folder, adapter->tensors.tensors[stray].name.text);
}

static bool fit_tensor(const pm_saved_adapter *adapter, const parts *found, const pm_tensor *tensor,
                       bool *used, pm_error *err) {
    const pm_stored_tensor *first = adapter->tensors.tensors;
    const int64_t *shape = tensor->spec.shape, rank = adapter->config.rank;
    if (found->a && found->b) {
        used[found->a - first] = used[found->b - first] = true;
        if (!check_shape(adapter, found->a, rank, shape[1], err) ||
            !check_shape(adapter, found->b, shape[0], rank, err))
            return false;
    }
    if (!found->ids) return true;
    used[found->rows - first] = true;
    return check_shape(adapter, found->rows, id_count(found), shape[1], err);
}

bool pm_saved_adapter_fit(const pm_saved_adapter *adapter, pm_model *model, pm_error *err) {
    bool *used = pm_allocate(adapter->tensors.tensor_count, sizeof *used, err);
    bool ok = used != NULL;
    int64_t vocabulary = 0;
    for (int64_t index = 0, end = pm_model_tensor_count(model); ok && index < end; index++) {
        const pm_tensor tensor = pm_model_tensor(model, index);
        const parts found = parts_of(adapter, model, &tensor);
        int64_t rows = model->vocabulary;
        ok = fit_tensor(adapter, &found, &tensor, used, err) &&
             count_rows(adapter, &found, &rows, err);
        if (tensor.role == PM_EMBEDDING) vocabulary = rows;
        if (ok && tensor.role == PM_HEAD && rows != vocabulary)
            ok = pm_fail(err, "%s: it adds other tokens to the head than to the embedding",
                         adapter->folder);
    }
    ok = ok && refuse_stray(adapter, used, err);
    if (ok) model->vocabulary = vocabulary;
    free(used);
    return ok;
}

// values[row] += scale b[row] a. The update is summed first, so each weight is rounded once.
static void add_product(float *values, int64_t rows, int64_t inputs, const float *a, const float *b,
                        const pm_adapter_config *config) {
    enum { STRIP = 256 };
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++)
        for (int64_t first = 0; first < inputs; first += STRIP) {
            const int64_t count = PM_MIN(STRIP, inputs - first);
            float update[STRIP] = {0};
            for (int64_t r = 0; r < config->rank; r++) {
                const float factor = b[row * config->rank + r], *from = a + r * inputs + first;
#pragma omp simd
                for (int64_t i = 0; i < count; i++) update[i] += factor * from[i];
            }
            for (int64_t i = 0; i < count; i++)
                values[row * inputs + first + i] += config->scale * update[i];
        }
}

static bool add_pair(const pm_saved_adapter *adapter, const parts *found, int64_t first_row,
                     int64_t rows, float *values, pm_error *err) {
    const int64_t rank = adapter->config.rank;
    float *a = pm_allocate((size_t)(found->a->count + rows * rank), sizeof *a, err);
    if (!a) return false;
    float *b = a + found->a->count;
    const pm_tensor_index *index = &adapter->tensors;
    const bool ok =
        pm_tensor_index_read_floats(index, found->a, 0, found->a->count, a, err) &&
        pm_tensor_index_read_floats(index, found->b, first_row * rank, rows * rank, b, err);
    if (ok) add_product(values, rows, found->a->shape[1], a, b, &adapter->config);
    free(a);
    return ok;
}

bool pm_saved_adapter_apply(const pm_saved_adapter *adapter, const pm_model *model,
                            const pm_tensor *tensor, int64_t first_row, int64_t rows, float *values,
                            pm_error *err) {
    const parts found = parts_of(adapter, model, tensor);
    const int64_t width = tensor->spec.shape[1];
    // A head that has grown since has rows that B lacks.
    const int64_t adapted = found.b ? PM_MIN(rows, found.b->shape[0] - first_row) : 0;
    bool ok = adapted <= 0 || add_pair(adapter, &found, first_row, adapted, values, err);
    for (int64_t i = 0; ok && i < id_count(&found); i++) {
        const int64_t row = id_at(&found, i) - first_row;
        if (row >= 0 && row < rows)
            ok = pm_tensor_index_read_floats(&adapter->tensors, found.rows, i * width, width,
                                             values + row * width, err);
    }
    return ok;
}
