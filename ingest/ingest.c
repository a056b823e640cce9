#include "ingest/ingest.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "ingest/recipe.h"
#include "ingest/sample.h"
#include "ingest/spare_inputs.h"
#include "schema/store_files.h"

typedef struct {
    const pm_ingest_settings *settings;
    pm_ingest_outcome *outcome;
    pm_input_files inputs;
    pm_document_rules rules;
    pm_corpus_recipe recipe;
    char *options, *partial_path;
} job;

static pm_recipe_match match_recipe(const job *self, const pm_corpus_state *stored) {
    return pm_match_recipe(&self->recipe, &self->inputs, self->settings->skip_errors, stored);
}

static bool fail_other_recipe(const char *path, pm_recipe_match match, pm_error *err) {
    return pm_fail(err, "%s: it was made %s. Add --force to replace it, or name another output.",
                   path,
                   match == PM_RECIPE_OTHER_OPTIONS ? "with other options" : "from other input");
}

static bool collect_all(job *self, pm_collector *collector, pm_error *err) {
    const pm_input_files *inputs = &self->inputs;
    int64_t total = inputs->has_pipe ? 0 : pm_inputs_bytes(inputs, INT64_MAX);
    return pm_collector_start(collector, pm_inputs_bytes(inputs, collector->state.next.input),
                              total, err) &&
           pm_run_pipeline(inputs, &self->rules, collector, &self->outcome->busy, err);
}

// ---- An output that is there already

static bool compare_content(job *self, const char *stored_fingerprint, pm_recipe_match *match,
                            pm_error *err) {
    pm_note("reading the input to see whether %s still holds it", self->settings->output);
    pm_collector collector = {.settings = self->settings};
    char fingerprint[33];
    bool ok = collect_all(self, &collector, err);
    pm_corpus_fingerprint(&collector.state, &self->rules.record, fingerprint);
    *match = strcmp(fingerprint, stored_fingerprint) == 0 ? PM_RECIPE_SAME : PM_RECIPE_OTHER_INPUT;
    pm_collector_free(&collector);
    return ok;
}

// Version 0.1.0 kept less of the tokenizer's configuration, which is no other option.
static bool match_finished(const job *self, const pm_corpus *corpus, pm_recipe_match *match,
                           pm_error *err) {
    const pm_corpus_state *stored = pm_corpus_final_state(corpus);
    pm_corpus_recipe recipe = self->recipe;
    if (stored->recipe.revision == 0) {
        pm_document_rules as_then = self->rules;
        as_then.record.config_json = pm_corpus_describe(corpus)->tokenizer.config_json;
        char *options = pm_make_recipe(&as_then, &self->inputs, &recipe, err);
        if (!options) return false;
        free(options);
    }
    *match = pm_match_recipe(&recipe, &self->inputs, self->settings->skip_errors, stored);
    return true;
}

static bool check_up_to_date(job *self, pm_error *err) {
    const char *output = self->settings->output;
    pm_store_kind kind = PM_STORE_CORPUS;
    if (!pm_store_kind_of(output, &kind, err) || kind != PM_STORE_CORPUS) {
        if (kind == PM_STORE_CORPUS && access(output, R_OK) != 0) return false;
        return pm_fail(err,
                       "%s: this file exists and is not a corpus store. Add --force to replace it, "
                       "or name another output.",
                       output);
    }
    pm_corpus *corpus = pm_corpus_open(output, err);
    if (!corpus) return false;
    pm_recipe_match match = PM_RECIPE_UNSURE;
    bool ok = match_finished(self, corpus, &match, err);
    if (ok && match == PM_RECIPE_UNSURE) {
        ok = compare_content(self, pm_corpus_describe(corpus)->fingerprint, &match, err);
        if (ok && match != PM_RECIPE_SAME &&
            pm_corpus_final_state(corpus)->recipe.revision != self->recipe.revision)
            ok = pm_fail(err,
                         "%s: it was made from other input, or by a version that read this input "
                         "differently. Add --force to replace it, or name another output.",
                         output);
    }
    pm_corpus_close(corpus);
    self->outcome->up_to_date = ok && match == PM_RECIPE_SAME;
    return ok && (match == PM_RECIPE_SAME || fail_other_recipe(output, match, err));
}

