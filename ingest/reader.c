#include "ingest/reader.h"

#include "ingest/arrow/arrow.h"
#include "ingest/records/cutters.h"
#include "ingest/records/formats.h"
#include "ingest/sources/archive.h"
#include "ingest/sources/charset.h"
#include "ingest/sources/codecs.h"
#include "ingest/sources/names.h"
#include "ingest/sources/patterns.h"
#include "ingest/sources/splits.h"

typedef struct {
    pm_view name; // less the suffixes of the codecs that are peeled off already
    bool named, is_text, splits_members; // as in pm_input
    int archive_depth, codec_depth;
} layer;

static bool read_layer(pm_feed *feed, pm_stream *stream, layer self, pm_error *err);

static bool read_compressed(pm_feed *feed, const pm_codec *codec, pm_stream *stream, layer self,
                            pm_error *err) {
    if (++self.codec_depth > PM_ARCHIVE_DEPTH_LIMIT)
        return pm_fail(err, "compression is nested deeper than the limit of %d. Unpack it first.",
                       PM_ARCHIVE_DEPTH_LIMIT);
    self.name = pm_without_codec_suffix(self.name);
    pm_stream *plain = pm_decompress(codec, stream, err);
    // Damage can make data look like a file to pass over, so the checksum is read in any case.
    bool ok = plain && read_layer(feed, plain, self, err) && pm_stream_drain(plain, err);
    pm_decompress_close(plain);
    return ok;
}

// Why the member is not read, or NULL. --include picks among the members of a named archive; any
// other archive has matched it already.
static const char *choose_member(const pm_ingest_settings *settings, const char *name, layer outer,
                                 layer *inner) {
    const char *stray = pm_stray_reason(name),
               *pattern = pm_find_pattern(&settings->includes, name);
    inner->is_text = pattern && pm_pattern_names_files(pattern, name);
    inner->splits_members = outer.splits_members && pm_name_says_archive(inner->name) &&
                            pm_split_by_words(name).role == PM_ROLE_NONE;
    if (stray) return stray;
    if (pm_find_pattern(&settings->excludes, name)) return pm_excluded;
    if (outer.named && settings->includes.count > 0 && !pattern) return pm_not_included;
    return outer.splits_members && !inner->splits_members ? pm_member_split_reason(settings, name)
                                                          : NULL;
}

// Adds the member's split to the bits of `*roles`.
static bool read_member(pm_feed *feed, const pm_member *member, layer outer, unsigned *roles,
                        pm_error *err) {
    const char *name = member->name;
    while (strncmp(name, "./", 2) == 0) name += 2;
    layer inner = {.name = pm_base_name(name), .archive_depth = outer.archive_depth + 1};
    const char *stray =
        member->content ? choose_member(feed->settings, name, outer, &inner) : "not a regular file";
    if (!stray && (pm_name_says_data(inner.name) || feed->settings->format != PM_FORMAT_AUTO))
        *roles |= 1U << pm_split_by_words(name).role;
    size_t archive_path_size = feed->path.size;
    if (!pm_buffer_printf(&feed->path, err, "/%s", name) ||
        !(stray ? pm_feed_pass_over(feed, stray, err)
                : read_layer(feed, member->content, inner, err)))
        return false;
    feed->path.size = archive_path_size;
    feed->path.data[archive_path_size] = '\0';
    return true;
}

static bool read_archive(pm_feed *feed, pm_archive_kind kind, pm_stream *stream, layer self,
                         pm_error *err) {
    if (self.archive_depth == PM_ARCHIVE_DEPTH_LIMIT)
        return pm_fail(err,
                       "archives are nested deeper than the limit of %d. Unpack the outer ones.",
                       PM_ARCHIVE_DEPTH_LIMIT);
    pm_archive *archive = pm_archive_open(kind, stream, err);
    pm_member member = {0};
    unsigned roles = 0;
    bool ok = archive && pm_archive_next(archive, &member, err);
    while (ok && member.name) {
        ok =
            read_member(feed, &member, self, &roles, err) && pm_archive_next(archive, &member, err);
    }
    pm_archive_close(archive);
    if (ok) pm_warn_of_mixed_splits(feed->settings, feed->path.data, roles);
    return ok;
}

// In a table a lone CR is a line's end only if the first line ends so, or if there is no LF.
static bool ends_lines_with_cr(pm_view head) {
    const char *lf = memchr(head.data, '\n', head.size);
    while (lf && lf > head.data && lf[-1] == '\r') lf--;
    return !lf || memchr(head.data, '\r', (size_t)(lf - head.data));
}

