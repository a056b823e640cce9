#include "ingest/summary.h"

#include <stdio.h>

#include "common/json.h"
#include "common/terminal.h"

enum { ROWS_SHOWN = 10 };

static double megabytes_per_second(const int64_t *tallies, const pm_ingest_outcome *outcome) {
    int64_t text_bytes = tallies[PM_TALLY_TEXT_BYTES] - outcome->resumed_text_bytes;
    return outcome->up_to_date ? 0 : (double)text_bytes / 1e6 / outcome->seconds;
}

static bool print_json(const pm_ingest_settings *settings, const pm_ingest_outcome *outcome,
                       const pm_corpus *corpus, pm_error *err) {
    const pm_corpus_facts *facts = pm_corpus_describe(corpus);
    const int64_t *tallies = pm_corpus_final_state(corpus)->tallies;
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_text(&json, "output", settings->output);
    pm_json_put_bool(&json, "up_to_date", outcome->up_to_date);
    pm_json_put_text(&json, "fingerprint", facts->fingerprint);
    pm_json_put_text(&json, "tokenizer", facts->tokenizer.name);
    pm_json_put_int(&json, "vocab_size", facts->tokenizer.vocab_size);
    for (pm_tally tally = 0; tally < PM_TALLY_KINDS; tally++)
        pm_json_put_int(&json, pm_tally_name(tally), tallies[tally]);
    pm_json_open_array(&json, "unused_keys");
    const char *keys = pm_corpus_final_state(corpus)->unused_keys.text;
    for (pm_view key; pm_next_key(&keys, &key);) pm_json_put_bytes(&json, NULL, key.data, key.size);
    pm_json_close_array(&json);
    pm_json_put_int(&json, "resumed_documents", outcome->resumed_documents);
    pm_json_put_int(&json, "threads", settings->threads);
    pm_json_put_real(&json, "seconds", outcome->seconds);
    pm_json_put_real(&json, "megabytes_per_second", megabytes_per_second(tallies, outcome));
    pm_json_open_object(&json, "busy_seconds");
    pm_json_put_real(&json, "reading", outcome->busy.reading);
    pm_json_put_real(&json, "encoding", outcome->busy.encoding);
    pm_json_put_real(&json, "writing", outcome->busy.writing);
    pm_json_close_object(&json);
    pm_json_close_object(&json);
    return pm_json_print(&json, err);
}

static bool describe_count(pm_buffer *text, const char *before, int64_t count, const char *noun,
                           const char *after, pm_error *err) {
    return pm_buffer_printf(text, err, "%s%s %s%s%s", before, pm_show_count(count).text, noun,
                            count == 1 ? "" : "s", after);
}

// What did not reach the store as it was written.
static bool describe_losses(pm_corpus *corpus, pm_buffer *text, pm_error *err) {
    static const struct {
        pm_tally tally;
        const char *before, *noun, *after;
        bool (*list)(pm_corpus *, int, pm_buffer *, pm_error *);
    } lines[] = {
        {PM_TALLY_EMPTY, "skipped ", "empty text", "\n", NULL},
        {PM_TALLY_TITLE_LINES, "skipped ", "line", " above a table's header\n", NULL},
        {PM_TALLY_DUPLICATES, "dropped ", "duplicate", "\n", NULL},
        {PM_TALLY_INVALID_UTF8, "replaced ", "invalid UTF-8 sequence",
         " with U+FFFD; if the text is in another encoding, give --encoding (such as CP1252)\n",
         NULL},
        {PM_TALLY_LONE_SURROGATES, "replaced ", "lone surrogate", " with U+FFFD\n", NULL},
        {PM_TALLY_LEFT_OUT_TEXTS, "the chat template left out text of ", "message", "\n", NULL},
        {PM_TALLY_LEFT_OUT_REASONING, "the chat template left out the reasoning of ", "message",
         "\n", NULL},
        {PM_TALLY_LEFT_OUT_CALLS, "warning: the chat template left out the tool calls of ",
         "message", ", whose answers are learned without them; give --chat one that has tools\n",
         NULL},
        {PM_TALLY_LEFT_OUT_TOOLS, "warning: the chat template left out the tools of ",
         "conversation", "\n", NULL},
        {PM_TALLY_QUOTED_ARGUMENTS, "warning: the chat template quoted the calls' arguments of ",
         "message", " a second time; it wants them as objects, not as strings of JSON\n", NULL},
        {PM_TALLY_REJECTS, "rejected ", "record", " (see the table `rejects`):\n",
         pm_corpus_list_rejects},
        {PM_TALLY_PASSED_OVER, "passed over ", "file", " (see the table `passed_over`):\n",
         pm_corpus_list_passed_over},
    };
    for (size_t i = 0; i < PM_COUNT(lines); i++) {
        int64_t count = pm_corpus_final_state(corpus)->tallies[lines[i].tally];
        if (count == 0) continue;
        if (!describe_count(text, lines[i].before, count, lines[i].noun, lines[i].after, err) ||
            (lines[i].list && !lines[i].list(corpus, ROWS_SHOWN, text, err)) ||
            (lines[i].list && count > ROWS_SHOWN && !pm_buffer_printf(text, err, "  ...\n")))
            return false;
    }
    return true;
}

