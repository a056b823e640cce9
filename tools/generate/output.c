#include "tools/generate/output.h"

#include <stdio.h>

#include "common/json.h"
#include "common/progress.h"

typedef struct {
    bool json;
    pm_tokens tokens;
    pm_buffer *text;
} transcript;

static bool print_text(const char *text, size_t size, pm_error *err) {
    return (fwrite(text, 1, size, stdout) == size && fflush(stdout) == 0) ||
           pm_fail_errno(err, "cannot write the output");
}

static bool take_token(void *context, int32_t id, pm_error *err) {
    return pm_tokens_append(&((transcript *)context)->tokens, id, err);
}

static bool take_text(void *context, const char *text, size_t size, pm_error *err) {
    const transcript *kept = context;
    return pm_buffer_append(kept->text, text, size, err) &&
           (kept->json || print_text(text, size, err));
}

static bool print_json(const transcript *kept, const pm_generation *result, pm_error *err) {
    static const char *const endings[] = {[PM_ENDED_BY_LENGTH] = "length",
                                          [PM_ENDED_BY_MODEL] = "end",
                                          [PM_ENDED_BY_STOP] = "stop",
                                          [PM_ENDED_BY_USER] = "interrupt"};
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_bytes(&json, "text", kept->text->data, kept->text->size);
    pm_json_open_array(&json, "tokens");
    for (size_t i = 0; i < kept->tokens.count; i++)
        pm_json_put_int(&json, NULL, kept->tokens.ids[i]);
    pm_json_close_array(&json);
    pm_json_put_text(&json, "finish_reason", endings[result->ending]);
    pm_json_put_int(&json, "prompt_tokens", result->prompt_tokens);
    pm_json_put_int(&json, "cached_tokens", result->cached_tokens);
    pm_json_put_real(&json, "seconds", result->seconds);
    pm_json_close_object(&json);
    return pm_json_print(&json, err);
}

bool pm_print_answer(pm_generator *run, bool json, const atomic_bool *interrupted, pm_buffer *text,
                     pm_error *err) {
    transcript kept = {.json = json, .text = text};
    pm_generation result;
    bool ok =
        pm_buffer_append(text, "", 0, err) &&
        pm_generate(run, &(pm_listener){take_token, take_text, &kept, interrupted}, &result, err) &&
        (json ? print_json(&kept, &result, err) : print_text("\n", 1, err));
    if (ok && !json && result.ending == PM_ENDED_BY_LENGTH)
        pm_note("stopped at --max-tokens %s", pm_show_count(result.tokens).text);
    pm_tokens_free(&kept.tokens);
    return ok;
}
