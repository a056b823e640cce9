// A saved model's weights as they are meant: the stored ones, with its adapters applied.
#include <string.h>

#include "common/memory.h"
#include "train/hub/families/family.h"
#include "train/hub/new_rows.h"

bool pm_saved_model_read(const void *saved_model, const pm_tensor *tensor, int64_t first_row,
                         int64_t rows, float *values, pm_error *err) {
    const pm_saved_model *saved = saved_model;
    const pm_tensor_name name = pm_hub_name(&saved->model, tensor);
    const pm_stored_tensor *stored = pm_tensor_index_find(&saved->tensors, name.text);
    const int64_t row_count = tensor->count / tensor->spec.shape[0];
    const int64_t kept = PM_MAX(PM_MIN(rows, stored->shape[0] - first_row), 0);
    memset(values + kept * row_count, 0, (size_t)((rows - kept) * row_count) * sizeof *values);
    bool ok = pm_tensor_index_read_floats(&saved->tensors, stored, first_row * row_count,
                                          kept * row_count, values, err);
    for (int i = saved->adapter_count; ok && i-- > 0;)
        ok = pm_saved_adapter_apply(&saved->adapters[i], &saved->model, tensor, first_row, rows,
                                    values, err);
    return ok;
}

bool pm_saved_model_load_as(const pm_saved_model *saved, const pm_model *model, pm_flat weights,
                            pm_error *err) {
    pm_tensor_index_read_ahead(&saved->tensors);
    pm_manifest base;
    const bool ok =
        pm_manifest_of(model, PM_BASE_TENSORS, &base, err) &&
        pm_fill_flat(&base, (pm_row_source){pm_saved_model_read, saved}, weights, err) &&
        pm_fill_new_rows(saved, model, weights, err);
    pm_manifest_free(&base);
    return ok;
}

bool pm_saved_model_load(const pm_saved_model *saved, pm_flat weights, pm_error *err) {
    return pm_saved_model_load_as(saved, &saved->model, weights, err);
}
