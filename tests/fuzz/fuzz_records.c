// Any file, through pm-ingest's reader and a worker. The last byte picks the options.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/progress.h"
#include "ingest/documents/worker.h"
#include "ingest/reader.h"

static const char *paths[] = {"m[].t", "q", "a"};
static const char *patterns[] = {"**/b*"};

static const pm_ingest_settings choices[] = {
    {.tokenizer = "bytes"},
    {.fields = {paths, .count = 1}},
    {.prompt_fields = {paths + 1, .count = 2},
     .completion_fields = {paths + 2, .count = 1},
     .parse_specials = true},
    {.chat_choice = "chatml"},
    {.vocab_size = 70000},
    {.format = PM_FORMAT_PARAGRAPHS},
    {.format = PM_FORMAT_TSV},
    {.format = PM_FORMAT_JSON, .encoding = "CP1252"},
    {.format = PM_FORMAT_FASTA},
    {.chat_choice = "tests/fuzz/seeds/template/turns.jinja"},
    {.fields = {paths + 1, .count = 2}, .quotes = PM_QUOTES_NONE},
    {.split = "train", .excludes = {patterns, .count = 1}},
};

// Kept from one input to the next, because an encoder is slow to make.
typedef struct {
    pm_ingest_settings settings;
    pm_document_rules rules;
    pm_worker *worker;
    pm_record_batch batch;
} rig;

static rig *rig_for(size_t choice) {
    static rig rigs[PM_COUNT(choices)];
    rig *self = &rigs[choice];
    pm_error err;
    if (self->worker) return self;
    self->settings = choices[choice];
    self->settings.skip_errors = true;
    if (!pm_document_rules_make(&self->settings, &self->rules, &err)) abort();
    self->worker = pm_worker_new(&self->rules, &err);
    if (!self->worker) abort();
    return self;
}

static pm_record_batch *take_batch(void *context, pm_error *err) {
    (void)err;
    pm_batch_clear(&((rig *)context)->batch);
    return &((rig *)context)->batch;
}

// Whatever a record holds, it is a document or a reject, never a failure.
static bool work_on_batch(void *context, pm_record_batch *batch, pm_error *err) {
    if (!pm_worker_run(((rig *)context)->worker, batch, err)) abort();
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const atomic_bool never;
    if (size == 0) return 0;
    pm_set_note_command(NULL);
    int file = memfd_create("records", 0);
    if (file < 0 || write(file, data, size - 1) != (ssize_t)size - 1) abort();
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    pm_input input = {.path = path, .named = true, .size = (int64_t)size - 1, .share = {0, 1}};

    rig *self = rig_for(data[size - 1] % PM_COUNT(choices));
    input.splits_members = self->settings.split != NULL;
    pm_feed feed = {&self->settings, {take_batch, work_on_batch, self}, .cancelled = &never};
    pm_error err = {0};
    if (!pm_read_inputs(&(pm_input_files){.items = &input, .count = 1}, &feed, &err) &&
        err.status != PM_EXIT_FAILED)
        abort();
    pm_buffer_free(&feed.path);
    close(file);
    return 0;
}
