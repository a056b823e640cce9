#include "common/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/signals.h"

enum { MAX_HELPERS = 255 };

// A container sees all of its host's cores, but may run only for a quota. 0 means no quota.
static long quota_cores(void) {
    char text[64] = {0}, *rest;
    int descriptor = open("/sys/fs/cgroup/cpu.max", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return 0;
    ssize_t size = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    long quota = strtol(text, &rest, 10), period = strtol(rest, NULL, 10);
    return size > 0 && quota > 0 && period > 0 ? pm_ceil_div(quota, period) : 0;
}

int pm_core_count(void) {
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    long cores = known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    long quota = quota_cores();
    if (quota > 0) cores = PM_MIN(cores, quota);
    return (int)PM_MAX(cores, 1);
}

bool pm_start_thread(pthread_t *thread, void *(*run)(void *), void *argument, pm_error *err) {
    sigset_t stop_signals = pm_stop_signal_set(), before;
    pthread_sigmask(SIG_BLOCK, &stop_signals, &before);
    int cause = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause == 0) return true;
    errno = cause;
    return pm_fail_errno(err, "cannot start a thread");
}

typedef struct {
    void (*work)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
} parallel_loop;

static void *take_turns(void *argument) {
    parallel_loop *loop = argument;
    for (size_t i = loop->next++; i < loop->count; i = loop->next++) loop->work(loop->context, i);
    return NULL;
}

void pm_parallel_for(size_t count, void (*work)(void *context, size_t index), void *context) {
    parallel_loop loop = {.work = work, .context = context, .count = count};
    size_t cores = (size_t)pm_core_count(), started = 0;
    pthread_t helpers[MAX_HELPERS];
    pm_error ignored;
    while (started + 1 < PM_MIN(cores, count) && started < MAX_HELPERS &&
           pm_start_thread(&helpers[started], take_turns, &loop, &ignored))
        started++;
    take_turns(&loop);
    for (size_t i = 0; i < started; i++) pthread_join(helpers[i], NULL);
}

static void *run_job(void *argument) {
    pm_job *job = argument;
    job->failed = !job->work(job->context, &job->err);
    return NULL;
}

void pm_job_start(pm_job *job, pm_job_work *work, void *context) {
    pm_error ignored;
    job->work = work;
    job->context = context;
    job->running = pm_start_thread(&job->thread, run_job, job, &ignored);
    if (!job->running) run_job(job);
}

bool pm_job_wait(pm_job *job, bool ok, pm_error *err) {
    if (job->running) pthread_join(job->thread, NULL);
    job->running = false;
    if (ok && job->failed) *err = job->err;
    return ok && !job->failed;
}

struct pm_queue {
    pthread_mutex_t lock;
    pthread_cond_t has_room, has_item;
    void **items;
    size_t capacity, first, count;
    bool closed;
};

pm_queue *pm_queue_new(size_t capacity, pm_error *err) {
    pm_queue *queue = pm_allocate(1, sizeof *queue, err);
    if (!queue) return NULL;
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->has_room, NULL);
    pthread_cond_init(&queue->has_item, NULL);
    queue->capacity = PM_MAX(capacity, 1);
    queue->items = pm_allocate(queue->capacity, sizeof(void *), err);
    if (queue->items) return queue;
    pm_queue_free(queue);
    return NULL;
}

bool pm_queue_push(pm_queue *queue, void *item) {
    pthread_mutex_lock(&queue->lock);
    while (queue->count == queue->capacity && !queue->closed)
        pthread_cond_wait(&queue->has_room, &queue->lock);
    bool accepted = !queue->closed;
    if (accepted) {
        queue->items[(queue->first + queue->count++) % queue->capacity] = item;
        pthread_cond_signal(&queue->has_item);
    }
    pthread_mutex_unlock(&queue->lock);
    return accepted;
}

void *pm_queue_pop(pm_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    while (queue->count == 0 && !queue->closed) pthread_cond_wait(&queue->has_item, &queue->lock);
    void *item = NULL;
    if (queue->count > 0) {
        item = queue->items[queue->first];
        queue->first = (queue->first + 1) % queue->capacity;
        queue->count--;
        pthread_cond_signal(&queue->has_room);
    }
    pthread_mutex_unlock(&queue->lock);
    return item;
}

void pm_queue_close(pm_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    pthread_cond_broadcast(&queue->has_room);
    pthread_cond_broadcast(&queue->has_item);
    pthread_mutex_unlock(&queue->lock);
}

void pm_queue_free(pm_queue *queue) {
    if (!queue) return;
    pthread_cond_destroy(&queue->has_item);
    pthread_cond_destroy(&queue->has_room);
    pthread_mutex_destroy(&queue->lock);
    free(queue->items);
    free(queue);
}
