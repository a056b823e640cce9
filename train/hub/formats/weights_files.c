#include "train/hub/formats/weights_files.h"

#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/json.h"
#include "train/hub/formats/safetensors.h"
#include "train/hub/formats/torch_file.h"

typedef bool file_reader(pm_tensor_index *index, const char *path, pm_error *err);

static const struct {
    const char *name;
    file_reader *read;
    bool sharded;
} layouts[] = {
    {PM_WEIGHTS_FILE, pm_index_safetensors, false},
    {PM_WEIGHTS_FILE ".index.json", pm_index_safetensors, true},
    {"pytorch_model.bin", pm_index_torch_file, false},
    {"pytorch_model.bin.index.json", pm_index_torch_file, true},
    {"consolidated.safetensors", pm_index_safetensors, false}, // Mistral's name
};

static bool add_shard(pm_tensor_index *index, const char *folder, const char *name,
                      file_reader *read, pm_error *err) {
    char *path = pm_format(err, "%s/%s", folder, name);
    if (!path) return false;
    bool known = false;
    for (size_t i = 0; i < index->file_count; i++) known |= strcmp(index->files[i].path, path) == 0;
    bool ok = known || read(index, path, err);
    free(path);
    return ok;
}

static bool add_shards(pm_tensor_index *index, const char *folder, const char *path,
                       json_object *map, file_reader *read, pm_error *err) {
    if (!map) return pm_fail(err, "%s: no \"weight_map\" that names the shards", path);
    json_object_object_foreach(map, tensor, shard) {
        const char *name = pm_json_text(map, tensor, NULL);
        if (!shard || !name || strchr(name, '/'))
            return pm_fail(err, "%s: the shard of %.100s is not a file beside it", path, tensor);
        if (!add_shard(index, folder, name, read, err)) return false;
    }
    return true;
}

static bool add_sharded(pm_tensor_index *index, const char *folder, const char *path,
                        file_reader *read, pm_error *err) {
    json_object *json = pm_json_read(path, err);
    json_object *map = pm_json_member(json, "weight_map", json_type_object);
    bool ok = json && add_shards(index, folder, path, map, read, err);
    json_object_put(json);
    return ok;
}

bool pm_index_folder(pm_tensor_index *index, const char *folder, pm_error *err) {
    for (size_t i = 0; i < PM_COUNT(layouts); i++) {
        char *path = pm_format(err, "%s/%s", folder, layouts[i].name);
        if (!path) return false;
        bool found = pm_path_exists(path);
        bool ok =
            found && (layouts[i].sharded ? add_sharded(index, folder, path, layouts[i].read, err)
                                         : layouts[i].read(index, path, err));
        free(path);
        if (found) return ok;
    }
    return pm_fail(err,
                   "%s: no weights: neither " PM_WEIGHTS_FILE ", pytorch_model.bin nor an index of "
                   "their shards. Copy or download the whole folder.",
                   folder);
}
