// The training loop. It keeps one step submitted ahead of the one that it waits for, so that the
// device never idles, and lets that queue run dry only to validate, to save or to stop.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/progress.h"
#include "common/signals.h"
#include "kernels/cards.h"
#include "train/data/loader.h"
#include "train/run/trainer.h"

typedef struct {
    pm_mark from, to;
    int64_t epoch;
} submitted_step;

typedef struct {
    pm_trainer *trainer;
    pm_loader *loader;
    int64_t last_step, submitted;
    submitted_step in_flight[2]; // by the step's parity

    // What makes the queue run dry out of turn. The ranks have agreed on the first two.
    int64_t stop_signal;
    bool clock_save_due;
    bool read_failed;
    pm_error read_error;

    int64_t bad_steps; // not finite, in a row up to the latest
    bool bad_loss;     // in the latest of them

    pm_progress progress;
    double started, saved_at, collected_at;
    double timed_seconds, timed_tokens;
} loop;

static bool is_multiple(int64_t step, int64_t interval) {
    return interval > 0 && step % interval == 0;
}

static bool validates_after(const loop *run, int64_t step) {
    return run->trainer->mixture->validation_count > 0 &&
           (step == run->last_step || is_multiple(step, run->trainer->recipe.eval_every));
}

static bool saves_after(const loop *run, int64_t step) {
    return run->clock_save_due || is_multiple(step, run->trainer->options->save_every);
}

static bool is_ending(const loop *run) {
    return run->stop_signal || run->read_failed;
}

static bool may_submit_ahead(const loop *run) {
    return run->submitted < run->last_step && !is_ending(run) && !run->trainer->options->profile &&
           !validates_after(run, run->submitted) && !saves_after(run, run->submitted);
}

// The first step pays for loading kernels, so it is timed only if it is the only one.
static bool is_timed(const loop *run, int64_t step) {
    return step > run->trainer->summary.resumed_from + 1 || step == run->last_step;
}

// A rank that trains alone can still save its work when a pack is damaged; others must end now.
static bool put_off_failure(loop *run, const pm_error *err) {
    run->read_failed = true;
    run->read_error = *err;
    return pm_ranks_count(run->trainer->ranks) == 1;
}

static bool submit(loop *run, pm_error *err) {
    pm_trainer *trainer = run->trainer;
    pm_device *device = trainer->device;
    int64_t step = run->submitted + 1;
    bool device_is_idle = run->submitted == trainer->position.step;
    if (device_is_idle) run->collected_at = pm_seconds();
    pm_mark from = device_is_idle ? device->kernels->mark(device) : run->in_flight[~step & 1].to;

    const pm_step_data *data = pm_loader_next(run->loader, err);
    if (!data) return put_off_failure(run, err);
    pm_update update = trainer->recipe.update;
    update.step = step;
    update.rate = pm_schedule_rate(&trainer->recipe.schedule, step);
    if (is_timed(run, step)) pm_profiler_begin_step(&trainer->profiler);
    if (!pm_engine_submit(trainer->engine, data->documents.items, data->documents.count, &update,
                          err))
        return false;
    run->in_flight[step & 1] = (submitted_step){from, device->kernels->mark(device), data->epoch};
    run->submitted = step;
    return true;
}

// By the device's clock where possible: the host's is a step out whenever submitting blocks.
static bool time_step(loop *run, int64_t step, double *seconds, pm_error *err) {
    pm_device *device = run->trainer->device;
    const submitted_step *marks = &run->in_flight[step & 1];
    double now = pm_seconds();
    *seconds = now - run->collected_at;
    run->collected_at = now;
    if (run->in_flight[run->submitted & 1].to - marks->from >= PM_LIVE_MARKS / 2) return true;
    if (!device->kernels->wait(device, marks->to, err)) return false;
    *seconds = device->kernels->seconds_between(device, marks->from, marks->to);
    return true;
}

static void advance(loop *run, const pm_run_step *row) {
    pm_position *position = &run->trainer->position;
    position->step = row->step;
    position->tokens += row->tokens;
    position->skipped_steps += row->skipped;
    if (!isnan(row->loss)) position->loss = row->loss;
    if (isnan(position->first_loss)) position->first_loss = row->loss;
    if (is_timed(run, row->step)) {
        run->timed_seconds += row->seconds;
        run->timed_tokens += (double)row->tokens;
    }
    run->bad_loss = row->targets > 0 && isnan(row->loss);
    run->bad_steps = row->skipped || run->bad_loss ? run->bad_steps + 1 : 0;
}

