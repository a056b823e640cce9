#include "ingest/pipeline.h"

#include <stdlib.h>

#include "common/signals.h"
#include "common/threads.h"
#include "ingest/documents/worker.h"
#include "ingest/reader.h"

enum {
    // Enough for the workers to go on while the collector waits for a commit.
    SPARE_SLOTS = 64,
    SLOTS_PER_WORKER = 2,
    // The reader pauses above this much text in the ring, which bounds memory when records are
    // huge.
    RING_TEXT_BYTES = 40 << 20,
};

typedef struct {
    pm_record_batch batch;
    bool done, failed;
    pm_error error;
} slot;

typedef struct {
    const pm_input_files *inputs;
    const pm_document_rules *rules;
    pm_collector *collector;
    pm_input_place first_wanted;
    pm_stage_seconds *busy;
    slot *slots;
    size_t slot_count;
    pm_worker *only_worker; // when there is one thread
    atomic_bool cancelled;

    pthread_mutex_t mutex; // guards the rest, and each slot's `done`
    pthread_cond_t room_made, batch_sent, batch_done;
    size_t collected, claimed,
        sent; // batch numbers, in this order; number n has slot n % slot_count
    size_t text_bytes;
    double reader_waited;
    bool reader_ended, reader_failed;
    pm_error reader_error;
} pipeline;

static void read_all(pipeline *self, pm_outlet outlet) {
    pm_feed feed = {.settings = self->rules->settings,
                    .outlet = outlet,
                    .cancelled = &self->cancelled,
                    .first_wanted = self->first_wanted};
    double started = pm_seconds();
    self->reader_failed = !pm_read_inputs(self->inputs, &feed, &self->reader_error);
    self->busy->reading = pm_seconds() - started - self->reader_waited;
    pm_buffer_free(&feed.path);
}

static bool collect(pipeline *self, slot *finished, pm_error *err) {
    if (finished->failed) *err = finished->error;
    double started = pm_seconds();
    bool ok = !finished->failed && pm_collect(self->collector, &finished->batch, err);
    pm_batch_clear(&finished->batch);
    self->busy->writing += pm_seconds() - started;
    return ok;
}

// ---- One thread

static pm_record_batch *take_only_batch(void *context, pm_error *err) {
    (void)err;
    return &((pipeline *)context)->slots->batch;
}

static bool finish_at_once(void *context, pm_record_batch *batch, pm_error *err) {
    pipeline *self = context;
    slot *only = self->slots;
    double started = pm_seconds();
    only->failed = !pm_worker_run(self->only_worker, batch, &only->error);
    self->busy->encoding += pm_seconds() - started;
    only->failed = only->failed || !collect(self, only, &only->error);
    self->reader_waited += pm_seconds() - started;
    return !only->failed || pm_fail(err, "cancelled");
}

static bool run_alone(pipeline *self, pm_error *err) {
    self->only_worker = pm_worker_new(self->rules, err);
    if (!self->only_worker) return false;
    read_all(self, (pm_outlet){take_only_batch, finish_at_once, self});
    pm_worker_free(self->only_worker);
    if (self->slots->failed) *err = self->slots->error;
    return !self->slots->failed;
}

// ---- Several threads

static pm_record_batch *wait_for_slot(void *context, pm_error *err) {
    pipeline *self = context;
    double started = pm_seconds();
    pthread_mutex_lock(&self->mutex);
    while (!self->cancelled &&
           (self->sent - self->collected == self->slot_count || self->text_bytes > RING_TEXT_BYTES))
        pthread_cond_wait(&self->room_made, &self->mutex);
    pm_record_batch *batch =
        self->cancelled ? NULL : &self->slots[self->sent % self->slot_count].batch;
    pthread_mutex_unlock(&self->mutex);
    self->reader_waited += pm_seconds() - started;
    if (!batch) pm_fail(err, "cancelled");
    return batch;
}

static bool send_to_workers(void *context, pm_record_batch *batch, pm_error *err) {
    (void)err;
    pipeline *self = context;
    pthread_mutex_lock(&self->mutex);
    self->sent++;
    self->text_bytes += batch->text.size;
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_signal(&self->batch_sent);
    return true;
}

