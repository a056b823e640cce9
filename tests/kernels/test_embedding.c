#include "tests/kernels/rig.h"

typedef struct {
    const char *name;
    batch_shape batch;
    int64_t width, vocabulary;
    double share_of_one_id;
    int64_t first_trained_id;
} embedding_case;

static const embedding_case cases[] = {
    {"one token", .batch = {{1}}, .width = 32, .vocabulary = 8},
    {"every edge", .batch = {EVERY_EDGE}, .width = 96, .vocabulary = 257},
    {"width 768", .batch = {{33, 2}}, .width = 768, .vocabulary = 11},
    {"width 2560", .batch = {{17}}, .width = 2560, .vocabulary = 24},
    {"width 4480", .batch = {{9}}, .width = 4480, .vocabulary = 4},
    {"text of one token", .batch = {{700}}, .width = 32, .vocabulary = 5, .share_of_one_id = 1},
    {"text dominated by one token", .batch = {{4099}}, .width = 64, .vocabulary = 300,
     .share_of_one_id = 0.9},
    {"only the last rows trained", .batch = {{900}}, .width = 32, .vocabulary = 5,
     .first_trained_id = 3},
    {"ids above 65,535", .batch = {{300}}, .width = 32, .vocabulary = 151669},
    {"70,000 documents", .batch = {{2, TIMES(70000)}}, .width = 32, .vocabulary = 1000},
};

#define SCALE 0.75F

typedef struct {
    tensor *table, *residual, *d_table, *d_residual;
    split_tensor split;
} embedding_tensors;

static void reference(rig *r, void *tensors) {
    const embedding_tensors *s = tensors;
    const int64_t first = ((const embedding_case *)r->row)->first_trained_id;
    for (int64_t token = 0; token < r->tokens; token++) {
        for (int64_t i = 0; i < r->limits.width; i++) {
            want_exactly(s->residual, token, i, SCALE * value_at(s->table, r->ids[token], i));
            if (r->ids[token] >= first)
                want_more(s->d_table, r->ids[token] - first, i,
                          SCALE * value_at(s->d_residual, token, i));
        }
    }
}

static void calls(rig *r, void *tensors) {
    const embedding_tensors *s = tensors;
    int64_t width = r->limits.width;
    const pm_halves table = rig_split(r, s->split, s->table);
    r->kernels->embedding_forward(r->device,
                                  &(pm_embedding){width, table, data_of(s->residual), SCALE});
    r->kernels->embedding_backward(
        r->device,
        &(pm_embedding_gradients){width, data_of(s->d_table), data_of(s->d_residual),
                                  ((const embedding_case *)r->row)->first_trained_id, SCALE});
}

static void embedding(rig *r) {
    const embedding_case *c = r->row;
    rig_skip_if_large(c->vocabulary * c->width);
    rig_batch(r, &c->batch, c->width, 64);
    for (int64_t token = 0; token < r->tokens; token++) {
        bool common = pm_random_unit(&r->random) < c->share_of_one_id;
        r->ids[token] = common ? 0 : (int32_t)pm_random_below(&r->random, (uint64_t)c->vocabulary);
    }
    r->ids[0] = (int32_t)c->vocabulary - 1;
    embedding_tensors s = {0};
    s.table = rig_floats(r, "table", INPUT, c->vocabulary, c->width);
    s.split = rig_split_tensor(r, s.table);
    s.residual = rig_floats(r, "residual", OUTPUT, PER_TOKEN, c->width);
    s.d_table = rig_floats(r, "d table", UPDATED, c->vocabulary - c->first_trained_id, c->width);
    s.d_residual = rig_floats(r, "d residual", INPUT, PER_TOKEN, c->width);
    rig_check(r, reference, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(embedding, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
