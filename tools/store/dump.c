// pm-store dump: a line of JSON for each document, or for each segment of one pack. On a
// terminal, --text gives the text itself, in colour.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/json.h"
#include "common/terminal.h"
#include "ingest/documents/display.h"
#include "schema/blobs.h"
#include "tools/store/store.h"

typedef struct {
    pm_tokenizer *tokenizer; // NULL to print ids
    bool for_people, colour;
    pm_buffer text;
    pm_json_writer line;
} dumper;

static bool put_part(void *context, pm_document_part part, pm_error *err) {
    dumper *self = context;
    pm_json_open_object(&self->line, NULL);
    pm_json_put_bytes(&self->line, "text", part.text.data, part.text.size);
    pm_json_put_bool(&self->line, "target", part.target);
    pm_json_put_bool(&self->line, "special", part.special);
    pm_json_close_object(&self->line);
    return pm_buffer_append(&self->text, part.text.data, part.text.size, err);
}

static bool put_text(dumper *self, const pm_shown_tokens *shown, pm_error *err) {
    pm_json_open_array(&self->line, "parts");
    if (!pm_visit_document_parts(shown, put_part, self, err)) return false;
    pm_json_close_array(&self->line);
    pm_json_put_bytes(&self->line, "text", self->text.data, self->text.size);
    return true;
}

static void put_ids(pm_json_writer *line, const int32_t *tokens, const uint8_t *mask,
                    size_t count) {
    pm_json_open_array(line, "tokens");
    for (size_t i = 0; i < count; i++) pm_json_put_int(line, NULL, tokens[i]);
    pm_json_close_array(line);
    if (!mask) return;
    pm_json_open_array(line, "mask");
    for (size_t i = 0; i < count; i++) pm_json_put_int(line, NULL, mask[i]);
    pm_json_close_array(line);
}

// For people, the line holds only the document's place, and the text follows it.
static bool end_line(dumper *self, const int32_t *tokens, const uint8_t *mask, size_t count,
                     pm_error *err) {
    pm_shown_tokens shown = {self->tokenizer, tokens, mask, count};
    self->text.size = 0;
    if (!self->tokenizer)
        put_ids(&self->line, tokens, mask, count);
    else if (self->for_people ? !pm_display_document(&shown, self->colour, false, &self->text, err)
                              : !put_text(self, &shown, err))
        return false;
    pm_json_close_object(&self->line);
    char *text = pm_json_finish(&self->line, err);
    bool ok = text && (printf("%s\n%s", text, self->for_people ? self->text.data : "") >= 0 ||
                       pm_fail_errno(err, "cannot write to standard output"));
    free(text);
    return ok;
}

static bool dump_document(void *context, const pm_corpus_document *document, pm_error *err) {
    dumper *self = context;
    pm_json_open_object(&self->line, NULL);
    pm_json_put_int(&self->line, "id", document->id);
    return end_line(self, document->tokens, document->mask, (size_t)document->length, err);
}

static bool dump_segments(dumper *self, const pm_pack *pack, const int32_t *tokens,
                          const uint8_t *mask, pm_error *err) {
    for (int64_t i = 0; i < pack->segment_count; i++) {
        const pm_segment *segment = &pack->segments[i];
        size_t start = (size_t)segment->start, length = (size_t)segment->length;
        bool masked = pm_mask_count(pack->mask, start, length) < length;
        pm_json_open_object(&self->line, NULL);
        pm_json_put_int(&self->line, "pack_id", pack->id);
        pm_json_put_int(&self->line, "start", segment->start);
        pm_json_put_int(&self->line, "length", segment->length);
        pm_json_put_int(&self->line, "document_id", segment->document_id);
        pm_json_put_int(&self->line, "document_start", segment->document_start);
        pm_json_put_bool(&self->line, "carried", segment->carried);
        if (!end_line(self, tokens + start, masked ? mask + start : NULL, length, err))
            return false;
    }
    return true;
}

static bool dump_pack(dumper *self, const pm_store *store, int64_t id, pm_error *err) {
    pm_pack pack;
    if (!pm_packs_read_pack(store->packs, id, &pack, err)) return false;
    size_t count = (size_t)pack.token_count;
    int32_t *tokens = pm_allocate(count, sizeof *tokens, err);
    uint8_t *mask = pm_allocate(count, sizeof *mask, err);
    bool ok = tokens && mask;
    if (ok) {
        (void)pm_decode_tokens(pack.tokens, count, store->tokenizer->vocab_size, tokens);
        for (size_t i = 0; pack.mask && i < count; i++) mask[i] = pm_mask_get(pack.mask, i);
        ok = dump_segments(self, &pack, tokens, mask, err);
    }
    free(tokens);
    free(mask);
    return ok;
}

static pm_tokenizer *open_tokenizer(const pm_store *store, pm_error *err) {
    const pm_tokenizer_record *record = store->tokenizer;
    if (record->json)
        return pm_tokenizer_parse(record->name, record->json, record->config_json, err);
    pm_fail(err, "%s: it was made from bare ids, so it has no text. Leave out --text.",
            store->path);
    return NULL;
}

bool pm_store_dump(const pm_store *store, const pm_dump_options *options, pm_error *err) {
    dumper self = {.tokenizer = options->text ? open_tokenizer(store, err) : NULL};
    if (options->text && !self.tokenizer) return false;
    self.for_people = options->text && isatty(STDOUT_FILENO);
    self.colour = pm_output_has_colour();
    if (self.for_people) (void)printf("%s\n", pm_display_legend(self.colour));
    bool ok = options->pack > 0 ? dump_pack(&self, store, options->pack, err)
                                : pm_store_scan(store, options->splits, dump_document, &self, err);
    free(self.line.text);
    pm_buffer_free(&self.text);
    pm_tokenizer_close(self.tokenizer);
    return ok;
}