// ---- Building

// Opens the unfinished store, if there is one and this run can go on with it.
static bool take_up(job *self, pm_collector *collector, pm_error *err) {
    if (!pm_path_exists(self->partial_path)) return true;
    pm_corpus_state stored = {0};
    bool found = false;
    pm_corpus_writer *writer = pm_corpus_writer_open(self->partial_path, &self->rules.record, err);
    bool ok = writer && pm_corpus_writer_last_commit(writer, &stored, &found, err);
    pm_recipe_match match = ok && found ? match_recipe(self, &stored) : PM_RECIPE_UNSURE;
    if (match == PM_RECIPE_SAME) {
        collector->writer = writer;
        collector->state = stored;
        collector->state.input_failed = false;
        self->outcome->resumed_documents = stored.tallies[PM_TALLY_DOCUMENTS];
        self->outcome->resumed_text_bytes = stored.tallies[PM_TALLY_TEXT_BYTES];
        pm_note("resuming after %s documents",
                pm_show_count(self->outcome->resumed_documents).text);
        return true;
    }
    pm_corpus_writer_close(writer);
    if (self->settings->force) return true;
    if (!ok)
        return pm_fail_at(err, "cannot go on with the unfinished store (--force starts again)");
    // After bad input, changing the input or the options is just what the user was told to do.
    if (match != PM_RECIPE_UNSURE && !stored.input_failed)
        return fail_other_recipe(self->partial_path, match, err);
    if (found) pm_note("starting again: the input may have changed since the unfinished run");
    return true;
}

static bool check_not_empty(const job *self, const pm_collector *collector, pm_error *err) {
    const int64_t *tallies = collector->state.tallies;
    bool is_idle_shard = self->settings->shard_count > 1 && tallies[PM_TALLY_REJECTS] == 0;
    if (tallies[PM_TALLY_DOCUMENTS] > 0 || is_idle_shard) return true;
    if (collector->first_reject.size > 0)
        return pm_fail(err,
                       "no documents: every record was empty or rejected. The first reject: %s",
                       collector->first_reject.data);
    if (tallies[PM_TALLY_SOURCES] == 0 && collector->first_passed_over.size > 0)
        return pm_fail(err, "no documents: every file was passed over. The first: %s",
                       collector->first_passed_over.data);
    return pm_fail(err, "%s%s: no documents: there is no %s", self->settings->inputs[0],
                   self->settings->input_count > 1 ? " and the rest" : "",
                   tallies[PM_TALLY_SOURCES] == 0 ? "file in it" : "record, or only empty ones");
}

// A record may lack a repeated field, but one that all records lack is misspelled.
static bool check_fields_found(const job *self, const pm_corpus_state *state, pm_error *err) {
    pm_wanted_fields wanted = pm_fields_wanted(self->settings);
    if (state->fields_found == 0 || self->settings->shard_count > 1) return true;
    for (size_t i = 0; i < wanted.count; i++) {
        if (!(state->fields_found >> i & 1))
            return pm_fail(err, "no record has the field \"%s\". Correct that %s, or leave it out.",
                           wanted.names[i], wanted.options[i]);
    }
    return true;
}

// Keeps what an earlier commit or a stop has made worth keeping, and else leaves nothing behind.
static bool keep_progress(const job *self, pm_collector *collector, int status) {
    pm_error ignored;
    bool stopped = status > PM_EXIT_SIGNAL;
    if (self->inputs.has_pipe || collector->state.tallies[PM_TALLY_DOCUMENTS] == 0) return false;
    if (!stopped && !collector->committed && self->outcome->resumed_documents == 0) return false;
    collector->state.input_failed = !stopped;
    if (!collector->torn) pm_corpus_commit(collector->writer, &collector->state, &ignored);
    return true;
}

