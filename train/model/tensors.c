#include "train/model/tensors.h"

#include <math.h>

#include "common/memory.h"
#include "train/model/block.h"

static int64_t count_of(const pm_tensor_spec *spec) {
    return spec->shape[0] * PM_MAX(spec->shape[1], 1) * PM_MAX(spec->shape[2], 1);
}

static int64_t room_of(const pm_tensor_spec *spec) {
    return pm_round_up(count_of(spec), PM_PARAMETER_BLOCK);
}

// Tensors that belong together: the embedding, a block with its norm, or the last norm and head.
// Their offsets count from the group's start in each zone.
typedef struct {
    pm_tensor each[1 + 3 * PM_BLOCK_TENSORS];
    int count;
    int64_t rooms[PM_ZONES];
} group;

static void add(const pm_model *model, group *g, pm_tensor tensor) {
    const bool frozen = model->lora.rank > 0 && tensor.part == PM_BASE;
    if (frozen) tensor.zone = pm_is_matrix(&tensor.spec) ? PM_FROZEN_MATRIX : PM_FROZEN_SMALL;
    tensor.offset = g->rooms[tensor.zone];
    tensor.count = count_of(&tensor.spec);
    while (tensor.rank < 3 && tensor.spec.shape[tensor.rank]) tensor.rank++;
    g->rooms[tensor.zone] += room_of(&tensor.spec);
    g->each[g->count++] = tensor;
}

// As in PEFT, A starts as a linear layer does and B as zeros, so the model starts unchanged.
static void add_adapter(const pm_model *model, group *g, pm_tensor base) {
    pm_tensor a = base, b = base;
    a.part = PM_LORA_A;
    a.spec.shape[0] = model->lora.rank;
    a.spec.scale = 1 / sqrt((double)base.spec.shape[1]);
    a.spec.products = (pm_product_names)PM_PRODUCT_NAMES("lora_A");
    b.part = PM_LORA_B;
    b.spec.shape[1] = model->lora.rank;
    b.spec.start = pm_start_zeros;
    b.spec.products = (pm_product_names)PM_PRODUCT_NAMES("lora_B");
    add(model, g, a);
    add(model, g, b);
}

static void add_norm(const pm_model *model, group *g, pm_tensor_role role) {
    const pm_tensor_spec spec = {"weight", {model->width}, .start = pm_start_ones};
    add(model, g, (pm_tensor){spec, role, .slot = -1});
}

static void add_token_table(const pm_model *model, group *g, pm_tensor_role role) {
    pm_tensor tensor = {{"weight",
                         {model->vocabulary, model->width},
                         role == PM_HEAD,
                         pm_start_normal,
                         0.02,
                         .products = PM_PRODUCT_NAMES("head")},
                        role,
                        .slot = -1};
    add(model, g, tensor);
    if (model->lora.added_rows == 0) return;
    tensor.part = PM_ADDED_ROWS;
    tensor.spec.shape[0] = model->lora.added_rows;
    add(model, g, tensor);
}

static void add_block(const pm_model *model, group *g, int kind) {
    pm_tensor_spec specs[PM_BLOCK_TENSORS];
    const int count = model->kinds[kind]->tensors(model, specs);
    add_norm(model, g, PM_BLOCK_NORM);
    for (int slot = 0; slot < count; slot++) {
        const pm_tensor tensor = {specs[slot], PM_IN_BLOCK, .slot = slot};
        add(model, g, tensor);
        if (model->lora.targets[kind] >> slot & 1) add_adapter(model, g, tensor);
    }
}

typedef struct {
    const pm_model *model;
    group first, kinds[PM_MOST_KINDS], last;
} table;

static void fill_table(const pm_model *model, table *t) {
    *t = (table){.model = model};
    add_token_table(model, &t->first, PM_EMBEDDING);
    for (int kind = 0; kind < model->kind_count; kind++) add_block(model, &t->kinds[kind], kind);
    add_norm(model, &t->last, PM_LAST_NORM);
    if (model->untied_head) add_token_table(model, &t->last, PM_HEAD);
}

static const group *group_at(const table *t, int64_t block) {
    if (block < 0) return &t->first;
    return block < pm_model_blocks(t->model) ? &t->kinds[pm_model_kind_at(t->model, block)]
                                             : &t->last;
}

int64_t pm_model_tensor_count(const pm_model *model) {
    table t;
    fill_table(model, &t);
    int64_t count = 0;
    for (int64_t block = -1; block <= pm_model_blocks(model); block++)
        count += group_at(&t, block)->count;
    return count;
}

pm_tensor pm_model_tensor(const pm_model *model, int64_t index) {
    table t;
    fill_table(model, &t);
    int64_t own = -1;
    for (; index >= group_at(&t, own)->count; own++) index -= group_at(&t, own)->count;
    pm_tensor tensor = group_at(&t, own)->each[index];
    tensor.block = own;
    for (int64_t block = -1; block <= pm_model_blocks(model); block++)
        for (pm_zone zone = 0; zone < tensor.zone + (block < own); zone++)
            tensor.offset += group_at(&t, block)->rooms[zone];
    return tensor;
}

static void count_tensor(const pm_model *model, const pm_tensor *tensor, pm_model_totals *sum) {
    const bool trained = tensor->zone == PM_TRAINED;
    const bool only_looked_up = tensor->role == PM_EMBEDDING && model->untied_head;
    const int64_t room = room_of(&tensor->spec);
    sum->zone_counts[tensor->zone] += room;
    if (tensor->part == PM_BASE) sum->parameters += tensor->count;
    if (trained) sum->trained_parameters += tensor->count;
    if (trained && (tensor->role == PM_BLOCK_NORM || tensor->role == PM_IN_BLOCK))
        sum->layer_count += room;
    if (!pm_is_matrix(&tensor->spec))
        sum->small_count += room;
    else if (!only_looked_up)
        sum->product_parameters[trained] += tensor->count;
}

pm_model_totals pm_model_totals_of(const pm_model *model) {
    table t;
    fill_table(model, &t);
    pm_model_totals sum = {0};
    for (int64_t block = -1; block <= pm_model_blocks(model); block++) {
        const group *g = group_at(&t, block);
        for (int i = 0; i < g->count; i++) count_tensor(model, &g->each[i], &sum);
    }
    sum.layer_count /= model->layers;
    return sum;
}

int64_t pm_model_parameters(const pm_model *model) {
    return pm_model_totals_of(model).parameters;
}

int64_t pm_model_flat_count(const pm_model *model) {
    const pm_model_totals totals = pm_model_totals_of(model);
    return totals.zone_counts[PM_TRAINED] + totals.zone_counts[PM_FROZEN_SMALL] +
           totals.zone_counts[PM_FROZEN_MATRIX];
}

int64_t pm_model_trained_count(const pm_model *model) {
    return pm_model_totals_of(model).zone_counts[PM_TRAINED];
}

double pm_model_token_flops(const pm_model *model) {
    const pm_model_totals totals = pm_model_totals_of(model);
    return 4 * (double)totals.product_parameters[0] + 6 * (double)totals.product_parameters[1];
}

pm_lora pm_default_lora(const pm_model *model, int64_t rank) {
    pm_lora lora = {.rank = rank, .alpha = 2 * (float)rank};
    for (int kind = 0; kind < model->kind_count; kind++) {
        pm_tensor_spec specs[PM_BLOCK_TENSORS];
        for (int slot = model->kinds[kind]->tensors(model, specs); slot-- > 0;)
            if (specs[slot].projection != PM_NOT_LARGE) lora.targets[kind] |= 1 << slot;
    }
    return lora;
}
