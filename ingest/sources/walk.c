#include "ingest/sources/walk.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/files.h"
#include "common/hub_cache.h"
#include "common/outputs.h"
#include "ingest/sources/names.h"
#include "ingest/sources/patterns.h"
#include "ingest/sources/splits.h"
#include "schema/store_kind.h"

typedef struct ancestor {
    const struct stat *status;
    const struct ancestor *parent;
    // In the Hugging Face cache, only one entry of some folders leads to the current files.
    bool is_repository;
    const char *only;
} ancestor;

typedef struct {
    const pm_ingest_settings *settings;
    pm_input_files *inputs;
    size_t root_size;
    pm_view output_name;
    struct stat output;
    bool output_exists;
} walk;

static bool same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

// `status` is NULL for the standard input and for a stray file.
static bool add_input(walk *self, const char *path, const struct stat *status, bool named,
                      const char *stray, pm_error *err) {
    pm_input_files *inputs = self->inputs;
    pm_input input = {.stray = stray,
                      .named = named,
                      .size = -1,
                      .share = {0, 1},
                      .root_size = named ? 0 : self->root_size};
    if (status && S_ISREG(status->st_mode)) {
        const int64_t stamp[] = {(int64_t)status->st_ino, status->st_mtim.tv_sec,
                                 status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
                                 status->st_ctim.tv_nsec};
        input.size = status->st_size;
        input.device = status->st_dev;
        input.inode = status->st_ino;
        input.stamp = XXH3_64bits(stamp, sizeof stamp);
    }
    inputs->has_pipe |= !stray && input.size < 0;
    if (!pm_reserve(&inputs->items, &inputs->capacity, inputs->count + 1, sizeof input, err))
        return false;
    input.path = pm_format(err, "%s", path);
    if (input.path) inputs->items[inputs->count++] = input;
    return input.path != NULL;
}

static bool is_side_file(const walk *self, const char *name) {
    static const char *const suffixes[] = {PM_LOCK_SUFFIX, PM_PARTIAL_SUFFIX,
                                           PM_PARTIAL_SUFFIX "-journal"};
    if (strncmp(name, self->output_name.data, self->output_name.size) != 0) return false;
    for (size_t i = 0; i < PM_COUNT(suffixes); i++) {
        if (strcmp(name + self->output_name.size, suffixes[i]) == 0) return true;
    }
    return false;
}

static bool add_file(walk *self, const char *path, const struct stat *status, pm_error *err) {
    const pm_text_list *includes = &self->settings->includes;
    const char *relative = path + self->root_size, *pattern = pm_find_pattern(includes, relative);
    if (includes->count > 0 && !pattern)
        return add_input(self, path, NULL, false, pm_not_included, err);
    if (!add_input(self, path, status, false, NULL, err)) return false;
    self->inputs->items[self->inputs->count - 1].is_text =
        pattern && pm_pattern_names_files(pattern, relative);
    return true;
}

static const char *unwanted_reason(const walk *self, const char *path, const ancestor *parent) {
    if (parent->only && strcmp(parent->only, pm_base_name(path).data) != 0)
        return parent->is_repository ? "the cache's own; its files are read through snapshots/"
                                     : "another revision than main";
    return pm_find_pattern(&self->settings->excludes, path + self->root_size) ? pm_excluded : NULL;
}

static bool add_folder(walk *self, const char *path, ancestor folder, pm_error *err);

static bool add_found(walk *self, const char *path, const ancestor *parent, pm_error *err) {
    pm_view name = pm_base_name(path);
    const char *unwanted = unwanted_reason(self, path, parent);
    const char *stray = unwanted ? unwanted : pm_stray_reason(name.data);
    struct stat status;
    if (is_side_file(self, name.data)) return true;
    if (stat(path, &status) != 0)
        return stray ? add_input(self, path, NULL, false, stray, err)
                     : pm_fail_errno(err, "%s", path);
    // An output that holds data is listed, and so refused as an input.
    if (self->output_exists && same_file(&status, &self->output) &&
        (stray || status.st_size == 0 || pm_store_kind_of(path, &(pm_store_kind){0}, err)))
        return true;
    if (S_ISDIR(status.st_mode)) {
        stray = unwanted ? unwanted : pm_stray_folder_reason(name);
        for (const ancestor *above = parent; above && !stray; above = above->parent) {
            if (same_file(above->status, &status)) stray = "a link to a folder above it";
        }
        if (!stray)
            return add_folder(self, path, (ancestor){.status = &status, .parent = parent}, err);
    } else if (!S_ISREG(status.st_mode)) {
        stray = "not a regular file";
    }
    return stray ? add_input(self, path, NULL, false, stray, err)
                 : add_file(self, path, &status, err);
}

static bool lists(const pm_listing *listing, const char *name) {
    for (size_t i = 0; i < listing->count; i++) {
        if (strcmp(listing->names[i], name) == 0) return true;
    }
    return false;
}

