#include "ingest/sample.h"

#include "common/terminal.h"
#include "ingest/documents/display.h"
#include "schema/corpus.h"

typedef struct {
    const pm_tokenizer *tokenizer;
    pm_buffer *lines;
    bool shown;
} sampler;

// Ends the scan at the first.
static bool show_if_masked(void *context, const pm_corpus_document *document, pm_error *err) {
    sampler *self = context;
    if (!document->masked) return true;
    bool colour = pm_output_has_colour();
    pm_shown_tokens shown = {self->tokenizer, document->tokens, document->mask,
                             (size_t)document->length};
    self->shown = pm_buffer_printf(self->lines, err, "the first masked document (%s):\n",
                                   pm_display_legend(colour)) &&
                  pm_display_document(&shown, colour, true, self->lines, err);
    return false;
}

bool pm_sample_store(const char *path, const pm_tokenizer *tokenizer, pm_buffer *lines,
                     pm_error *err) {
    if (!tokenizer) return true;
    sampler self = {tokenizer, lines, false};
    pm_corpus *corpus = pm_corpus_open(path, err);
    bool ok = corpus &&
              (pm_corpus_describe(corpus)->masked_documents == 0 ||
               pm_corpus_scan(corpus, PM_SCAN_TOKENS, show_if_masked, &self, err) || self.shown);
    pm_corpus_close(corpus);
    return ok;
}
