// The part of Jinja that chat templates use, as transformers sets it up (trim_blocks,
// lstrip_blocks, loop controls, its own tojson). The rest of Jinja is refused by name.
//
// A template is someone else's program. It sees only the variables that it is given and the time,
// and is stopped at the limits below. Its output says which bytes came from which variable.
#pragma once

#include <time.h>

#include "common/error.h"
#include "ingest/template/datum.h"

enum {
    PM_TEMPLATE_SOURCE_BYTES = 1 << 20,
    PM_TEMPLATE_DEPTH = 400, // of expressions, blocks, calls and data, all together
    PM_TEMPLATE_ARGUMENTS = 32,
    PM_TEMPLATE_VARIABLES = 2048, // alive at once in loops and macros
    // One rendering gets these, and more for each byte of its data. Output counts as memory.
    PM_TEMPLATE_STEPS = 4000000,
    PM_TEMPLATE_STEPS_PER_BYTE = 64,
    PM_TEMPLATE_MEMORY_BYTES = 32 << 20,
    PM_TEMPLATE_MEMORY_PER_BYTE = 64,
};

// Never changes once compiled, so any number of threads may share it.
typedef struct pm_template pm_template;

// Messages, here and in rendering, start with "line N: ".
pm_template *pm_template_compile(const char *source, size_t size, pm_error *err);
void pm_template_free(pm_template *template); // takes NULL

bool pm_template_has_generation(const pm_template *template);
bool pm_template_has_variable(const pm_template *template, pm_datum name);
bool pm_template_has_key(const pm_template *template, pm_datum key); // after a dot, or in quotes

// One thread's scratch space.
typedef struct pm_renderer pm_renderer;

pm_renderer *pm_renderer_new(pm_error *err);
void pm_renderer_free(pm_renderer *renderer); // takes NULL

typedef struct {
    pm_datum variables; // an object
    size_t data_bytes;  // their size as JSON, roughly
    time_t now;         // for strftime_now
} pm_render_input;

// Valid until the renderer's next use.
typedef struct {
    const char *text;
    size_t size;
    const pm_stretch *stretches; // none is empty, and together they cover the text
    size_t stretch_count;
} pm_rendering;

typedef enum {
    PM_RENDERED,
    PM_RENDER_RAISED,  // Jinja fails here too
    PM_RENDER_REFUSED, // past a limit, or outside the subset
    PM_RENDER_FAILED,  // the machine has no memory left
} pm_render_outcome;

pm_render_outcome pm_render(pm_renderer *renderer, const pm_template *template,
                            const pm_render_input *input, pm_rendering *rendering, pm_error *err);
