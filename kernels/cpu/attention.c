// Causal attention in square tiles, so that only one tile's scores exist at a time. Backward makes
// two passes, one that owns queries and one that owns keys, so no two threads add to one row.
#include <string.h>

#include "kernels/cpu/lanes.h"

enum { SIDE = 2 * PM_CPU_TILE };

typedef float square[SIDE][SIDE]; // [queries, keys]

// Up to SIDE neighbouring tokens of one segment, in one head.
typedef struct {
    int64_t row, position, count, head;
} tile;

typedef struct {
    const pm_cpu *cpu;
    const pm_attention *op;
    const pm_attention_gradients *gradients;
} task;

static int64_t group_of(const pm_attention *op) {
    return op->shape.heads / op->shape.key_heads;
}

// It has no tokens unless `token` starts a tile.
static tile tile_at(const pm_cpu *cpu, int64_t token, int64_t head) {
    if (token >= cpu->tokens || cpu->positions[token] % SIDE != 0) return (tile){0};
    tile t = {token, cpu->positions[token], 1, head};
    while (t.count < SIDE && token + t.count < cpu->tokens && cpu->positions[token + t.count] > 0)
        t.count++;
    return t;
}

// Those from `position` on that any of the queries sees.
static tile keys_from(const pm_attention *op, tile queries, int64_t position) {
    const int64_t end = op->past + queries.position + queries.count;
    return (tile){queries.row - queries.position + position, position, PM_MIN(SIDE, end - position),
                  queries.head / group_of(op)};
}

static int64_t last_seen(const pm_attention *op, tile queries, int64_t query, tile keys) {
    return PM_MIN(op->past + queries.position + query - keys.position, keys.count - 1);
}

static float *row_of(const pm_attention *op, pm_rows rows, tile t, int64_t index) {
    return pm_cpu_row(rows, t.row + index) + t.head * op->shape.head_size;
}

static void clear(const pm_attention *op, pm_rows rows, tile t) {
    for (int64_t i = 0; i < t.count; i++)
        memset(row_of(op, rows, t, i), 0, (size_t)op->shape.head_size * sizeof(float));
}

// products = scale a b'
static void multiply_rows(const task *w, float scale, pm_rows a, tile queries, pm_rows b, tile keys,
                          square products) {
    w->cpu->blas.sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (blasint)queries.count,
                       (blasint)keys.count, (blasint)w->op->shape.head_size, scale,
                       row_of(w->op, a, queries, 0), (blasint)a.pitch, row_of(w->op, b, keys, 0),
                       (blasint)b.pitch, 0, products[0], SIDE);
}

// sums += weights terms. Weights are transposed to sum over the queries.
static void add_weighted(const task *w, square weights, enum CBLAS_TRANSPOSE transpose,
                         pm_rows terms, tile from, pm_rows sums, tile to) {
    w->cpu->blas.sgemm(CblasRowMajor, transpose, CblasNoTrans, (blasint)to.count,
                       (blasint)w->op->shape.head_size, (blasint)from.count, 1, weights[0], SIDE,
                       row_of(w->op, terms, from, 0), (blasint)terms.pitch, 1,
                       row_of(w->op, sums, to, 0), (blasint)sums.pitch);
}

// Turns scores into exp(score - shift), and those after `last` into 0. Returns their sum.
VECTORISED static float exponentiate(float *scores, int64_t last, float shift) {
    lanes sums = {0};
    const int seen = (int)last + 1;
    for (int first = 0; first < SIDE; first += PM_CPU_TILE)
        EACH_LANE(i) {
            const float weight = exp_nonpositive(scores[first + i] - shift);
            sums[i] += scores[first + i] = choose(first + i < seen, weight, 0);
        }
    return sum_lanes(sums);
}

static void scale_row(float *row, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i++) row[i] *= factor;
}

static float *log_sum_of(const pm_attention *op, tile queries, int64_t index) {
    return op->log_sums + (queries.row + index) * op->shape.heads + queries.head;
}

