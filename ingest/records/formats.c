#include "ingest/records/formats.h"

#include "common/json_tree.h"
#include "common/utf8.h"
#include "ingest/records/table.h"
#include "ingest/sources/names.h"

enum { TABLE_SAMPLE_BYTES = 8 << 10 };

const char *const pm_format_names[] = {"auto",  "jsonl", "json",  "csv",        "tsv",   "parquet",
                                       "arrow", "text",  "lines", "paragraphs", "fasta", NULL};
const char *const pm_quotes_names[] = {"auto", "csv", "none", NULL};
const char pm_not_named_as_data[] = "not named as data; --format text would take it";

bool pm_is_parquet(pm_view head) {
    // A control character follows the mark in every real file, and in no text.
    return (PM_STARTS(head, "PAR1") || PM_STARTS(head, "PARE")) &&
           (memchr(head.data, 0x15, PM_MIN(head.size, 8U)) ||
            memchr(head.data, 0, PM_MIN(head.size, 512U)));
}

static pm_view skip_spaces(pm_view text) {
    while (text.size > 0 && pm_json_is_space(text.data[0])) text = pm_view_from(text, 1);
    return text;
}

// Python's repr of a dict counts too: it is better refused as JSON than trained on as text.
static bool looks_like_json(pm_view head) {
    head = skip_spaces(head);
    if (PM_STARTS(head, "[")) head = skip_spaces(pm_view_from(head, 1));
    if (!PM_STARTS(head, "{")) return false;
    head = skip_spaces(pm_view_from(head, 1));
    return PM_STARTS(head, "\"") || PM_STARTS(head, "'") || PM_STARTS(head, "}");
}

// An array, or an object that goes on below its first line, spreads its records as it likes. Else a
// line is a record, even in a .json file: that is quicker, and a broken one can be skipped.
static pm_record_format json_layout(pm_view head, pm_record_format by_name) {
    head = skip_spaces(head);
    if (PM_STARTS(head, "[") || PM_STARTS(head, "{\n") || PM_STARTS(head, "{\r"))
        return PM_FORMAT_JSON;
    const char *end = by_name == PM_FORMAT_JSON ? memchr(head.data, '\n', head.size) : NULL;
    while (end && pm_json_is_space(*end)) end--;
    return end && strchr(",:[{", *end) ? PM_FORMAT_JSON : PM_FORMAT_JSONL;
}

// Text may hold a NUL here and there.
static bool looks_binary(pm_view head) {
    if (!memchr(head.data, 0, head.size)) return false;
    size_t nuls = 0, size = head.size;
    for (size_t i = 0; i < size; i++) nuls += head.data[i] == 0;
    while (size > 0 && (head.data[size - 1] & 0x80)) size--; // the head may end inside a character
    return nuls * 8 > head.size || !pm_is_utf8(head.data, size);
}

static bool choose_binary(const pm_ingest_settings *settings, bool promised, pm_view head,
                          pm_format_choice *choice, pm_error *err) {
    if (!promised) {
        choice->passed_over = "binary";
        return true;
    }
    if (PM_STARTS(head, "SQLite format 3"))
        return pm_fail(err, "this is an SQLite database. The output is named with -o.");
    if (settings->format != PM_FORMAT_AUTO) return true;
    return pm_fail(err, "it holds NUL bytes, so it is no text or is damaged. For UTF-16 give "
                        "--encoding UTF-16LE; to take it as it is, --format text.");
}

static bool looks_like_table(const pm_ingest_settings *settings, pm_view head) {
    char sample[TABLE_SAMPLE_BYTES]; // with LF line ends, as the table's cutter would see it
    size_t size = 0;
    for (size_t i = 0; i < head.size && size < sizeof sample; i++) {
        if (PM_STARTS(pm_view_from(head, i), "\r\n")) continue;
        sample[size++] = (char)(head.data[i] == '\r' ? '\n' : head.data[i]);
    }
    return size > 0 && pm_looks_like_table((pm_view){sample, size}, pm_fields_wanted(settings));
}

