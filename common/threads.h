// Threads, and a bounded queue between them.
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "common/error.h"

int pm_core_count(void); // the cores that this process may use

// The new thread leaves the stop signals to the main one.
bool pm_start_thread(pthread_t *thread, void *(*run)(void *), void *argument, pm_error *err);

// Calls work(context, i) for each i below `count`, on all cores, and returns when all are done.
// Where threads cannot start, the caller does their share.
void pm_parallel_for(size_t count, void (*work)(void *context, size_t index), void *context);

typedef bool pm_job_work(void *context, pm_error *err);

// Work that runs beside its caller, who waits for it before starting the next. Start from {0}.
typedef struct {
    pm_job_work *work;
    void *context;
    pthread_t thread;
    bool running, failed;
    pm_error err;
} pm_job;

// Where no thread can start, the caller does the work now.
void pm_job_start(pm_job *job, pm_job_work *work, void *context);

// Returns `ok` and the work's outcome together; if `ok` is false already, `err` is left alone.
bool pm_job_wait(pm_job *job, bool ok, pm_error *err);

// First in, first out; items are non-null pointers that the queue does not own.
typedef struct pm_queue pm_queue;

pm_queue *pm_queue_new(size_t capacity, pm_error *err);
bool pm_queue_push(pm_queue *queue, void *item); // waits for room; false once closed
void *pm_queue_pop(pm_queue *queue);             // waits for an item; NULL once closed and empty
void pm_queue_close(pm_queue *queue);
void pm_queue_free(pm_queue *queue); // takes NULL
