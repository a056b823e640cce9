#include <math.h>

#include "tests/kernels/rig.h"

typedef struct {
    const char *name;
    int32_t tokens, first; // the batch has three more tokens after these
    int64_t vocabulary;
    int64_t more_gap; // beyond the next 16-byte boundary
    double spread;    // of the logits; default 4
    double centre;
    bool no_gradient;
} loss_case;

static const loss_case cases[] = {
    {"one logit", .tokens = 5, .vocabulary = 1},
    {"a vocabulary of 7", .tokens = 9, .vocabulary = 7},
    {"one token", .tokens = 1, .vocabulary = 264},
    {"bytes", .tokens = 33, .vocabulary = 257, .more_gap = 56},
    {"a later chunk", .tokens = 17, .first = 29, .vocabulary = 1001},
    {"no gradient", .tokens = 17, .first = 3, .vocabulary = 4099, .no_gradient = true},
    {"no gradient, logits near -60", .tokens = 11, .vocabulary = 50277, .centre = -60,
     .no_gradient = true},
    {"no gradient, few logits", .tokens = 11, .vocabulary = 7, .no_gradient = true},
    {"the published vocabulary", .tokens = 5, .vocabulary = 50280, .more_gap = 24},
    {"its odd original", .tokens = 5, .vocabulary = 50277},
    {"one very large row", .tokens = 1, .vocabulary = 151669},
    {"many very large rows", .tokens = 11, .vocabulary = 262147},
    {"logits far apart", .tokens = 12, .vocabulary = 333, .spread = 300},
    {"logits all far below zero", .tokens = 12, .vocabulary = 333, .centre = -200},
    {"more rows than a grid's y axis", .tokens = 70000, .vocabulary = 16},
};

#define GRADIENT_SCALE 0.37F

typedef struct {
    tensor *logits, *losses, *hits;
} loss_tensors;

static void reference(rig *r, void *tensors) {
    const loss_case *c = r->row;
    const loss_tensors *s = tensors;
    for (int64_t row = 0; row < c->tokens; row++) {
        int32_t target = r->targets[c->first + row];
        const double *logits = s->logits->values + row * c->vocabulary;
        double total = 0, above = 0;
        for (int64_t i = 0; target != PM_NO_TARGET && i < c->vocabulary; i++) {
            total += exp(logits[i] - logits[target]);
            above += i < target ? logits[i] >= logits[target] : logits[i] > logits[target];
        }
        if (target != PM_NO_TARGET) {
            want_exactly(s->losses, row, 0, log(total));
            want_exactly(s->hits, row, 0, above == 0);
        }
        for (int64_t i = 0; !c->no_gradient && i < c->vocabulary; i++) {
            double slope = 0;
            if (target != PM_NO_TARGET)
                slope = exp(logits[i] - logits[target]) / total - (i == target);
            want_exactly(s->logits, row, i, slope * GRADIENT_SCALE);
        }
    }
}

static void calls(rig *r, void *tensors) {
    const loss_case *c = r->row;
    const loss_tensors *s = tensors;
    pm_loss op = {
        .first = c->first,
        .tokens = c->tokens,
        .vocabulary = c->vocabulary,
        .logits = rows_of(s->logits),
        .gradient = !c->no_gradient,
        .gradient_scale = GRADIENT_SCALE,
        .losses = data_of(s->losses),
        .hits = data_of(s->hits),
    };
    r->kernels->loss(r->device, &op);
}

// In turn: the last id, id 0 as a clear hit, no target over NaN logits, a tie for the top, any id.
static void choose_targets(rig *r, const loss_case *c, double top, double *all_logits) {
    for (int64_t token = 0; token < r->tokens; token++)
        r->targets[token] = (int32_t)pm_random_below(&r->random, (uint64_t)c->vocabulary);
    for (int64_t row = 0; row < c->tokens; row++) {
        int32_t *target = &r->targets[c->first + row];
        double *logits = all_logits + row * c->vocabulary;
        switch (row % 5) {
        case 0:
            *target = (int32_t)c->vocabulary - 1;
            break;
        case 1:
            *target = 0;
            logits[0] = top + 8;
            break;
        case 2:
            *target = PM_NO_TARGET;
            for (int64_t i = 0; i < c->vocabulary; i++) logits[i] = NAN;
            break;
        case 3:
            logits[row % 2 ? 0 : c->vocabulary - 1] = logits[*target] = top;
            break;
        default:
            break;
        }
    }
}

static void loss(rig *r) {
    const loss_case *c = r->row;
    rig_skip_if_large(c->tokens * c->vocabulary);
    rig_batch(r, &(batch_shape){.lengths = {c->first + c->tokens, 3}}, PM_WIDTH_UNIT, 64);
    int64_t gap = pm_round_up(c->vocabulary, 8) - c->vocabulary + c->more_gap;
    loss_tensors s = {0};
    s.logits =
        rig_tensor(r, (tensor){"logits", UPDATED, c->no_gradient ? FLOATS : ACTIVATIONS, c->tokens,
                               c->vocabulary, .gap = gap, .gap_is_scratch = true, .noise = 1e-6});
    s.losses = rig_tensor(r, (tensor){"losses", OUTPUT, FLOATS, c->tokens, 1, .noise = 0.1});
    s.hits = rig_floats(r, "hits", OUTPUT, c->tokens, 1);
    double spread = c->spread > 0 ? c->spread : 4;
    rig_fill(r, s.logits, c->centre - spread, c->centre + spread);
    choose_targets(r, c, c->centre + spread, s.logits->values);
    rig_check(r, reference, calls, &s);
}

int main(void) {
    const case_table tables[] = {CASES(loss, cases)};
    return rig_main(tables, PM_COUNT(tables));
}