static pm_record_format guess_format(const pm_ingest_settings *settings, pm_record_format by_name,
                                     bool named, pm_view head) {
    if (looks_like_json(head) || by_name == PM_FORMAT_JSON || by_name == PM_FORMAT_JSONL)
        return json_layout(head, by_name);
    if (by_name == PM_FORMAT_CSV || by_name == PM_FORMAT_TSV) return by_name;
    if (by_name == PM_FORMAT_FASTA && settings->fields.count == 0 && !pm_needs_fields(settings))
        return by_name;
    if (looks_like_table(settings, head)) return PM_FORMAT_CSV;
    if (settings->fields.count > 0 || pm_needs_fields(settings))
        return named ? PM_FORMAT_CSV : PM_FORMAT_AUTO;
    return named ? PM_FORMAT_TEXT : by_name;
}

// `.fa` and `.fas` also mark text in Persian.
static pm_record_format format_by_name(pm_view name, pm_view head) {
    pm_record_format format = pm_name_says_format(name);
    head = skip_spaces(head);
    bool begins_as_fasta = PM_STARTS(head, ">") || PM_STARTS(head, ";");
    bool may_be_persian = pm_name_ends_with(name, ".fa") || pm_name_ends_with(name, ".fas");
    return format == PM_FORMAT_FASTA && !begins_as_fasta && may_be_persian ? PM_FORMAT_AUTO
                                                                           : format;
}

static bool is_columnar(pm_record_format format) {
    return format == PM_FORMAT_PARQUET || format == PM_FORMAT_ARROW;
}

// For a file that should be columnar, but did not begin so.
static bool choose_not_columnar(pm_record_format wanted, bool promised, pm_view head,
                                pm_format_choice *choice, pm_error *err) {
    choice->passed_over = wanted == PM_FORMAT_ARROW ? "not Arrow" : "not Parquet";
    if (promised && PM_STARTS(head, "FEA1"))
        return pm_fail(err, "Feather version 1 is not read. Save it as version 2, or as Parquet.");
    return !promised || pm_fail(err, "it does not begin as %s does. Download or copy it again.",
                                choice->passed_over + strlen("not "));
}

bool pm_choose_format(const pm_ingest_settings *settings, pm_view name, bool named, pm_view head,
                      pm_format_choice *choice, pm_error *err) {
    pm_record_format by_name = format_by_name(name, head);
    bool is_json = looks_like_json(head);
    *choice = (pm_format_choice){.format = settings->format};
    if (PM_STARTS(head, "version https://git-lfs.") && (named || pm_name_says_data(name)))
        return pm_fail(err, "this is a Git LFS pointer, not the data. Run `git lfs pull`.");
    if (pm_name_says_packed(name) && !is_json)
        return pm_fail(err,
                       "it does not begin as gzip, zstd, xz, bzip2, lz4, tar or zip does, so it "
                       "is damaged or of another kind. If it is not packed, rename it.");
    if (is_columnar(settings->format))
        return choose_not_columnar(settings->format, named || by_name == settings->format, head,
                                   choice, err);
    if (is_columnar(by_name) && !is_json)
        return choose_not_columnar(by_name, true, head, choice, err);
    if (!is_json && looks_binary(head)) {
        if (!choose_binary(settings, named || by_name != PM_FORMAT_AUTO, head, choice, err))
            return false;
        if (choice->passed_over) return true;
    }
    if (settings->format == PM_FORMAT_AUTO)
        choice->format = guess_format(settings, by_name, named, head);
    if (choice->format == PM_FORMAT_AUTO)
        choice->passed_over = settings->fields.count > 0 || pm_needs_fields(settings)
                                  ? "not records with fields"
                                  : pm_not_named_as_data;
    return true;
}