static bool describe_specials(const pm_ingest_settings *settings, const pm_corpus_state *state,
                              pm_buffer *text, pm_error *err) {
    int64_t count = state->tallies[PM_TALLY_SPECIAL_SPELLINGS];
    if (count == 0) return true;
    if (settings->parse_specials)
        return describe_count(text, "parsed ", count, "special token", " in the text\n", err);
    return describe_count(text, "kept ", count, "special token spelling",
                          " as text; --special-tokens parse would make tokens of them\n", err);
}

static bool describe_unused_keys(const pm_corpus_state *state, pm_buffer *text, pm_error *err) {
    const char *keys = state->unused_keys.text, *before = "keys not used: ";
    for (pm_view key; pm_next_key(&keys, &key); before = ", ") {
        if (!pm_buffer_printf(text, err, "%s%.*s%s", before, (int)key.size, key.data,
                              *keys ? "" : "\n"))
            return false;
    }
    return true;
}

static bool describe(const pm_ingest_settings *settings, const pm_ingest_outcome *outcome,
                     pm_corpus *corpus, pm_buffer *text, pm_error *err) {
    const pm_corpus_facts *facts = pm_corpus_describe(corpus);
    const int64_t *tallies = pm_corpus_final_state(corpus)->tallies;
    double speed = megabytes_per_second(tallies, outcome);
    bool ok = pm_buffer_printf(text, err, "%s%s", settings->output,
                               outcome->up_to_date ? " is up to date" : "") &&
              describe_count(text, ": ", facts->documents, "document", "", err) &&
              describe_count(text, ", ", facts->tokens, "token", "", err) &&
              describe_count(text, " from ", facts->sources, "file", "", err);
    if (ok && !outcome->up_to_date)
        ok = pm_buffer_printf(text, err, " in %s", pm_show_duration(outcome->seconds).text);
    if (ok && speed > 0) ok = pm_buffer_printf(text, err, " (%.1f MB/s of text)", speed);
    ok = ok && pm_buffer_printf(
                   text, err, "\ntokenizer %s, %s ids; fingerprint %s\n", facts->tokenizer.name,
                   pm_show_count(facts->tokenizer.vocab_size).text, facts->fingerprint);
    if (ok && facts->masked_documents > 0)
        ok = describe_count(text, "", facts->masked_documents, "document", " with a mask\n", err);
    if (ok && facts->validation_documents > 0)
        ok = describe_count(text, "", facts->validation_documents, "document",
                            " held out for validation\n", err);
    if (ok && settings->format == PM_FORMAT_AUTO && tallies[PM_TALLY_TEXT_SOURCES] > 0)
        ok = describe_count(text, "read ", tallies[PM_TALLY_TEXT_SOURCES], "plain text file",
                            " whole; --format lines or paragraphs would split them\n", err);
    return ok && describe_unused_keys(pm_corpus_final_state(corpus), text, err);
}

bool pm_print_ingest_summary(const pm_ingest_settings *settings, const pm_ingest_outcome *outcome,
                             bool as_json, pm_error *err) {
    pm_corpus *corpus = pm_corpus_open(settings->output, err);
    pm_buffer text = {0};
    bool ok = corpus && (as_json || describe(settings, outcome, corpus, &text, err)) &&
              describe_specials(settings, pm_corpus_final_state(corpus), &text, err) &&
              describe_losses(corpus, &text, err);
    if (ok && as_json && outcome->up_to_date) pm_note("%s is up to date", settings->output);
    // Beside JSON, what was lost is still said in words.
    if (ok && text.size > 0) pm_terminal_write(as_json ? stderr : stdout, text.data);
    ok = ok && (!as_json || print_json(settings, outcome, corpus, err));
    if (ok && !as_json && outcome->sample.size > 0) (void)fputs(outcome->sample.data, stdout);
    if (ok && outcome->advice[0]) pm_note("warning: %s", outcome->advice);
    pm_buffer_free(&text);
    pm_corpus_close(corpus);
    return ok;
}