static bool add_folder(walk *self, const char *path, ancestor folder, pm_error *err) {
    pm_listing listing = {0};
    char *snapshot = NULL;
    bool ok = pm_list_folder(path, &listing, err);
    folder.is_repository = lists(&listing, "snapshots") && lists(&listing, "blobs");
    if (folder.is_repository) folder.only = "snapshots";
    if (ok && folder.parent && folder.parent->is_repository) {
        snapshot = pm_main_snapshot((pm_view){path, strlen(path) - strlen("/snapshots")}, err);
        ok = snapshot != NULL;
        if (ok && pm_is_folder(snapshot)) folder.only = pm_base_name(snapshot).data;
    }
    const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
    for (size_t i = 0; ok && i < listing.count; i++) {
        char *child = pm_format(err, "%s%s%s", path, slash, listing.names[i]);
        ok = child && add_found(self, child, &folder, err);
        free(child);
    }
    free(snapshot);
    pm_listing_free(&listing);
    return ok;
}

// Of the paths to one file, that counts whose name says most about it; then one that is read.
static int by_file_and_worth(const void *left, const void *right) {
    const pm_input *a = *(const pm_input *const *)left, *b = *(const pm_input *const *)right;
    if (a->device != b->device) return a->device < b->device ? -1 : 1;
    if (a->inode != b->inode) return a->inode < b->inode ? -1 : 1;
    int worth =
        2 * (pm_name_says_data(pm_base_name(b->path)) - pm_name_says_data(pm_base_name(a->path))) +
        (!b->stray - !a->stray);
    return worth ? worth : (a > b) - (a < b);
}

static bool pass_over_repeats(pm_input_files *inputs, size_t first, pm_error *err) {
    pm_input **sorted = (pm_input **)pm_allocate(inputs->count - first, sizeof(pm_input *), err);
    if (!sorted) return false;
    size_t count = 0;
    for (size_t i = first; i < inputs->count; i++) {
        if (inputs->items[i].inode != 0) sorted[count++] = &inputs->items[i];
    }
    qsort((void *)sorted, count, sizeof(pm_input *), by_file_and_worth);
    for (size_t i = 1; i < count; i++) {
        if (!sorted[i]->stray && sorted[i]->device == sorted[i - 1]->device &&
            sorted[i]->inode == sorted[i - 1]->inode)
            sorted[i]->stray = "the same file as another here, through a link";
    }
    free((void *)sorted);
    return true;
}

// `name` is what the user wrote.
static bool add_tree(walk *self, const char *name, const char *path, pm_error *err) {
    struct stat status;
    size_t first = self->inputs->count;
    if (stat(path, &status) != 0) return pm_fail_errno(err, "%s", path);
    self->root_size = strlen(path) + (path[strlen(path) - 1] != '/');
    return add_folder(self, path, (ancestor){.status = &status}, err) &&
           pm_split_folder(self->settings, name, self->inputs, first, err) &&
           pass_over_repeats(self->inputs, first, err);
}

static bool add_data_set(walk *self, const char *name, pm_error *err) {
    if (strstr(name, "://"))
        return pm_fail(err, "%s: only local files are read. Download it, or pipe it to \"-\".",
                       name);
    char *folder = pm_find_data_set(name, !pm_name_says_data(pm_base_name(name)), err);
    bool ok = folder && add_tree(self, name, folder, err);
    free(folder);
    return ok;
}

static bool add_named(walk *self, const char *path, pm_error *err) {
    struct stat status;
    bool is_pipe = strcmp(path, "-") == 0;
    if (!is_pipe && stat(path, &status) != 0)
        return errno == ENOENT ? add_data_set(self, path, err) : pm_fail_errno(err, "%s", path);
    if (!is_pipe && self->output_exists && same_file(&status, &self->output))
        return pm_fail(err, "%s: this is both an input and the output. Name another output.", path);
    if (!is_pipe && S_ISDIR(status.st_mode)) return add_tree(self, path, path, err);
    if (!add_input(self, path, is_pipe ? NULL : &status, true, NULL, err)) return false;
    pm_split_named_file(self->settings, &self->inputs->items[self->inputs->count - 1]);
    return true;
}

bool pm_walk_inputs(const pm_ingest_settings *settings, pm_input_files *inputs, pm_error *err) {
    walk self = {settings, inputs, .output_name = pm_base_name(settings->output)};
    self.output_exists = stat(settings->output, &self.output) == 0;
    for (size_t i = 0; i < settings->input_count; i++) {
        if (!add_named(&self, settings->inputs[i], err)) return false;
    }
    unsigned roles = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->items[i].named) roles |= 1U << inputs->items[i].split.role;
    }
    pm_warn_of_mixed_splits(settings, "among the named files", roles);
    return true;
}