static void *run_reader(void *context) {
    pipeline *self = context;
    read_all(self, (pm_outlet){wait_for_slot, send_to_workers, self});
    pthread_mutex_lock(&self->mutex);
    self->reader_ended = true;
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_signal(&self->batch_done);
    return NULL;
}

static void *run_worker(void *context) {
    pipeline *self = context;
    pm_worker *worker = NULL;
    pthread_mutex_lock(&self->mutex);
    while (!self->cancelled) {
        if (self->claimed == self->sent) {
            pthread_cond_wait(&self->batch_sent, &self->mutex);
            continue;
        }
        size_t number = self->claimed++;
        slot *mine = &self->slots[number % self->slot_count];
        pthread_mutex_unlock(&self->mutex);
        double started = pm_seconds();
        if (!worker) worker = pm_worker_new(self->rules, &mine->error);
        mine->failed = !worker || !pm_worker_run(worker, &mine->batch, &mine->error);
        pthread_mutex_lock(&self->mutex);
        self->busy->encoding += pm_seconds() - started;
        mine->done = true;
        if (number == self->collected) pthread_cond_signal(&self->batch_done);
    }
    pthread_mutex_unlock(&self->mutex);
    pm_worker_free(worker);
    return NULL;
}

static bool collect_in_order(pipeline *self, pm_error *err) {
    bool ok = true;
    pthread_mutex_lock(&self->mutex);
    while (ok && !pm_stop_signal() && !(self->reader_ended && self->collected == self->sent)) {
        slot *next = &self->slots[self->collected % self->slot_count];
        if (!next->done) {
            pthread_cond_wait(&self->batch_done, &self->mutex);
            continue;
        }
        size_t text_bytes = next->batch.text.size;
        pthread_mutex_unlock(&self->mutex);
        ok = collect(self, next, err);
        pthread_mutex_lock(&self->mutex);
        next->done = false;
        self->collected++;
        self->text_bytes -= text_bytes;
        pthread_cond_signal(&self->room_made);
    }
    pthread_mutex_unlock(&self->mutex);
    return ok;
}

static bool run_together(pipeline *self, size_t workers, pm_error *err) {
    pthread_t *threads = pm_allocate(workers + 1, sizeof *threads, err);
    size_t started = 0;
    while (threads && started <= workers &&
           pm_start_thread(&threads[started], started == 0 ? run_reader : run_worker, self, err))
        started++;
    bool ok = started > workers && collect_in_order(self, err);
    pthread_mutex_lock(&self->mutex);
    self->cancelled = true;
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_broadcast(&self->batch_sent);
    pthread_cond_broadcast(&self->room_made);
    for (size_t i = 0; i < started; i++) pthread_join(threads[i], NULL);
    free(threads);
    return ok;
}

bool pm_run_pipeline(const pm_input_files *inputs, const pm_document_rules *rules,
                     pm_collector *collector, pm_stage_seconds *busy, pm_error *err) {
    size_t workers = (size_t)rules->settings->threads;
    pipeline self = {.inputs = inputs,
                     .rules = rules,
                     .collector = collector,
                     .first_wanted = collector->state.next,
                     .busy = busy,
                     .slot_count = workers == 1 ? 1 : SLOTS_PER_WORKER * workers + SPARE_SLOTS,
                     .mutex = PTHREAD_MUTEX_INITIALIZER,
                     .room_made = PTHREAD_COND_INITIALIZER,
                     .batch_sent = PTHREAD_COND_INITIALIZER,
                     .batch_done = PTHREAD_COND_INITIALIZER};
    *busy = (pm_stage_seconds){0};
    self.slots = pm_allocate(self.slot_count, sizeof *self.slots, err);
    if (!self.slots) return false;
    bool ok = workers == 1 ? run_alone(&self, err) : run_together(&self, workers, err);
    for (size_t i = 0; i < self.slot_count; i++) pm_batch_free(&self.slots[i].batch);
    free(self.slots);
    if (ok && pm_stop_signal())
        return pm_fail_stopped(err, pm_stop_signal(), "run the same command again to go on");
    if (ok && self.reader_failed) *err = self.reader_error;
    return ok && !self.reader_failed;
}
