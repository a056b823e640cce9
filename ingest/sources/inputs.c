#include "ingest/sources/inputs.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/files.h"
#include "ingest/sources/names.h"
#include "schema/blobs.h"
#include "schema/store_kind.h"

typedef struct ancestor {
    const struct stat *status;
    const struct ancestor *parent;
} ancestor;

typedef struct {
    pm_input_files *inputs;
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
    pm_input input = {.stray = stray, .named = named, .size = -1, .share = {0, 1}};
    if (status && S_ISREG(status->st_mode)) {
        const int64_t stamp[] = {(int64_t)status->st_ino, status->st_mtim.tv_sec,
                                 status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
                                 status->st_ctim.tv_nsec};
        input.size = status->st_size;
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
    static const char *const suffixes[] = {".lock", ".partial", ".partial-journal"};
    if (strncmp(name, self->output_name.data, self->output_name.size) != 0) return false;
    for (size_t i = 0; i < PM_COUNT(suffixes); i++) {
        if (strcmp(name + self->output_name.size, suffixes[i]) == 0) return true;
    }
    return false;
}

static bool add_folder(walk *self, const char *path, const ancestor *folder, pm_error *err);

static bool add_found(walk *self, const char *path, const ancestor *parent, pm_error *err) {
    pm_view name = pm_base_name(path);
    const char *stray = pm_stray_reason(name.data);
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
        stray = pm_stray_folder_reason(name);
        for (const ancestor *above = parent; above && !stray; above = above->parent) {
            if (same_file(above->status, &status)) stray = "a link to a folder above it";
        }
        if (!stray) return add_folder(self, path, &(ancestor){&status, parent}, err);
    } else if (!S_ISREG(status.st_mode)) {
        stray = "not a regular file";
    }
    return add_input(self, path, stray ? NULL : &status, false, stray, err);
}

static bool add_folder(walk *self, const char *path, const ancestor *folder, pm_error *err) {
    pm_listing listing = {0};
    bool ok = pm_list_folder(path, &listing, err);
    const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
    for (size_t i = 0; ok && i < listing.count; i++) {
        char *child = pm_format(err, "%s%s%s", path, slash, listing.names[i]);
        ok = child && add_found(self, child, folder, err);
        free(child);
    }
    pm_listing_free(&listing);
    return ok;
}

static bool add_named(walk *self, const char *path, pm_error *err) {
    struct stat status;
    if (strcmp(path, "-") == 0) return add_input(self, path, NULL, true, NULL, err);
    if (stat(path, &status) != 0) {
        if (errno == ENOENT && strstr(path, "://"))
            return pm_fail(err, "%s: only local files are read. Download it, or pipe it to \"-\".",
                           path);
        return pm_fail_errno(err, "%s", path);
    }
    if (self->output_exists && same_file(&status, &self->output))
        return pm_fail(err, "%s: this is both an input and the output. Name another output.", path);
    if (S_ISDIR(status.st_mode)) return add_folder(self, path, &(ancestor){&status, NULL}, err);
    return add_input(self, path, &status, true, NULL, err);
}

static bool is_surely_data(const pm_input *input) {
    return !input->stray && (input->named || pm_name_says_data(pm_base_name(input->path)));
}

// Files go round-robin; where there are fewer than shards, several shards share a file's
// records. Files that may not be data go by their name alone, so that a job's log which appears in
// the folder cannot change the assignment between one shard's start and another's.
static void deal(pm_input_files *inputs, int64_t shard, int64_t shards) {
    int64_t files = 0, file = 0;
    for (size_t i = 0; i < inputs->count; i++) files += is_surely_data(&inputs->items[i]);
    for (size_t i = 0; i < inputs->count; i++) {
        pm_input *input = &inputs->items[i];
        if (!is_surely_data(input)) {
            pm_view name = pm_base_name(input->path);
            uint64_t owner = XXH3_64bits(name.data, name.size) % (uint64_t)shards;
            input->share.count = input->stray || owner == (uint64_t)shard;
        } else if (files >= shards) {
            input->share.count = file++ % shards == shard;
        } else {
            int64_t sharers = pm_ceil_div(shards - file, files);
            input->share = (pm_share){shard / files, shard % files == file++ ? sharers : 0};
        }
    }
}

// Stray files come last, so that one which appears between two runs moves no data file.
static bool put_strays_last(pm_input_files *inputs, pm_error *err) {
    pm_input *sorted = pm_allocate(inputs->count, sizeof *sorted, err), *next = sorted;
    if (!sorted) return false;
    for (int strays = 0; strays <= 1; strays++) {
        for (size_t i = 0; i < inputs->count; i++) {
            if ((inputs->items[i].stray != NULL) == strays) *next++ = inputs->items[i];
        }
    }
    free(inputs->items);
    inputs->items = sorted;
    inputs->capacity = inputs->count;
    return true;
}

bool pm_list_inputs(const pm_ingest_settings *settings, pm_input_files *inputs, pm_error *err) {
    walk self = {.inputs = inputs, .output_name = pm_base_name(settings->output)};
    self.output_exists = stat(settings->output, &self.output) == 0;
    for (size_t i = 0; i < settings->input_count; i++) {
        if (!add_named(&self, settings->inputs[i], err)) return false;
    }
    if (settings->shard_count > 1) deal(inputs, settings->shard_index, settings->shard_count);
    return put_strays_last(inputs, err);
}

void pm_inputs_free(pm_input_files *inputs) {
    for (size_t i = 0; i < inputs->count; i++) free(inputs->items[i].path);
    free(inputs->items);
    *inputs = (pm_input_files){0};
}

int64_t pm_inputs_bytes(const pm_input_files *inputs, int64_t end) {
    int64_t bytes = 0;
    for (size_t i = 0; i < inputs->count && (int64_t)i < end; i++) {
        const pm_input *input = &inputs->items[i];
        if (input->share.count > 0 && input->size > 0) bytes += input->size;
    }
    return bytes;
}

static XXH128_hash_t extend(XXH128_hash_t digest, uint64_t first, uint64_t second) {
    const uint64_t link[] = {digest.high64, digest.low64, first, second};
    return XXH3_128bits(link, sizeof link);
}

void pm_inputs_digest(const pm_input_files *inputs, uint64_t salt, pm_corpus_recipe *recipe) {
    XXH128_hash_t sizes = {0}, stamps = {.low64 = salt};
    for (size_t i = 0; i < inputs->count; i++) {
        const pm_input *input = &inputs->items[i];
        if (input->stray || input->share.count == 0) continue;
        uint64_t path = XXH3_64bits_withSeed(input->path, strlen(input->path), i);
        // A log that grows beside the data is no reason to refuse, only to look again.
        if (is_surely_data(input))
            sizes = extend(sizes, (uint64_t)input->size, (uint64_t)input->share.count);
        stamps = extend(stamps, input->stamp + (uint64_t)input->size, path);
    }
    pm_format_digest(sizes.high64, sizes.low64, recipe->input_sizes);
    pm_format_digest(stamps.high64, stamps.low64, recipe->input_stamps);
}
