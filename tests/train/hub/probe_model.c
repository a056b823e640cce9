// Shows tests in Python what a saved model computes. Every file holds raw little-endian numbers.
//
//   probe_model MODEL DEVICE DOCUMENTS OUT
//
// DOCUMENTS holds, for each document, its length, its ids and its targets, as int32. OUT gets
// `logits` (fp32, [tokens, vocabulary]) and, of one step over all the documents packed together,
// `losses` (fp32, [tokens]) and `gradients.safetensors`.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "train/hub/folder.h"

enum { MAX_DOCUMENTS = 256 };

typedef struct {
    pm_buffer file;
    pm_document items[MAX_DOCUMENTS];
    size_t count;
    int64_t tokens;
} documents;

static bool read_documents(const char *path, documents *all, pm_error *err) {
    if (!pm_read_file(path, 1 << 24, &all->file, err)) return false;
    const int32_t *next = (const void *)all->file.data;
    const int32_t *end = next + all->file.size / sizeof *next;
    while (next < end && all->count < MAX_DOCUMENTS) {
        int64_t length = *next++;
        all->items[all->count++] = (pm_document){length, next, next + length};
        all->tokens += length;
        next += 2 * length;
    }
    return next == end || pm_fail(err, "%s: not a list of documents", path);
}

static bool write_logits(pm_engine *engine, const documents *all, int64_t vocabulary,
                         pm_error *err) {
    size_t count = (size_t)(all->tokens * vocabulary);
    float *logits = pm_allocate(count, sizeof *logits, err);
    float *row = logits;
    bool ok = logits != NULL;
    for (size_t i = 0; i < all->count; i++)
        for (int64_t t = 0; ok && t < all->items[i].length; t++, row += vocabulary)
            ok = pm_engine_feed(engine, all->items[i].ids + t, 1, t == 0, row, err);
    ok = ok && pm_write_file("logits", logits, count * sizeof *logits, err);
    free(logits);
    return ok;
}

static bool write_step(pm_engine *engine, const documents *all, const pm_model *model,
                       pm_error *err) {
    pm_score score = {0};
    pm_step_result result;
    pm_flat gradients = {.engine = engine, .buffer = PM_GRADIENTS};
    float *losses = pm_allocate((size_t)all->tokens, sizeof *losses, err);
    const pm_token_scores each = {.losses = losses};
    bool ok = losses && pm_engine_evaluate(engine, all->items, all->count, &score, &each, err) &&
              pm_write_file("losses", losses, (size_t)all->tokens * sizeof *losses, err) &&
              pm_engine_submit(engine, all->items, all->count, NULL, err) &&
              pm_engine_collect(engine, &result, err) &&
              pm_save_flat("gradients.safetensors", model, gradients, PM_FP32, NULL, err);
    free(losses);
    return ok;
}

static bool probe(const pm_saved_model *saved, const char *device_name, const documents *all,
                  pm_error *err) {
    bool cuda = strcmp(device_name, "cuda") == 0;
    pm_device *device = pm_device_open(cuda ? PM_DEVICE_CUDA : PM_DEVICE_CPU, 0, err);
    pm_engine_options options = {.model = saved->model,
                                 .training = true,
                                 .step_tokens = all->tokens,
                                 .longest_document = all->tokens};
    pm_engine *engine = device ? pm_engine_open(device, &options, err) : NULL;
    bool ok = engine && pm_saved_model_load(saved, (pm_flat){.engine = engine}, err) &&
              write_logits(engine, all, saved->model.vocabulary, err) &&
              write_step(engine, all, &saved->model, err);
    pm_engine_close(engine);
    pm_device_close(device);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fputs("usage: probe_model MODEL DEVICE DOCUMENTS OUT\n", stderr);
        return PM_EXIT_USAGE;
    }
    pm_error err;
    documents all = {0};
    pm_saved_model *saved = pm_saved_model_open(argv[1], &err);
    bool ok = saved && read_documents(argv[3], &all, &err) &&
              (chdir(argv[4]) == 0 || pm_fail_errno(&err, "%s", argv[4])) &&
              probe(saved, argv[2], &all, &err);
    pm_saved_model_close(saved);
    pm_buffer_free(&all.file);
    return ok ? PM_EXIT_DONE : pm_print_error("probe_model", &err);
}
