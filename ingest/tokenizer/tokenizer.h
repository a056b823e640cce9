// Text to token ids and back, exactly as Hugging Face `tokenizers` does it for a BPE
// tokenizer.json. A file that uses a part which is not implemented is refused by name when it is
// opened.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/memory.h"
#include "schema/tokenizer_record.h"

// Never changes once open, so any number of threads may share it.
typedef struct pm_tokenizer pm_tokenizer;

// `name` is "bytes", a tokenizer.json (plain or .zst), a folder that holds one, or a model's name
// in the local Hugging Face cache. The configuration beside the file is read too.
pm_tokenizer *pm_tokenizer_open(const char *name, pm_error *err);
// `name` is for messages and the record; `config_json` may be NULL.
pm_tokenizer *pm_tokenizer_parse(const char *name, const char *json, const char *config_json,
                                 pm_error *err);
// A copy in which these are special tokens. New ones take the next ids, in order.
pm_tokenizer *pm_tokenizer_extend(const pm_tokenizer *tokenizer, const char *const *spellings,
                                  size_t count, pm_error *err);
void pm_tokenizer_close(pm_tokenizer *tokenizer); // takes NULL

// The id of a token as tokenizer.json spells it, or -1.
int32_t pm_tokenizer_find(const pm_tokenizer *tokenizer, const char *spelling);
// NULL for an id that has no token.
const char *pm_tokenizer_spelling(const pm_tokenizer *tokenizer, int32_t id);
bool pm_tokenizer_is_special(const pm_tokenizer *tokenizer, int32_t id);
// Whether encoding would put something before this text, as SentencePiece puts a space.
bool pm_tokenizer_adds_prefix(const pm_tokenizer *tokenizer, const char *text, size_t size);

typedef struct {
    const char *eos_token;     // the user's choice of end token, or NULL
    bool bare;                 // no start or end token is wanted: the record holds -1 for both
    const char *chat_style;    // copied into the record, or NULL
    const char *chat_template; // replaces the one in the record's configuration, or NULL
} pm_tokenizer_choices;

// The start token is the one that the tokenizer's post-processor puts first. The end token is
// `eos_token`, else the configuration's, its class's, the post-processor's, <|endoftext|> or </s>;
// it is an error to find none unless `bare`. The record's configuration names both, and makes
// AutoTokenizer use the file as is.
bool pm_tokenizer_describe(const pm_tokenizer *tokenizer, const pm_tokenizer_choices *choices,
                           pm_tokenizer_record *record, pm_error *err);

// Growing ids; start from {0}, and set `count` to 0 to use it again.
typedef struct {
    int32_t *ids;
    size_t count, capacity;
} pm_tokens;

bool pm_tokens_append(pm_tokens *tokens, int32_t id, pm_error *err);
void pm_tokens_free(pm_tokens *tokens);

// One thread's scratch space and word cache, about 10 MiB. The tokenizer must outlive it.
typedef struct pm_encoder pm_encoder;

pm_encoder *pm_encoder_new(const pm_tokenizer *tokenizer, pm_error *err);
void pm_encoder_free(pm_encoder *encoder); // takes NULL

// A special token's spelling in a user's text stays text, until this is called.
void pm_encoder_parse_specials(pm_encoder *encoder);
// How many such spellings were met, parsed or not, since the last call.
int64_t pm_encoder_take_specials(pm_encoder *encoder);

// Appends the ids of `text`, with no start or end token.
// The text may hold NUL and needs no terminator; invalid UTF-8, or 2 GiB of it, is an error.
bool pm_encode(pm_encoder *encoder, const char *text, size_t size, pm_tokens *tokens,
               pm_error *err);
// The same, for text that is known to be valid UTF-8.
bool pm_encode_utf8(pm_encoder *encoder, const char *text, size_t size, pm_tokens *tokens,
                    pm_error *err);

typedef struct {
    const char *text;
    size_t size;
    bool markup; // written by a template, not by a user: special tokens are recognised here
    bool target;
} pm_span;

// Appends the ids of the spans joined into one text, so words may run across spans as they do when
// Hugging Face encodes a rendered template. If `mask` is not NULL it gets one byte for each new id:
// 1 if the token covers any text of a target span, else 0.
bool pm_encode_spans(pm_encoder *encoder, const pm_span *spans, size_t count, pm_tokens *tokens,
                     pm_buffer *mask, pm_error *err);

// Turns ids into text one at a time. Start each text from {.tokenizer = ...}; it owns nothing.
typedef struct {
    const pm_tokenizer *tokenizer;
    bool started;    // some tokenizers drop the space before a text's first word
    uint8_t held[4]; // the start of a character that the next token may complete
    uint8_t held_size;
} pm_decoder;

// Appends whole UTF-8 characters to `text`, with U+FFFD for bytes that form none. A special token
// gives its spelling, and an id that has no token gives nothing.
bool pm_decode(pm_decoder *decoder, int32_t id, pm_buffer *text, pm_error *err);
bool pm_decode_end(pm_decoder *decoder, pm_buffer *text, pm_error *err); // gives what is still held

// How many bytes of a text the token stands for, which may be part of a character; none, if it is
// special. `first` says that it opens the text.
bool pm_token_text_size(const pm_tokenizer *tokenizer, int32_t id, bool first, size_t *size,
                        pm_error *err);