static void show_step(loop *run, const pm_run_step *row) {
    int64_t log_every = run->trainer->recipe.log_every;
    bool logs = is_multiple(row->step, log_every) || (log_every > 0 && row->step == 1);
    if (run->trainer->options->log_every == 0) return;
    if (!logs && !pm_progress_due(&run->progress)) return;
    double speed = run->timed_seconds > 0 ? run->timed_tokens / run->timed_seconds
                                          : (double)row->tokens / row->seconds;
    char text[160];
    (void)snprintf(text, sizeof text,
                   "step %" PRId64 "/%" PRId64 ": loss %.4f, lr %.2e, %s tokens/s", row->step,
                   run->last_step, row->loss, row->rate, pm_show_count(llround(speed)).text);
    if (logs)
        pm_note("%s", text);
    else
        pm_progress_show(&run->progress, (double)row->step, "%s", text);
}

// For a failure that every rank has come to by itself.
static bool fail_not_finite(loop *run, pm_error *err) {
    pm_trainer *trainer = run->trainer;
    int64_t step = trainer->position.step;
    char what[160], kept[96] = "Nothing was saved.";
    if (run->bad_steps == 0)
        (void)snprintf(what, sizeof what, "after it, the loss is not finite");
    else
        (void)snprintf(what, sizeof what,
                       "the %s is not finite, and has not been since step %" PRId64,
                       run->bad_loss ? "loss" : "gradient", step - run->bad_steps + 1);
    if (trainer->checkpoint_step > 0)
        (void)snprintf(kept, sizeof kept, "The checkpoint of step %" PRId64 " is kept.",
                       trainer->checkpoint_step);
    trainer->all_ranks_failed = true;
    return pm_fail(err, "step %" PRId64 ": %s. %s Try a lower --lr or a longer --warmup.", step,
                   what, kept);
}

static bool collect(loop *run, pm_error *err) {
    pm_trainer *trainer = run->trainer;
    int64_t step = trainer->position.step + 1;
    pm_step_result result;
    if (!pm_engine_collect(trainer->engine, &result, err)) return false;
    const pm_score *score = &result.score;
    double loss = pm_mean_loss(score);
    pm_run_step row = {.step = step,
                       .loss = loss,
                       .rate = pm_schedule_rate(&trainer->recipe.schedule, step),
                       .gradient_norm = isfinite(result.gradient_norm) ? result.gradient_norm : NAN,
                       .tokens = score->tokens,
                       .micro_batches = result.micro_batches,
                       .busiest_rank_tokens = result.busiest_rank_tokens,
                       .targets = score->targets,
                       .accuracy = isnan(loss) ? NAN : (double)score->hits / (double)score->targets,
                       .epoch = run->in_flight[step & 1].epoch,
                       .skipped = !isfinite(result.gradient_norm)};
    if (!time_step(run, step, &row.seconds, err) ||
        !pm_profiler_end_step(&trainer->profiler, err) ||
        !pm_journal_add_step(trainer->journal, &row, err))
        return false;
    advance(run, &row);
    if (run->bad_steps >= trainer->options->most_skipped) return fail_not_finite(run, err);
    if (row.skipped && run->bad_steps == 1)
        pm_note("step %" PRId64 ": skipped, since its gradient is not finite", step);
    show_step(run, &row);
    return true;
}

// Takes in what has happened outside the loop: signals, the clock and the save under way.
static bool look_around(loop *run, pm_error *err) {
    pm_trainer *trainer = run->trainer;
    const pm_train_options *options = trainer->options;
    bool writing = pm_saver_is_writing(trainer->saver), due = false;
    if (!writing && !pm_saver_wait(trainer->saver, err)) return false;
    if (options->save == PM_SAVE_ALL && options->save_minutes > 0 && !writing) {
        double now = pm_seconds();
        if (now - run->started > PM_LONG_RUN_SECONDS) pm_saver_reserve(trainer->saver);
        due = pm_ranks_index(trainer->ranks) == 0 &&
              now - run->saved_at >= 60 * options->save_minutes;
    }
    int64_t wishes[] = {pm_stop_signal(), due};
    if (!pm_ranks_largest(trainer->ranks, wishes, PM_COUNT(wishes), err)) return false;
    run->stop_signal = wishes[0];
    run->clock_save_due = wishes[1];
    return true;
}

