#include "train/hub/new_rows.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

bool pm_plan_new_rows(pm_saved_model *saved, int64_t known, int64_t vocab_size, pm_error *err) {
    bool grows = vocab_size > saved->model.vocabulary;
    if (grows) saved->model.vocabulary = pm_round_up(vocab_size, 8);
    saved->first_new_row = known;
    saved->new_rows = (grows ? saved->model.vocabulary : vocab_size) - known;
    return pm_model_check(&saved->model, err);
}

typedef struct {
    float *values;
    double *sums;
} row_space;

// Leaves it in `row->values`.
static bool find_mean(const pm_saved_model *saved, const pm_tensor *table, const row_space *row,
                      pm_error *err) {
    int64_t width = saved->model.width, known = saved->first_new_row;
    memset(row->sums, 0, (size_t)width * sizeof *row->sums);
    for (int64_t id = 0; id < known; id++) {
        if (!pm_saved_model_read(saved, table, id, 1, row->values, err)) return false;
        for (int64_t i = 0; i < width; i++) row->sums[i] += row->values[i];
    }
    for (int64_t i = 0; i < width; i++) row->values[i] = (float)(row->sums[i] / (double)known);
    return true;
}

static bool fill_table(const pm_saved_model *saved, const pm_tensor *table, pm_flat to,
                       const row_space *row, pm_error *err) {
    int64_t width = saved->model.width;
    bool ok = find_mean(saved, table, row, err);
    for (int64_t i = 0; ok && i < saved->new_rows; i++) {
        int64_t offset = table->offset + (saved->first_new_row + i) * width;
        if (to.host)
            memcpy(to.host + offset, row->values, (size_t)width * sizeof *row->values);
        else
            ok = pm_engine_write(to.engine, to.buffer, offset, width, row->values, err);
    }
    return ok;
}

bool pm_fill_new_rows(const pm_saved_model *saved, const pm_model *model, pm_flat weights,
                      pm_error *err) {
    if (saved->new_rows == 0) return true;
    size_t width = (size_t)saved->model.width;
    row_space row = {pm_allocate(width, sizeof(float), err),
                     pm_allocate(width, sizeof(double), err)};
    bool ok = row.values && row.sums;
    for (int64_t i = 0; ok && i < pm_model_tensor_count(model); i++) {
        const pm_tensor tensor = pm_model_tensor(model, i);
        if (tensor.part == PM_BASE && (tensor.role == PM_EMBEDDING || tensor.role == PM_HEAD))
            ok = fill_table(saved, &tensor, weights, &row, err);
    }
    free(row.values);
    free(row.sums);
    return ok;
}
