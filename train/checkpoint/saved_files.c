#include "train/checkpoint/saved_files.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/files.h"
#include "common/outputs.h"
#include "common/progress.h"
#include "train/hub/folder.h"

// In the order of removal: those that show who wrote the folder go last.
static const char *const saved_files[] = {
    PM_WEIGHTS_FILE,   PM_MOMENTUM_FILE,        PM_VARIANCE_FILE,         PM_OPTIMIZER_FOLDER,
    "tokenizer.json",  "tokenizer_config.json", "generation_config.json", PM_BEST_FILE,
    PM_RECIPE_FILE,    PM_CONFIG_FILE,          PM_MERGED_CONFIG_FILE,    PM_POSITION_FILE,
    PM_CHECKSUMS_FILE,
};

// These are a save's only beside its PM_MERGED_CONFIG_FILE. Anywhere else they are PEFT's.
static const char *const adapter_files[] = {PM_ADAPTER_WEIGHTS_FILE, PM_ADAPTER_CONFIG_FILE};

bool pm_is_saved_adapter(const char *folder) {
    return pm_path_exists(pm_path_in(folder, PM_MERGED_CONFIG_FILE).text);
}

// A folder that still holds something stays.
static bool remove_entry(const char *path, pm_error *err) {
    return pm_path_is_missing(path) || remove(path) == 0 || errno == ENOTEMPTY || errno == EEXIST ||
           pm_fail_errno(err, "%s: cannot remove", path);
}

bool pm_remove_saved_files(const char *folder, pm_error *err) {
    if (!pm_is_folder(folder)) return true;
    for (size_t i = 0; pm_is_saved_adapter(folder) && i < PM_COUNT(adapter_files); i++)
        if (!remove_entry(pm_path_in(folder, adapter_files[i]).text, err)) return false;
    for (size_t i = 0; i < PM_COUNT(saved_files); i++)
        if (!remove_entry(pm_path_in(folder, saved_files[i]).text, err)) return false;
    return pm_is_link(folder) || remove_entry(folder, err);
}

bool pm_check_model_is_ours(const char *folder, pm_error *err) {
    pm_path path =
        pm_path_in(folder, pm_is_saved_adapter(folder) ? PM_MERGED_CONFIG_FILE : PM_CONFIG_FILE);
    bool ours = !pm_path_exists(folder) || pm_is_folder(folder);
    if (pm_path_exists(path.text)) {
        json_object *config = pm_json_read(path.text, err);
        if (!config) {
            pm_error cause = *err;
            return pm_fail(err, "%s. Move its folder away to go on without it.", cause.message);
        }
        ours = pm_json_member(config, "packmamba", json_type_object) != NULL;
        json_object_put(config);
    } else {
        for (size_t i = 0; ours && i < PM_COUNT(saved_files); i++)
            ours = !pm_path_exists(pm_path_in(folder, saved_files[i]).text);
        for (size_t i = 0; ours && i < PM_COUNT(adapter_files); i++)
            ours = !pm_path_exists(pm_path_in(folder, adapter_files[i]).text);
    }
    return ours || pm_fail(err,
                           "%s: pm-train did not write this, and would replace it. Move it away, "
                           "or choose another --output.",
                           folder);
}

static bool name_beside(const char *path, const char *prefix, pm_path *beside, pm_error *err) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    int length = snprintf(beside->text, sizeof beside->text, "%.*s%s%s", (int)(name - path), path,
                          prefix, name);
    return length < PATH_MAX - NAME_MAX || pm_fail(err, "%s: the path is too long", path);
}

bool pm_find_model_places(const char *folder, pm_model_places *places, pm_error *err) {
    return pm_follow_links(folder, places->folder.text, err) &&
           name_beside(places->folder.text, ".partial-", &places->draft, err) &&
           name_beside(places->folder.text, ".replaced-", &places->replaced, err);
}

static bool move(const char *from, const char *to, pm_error *err) {
    return rename(from, to) == 0 || pm_fail_errno(err, "%s: cannot rename to %s", from, to);
}

static bool empty_replaced(const pm_model_places *places, pm_error *err) {
    pm_listing listing;
    bool ok = pm_list_folder(places->replaced.text, &listing, err);
    for (size_t i = 0; ok && i < listing.count; i++) {
        pm_path old = pm_path_in(places->replaced.text, listing.names[i]);
        pm_path new = pm_path_in(places->folder.text, listing.names[i]);
        if (pm_path_exists(new.text)) {
            ok = pm_remove_tree(old.text, err);
        } else if ((ok = move(old.text, new.text, err))) {
            pm_note("kept %s, which is not of this save", new.text);
        }
    }
    pm_listing_free(&listing);
    return ok && remove_entry(places->replaced.text, err);
}

static bool settle_replacement(const pm_model_places *places, pm_error *err) {
    if (!pm_path_exists(places->replaced.text)) return true;
    if (pm_path_exists(places->folder.text)) return empty_replaced(places, err);
    return move(places->replaced.text, places->folder.text, err);
}

// A folder cannot be renamed over another, and a cluster's file system cannot swap two.
bool pm_publish_model(const pm_model_places *places, pm_error *err) {
    const char *folder = places->folder.text;
    return (!pm_path_exists(folder) || move(folder, places->replaced.text, err)) &&
           pm_publish(places->draft.text, folder, err) && settle_replacement(places, err);
}

bool pm_tidy_model(const char *folder, pm_error *err) {
    pm_model_places places;
    return pm_find_model_places(folder, &places, err) && pm_remove_tree(places.draft.text, err) &&
           settle_replacement(&places, err);
}