static void attend(const task *w, tile queries) {
    const pm_attention *op = w->op;
    square scores = {{0}};
    float largest[SIDE], sums[SIDE] = {0};
    for (int i = 0; i < SIDE; i++) largest[i] = -INFINITY;
    clear(op, op->out, queries);
    for (tile keys = keys_from(op, queries, 0); keys.count > 0;
         keys = keys_from(op, queries, keys.position + SIDE)) {
        multiply_rows(w, op->scale, op->q, queries, op->k, keys, scores);
        for (int64_t i = 0; i < queries.count; i++) {
            const int64_t last = last_seen(op, queries, i, keys);
            const float before = largest[i];
            for (int64_t j = 0; j <= last; j++) largest[i] = PM_MAX(largest[i], scores[i][j]);
            const float kept = exp_nonpositive(before - largest[i]);
            sums[i] = kept * sums[i] + exponentiate(scores[i], last, largest[i]);
            scale_row(row_of(op, op->out, queries, i), op->shape.head_size, kept);
        }
        add_weighted(w, scores, CblasNoTrans, op->v, keys, op->out, queries);
    }
    for (int64_t i = 0; i < queries.count; i++) {
        scale_row(row_of(op, op->out, queries, i), op->shape.head_size, 1 / sums[i]);
        if (op->log_sums) *log_sum_of(op, queries, i) = largest[i] + logf(sums[i]);
    }
}

// The softmax again, and the gradient of q k'.
VECTORISED static void replay(const task *w, tile queries, tile keys, square weights,
                              square slopes) {
    const pm_attention *op = w->op;
    multiply_rows(w, op->scale, op->q, queries, op->k, keys, weights);
    multiply_rows(w, 1, w->gradients->out, queries, op->v, keys, slopes);
    for (int64_t i = 0; i < queries.count; i++) {
        const float mean = dot(row_of(op, op->out, queries, i),
                               row_of(op, w->gradients->out, queries, i), op->shape.head_size);
        exponentiate(weights[i], last_seen(op, queries, i, keys), *log_sum_of(op, queries, i));
#pragma omp simd
        for (int64_t j = 0; j < keys.count; j++)
            slopes[i][j] = op->scale * weights[i][j] * (slopes[i][j] - mean);
    }
}

static void query_gradients(const task *w, tile queries) {
    square weights = {{0}}, slopes;
    clear(w->op, w->gradients->q, queries);
    for (tile keys = keys_from(w->op, queries, 0); keys.count > 0;
         keys = keys_from(w->op, queries, keys.position + SIDE)) {
        replay(w, queries, keys, weights, slopes);
        add_weighted(w, slopes, CblasNoTrans, w->op->k, keys, w->gradients->q, queries);
    }
}

static void key_gradients(const task *w, tile keys) {
    const pm_attention_gradients *d = w->gradients;
    const int64_t group = group_of(w->op);
    square weights = {{0}}, slopes;
    clear(w->op, d->k, keys);
    clear(w->op, d->v, keys);
    for (int64_t head = keys.head * group; head < (keys.head + 1) * group; head++) {
        tile queries = tile_at(w->cpu, keys.row, head);
        do {
            replay(w, queries, keys, weights, slopes);
            add_weighted(w, weights, CblasTrans, d->out, queries, d->v, keys);
            add_weighted(w, slopes, CblasTrans, w->op->q, queries, d->k, keys);
            queries = tile_at(w->cpu, queries.row + queries.count, head);
        } while (queries.position > 0);
    }
}

typedef struct {
    const task *task;
    void (*visit)(const task *, tile);
} pass;

static void visit_token(const void *context, int64_t index) {
    const pass *p = context;
    const pm_cpu *cpu = p->task->cpu;
    const tile t = tile_at(cpu, index % cpu->tokens, index / cpu->tokens);
    if (t.count > 0) p->visit(p->task, t);
}

static void for_each_tile(const task *w, int64_t heads, void (*visit)(const task *, tile)) {
    pm_blas_for_each(&w->cpu->blas, heads * w->cpu->tokens, SIDE, visit_token, &(pass){w, visit});
}

void pm_cpu_attention_forward(pm_device *device, const pm_attention *op) {
    const task w = {pm_cpu_if_sound(device), op, NULL};
    if (w.cpu) for_each_tile(&w, op->shape.heads, attend);
}

void pm_cpu_attention_backward(pm_device *device, const pm_attention *op,
                               const pm_attention_gradients *gradients) {
    const task w = {pm_cpu_if_sound(device), op, gradients};
    if (!w.cpu) return;
    for_each_tile(&w, op->shape.heads, query_gradients);
    for_each_tile(&w, op->shape.key_heads, key_gradients);
}
