#include "train/run/journal.h"

#include <stdlib.h>
#include <time.h>

#include "common/files.h"
#include "common/progress.h"
#include "common/threads.h"
#include "train/checkpoint/paths.h"
#include "train/run/events.h"

enum { CLOSING_TRIES = 4 };

typedef struct {
    pm_run_record rows;
    size_t step_capacity, eval_capacity, source_eval_capacity;
} row_list;

struct pm_journal {
    const pm_run_folder *folder;
    pthread_t thread;
    pthread_mutex_t inbox_lock; // never held during I/O; guards the next five
    pthread_cond_t wake;
    row_list inbox;
    bool closing, folder_lost;
    pm_error loss;

    pthread_mutex_t write_lock; // guards the rest; taken before inbox_lock
    pm_run_writer *store;
    pm_events *events;
    row_list for_store, for_events;
    int64_t keep_through;
    bool has_complained;
};

static bool append_rows(row_list *list, const pm_run_record *more, pm_error *err) {
    pm_run_record *rows = &list->rows;
    if (!pm_reserve((void *)&rows->steps, &list->step_capacity, rows->step_count + more->step_count,
                    sizeof *rows->steps, err) ||
        !pm_reserve((void *)&rows->evals, &list->eval_capacity, rows->eval_count + more->eval_count,
                    sizeof *rows->evals, err) ||
        !pm_reserve((void *)&rows->source_evals, &list->source_eval_capacity,
                    rows->source_eval_count + more->source_eval_count, sizeof *rows->source_evals,
                    err))
        return false;
    for (size_t i = 0; i < more->step_count; i++) rows->steps[rows->step_count++] = more->steps[i];
    for (size_t i = 0; i < more->eval_count; i++) rows->evals[rows->eval_count++] = more->evals[i];
    for (size_t i = 0; i < more->source_eval_count; i++)
        rows->source_evals[rows->source_eval_count++] = more->source_evals[i];
    return true;
}

static void forget_rows(row_list *list) {
    list->rows = (pm_run_record){.steps = list->rows.steps,
                                 .evals = list->rows.evals,
                                 .source_evals = list->rows.source_evals};
}

// If only the first append works, run.db is given those rows twice, which does no harm.
static bool empty_inbox(pm_journal *journal, pm_error *err) {
    pthread_mutex_lock(&journal->inbox_lock);
    bool ok = append_rows(&journal->for_store, &journal->inbox.rows, err) &&
              append_rows(&journal->for_events, &journal->inbox.rows, err);
    if (ok) forget_rows(&journal->inbox);
    pthread_mutex_unlock(&journal->inbox_lock);
    return ok;
}

// SQLite finds its journal by name, and so would tamper with that of the folder's next run.
static bool holds_folder(pm_journal *journal) {
    pm_error err;
    if (pm_folder_check_held(journal->folder, &err)) return true;
    pthread_mutex_lock(&journal->inbox_lock);
    journal->folder_lost = true;
    journal->loss = err;
    pthread_mutex_unlock(&journal->inbox_lock);
    return false;
}

static pm_run_outcome write_rows(pm_journal *journal, pm_error *err) {
    if (!empty_inbox(journal, err)) return PM_RUN_FAILED;
    bool events_written = pm_events_write(journal->events, &journal->for_events.rows, err);
    if (events_written) forget_rows(&journal->for_events);

    const pm_run_record *rows = &journal->for_store.rows;
    if (rows->step_count + rows->eval_count + rows->setting_count > 0) {
        pm_run_outcome outcome =
            pm_run_writer_put(journal->store, journal->keep_through, rows, err);
        if (outcome != PM_RUN_WRITTEN) return outcome;
        forget_rows(&journal->for_store);
        journal->keep_through = INT64_MAX;
    }
    return events_written ? PM_RUN_WRITTEN : PM_RUN_FAILED;
}

void pm_journal_flush(pm_journal *journal) {
    if (!journal || !holds_folder(journal)) return;
    pm_error err;
    pthread_mutex_lock(&journal->write_lock);
    bool failed = write_rows(journal, &err) == PM_RUN_FAILED;
    if (failed && !journal->has_complained)
        pm_note("training goes on, but its record has to wait: %s", err.message);
    journal->has_complained = failed;
    pthread_mutex_unlock(&journal->write_lock);
}

// False once the journal is closing.
static bool rest_a_second(pm_journal *journal) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    pthread_mutex_lock(&journal->inbox_lock);
    while (!journal->closing)
        if (pthread_cond_timedwait(&journal->wake, &journal->inbox_lock, &until) != 0) break;
    bool closing = journal->closing;
    pthread_mutex_unlock(&journal->inbox_lock);
    return !closing;
}

static void *keep_writing(void *journal) {
    pm_journal_flush(journal);
    while (rest_a_second(journal)) pm_journal_flush(journal);
    return NULL;
}

