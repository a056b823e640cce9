// Runs a block's threads as fibers. A warp runs as far ahead as it can before the next gets a turn,
// and every other block takes its warps in reverse, so that a missing barrier changes the result.
#undef _FORTIFY_SOURCE // it forbids a longjmp to another stack
#include <cuda_runtime.h>
#include <setjmp.h>
#include <stdio.h>
#include <ucontext.h>

#include <deque>
#include <vector>

emulator::Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 64 << 10, MAX_SHARED_BYTES = 227 << 10;

enum Status { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

struct Copy {
    void *to;
    const void *from; // null for zeros
    int bytes;
};

struct Thread {
    jmp_buf resume;
    bool born, awaited_turn;
    Status status;
    unsigned meetings;
    std::vector<Copy> open_copies;
    std::deque<std::vector<Copy>> committed_copies;
};

Thread threads[MAX_THREADS];
char stacks[MAX_THREADS][STACK_BYTES];
Message messages[2][MAX_THREADS]; // in turn, since a lane may be one meeting ahead of another
alignas(1024) char shared_memory[MAX_SHARED_BYTES];
jmp_buf scheduler;
const std::function<void()> *running_kernel;

[[noreturn]] void fail(const char *what) {
    fprintf(stderr, "emulator: block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, what);
    abort();
}

void pause(Status status) {
    Thread &thread = threads[threadIdx.x];
    thread.status = status;
    if (!_setjmp(thread.resume)) _longjmp(scheduler, 1);
}

void serve() {
    for (;;) {
        threads[threadIdx.x].awaited_turn = false;
        (*running_kernel)();
        if (!threads[threadIdx.x].awaited_turn) fail("a kernel did not call await_turn");
        pause(DONE);
    }
}

void resume(unsigned index) {
    threadIdx.x = index;
    if (_setjmp(scheduler)) return;
    if (threads[index].born) _longjmp(threads[index].resume, 1);
    threads[index].born = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[index], 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// Returns whether the warp stopped at a block barrier, rather than at its end.
bool run_warp(unsigned first) {
    for (;;) {
        unsigned counts[DONE + 1] = {};
        for (unsigned index = first; index < first + WARP; index++) {
            if (threads[index].status != DONE) resume(index);
            counts[threads[index].status]++;
        }
        if (counts[AT_WARP_BARRIER] == 0) return counts[AT_BLOCK_BARRIER] > 0;
        if (counts[AT_WARP_BARRIER] < WARP) fail("only part of a warp met");
    }
}

void run_block() {
    for (unsigned index = 0; index < blockDim.x; index++) {
        threads[index].status = READY;
        threads[index].meetings = 0;
    }
    for (bool waiting = true; waiting;) {
        waiting = false;
        for (unsigned first = 0; first < blockDim.x; first += WARP)
            waiting |= run_warp(blockIdx.x % 2 ? blockDim.x - WARP - first : first);
    }
}

} // namespace

void run_grid(unsigned blocks, unsigned thread_count, size_t shared_bytes,
              const std::function<void()> &kernel) {
    if (thread_count % WARP || thread_count > MAX_THREADS || shared_bytes > MAX_SHARED_BYTES)
        fail("a launch asks for more than a GPU gives");
    gridDim.x = blocks;
    blockDim.x = thread_count;
    running_kernel = &kernel;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        memset(shared_memory, 0xff, shared_bytes);
        run_block();
    }
}

void *dynamic_shared() {
    return shared_memory;
}

void await_turn() {
    threads[threadIdx.x].awaited_turn = true;
}

void meet_block() {
    pause(AT_BLOCK_BARRIER);
}

const Message *meet_warp(const void *bytes, size_t size) {
    Message *turn = messages[threads[threadIdx.x].meetings++ % 2];
    memcpy(turn[threadIdx.x].words, bytes, size);
    pause(AT_WARP_BARRIER);
    return turn + threadIdx.x / WARP * WARP;
}

void start_copy(void *to, const void *from, int bytes, bool valid) {
    if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes)
        fail("a copy is misaligned");
    memset(to, 0xff, bytes);
    threads[threadIdx.x].open_copies.push_back({to, valid ? from : nullptr, bytes});
}

void commit_copies() {
    Thread &thread = threads[threadIdx.x];
    thread.committed_copies.emplace_back().swap(thread.open_copies);
}

void await_copies(size_t pending) {
    auto &groups = threads[threadIdx.x].committed_copies;
    for (; groups.size() > pending; groups.pop_front())
        for (const Copy &copy : groups.front())
            copy.from ? memcpy(copy.to, copy.from, copy.bytes) : memset(copy.to, 0, copy.bytes);
}

} // namespace emulator