// Leaves out what --save rules out, what is saved already, and weights that have gone bad.
static bool save(loop *run, pm_save wanted, pm_error *err) {
    pm_trainer *trainer = run->trainer;
    int choice = trainer->options->save;
    wanted.position = trainer->position;
    wanted.validation_loss = trainer->summary.best_loss;
    wanted.best = wanted.best && choice != PM_SAVE_NONE;
    wanted.model = wanted.model && choice != PM_SAVE_NONE;
    wanted.checkpoint = wanted.checkpoint && choice == PM_SAVE_ALL &&
                        trainer->position.step > trainer->checkpoint_step;
    if (wanted.checkpoint && trainer->position.step < run->last_step) {
        wanted.checkpoint = run->bad_steps == 0;
        if (wanted.checkpoint && !pm_trainer_check_weights(trainer, &wanted.checkpoint, err))
            return false;
    }
    if (!wanted.checkpoint && !wanted.best && !wanted.model) return true;
    if (!pm_saver_save(trainer->saver, &wanted, err)) return false;
    if (!wanted.checkpoint) return true;
    trainer->checkpoint_step = trainer->position.step;
    run->saved_at = pm_seconds();
    run->clock_save_due = false;
    return true;
}

// A validation that is cut short is done when the run resumes.
static bool validate_if_due(loop *run, bool *is_best, pm_error *err) {
    if (!validates_after(run, run->trainer->position.step) || is_ending(run)) return true;
    if (!pm_trainer_validate(run->trainer, is_best, err)) return put_off_failure(run, err);
    return look_around(run, err);
}

// With no step in flight.
static bool validate_and_save(loop *run, pm_error *err) {
    int64_t step = run->trainer->position.step;
    pm_save wanted = {0};
    if (!validate_if_due(run, &wanted.best, err)) return false;
    wanted.checkpoint = saves_after(run, step) || is_ending(run);
    wanted.training_goes_on = !is_ending(run);
    return save(run, wanted, err);
}

static bool fail_ending(loop *run, pm_error *err) {
    pm_trainer *trainer = run->trainer;
    if (!pm_saver_wait(trainer->saver, err)) return false;
    trainer->all_ranks_failed = true;
    if (run->read_failed) {
        *err = run->read_error;
        return false;
    }
    char way_out[96] = "there is no checkpoint, so the same command starts again";
    if (trainer->checkpoint_step > 0)
        (void)snprintf(way_out, sizeof way_out, "the same command goes on from step %" PRId64,
                       trainer->checkpoint_step);
    return pm_fail_stopped(err, (int)run->stop_signal, way_out);
}

static bool take_steps(loop *run, pm_error *err) {
    const pm_position *position = &run->trainer->position;
    while (position->step < run->last_step) {
        if (run->submitted == position->step) {
            if (position->step > 0 && !validate_and_save(run, err)) return false;
            if (is_ending(run)) return fail_ending(run, err);
            if (!submit(run, err)) return false;
            if (run->read_failed) continue;
        }
        if (!look_around(run, err)) return false;
        if (may_submit_ahead(run) && !submit(run, err)) return false;
        if (!collect(run, err)) return false;
    }
    return true;
}

// One skipped step at the very end is bad luck; more, or a loss that is not finite, is divergence.
static bool finish(loop *run, pm_error *err) {
    pm_trainer *trainer = run->trainer;
    bool sound = run->bad_steps <= 1 && !run->bad_loss;
    if (sound && !pm_trainer_check_weights(trainer, &sound, err)) return false;
    if (!sound) return fail_not_finite(run, err);

    pm_save wanted = {.checkpoint = true};
    if (!validate_if_due(run, &wanted.best, err)) return false;
    wanted.model = !(is_ending(run) && validates_after(run, run->last_step));
    if (!save(run, wanted, err)) return false;
    return wanted.model ? pm_saver_wait(trainer->saver, err) : fail_ending(run, err);
}

static void note_speed(const loop *run) {
    pm_trainer *trainer = run->trainer;
    pm_train_summary *summary = &trainer->summary;
    const double peak = pm_ranks_count(trainer->ranks) * pm_data_sheet_flops(trainer->device->name);
    summary->tokens_per_second = run->timed_tokens / run->timed_seconds;
    summary->data_sheet_mfu =
        summary->tokens_per_second * pm_model_token_flops(&trainer->recipe.model) / peak;
}

bool pm_trainer_run(pm_trainer *trainer, pm_error *err) {
    int64_t done = trainer->position.step, last_step = trainer->recipe.schedule.steps;
    loop run = {.trainer = trainer, .last_step = last_step, .submitted = done};
    int64_t origin = trainer->recipe.origin.step;
    run.loader = pm_loader_start(trainer->mixture, &trainer->recipe.order, done - origin,
                                 last_step - origin, err);
    if (!run.loader) return false;
    run.started = run.saved_at = pm_seconds();
    run.progress = pm_progress_start((double)done, (double)last_step);
    bool ok = look_around(&run, err) && take_steps(&run, err);
    pm_progress_end(&run.progress);
    pm_loader_stop(run.loader);
    note_speed(&run);
    return ok && finish(&run, err);
}
