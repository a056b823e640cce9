// Preloaded into a command to make one call fail, whether ours or a library's.
//
// PM_FAULT=KIND:N picks the Nth call of a kind, counted from the start of main:
//   allocation, read, write, sync, rename   that call fails, once
//   full                                    that write is cut short, and all later ones fail
//   kill                                    SIGKILL at that change to a file, half way if a write
//   locks                                   with any N, every lock fails, as on Lustre without
//   flock
// N = 0 fails nothing, and writes to the file $PM_FAULT_CALLS a line for each call of the kind: a
// hash of its stack. SQLite's frames are left out, so that each call of ours into it is one site.
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// The C library's headers give these functions' parameters reserved names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

enum { MOST_CALLS = 1 << 20 };

typedef enum {
    NONE,
    ALLOCATION,
    READ,
    WRITE,
    SYNC,
    RENAME,
    FULL,
    KILL,
    LOCKS,
    KIND_COUNT
} fault_kind;
typedef int main_function(int argc, char **argv, char **environment);

static _Atomic fault_kind chosen_kind;
static _Thread_local __attribute__((tls_model("initial-exec"))) bool loading;
static long chosen_call;
static atomic_long calls;
static main_function *real_main;
static uintptr_t sqlite_start, sqlite_end;
static uint64_t stacks[MOST_CALLS];

static int find_sqlite(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    if (!strstr(library->dlpi_name, "libsqlite3")) return 0;
    sqlite_start = library->dlpi_addr;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        uintptr_t end =
            sqlite_start + library->dlpi_phdr[i].p_vaddr + library->dlpi_phdr[i].p_memsz;
        if (end > sqlite_end) sqlite_end = end;
    }
    return 1;
}

static uint64_t hash_stack(void) {
    void *frames[64];
    uint64_t hash = 0;
    for (int i = backtrace(frames, 64) - 1; i >= 0; i--) {
        uintptr_t address = (uintptr_t)frames[i];
        if (address < sqlite_start || address >= sqlite_end) hash = hash * 1000003 + address;
    }
    return hash;
}

static bool strikes(fault_kind kind, int cause) {
    if (kind != chosen_kind || loading) return false;
    long call = ++calls;
    if (chosen_call == 0 && call <= MOST_CALLS) stacks[call - 1] = hash_stack();
    if (call != chosen_call) return false;
    errno = cause;
    return true;
}

static void report_calls(void) {
    chosen_kind = NONE;
    const char *path = getenv("PM_FAULT_CALLS");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (!file) return;
    for (long i = 0; i < calls && i < MOST_CALLS; i++)
        fprintf(file, "%llx\n", (unsigned long long)stacks[i]);
    fclose(file);
}

// Threads shift the count of calls, so a crash may not come again under a debugger.
static void show_crash(int signal_number) {
    void *frames[16];
    // NOLINTNEXTLINE(bugprone-signal-handler): safe once backtrace has been called before
    backtrace_symbols_fd(frames, backtrace(frames, 16), STDERR_FILENO);
    signal(signal_number, SIG_DFL);
}

static int arm_and_run(int argc, char **argv, char **environment) {
    static const char *const names[KIND_COUNT] = {
        "none:", "allocation:", "read:", "write:", "sync:", "rename:", "full:", "kill:", "locks:"};
    const char *fault = getenv("PM_FAULT");
    atexit(report_calls);
    signal(SIGSEGV, show_crash);
    dl_iterate_phdr(find_sqlite, NULL);
    hash_stack(); // its first use allocates
    for (fault_kind kind = NONE; fault && kind < KIND_COUNT; kind++) {
        if (strncmp(fault, names[kind], strlen(names[kind])) != 0) continue;
        chosen_call = strtol(fault + strlen(names[kind]), NULL, 10);
        chosen_kind = kind;
    }
    return real_main(argc, argv, environment);
}

// Libraries allocate while they load, before any code of ours could answer for it.
int __libc_start_main(main_function *run, int argc, char **argv, void *init, void *fini,
                      void *loader_fini, void *stack_end) {
    __typeof__(__libc_start_main) *start = dlsym(RTLD_NEXT, "__libc_start_main");
    real_main = run;
    return start(arm_and_run, argc, argv, init, fini, loader_fini, stack_end);
}

