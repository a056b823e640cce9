// What a pm_tokenizer is made of. Only this folder includes it.
#pragma once

#include "ingest/tokenizer/steps.h"
#include "ingest/tokenizer/tokenizer.h"

// The file's decoders, in the one order that is implemented.
typedef struct {
    bool joins_with_spaces; // there is no decoder
    bool byte_level;
    pm_rewrite replace; // none if its pattern is empty
    bool byte_fallback;
    bool fused;
    bool drops_first_space;
} pm_decoding;

struct pm_tokenizer {
    char *name, *json, *config_json;
    pm_vocabulary vocabulary;
    pm_steps steps;
    pm_bpe bpe;
    pm_decoding decoding;
    int32_t start_token, last_token; // what the post-processor puts around a text, or -1
};

bool pm_decoding_load(pm_decoding *decoding, json_object *decoder, pm_error *err);
void pm_decoding_free(pm_decoding *decoding);