static void free_journal(pm_journal *journal) {
    row_list *lists[] = {&journal->inbox, &journal->for_store, &journal->for_events};
    for (size_t i = 0; i < PM_COUNT(lists); i++) {
        free(lists[i]->rows.steps);
        free(lists[i]->rows.evals);
        free(lists[i]->rows.source_evals);
    }
    pm_run_writer_close(journal->store);
    pm_events_close(journal->events);
    free(journal);
}

static bool open_store(pm_journal *journal, const char *run, pm_error *err) {
    pm_path path = pm_path_in(run, PM_RUN_STORE);
    bool existed = pm_path_exists(path.text);
    journal->store = pm_run_writer_open(path.text, err);
    if (!journal->store && existed)
        pm_note("training can go on without its earlier record: move %s away", path.text);
    return journal->store != NULL;
}

pm_journal *pm_journal_open(const pm_run_folder *folder, int64_t steps_done,
                            pm_run_setting *settings, size_t setting_count, pm_error *err) {
    pm_journal *journal = pm_allocate(1, sizeof *journal, err);
    if (!journal) return NULL;
    const char *run = folder->options->output;
    *journal =
        (pm_journal){.folder = folder,
                     .inbox_lock = PTHREAD_MUTEX_INITIALIZER,
                     .write_lock = PTHREAD_MUTEX_INITIALIZER,
                     .wake = PTHREAD_COND_INITIALIZER,
                     .for_store.rows = {.settings = settings, .setting_count = setting_count},
                     .keep_through = steps_done};
    if (open_store(journal, run, err) &&
        (journal->events = pm_events_open(run, steps_done + 1, err)) &&
        pm_start_thread(&journal->thread, keep_writing, journal, err))
        return journal;
    free_journal(journal);
    return NULL;
}

static bool add_rows(pm_journal *journal, const pm_run_record *rows, pm_error *err) {
    if (!journal) return true;
    pthread_mutex_lock(&journal->inbox_lock);
    if (journal->folder_lost) *err = journal->loss;
    bool ok = !journal->folder_lost && append_rows(&journal->inbox, rows, err);
    pthread_mutex_unlock(&journal->inbox_lock);
    return ok;
}

bool pm_journal_add_step(pm_journal *journal, const pm_run_step *row, pm_error *err) {
    pm_run_step copy = *row;
    return add_rows(journal, &(pm_run_record){.steps = &copy, .step_count = 1}, err);
}

bool pm_journal_add_eval(pm_journal *journal, const pm_run_eval *row, pm_run_source_eval *sources,
                         size_t source_count, pm_error *err) {
    pm_run_eval copy = *row;
    return add_rows(journal,
                    &(pm_run_record){.evals = &copy,
                                     .eval_count = 1,
                                     .source_evals = sources,
                                     .source_eval_count = source_count},
                    err);
}

static bool write_last_rows(pm_journal *journal, pm_error *err) {
    pm_run_outcome outcome = PM_RUN_BUSY;
    for (int i = 0; i < CLOSING_TRIES && outcome != PM_RUN_WRITTEN; i++)
        outcome = write_rows(journal, err);
    if (outcome != PM_RUN_BUSY) return outcome == PM_RUN_WRITTEN;
    pm_note("a reader holds " PM_RUN_STORE "; it must open the file again to see the last steps");
    return pm_run_writer_put_aside(journal->store, journal->keep_through, &journal->for_store.rows,
                                   err);
}

// The settings that are still unwritten, if any, and then `state`. Their strings are shared.
static pm_run_setting *with_state(const pm_run_record *rows, const char *state, pm_error *err) {
    pm_run_setting *settings = pm_allocate(rows->setting_count + 1, sizeof *settings, err);
    if (!settings) return NULL;
    for (size_t i = 0; i < rows->setting_count; i++) settings[i] = rows->settings[i];
    settings[rows->setting_count] = (pm_run_setting){"state", (char *)state};
    return settings;
}

bool pm_journal_close(pm_journal *journal, const char *state, pm_run_operator *profile,
                      size_t operator_count, pm_error *err) {
    if (!journal) return true;
    pthread_mutex_lock(&journal->inbox_lock);
    journal->closing = true;
    pthread_cond_signal(&journal->wake);
    pthread_mutex_unlock(&journal->inbox_lock);
    pthread_join(journal->thread, NULL);

    pm_run_record *rows = &journal->for_store.rows;
    pm_run_setting *settings = with_state(rows, state, err);
    rows->settings = settings;
    rows->setting_count++;
    rows->profile = profile;
    rows->operator_count = operator_count;
    bool ok = settings && (!holds_folder(journal) || write_last_rows(journal, err));
    free(settings);
    free_journal(journal);
    return ok;
}
