// The NCCL links against a stand-in that keeps NCCL's documented rules and moves the data by MPI.
// It checks our side of each call where there are not several GPUs. test_launches.py runs it under
// mpirun.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/support.h"
#include "train/ranks/nccl.h"
#include "train/ranks/open_mpi.h"

enum { SLICE = 5, MOST_RANKS = 8, REMOTE_ERROR = 6 };

// `issued` counts a stream's work, and `seen` how much of the other stream's it has waited for.
typedef struct {
    int issued, seen;
} stream;

static pm_ranks *ranks;
static const pm_mpi *mpi;
static int rank, count;
static struct {
    stream operators, messages;
    int recorded, destroyed, aborted;
    atomic_int async_error;
    int peer_channels;
    bool connected[MOST_RANKS];
    int64_t peer_bytes;
    bool grouped;
    const void *sent;
    void *received;
    int to, from, floats;
} fake;

static int create_stream(void **made, unsigned flags, int priority) {
    assert_true(flags == PM_CU_STREAM_NON_BLOCKING && priority < 0);
    *made = &fake.messages;
    return 0;
}

static int create_event(void **made, unsigned flags) {
    (void)flags;
    *made = &fake.recorded;
    return 0;
}

static int record_event(void *event, void *on) {
    *(int *)event = ((stream *)on)->issued;
    return 0;
}

static int wait_for_event(void *waiter, void *event, unsigned flags) {
    ((stream *)waiter)->seen = *(int *)event;
    return (int)flags;
}

static int nothing_to_do(void *handle) {
    return handle ? 0 : 1;
}

static void enqueue(void *comm, void *on) {
    assert_true(comm == &fake && on == &fake.messages);
    assert_int_equal(fake.messages.seen, fake.operators.issued);
    fake.messages.issued++;
}

static int get_unique_id(pm_nccl_id *id) {
    memset(id, 'a' + rank, sizeof *id);
    return 0;
}

// As on an H100 node, a peer has 32 channels unless the environment lowers that.
static int init_rank(void **comm, int given_count, pm_nccl_id id, int given_rank) {
    assert_true(given_count == count && given_rank == rank && id.bytes[127] == 'a');
    const char *most = getenv("NCCL_MAX_P2P_NCHANNELS");
    fake.peer_channels = most ? (int)strtol(most, NULL, 10) : 32;
    *comm = &fake;
    return 0;
}

static int destroy(void *comm) {
    fake.destroyed++;
    return nothing_to_do(comm);
}

static int abort_comm(void *comm) {
    fake.aborted++;
    return nothing_to_do(comm);
}

static int async_error(void *comm, int *error) {
    *error = fake.async_error;
    return nothing_to_do(comm);
}

static const char *error_string(int code) {
    return code == REMOTE_ERROR ? "remote process exited" : "other";
}

static int group_start(void) {
    fake.grouped = true;
    fake.to = fake.from = PM_MPI_PROC_NULL;
    return 0;
}

static int join_group(size_t floats, int type, int peer, void *comm, void *on) {
    assert_true(fake.grouped && type == PM_NCCL_FLOAT32 && peer >= 0);
    enqueue(comm, on);
    fake.floats = (int)floats;
    if (!fake.connected[peer]) fake.peer_bytes += (int64_t)fake.peer_channels * (12 << 20);
    fake.connected[peer] = true;
    return 0;
}

static int send_floats(const void *sent, size_t floats, int type, int peer, void *comm, void *on) {
    fake.sent = sent;
    fake.to = peer;
    return join_group(floats, type, peer, comm, on);
}

static int receive_floats(void *received, size_t floats, int type, int peer, void *comm, void *on) {
    fake.received = received;
    fake.from = peer;
    return join_group(floats, type, peer, comm, on);
}

static int group_end(void) {
    fake.grouped = false;
    return mpi->sendrecv(fake.sent, fake.to < 0 ? 0 : fake.floats, mpi->float_type, fake.to, 0,
                         fake.received, fake.from < 0 ? 0 : fake.floats, mpi->float_type, fake.from,
                         0, mpi->world, NULL);
}

static int all_reduce(const void *sent, void *received, size_t items, int type, int operation,
                      void *comm, void *on) {
    assert_true(sent == received && type == PM_NCCL_FLOAT64 && operation == PM_NCCL_SUM);
    enqueue(comm, on);
    return mpi->allreduce(PM_MPI_IN_PLACE, received, (int)items, mpi->double_type, mpi->sum,
                          mpi->world);
}

static int reduce_scatter(const void *sent, void *received, size_t floats, int type, int operation,
                          void *comm, void *on) {
    assert_true(type == PM_NCCL_FLOAT32 && operation == PM_NCCL_SUM && floats == SLICE);
    assert_ptr_equal(received, (const float *)sent + rank * floats);
    enqueue(comm, on);
    float slice[SLICE];
    const int code =
        mpi->reduce_scatter_block(sent, slice, SLICE, mpi->float_type, mpi->sum, mpi->world);
    memcpy(received, slice, sizeof slice);
    return code;
}

static int all_gather(const void *sent, void *received, size_t floats, int type, void *comm,
                      void *on) {
    assert_int_equal(type, PM_NCCL_FLOAT32);
    assert_ptr_equal(sent, (float *)received + rank * floats);
    enqueue(comm, on);
    return mpi->allgather(PM_MPI_IN_PLACE, 0, mpi->float_type, received, (int)floats,
                          mpi->float_type, mpi->world);
}

