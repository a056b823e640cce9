#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "train/hub/config.h"
#include "train/hub/folder.h"

static bool write_text(const char *folder, const char *name, const char *text, pm_error *err) {
    if (!text) return true;
    char *path = pm_format(err, "%s/%s", folder, name);
    bool ok = path && pm_write_file(path, text, strlen(text), err);
    free(path);
    return ok;
}

// Takes over `text`, which is NULL if making it failed. People edit these files: they are indented.
static bool write_settings(const char *folder, const char *name, char *text, pm_error *err) {
    char *path = text ? pm_format(err, "%s/%s", folder, name) : NULL;
    json_object *json = path ? pm_json_parse(text, strlen(text), path, err) : NULL;
    bool ok = json && pm_json_write(path, json, err);
    json_object_put(json);
    free(path);
    free(text);
    return ok;
}

static bool write_companions(const char *folder, const char *config_name, const pm_model *model,
                             const pm_tokenizer_record *tokenizer, pm_number_type type,
                             pm_error *err) {
    return write_text(folder, "tokenizer.json", tokenizer->json, err) &&
           write_text(folder, "tokenizer_config.json", tokenizer->config_json, err) &&
           write_settings(folder, "generation_config.json",
                          pm_generation_config_text(tokenizer, err), err) &&
           write_settings(folder, config_name, pm_config_text(model, tokenizer, type, err), err);
}

bool pm_save_model(const char *folder, const pm_model *model, const pm_tokenizer_record *tokenizer,
                   pm_flat weights, pm_number_type type, uint64_t *checksum, pm_error *err) {
    char *path = pm_format(err, "%s/" PM_WEIGHTS_FILE, folder);
    bool ok = path && pm_make_folders(folder, err) &&
              pm_save_flat(path, model, weights, type, checksum, err) &&
              write_companions(folder, PM_CONFIG_FILE, model, tokenizer, type, err);
    free(path);
    return ok;
}

// A name in the Hugging Face cache stays a name. A path must hold from any working folder.
static char *describe_adapter(const pm_model *model, const pm_saved_model *base, pm_error *err) {
    char path[PATH_MAX];
    if (!pm_path_exists(base->name)) return pm_adapter_config_text(model, base->name, err);
    if (realpath(base->folder, path)) return pm_adapter_config_text(model, path, err);
    pm_fail_errno(err, "%s: cannot find the base model", base->folder);
    return NULL;
}

bool pm_save_adapter(const char *folder, const pm_model *model, const pm_saved_model *base,
                     const pm_tokenizer_record *tokenizer, pm_flat weights, uint64_t *checksum,
                     pm_error *err) {
    char *path = pm_format(err, "%s/" PM_ADAPTER_WEIGHTS_FILE, folder);
    bool ok =
        path && pm_make_folders(folder, err) &&
        pm_save_flat(path, model, weights, PM_FP32, checksum, err) &&
        write_companions(folder, PM_MERGED_CONFIG_FILE, model, tokenizer, PM_FP32, err) &&
        write_settings(folder, PM_ADAPTER_CONFIG_FILE, describe_adapter(model, base, err), err);
    free(path);
    return ok;
}

typedef struct {
    const pm_saved_model *base;
    pm_saved_adapter adapter;
} merger;

static bool read_merged(const void *context, const pm_tensor *tensor, int64_t first_row,
                        int64_t rows, float *values, pm_error *err) {
    const merger *from = context;
    return pm_saved_model_read(from->base, tensor, first_row, rows, values, err) &&
           pm_saved_adapter_apply(&from->adapter, &from->base->model, tensor, first_row, rows,
                                  values, err);
}

bool pm_save_merged(const char *folder, const pm_saved_model *base, const char *adapter_folder,
                    const pm_tokenizer_record *tokenizer, pm_number_type type, pm_error *err) {
    merger from = {.base = base};
    pm_manifest manifest = {0};
    pm_model model = base->model;
    char *path = pm_format(err, "%s/" PM_WEIGHTS_FILE, folder);
    bool ok = path && pm_saved_adapter_open(adapter_folder, &from.adapter, err) &&
              pm_saved_adapter_fit(&from.adapter, &model, err) &&
              pm_manifest_of(&model, PM_BASE_TENSORS, &manifest, err) &&
              pm_make_folders(folder, err) &&
              pm_save_rows(path, &manifest, (pm_row_source){read_merged, &from}, type, NULL, err) &&
              write_companions(folder, PM_CONFIG_FILE, &model, tokenizer, type, err);
    pm_manifest_free(&manifest);
    pm_saved_adapter_close(&from.adapter);
    free(path);
    return ok;
}
