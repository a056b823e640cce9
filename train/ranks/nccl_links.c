// Links by NCCL. All its calls go to one communicator and one stream of their own, which waits for
// the operators that came before; the operators wait for it only at a join. The host never waits.
#include <stdlib.h>

#include "common/memory.h"
#include "train/ranks/nccl.h"
#include "train/ranks/watchdog.h"

enum { ABOVE_OPERATORS = -1 }; // a stream priority, so that messages start while the GPU is full

typedef struct {
    pm_links links;
    pm_nccl nccl;
    pm_cuda_driver driver;
    pm_watchdog *watchdog;
    int rank;
    void *comm, *stream, *operator_stream, *event;
} nccl_links;

static bool nccl_succeeded(const pm_nccl *nccl, int code, const char *call, pm_error *err) {
    return code == 0 ||
           pm_fail(err, "%s: %s. Set NCCL_DEBUG=WARN to see more.", call, nccl->error_string(code));
}

// A failed network leaves NCCL's kernels waiting, and shows only here. Also the watchdog's check.
static bool network_is_sound(void *context, pm_error *err) {
    const nccl_links *self = context;
    int state = 0;
    return nccl_succeeded(&self->nccl, self->nccl.async_error(self->comm, &state),
                          "ncclCommGetAsyncError", err) &&
           (state == PM_NCCL_IN_PROGRESS || nccl_succeeded(&self->nccl, state, "NCCL", err));
}

// Both keep the first failure, and return whether the links are still usable.
static bool check_nccl(nccl_links *self, int code, const char *call) {
    if (!self->links.failed)
        self->links.failed = !nccl_succeeded(&self->nccl, code, call, &self->links.failure);
    return !self->links.failed;
}

static bool check_cuda(nccl_links *self, int code) {
    if (!self->links.failed)
        self->links.failed = !pm_cuda_succeeded(&self->driver, code, &self->links.failure);
    return !self->links.failed;
}

// A wait is for the event as it is recorded at that moment, so one event serves every time.
static bool follow(nccl_links *self, void *follower, void *leader) {
    return !self->links.failed &&
           check_cuda(self, self->driver.record_event(self->event, leader)) &&
           check_cuda(self, self->driver.wait_for_event(follower, self->event, 0));
}

static bool fork_stream(nccl_links *self) {
    return follow(self, self->stream, self->operator_stream);
}

static void join(pm_links *links) {
    nccl_links *self = (nccl_links *)links;
    pm_watchdog_report(self->watchdog, false);
    if (follow(self, self->operator_stream, self->stream))
        links->failed = !network_is_sound(self, &links->failure);
}

// In one group, the two progress together, as a ring of them needs.
static void swap(pm_links *links, const float *sent, int to, float *received, int from,
                 int64_t count) {
    nccl_links *self = (nccl_links *)links;
    const pm_nccl *nccl = &self->nccl;
    if (to == PM_NO_RANK && from == PM_NO_RANK) return;
    if (!fork_stream(self) || !check_nccl(self, nccl->group_start(), "ncclGroupStart")) return;
    if (to != PM_NO_RANK)
        check_nccl(self,
                   nccl->send(sent, (size_t)count, PM_NCCL_FLOAT32, to, self->comm, self->stream),
                   "ncclSend");
    if (from != PM_NO_RANK)
        check_nccl(
            self,
            nccl->recv(received, (size_t)count, PM_NCCL_FLOAT32, from, self->comm, self->stream),
            "ncclRecv");
    check_nccl(self, nccl->group_end(), "ncclGroupEnd");
    join(links);
}

static void sum(pm_links *links, double *values, int64_t count) {
    nccl_links *self = (nccl_links *)links;
    if (!fork_stream(self)) return;
    const int code = self->nccl.all_reduce(values, values, (size_t)count, PM_NCCL_FLOAT64,
                                           PM_NCCL_SUM, self->comm, self->stream);
    check_nccl(self, code, "ncclAllReduce");
    join(links);
}

static void start_reduce_scatter(pm_links *links, float *values, int64_t slice_count) {
    nccl_links *self = (nccl_links *)links;
    if (!fork_stream(self)) return;
    const int code =
        self->nccl.reduce_scatter(values, values + self->rank * slice_count, (size_t)slice_count,
                                  PM_NCCL_FLOAT32, PM_NCCL_SUM, self->comm, self->stream);
    check_nccl(self, code, "ncclReduceScatter");
}

static void start_all_gather(pm_links *links, float *values, int64_t slice_count) {
    nccl_links *self = (nccl_links *)links;
    if (!fork_stream(self)) return;
    const int code =
        self->nccl.all_gather(values + self->rank * slice_count, values, (size_t)slice_count,
                              PM_NCCL_FLOAT32, self->comm, self->stream);
    check_nccl(self, code, "ncclAllGather");
}

static void close_links(pm_links *links) {
    nccl_links *self = (nccl_links *)links;
    if (self->comm && !links->failed)
        check_cuda(self, self->driver.synchronize_stream(self->stream));
    pm_watchdog_set_check(self->watchdog, NULL, NULL);
    if (self->comm) (links->failed ? self->nccl.abort : self->nccl.destroy)(self->comm);
    if (self->event) self->driver.destroy_event(self->event);
    if (self->stream) self->driver.destroy_stream(self->stream);
    free(self);
}

static bool connect_ranks(nccl_links *self, pm_ranks *ranks) {
    pm_nccl_id id = {0};
    return check_cuda(self, self->driver.create_stream(&self->stream, PM_CU_STREAM_NON_BLOCKING,
                                                       ABOVE_OPERATORS)) &&
           check_cuda(self, self->driver.create_event(&self->event, PM_CU_EVENT_DISABLE_TIMING)) &&
           (self->rank > 0 || check_nccl(self, self->nccl.get_unique_id(&id), "ncclGetUniqueId")) &&
           pm_ranks_broadcast(ranks, &id, sizeof id, &self->links.failure) &&
           check_nccl(self,
                      self->nccl.init_rank(&self->comm, pm_ranks_count(ranks), id, self->rank),
                      "ncclCommInitRank");
}

pm_links *pm_nccl_links_open(pm_ranks *ranks, const pm_nccl *nccl, const pm_cuda_driver *driver,
                             void *operator_stream, pm_error *err) {
    nccl_links *self = pm_allocate(1, sizeof *self, err);
    if (!self) return NULL;
    *self = (nccl_links){.links = {.swap = swap,
                                   .sum = sum,
                                   .start_reduce_scatter = start_reduce_scatter,
                                   .start_all_gather = start_all_gather,
                                   .join = join,
                                   .close = close_links},
                         .nccl = *nccl,
                         .driver = *driver,
                         .watchdog = pm_ranks_watchdog(ranks),
                         .rank = pm_ranks_index(ranks),
                         .operator_stream = operator_stream};
    if (connect_ranks(self, ranks)) {
        pm_watchdog_set_check(self->watchdog, network_is_sound, self);
        return &self->links;
    }
    *err = self->links.failure;
    close_links(&self->links);
    return NULL;
}