static bool read_utf8(pm_feed *feed, pm_stream *stream, layer self, pm_error *err) {
    pm_view head;
    if (!pm_stream_peek(stream, PM_HEAD_BYTES, &head, err)) return false;
    head.size = PM_MIN(head.size, (size_t)PM_HEAD_BYTES);
    size_t mark = pm_mark_bytes(head);
    pm_stream_skip(stream, mark);
    head = pm_view_from(head, mark);

    pm_format_choice choice;
    if (!pm_choose_format(feed->settings, self.name, self.named, head, &choice, err)) return false;
    if (choice.passed_over == pm_not_named_as_data && self.is_text)
        choice = (pm_format_choice){.format = PM_FORMAT_TEXT};
    if (choice.passed_over) return pm_feed_pass_over(feed, choice.passed_over, err);
    if (choice.format == PM_FORMAT_JSONL || choice.format == PM_FORMAT_JSON)
        return pm_cut_json(feed, stream, choice.format, err);

    bool is_text = pm_is_plain_text(choice.format);
    pm_newline_stream lines = pm_newline_stream_start(stream, is_text || ends_lines_with_cr(head));
    bool ok = is_text ? pm_cut_text(feed, &lines.stream, choice.format, err)
                      : pm_cut_table(feed, &lines.stream, choice.format, err);
    pm_stream_release(&lines.stream);
    return ok;
}

static bool read_encoded(pm_feed *feed, pm_stream *stream, const char *encoding, layer self,
                         pm_error *err) {
    if (!encoding || strcmp(encoding, "UTF-8") == 0) return read_utf8(feed, stream, self, err);
    pm_utf8_stream utf8;
    if (!pm_utf8_stream_open(&utf8, stream, encoding, err)) return false;
    bool ok = read_utf8(feed, &utf8.stream, self, err);
    pm_utf8_stream_close(&utf8);
    return ok;
}

// `datasets` leaves unfinished files with no suffix beside its own.
static bool read_arrow(pm_feed *feed, pm_stream *stream, layer self, pm_error *err) {
    if (feed->settings->format == PM_FORMAT_PARQUET && !self.named)
        return pm_feed_pass_over(feed, "not Parquet", err);
    if (self.named || pm_name_says_data(self.name) || feed->settings->format == PM_FORMAT_ARROW)
        return pm_cut_arrow(feed, stream, err);
    return pm_feed_pass_over(feed, "not named as data; --format arrow would take it", err);
}

static bool read_layer(pm_feed *feed, pm_stream *stream, layer self, pm_error *err) {
    pm_view head;
    if (!pm_stream_peek(stream, PM_ARCHIVE_HEAD_BYTES, &head, err)) return false;
    const pm_codec *codec = pm_find_codec(head);
    if (codec) return read_compressed(feed, codec, stream, self, err);
    pm_archive_kind kind = pm_find_archive_kind(head);
    if (kind != PM_ARCHIVE_NONE && pm_name_says_office_file(self.name)) {
        if (!self.named) return pm_feed_pass_over(feed, "an office document", err);
        return pm_fail(err, "office documents are not read. Save it as CSV or as plain text.");
    }
    if (kind != PM_ARCHIVE_NONE) return read_archive(feed, kind, stream, self, err);

    feed->source_is_open = false;
    if (pm_is_parquet(head)) return pm_cut_parquet(feed, stream, err);
    if (pm_is_arrow(head)) return read_arrow(feed, stream, self, err);
    return read_encoded(feed, stream, pm_choose_encoding(head, feed->settings->encoding), self,
                        err);
}

static bool read_input(pm_feed *feed, const pm_input *input, pm_error *err) {
    if (input->stray) return pm_feed_pass_over(feed, input->stray, err);
    pm_file_stream file;
    layer outer = {pm_base_name(input->path), input->named, input->is_text, input->splits_members,
                   .archive_depth = 0};
    int64_t bytes_before = feed->input_bytes_read;
    bool ok =
        pm_file_stream_open(&file, input->path, &feed->input_bytes_read, feed->cancelled, err) &&
        read_layer(feed, &file.stream, outer, err);
    if (input->size >= 0) feed->input_bytes_read = bytes_before + input->size;
    pm_file_stream_close(&file);
    return ok;
}

bool pm_read_inputs(const pm_input_files *inputs, pm_feed *feed, pm_error *err) {
    feed->input_bytes_read = pm_inputs_bytes(inputs, feed->first_wanted.input);
    for (int64_t i = feed->first_wanted.input; i < (int64_t)inputs->count; i++) {
        const pm_input *input = &inputs->items[i];
        if (input->share.count == 0) continue;
        feed->place = (pm_input_place){i, 0};
        feed->share = input->share;
        feed->validation = input->validation;
        feed->records_seen = 0;
        feed->path.size = 0;
        if (!pm_buffer_printf(&feed->path, err, "%s", input->path)) return false;
        if (read_input(feed, input, err)) continue;
        if (feed->fault_line == 0) return pm_fail_at(err, "%s", feed->path.data);
        return pm_fail_at(err, "%s:%lld", feed->path.data, (long long)feed->fault_line);
    }
    return true;
}
