#include "train/model/tensors.h"

#include "common/memory.h"
#include "train/model/block.h"

static int64_t count_of(const pm_tensor_spec *spec) {
    return spec->shape[0] * PM_MAX(spec->shape[1], 1) * PM_MAX(spec->shape[2], 1);
}

static int64_t room_of(const pm_tensor_spec *spec) {
    return pm_round_up(count_of(spec), PM_PARAMETER_BLOCK);
}

// Tensors that belong together: the embedding, a block with its norm, or the last norm and head.
typedef struct {
    pm_tensor_spec specs[1 + PM_BLOCK_TENSORS];
    int count;
    int64_t room, fp32_room, parameters, product_parameters;
} group;

static void add_up(group *g) {
    for (const pm_tensor_spec *spec = g->specs; spec < g->specs + g->count; spec++) {
        g->room += room_of(spec);
        g->parameters += count_of(spec);
        if (pm_is_matrix(spec))
            g->product_parameters += count_of(spec);
        else
            g->fp32_room += room_of(spec);
    }
}

typedef struct {
    const pm_model *model;
    group first, kinds[PM_MOST_KINDS], last;
} table;

static void fill_table(const pm_model *model, table *t) {
    const pm_tensor_spec norm = {"weight", {model->width}, .start = pm_start_ones};
    const pm_tensor_spec embedding = {"weight", {model->vocabulary, model->width},
                                      false,    pm_start_normal,
                                      0.02,     PM_PRODUCT_NAMES("head")};
    *t = (table){model, .first = {{embedding}, .count = 1},
                 .last = {{norm, embedding}, .count = model->untied_head ? 2 : 1}};
    t->last.specs[1].decays = true;
    add_up(&t->first);
    add_up(&t->last);
    if (model->untied_head) t->first.product_parameters = 0;
    for (int kind = 0; kind < model->kind_count; kind++) {
        group *g = &t->kinds[kind];
        g->specs[0] = norm;
        g->count = 1 + model->kinds[kind]->tensors(model, g->specs + 1);
        add_up(g);
    }
}

static const group *group_at(const table *t, int64_t block) {
    if (block < 0) return &t->first;
    return block < pm_model_blocks(t->model) ? &t->kinds[pm_model_kind_at(t->model, block)]
                                             : &t->last;
}

static pm_tensor_role role_of(const table *t, const group *g, int64_t place) {
    if (g == &t->first) return PM_EMBEDDING;
    if (g == &t->last) return place == 0 ? PM_LAST_NORM : PM_HEAD;
    return place == 0 ? PM_BLOCK_NORM : PM_IN_BLOCK;
}

pm_tensor pm_model_tensor(const pm_model *model, int64_t index) {
    table t;
    fill_table(model, &t);
    pm_tensor tensor = {.block = -1};
    const group *g = &t.first;
    for (; index >= g->count; g = group_at(&t, ++tensor.block)) {
        index -= g->count;
        tensor.offset += g->room;
    }
    for (int64_t earlier = 0; earlier < index; earlier++)
        tensor.offset += room_of(&g->specs[earlier]);
    tensor.spec = g->specs[index];
    tensor.role = role_of(&t, g, index);
    tensor.slot = (int)index - 1;
    tensor.count = count_of(&tensor.spec);
    while (tensor.rank < 3 && tensor.spec.shape[tensor.rank]) tensor.rank++;
    return tensor;
}

typedef struct {
    int64_t tensors, room, block_room, fp32_room, parameters, product_parameters;
} totals;

static totals totals_of(const pm_model *model) {
    table t;
    fill_table(model, &t);
    totals sum = {0};
    for (int64_t block = -1; block <= pm_model_blocks(model); block++) {
        const group *g = group_at(&t, block);
        sum.tensors += g->count;
        sum.room += g->room;
        sum.fp32_room += g->fp32_room;
        sum.parameters += g->parameters;
        sum.product_parameters += g->product_parameters;
    }
    sum.block_room = sum.room - t.first.room - t.last.room;
    return sum;
}

int64_t pm_model_tensor_count(const pm_model *model) {
    return totals_of(model).tensors;
}

int64_t pm_model_parameters(const pm_model *model) {
    return totals_of(model).parameters;
}

int64_t pm_model_product_parameters(const pm_model *model) {
    return totals_of(model).product_parameters;
}

int64_t pm_model_flat_count(const pm_model *model) {
    return totals_of(model).room;
}

int64_t pm_model_fp32_count(const pm_model *model) {
    return totals_of(model).fp32_room;
}

int64_t pm_model_layer_count(const pm_model *model) {
    return totals_of(model).block_room / model->layers;
}
