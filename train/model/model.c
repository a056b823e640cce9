#include "train/model/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/memory.h"
#include "train/model/block.h"

const char *const pm_model_size_names[] = {"tiny", "130m", "370m", "790m", "1.4b",
                                           "2.8b", "780m", "1.3b", "2.7b", NULL};
const pm_model_size pm_model_sizes[] = {
    {2, 64, 1e-2, false},       {24, 768, 3e-3, false},  {48, 1024, 1.5e-3, false},
    {48, 1536, 1.25e-3, false}, {48, 2048, 1e-3, false}, {64, 2560, 4.8e-4, false},
    {48, 1536, 1.25e-3, true},  {48, 2048, 1e-3, true},  {64, 2560, 4.8e-4, true},
};

enum { MOST_LAYERS = 4096, MOST_ROWS = 1 << 24, MOST_RANK = 1024 };

pm_model pm_empty_model(const char *type, int64_t layers, int64_t width, int64_t vocab_size) {
    return (pm_model){.type = type,
                      .layers = layers,
                      .width = width,
                      .layer_blocks = 1,
                      .vocabulary = pm_round_up(vocab_size, 8),
                      .norm_epsilon = 1e-5F,
                      .factors = {1, 1, 1}};
}

// A pattern that is too long is only counted, for pm_model_check to refuse.
void pm_model_add_block(pm_model *model, const pm_block_kind *kind) {
    int index = 0;
    while (index < model->kind_count && model->kinds[index] != kind) index++;
    if (index == model->kind_count) model->kinds[model->kind_count++] = kind;
    if (model->pattern_length < PM_LONGEST_PATTERN)
        model->pattern[model->pattern_length] = (uint8_t)index;
    model->pattern_length++;
}

int64_t pm_model_blocks_of_kind(const pm_model *model, int kind) {
    int64_t count = 0;
    for (int64_t block = 0; block < pm_model_blocks(model); block++)
        count += pm_model_kind_at(model, block) == kind;
    return count;
}

bool pm_model_needs_whole_documents(const pm_model *model) {
    for (int kind = 0; kind < model->kind_count; kind++)
        if (model->kinds[kind]->cached_columns) return true;
    return false;
}

void pm_add_to_shape(pm_shape_text *shape, const char *format, ...) {
    const size_t used = strlen(shape->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(shape->text + used, sizeof shape->text - used, format, arguments);
    va_end(arguments);
}

pm_shape_text pm_model_shape(const pm_model *model) {
    pm_shape_text shape = {""};
    pm_add_to_shape(&shape, "%s (%s head, epsilon %g", model->type,
                    model->untied_head ? "untied" : "tied", (double)model->norm_epsilon);
    const pm_factors factors = model->factors;
    if (factors.embedding != 1 || factors.branch != 1 || factors.logit_divisor != 1)
        pm_add_to_shape(&shape, ", embedding x %g, branches x %g, logits / %g",
                        (double)factors.embedding, (double)factors.branch,
                        (double)factors.logit_divisor);
    for (int kind = 0; kind < model->kind_count; kind++) {
        pm_add_to_shape(&shape, "; ");
        model->kinds[kind]->describe(model, &shape);
    }
    if (model->kind_count > 1) {
        pm_add_to_shape(&shape, "; in the order ");
        for (int i = 0; i < model->pattern_length; i++)
            pm_add_to_shape(&shape, "%d", model->pattern[i] + 1);
    }
    pm_add_to_shape(&shape, ")");
    return shape;
}

bool pm_check_size(const char *what, int64_t size, int64_t unit, int64_t most, pm_error *err) {
    if (size < unit || size > most)
        return pm_fail(err,
                       "the model's %s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64,
                       what, size, unit, most);
    if (size % unit != 0)
        return pm_fail(err,
                       "the model's %s is %" PRId64 ", and must be a multiple of %" PRId64
                       ", such as %" PRId64,
                       what, size, unit, pm_round_up(size, unit));
    return true;
}

bool pm_model_check(const pm_model *model, pm_error *err) {
    if (!(model->norm_epsilon > 0 && isfinite(model->norm_epsilon)))
        return pm_fail(err, "the model's norm epsilon is %g, and must be above 0",
                       (double)model->norm_epsilon);
    bool ok = pm_check_size("number of layers", model->layers, 1, MOST_LAYERS, err) &&
              pm_check_size("list of blocks", model->pattern_length, 1, PM_LONGEST_PATTERN, err) &&
              pm_check_size("width", model->width, PM_WIDTH_UNIT, PM_MOST_WIDTH, err);
    for (int kind = 0; ok && kind < model->kind_count; kind++)
        ok = model->kinds[kind]->check(model, err);
    return ok && pm_check_size("vocabulary", model->vocabulary, 1, MOST_ROWS, err) &&
           (!model->lora.rank || pm_check_size("LoRA rank", model->lora.rank, 1, MOST_RANK, err));
}