static void note_mixed_sources(const job *self, const pm_collector *collector) {
    const int64_t *tallies = collector->state.tallies;
    if (self->settings->format != PM_FORMAT_AUTO || collector->first_text_source.size == 0 ||
        tallies[PM_TALLY_TEXT_SOURCES] == tallies[PM_TALLY_SOURCES])
        return;
    pm_note("warning: beside the records, %s%s was taken as plain text. If that is no data, name "
            "just the data files.",
            collector->first_text_source.data,
            tallies[PM_TALLY_TEXT_SOURCES] > 1 ? " (and more)" : "");
}

static bool build(job *self, pm_error *err) {
    pm_collector collector = {.settings = self->settings, .state.recipe = self->recipe};
    if (!take_up(self, &collector, err)) return false;
    if (!collector.writer && pm_store_remove(self->partial_path, err))
        collector.writer = pm_corpus_writer_open(self->partial_path, &self->rules.record, err);
    bool ok = collector.writer && collect_all(self, &collector, err) &&
              check_not_empty(self, &collector, err) &&
              check_fields_found(self, &collector.state, err);
    if (ok) {
        double started = pm_seconds();
        ok = pm_corpus_finish(collector.writer, &collector.state, self->options, err);
        self->outcome->busy.writing += pm_seconds() - started;
        collector.torn = true;
    }
    if (ok) note_mixed_sources(self, &collector);
    bool keep = ok || keep_progress(self, &collector, err->status);
    pm_corpus_writer_close(collector.writer);
    pm_collector_free(&collector);
    if (!keep) pm_store_remove(self->partial_path, &(pm_error){0});
    return ok && pm_store_publish(self->partial_path, self->settings->output, err);
}

static bool make_parent_folder(const char *path, pm_error *err) {
    const char *slash = strrchr(path, '/');
    if (!slash || slash == path) return true;
    char *parent = pm_format(err, "%.*s", (int)(slash - path), path);
    bool ok = parent && pm_make_folders(parent, err);
    free(parent);
    return ok;
}

static bool keeps_output(const job *self) {
    return !self->settings->force && pm_path_exists(self->settings->output);
}

static bool lock_and_build(job *self, pm_error *err) {
    const char *output = self->settings->output;
    char *lock_path = pm_format(err, "%s" PM_LOCK_SUFFIX, output);
    pm_lock *lock =
        lock_path && make_parent_folder(output, err) ? pm_lock_file(lock_path, output, err) : NULL;
    // Another run may have finished between the first look and the lock.
    bool ok = lock && (keeps_output(self) ? check_up_to_date(self, err) : build(self, err));
    pm_unlock(lock);
    free(lock_path);
    return ok;
}

static bool prepare(job *self, pm_error *err) {
    const pm_ingest_settings *settings = self->settings;
    if (!pm_list_inputs(settings, &self->inputs, err) ||
        !pm_document_rules_make(settings, &self->rules, err))
        return false;
    if (settings->chat_choice)
        pm_chat_advise(&self->rules.chat, self->rules.tokenizer, self->outcome->advice,
                       sizeof self->outcome->advice);
    self->options = pm_make_recipe(&self->rules, &self->inputs, &self->recipe, err);
    if (!self->options) return false;
    self->partial_path = pm_format(err, "%s" PM_PARTIAL_SUFFIX, settings->output);
    return self->partial_path != NULL;
}

bool pm_ingest(const pm_ingest_settings *settings, pm_ingest_outcome *outcome, pm_error *err) {
    char destination[PATH_MAX];
    pm_ingest_settings followed = *settings;
    followed.output = destination;
    job self = {.settings = &followed, .outcome = outcome};
    double started = pm_seconds();
    *outcome = (pm_ingest_outcome){0};
    bool ok = pm_store_destination(settings->output, destination, err) && prepare(&self, err) &&
              pm_output_spares_inputs(&followed, &self.inputs, err) &&
              (keeps_output(&self) ? check_up_to_date(&self, err) : lock_and_build(&self, err)) &&
              pm_sample_store(destination, self.rules.tokenizer, &outcome->sample, err);
    pm_inputs_free(&self.inputs);
    pm_document_rules_free(&self.rules);
    free(self.options);
    free(self.partial_path);
    outcome->seconds = pm_seconds() - started;
    return ok;
}