static pm_links *open_links(void) {
    static const pm_nccl nccl = {get_unique_id, init_rank,      destroy,     abort_comm,
                                 async_error,   error_string,   group_start, group_end,
                                 send_floats,   receive_floats, all_reduce,  reduce_scatter,
                                 all_gather};
    static const pm_cuda_driver driver = {.create_stream = create_stream,
                                          .synchronize_stream = nothing_to_do,
                                          .destroy_stream = nothing_to_do,
                                          .create_event = create_event,
                                          .record_event = record_event,
                                          .wait_for_event = wait_for_event,
                                          .destroy_event = nothing_to_do};
    memset(&fake, 0, sizeof fake);
    pm_error err;
    pm_links *links = pm_nccl_links_open(ranks, &nccl, &driver, &fake.operators, &err);
    assert_ok(links, &err);
    return links;
}

static void run_operator(bool after_messages) {
    assert_int_equal(fake.operators.seen == fake.messages.issued, after_messages);
    fake.operators.issued++;
}

static void messages_arrive_in_order_with_the_operators(void **state) {
    (void)state;
    assert_in_range(count, 2, MOST_RANKS);
    pm_links *links = open_links();
    const int rank_sum = count * (count - 1) / 2;
    float values[MOST_RANKS * SLICE], own = (float)rank, received = -1;
    for (int i = 0; i < count * SLICE; i++) values[i] = (float)(i * rank);

    run_operator(true);
    links->swap(links, &own, rank + 1 < count ? rank + 1 : PM_NO_RANK, &received,
                rank > 0 ? rank - 1 : PM_NO_RANK, 1);
    assert_true(received == (float)(rank - 1));
    run_operator(true);
    links->start_reduce_scatter(links, values, SLICE);
    run_operator(false);
    links->start_all_gather(links, values, SLICE);
    links->join(links);
    run_operator(true);
    for (int i = 0; i < count * SLICE; i++) assert_true(values[i] == (float)(i * rank_sum));
    double total = rank;
    links->sum(links, &total, 1);
    run_operator(true);
    assert_true(total == rank_sum);
    links->close(links);
    assert_true(fake.destroyed == 1 && fake.aborted == 0);
}

static void peers_take_little_memory_and_it_is_reserved(void **state) {
    (void)state;
    assert_in_range(count, 2, MOST_RANKS);
    pm_links *links = open_links();
    float own = 0, received = 0;
    for (int reach = 1; reach < count; reach++)
        links->swap(links, &own, (rank + reach) % count, &received, (rank + count - reach) % count,
                    1);
    links->close(links);
    assert_in_range(fake.peer_bytes, 1, (count - 1) * (48 << 20));
    assert_int_equal(fake.peer_bytes, pm_nccl_reserve_bytes(count) - pm_nccl_reserve_bytes(1));
}

static pm_error last_words;
static atomic_bool gave_up;

static void give_up(const pm_error *err) {
    last_words = *err;
    gave_up = true;
}

// The watchdog fires once, so this test comes last.
static void a_failure_is_seen_while_the_host_waits_and_ends_in_an_abort(void **state) {
    (void)state;
    pm_links *links = open_links();
    pm_error err;
    fake.async_error = REMOTE_ERROR;
    for (int naps = 0; count > 1 && !gave_up && naps < 6000; naps++) usleep(10000);
    if (count > 1) {
        char place[32];
        (void)snprintf(place, sizeof place, "rank %d on ", rank);
        assert_true(gave_up);
        assert_non_null(strstr(last_words.message, place));
        assert_non_null(strstr(last_words.message, "remote process exited"));
    }
    links->join(links);
    links->start_all_gather(links, NULL, SLICE);
    assert_int_equal(fake.messages.issued, 0);
    assert_fails(pm_links_check(links, &err), &err, "remote process exited");
    links->close(links);
    assert_true(fake.destroyed == 0 && fake.aborted == 1);
}

static int own_uuid, own_bus;

static int current_device(int *device) {
    return *device = 0;
}

static int device_uuid(int64_t uuid[2], int device) {
    uuid[0] = uuid[1] = own_uuid;
    return device;
}

static int device_bus(char *text, int bytes, int device) {
    (void)snprintf(text, (size_t)bytes, "0000:%02d:00.0", own_bus);
    return device;
}

static void slices_of_one_card_share_it_but_not_their_memory(void **state) {
    (void)state;
    assert_int_equal(count, 3);
    static const pm_cuda_driver driver = {
        .current_device = current_device, .device_uuid = device_uuid, .device_bus = device_bus};
    static const struct {
        int uuids[3], buses[3], sharers, card_sharers;
    } cases[] = {
        {{1, 2, 3}, {1, 2, 3}, 1, 1},
        {{1, 2, 3}, {1, 2, 2}, 1, 2},
        {{1, 1, 3}, {1, 1, 1}, 2, 3},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        own_uuid = cases[i].uuids[rank];
        own_bus = cases[i].buses[rank];
        pm_device_use use;
        pm_error err;
        assert_ok(pm_survey_gpus(ranks, &driver, &use, &err), &err);
        assert_int_equal(use.sharers, cases[i].sharers);
        assert_int_equal(use.card_sharers, cases[i].card_sharers);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_arrive_in_order_with_the_operators),
        cmocka_unit_test(peers_take_little_memory_and_it_is_reserved),
        cmocka_unit_test(slices_of_one_card_share_it_but_not_their_memory),
        cmocka_unit_test(a_failure_is_seen_while_the_host_waits_and_ends_in_an_abort),
    };
    pm_error err;
    ranks = pm_ranks_open(&(pm_launch){.give_up = give_up}, &err);
    if (!ranks) return pm_print_error("test_nccl_links", &err);
    mpi = pm_ranks_mpi(ranks);
    rank = pm_ranks_index(ranks);
    count = pm_ranks_count(ranks);
    if (count == 1) cmocka_set_test_filter("a_failure_*"); // test_launches.py runs all on three
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    pm_ranks_close(ranks);
    return failed;
}