// The same holds for one that is loaded later, as OpenBLAS is.
void *dlopen(const char *file, int flags) {
    bool was_loading = loading;
    loading = true;
    __typeof__(dlopen) *load = dlsym(RTLD_NEXT, "dlopen");
    void *library = load(file, flags);
    loading = was_loading;
    return library;
}

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) {
    return strikes(ALLOCATION, ENOMEM) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    return strikes(ALLOCATION, ENOMEM) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *block, size_t size) {
    return size > 0 && strikes(ALLOCATION, ENOMEM) ? NULL : __libc_realloc(block, size);
}

void *aligned_alloc(size_t alignment, size_t size) {
    return strikes(ALLOCATION, ENOMEM) ? NULL : __libc_memalign(alignment, size);
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    void *got = aligned_alloc(alignment, size);
    if (got) *block = got;
    return got ? 0 : ENOMEM;
}

ssize_t read(int descriptor, void *bytes, size_t size) {
    return strikes(READ, EIO) ? -1 : syscall(SYS_read, descriptor, bytes, size);
}

ssize_t pread(int descriptor, void *bytes, size_t size, off_t offset) {
    return strikes(READ, EIO) ? -1 : syscall(SYS_pread64, descriptor, bytes, size, offset);
}

static ssize_t write_or_fail(long call, int descriptor, const void *bytes, size_t size,
                             off_t offset) {
    if (descriptor <= STDERR_FILENO) return syscall(call, descriptor, bytes, size, offset);
    if (strikes(WRITE, EIO)) return -1;
    bool dies = strikes(KILL, 0), fills = strikes(FULL, 0);
    if (chosen_kind == FULL && chosen_call > 0 && calls > chosen_call) return errno = ENOSPC, -1;
    if (dies || fills) size = (size + 1) / 2;
    ssize_t written = syscall(call, descriptor, bytes, size, offset);
    if (dies) raise(SIGKILL);
    return written;
}

ssize_t write(int descriptor, const void *bytes, size_t size) {
    return write_or_fail(SYS_write, descriptor, bytes, size, 0);
}

ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset) {
    return write_or_fail(SYS_pwrite64, descriptor, bytes, size, offset);
}

ssize_t pread64(int descriptor, void *bytes, size_t size, off64_t offset) {
    return pread(descriptor, bytes, size, offset);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t size, off64_t offset) {
    return pwrite(descriptor, bytes, size, offset);
}

int flock(int descriptor, int operation) {
    if (chosen_kind == LOCKS) return errno = ENOSYS, -1;
    return (int)syscall(SYS_flock, descriptor, operation);
}

int fcntl(int descriptor, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    bool locks = command == F_GETLK || command == F_SETLK || command == F_SETLKW;
    if (locks && chosen_kind == LOCKS) return errno = ENOSYS, -1;
    return (int)syscall(SYS_fcntl, descriptor, command, argument);
}

int fcntl64(int descriptor, int command, ...) __attribute__((alias("fcntl")));

static bool change_fails(fault_kind kind) {
    if (strikes(KILL, 0)) raise(SIGKILL);
    return strikes(kind, EIO);
}

// A real sync matters only if the machine stops, and would take most of the tests' time.
int fsync(int descriptor) {
    (void)descriptor;
    return change_fails(SYNC) ? -1 : 0;
}

int fdatasync(int descriptor) {
    return fsync(descriptor);
}

#define CHANGE(kind, name, parameters, ...)                                                        \
    int name parameters {                                                                          \
        if (change_fails(kind)) return -1;                                                         \
        return ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))(__VA_ARGS__);                         \
    }

CHANGE(RENAME, rename, (const char *from, const char *to), from, to)
CHANGE(RENAME, renameat2, (int a, const char *from, int b, const char *to, unsigned flags), a, from,
       b, to, flags)
CHANGE(RENAME, link, (const char *from, const char *to), from, to)
CHANGE(WRITE, ftruncate, (int descriptor, off_t size), descriptor, size)
CHANGE(WRITE, ftruncate64, (int descriptor, off64_t size), descriptor, size)
CHANGE(WRITE, mkdir, (const char *path, mode_t mode), path, mode)
CHANGE(WRITE, unlink, (const char *path), path)
CHANGE(WRITE, remove, (const char *path), path)

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
