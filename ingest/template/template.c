#include "ingest/template/template.h"

#include <stdlib.h>

#include "common/utf8.h"
#include "ingest/template/interpreter.h"
#include "ingest/template/parser.h"

typedef struct {
    const char *source;
    size_t size;
    pm_template *template;
} compilation;

static void compile(jinja *vm, void *context) {
    const compilation *job = context;
    if (job->size > PM_TEMPLATE_SOURCE_BYTES) jinja_exceed(vm, "a template's size");
    if (!pm_is_utf8(job->source, job->size) || memchr(job->source, 0, job->size))
        jinja_raise(vm, "this is not text in UTF-8");
    jinja_parse_template(vm, job->template, jinja_tokenize(vm, job->source, job->size));
}

pm_template *pm_template_compile(const char *source, size_t size, pm_error *err) {
    compilation job = {source, size, pm_allocate(1, sizeof(pm_template), err)};
    if (!job.template) return NULL;
    jinja vm = {0};
    pm_render_outcome outcome = jinja_guard(&vm, 0, compile, &job, err);
    job.template->arena = vm.arena;
    if (outcome == PM_RENDERED) return job.template;
    pm_template_free(job.template);
    return NULL;
}

void pm_template_free(pm_template *template) {
    if (template) pm_arena_free(&template->arena);
    free(template);
}

static bool is_among(const jinja_list *names, pm_datum name) {
    for (size_t i = 0; i < names->count; i++) {
        if (pm_same_text(&names->items[i], &name)) return true;
    }
    return false;
}

bool pm_template_has_generation(const pm_template *template) {
    return template->has_generation;
}

bool pm_template_has_variable(const pm_template *template, pm_datum name) {
    return is_among(&template->symbols, name) && !jinja_find_builtin(jinja_functions, name);
}

bool pm_template_has_key(const pm_template *template, pm_datum key) {
    return is_among(&template->keys, key);
}

pm_renderer *pm_renderer_new(pm_error *err) {
    pm_renderer *renderer = pm_allocate(1, sizeof *renderer, err);
    if (!renderer) return NULL;
    renderer->bindings = pm_allocate(PM_TEMPLATE_VARIABLES, sizeof *renderer->bindings, err);
    if (renderer->bindings) return renderer;
    free(renderer);
    return NULL;
}

void pm_renderer_free(pm_renderer *renderer) {
    if (!renderer) return;
    pm_arena_free(&renderer->arena);
    free(renderer->bindings);
    free(renderer);
}

static void render(jinja *vm, void *context) {
    size_t symbols = vm->template->symbols.count;
    vm->globals = jinja_allocate(vm, symbols, sizeof *vm->globals);
    memset(vm->globals, 0, symbols * sizeof *vm->globals);
    jinja_writer out = {.prints = true};
    jinja_execute(vm, vm->template->body, &out);
    *(pm_rendering *)context =
        (pm_rendering){jinja_written(&out).text, out.size, out.stretches, out.stretch_count};
}

pm_render_outcome pm_render(pm_renderer *renderer, const pm_template *template,
                            const pm_render_input *input, pm_rendering *rendering, pm_error *err) {
    pm_arena_clear(&renderer->arena);
    *renderer = (pm_renderer){.arena = renderer->arena,
                              .bindings = renderer->bindings,
                              .template = template,
                              .input = input};
    return jinja_guard(renderer, input->data_bytes, render, rendering, err);
}
