#include "tools/bench/workload.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "train/data/mixture.h"

const char *const pm_mix_names[] = {"chat", "paper", "dense", "long", "tail", NULL};

// Lengths are log-normal, then clipped.
static const struct {
    double median, sigma, shortest, longest;
} mixes[] = {
    [PM_MIX_CHAT] = {128, 0.7, 8, 1024},    [PM_MIX_PAPER] = {494, 0.8, 57, 2048},
    [PM_MIX_DENSE] = {2048, 0, 2048, 2048}, [PM_MIX_LONG] = {32768, 0.5, 16384, 131072},
    [PM_MIX_TAIL] = {1000, 2, 1, 1 << 20},
};

static bool add(pm_workload *workload, int64_t step, int64_t length, pm_error *err) {
    if (!pm_reserve(&workload->documents, &workload->capacity, workload->count + 1,
                    sizeof *workload->documents, err))
        return false;
    workload->documents[workload->count++] = (pm_planned_document){length, (size_t)step};
    return true;
}

static int64_t draw_length(pm_mix mix, pm_random *random) {
    double length = mixes[mix].median * exp(mixes[mix].sigma * pm_random_normal(random));
    return llround(fmin(fmax(length, mixes[mix].shortest), mixes[mix].longest));
}

static int64_t clipped(int64_t length, pm_workload_size size) {
    return size.longest > 0 ? PM_MIN(length, size.longest) : length;
}

bool pm_workload_of_mix(pm_mix mix, pm_workload_size size, pm_workload *workload, pm_error *err) {
    workload->name = pm_mix_names[mix];
    for (int64_t step = 0; step < size.steps; step++) {
        pm_random random = pm_random_start((uint64_t)size.seed, (uint64_t)step);
        for (int64_t room = size.batch_tokens; room > 0;) {
            int64_t length = clipped(draw_length(mix, &random), size);
            if (!add(workload, step, PM_MIN(length, room), err)) return false;
            room -= length;
        }
    }
    return true;
}

bool pm_workload_of_document(pm_workload_size size, pm_workload *workload, pm_error *err) {
    workload->name = "document";
    for (int64_t step = 0; step < size.steps; step++)
        for (int64_t room = size.batch_tokens; room > 0; room -= clipped(room, size))
            if (!add(workload, step, clipped(room, size), err)) return false;
    return true;
}

static bool read_step(const pm_mixture *mixture, pm_order *order, pm_documents *documents,
                      pm_error *err) {
    pm_order_step chosen;
    pm_documents_clear(documents);
    bool ok = pm_order_next(order, &chosen, err);
    for (size_t i = 0; ok && i < chosen.count; i++)
        ok = pm_mixture_read_chain(mixture, chosen.chains[i], documents, err);
    return ok;
}

bool pm_visit_store_steps(const char *path, pm_workload_size size, pm_step_visitor *visit,
                          void *context, pm_error *err) {
    char *const paths[] = {(char *)path};
    pm_mixture *mixture = pm_mixture_open(&(pm_mixture_options){paths, .count = 1}, err);
    if (!mixture) return false;
    pm_order_options options = pm_mixture_order(mixture, (uint64_t)size.seed, size.batch_tokens);
    pm_order *order = pm_order_open(&options, err);
    pm_documents documents = {0};
    bool ok = order != NULL;
    for (int64_t step = 0; ok && step < size.steps; step++)
        ok =
            read_step(mixture, order, &documents, err) &&
            visit(context, &(pm_store_step){step, mixture->tokenizer->vocab_size, &documents}, err);
    pm_documents_free(&documents);
    pm_order_close(order);
    pm_mixture_close(mixture);
    return ok;
}

static bool add_store_step(void *context, const pm_store_step *step, pm_error *err) {
    pm_workload *workload = context;
    workload->vocab_size = step->vocab_size;
    for (size_t i = 0; i < step->documents->count; i++)
        if (!add(workload, step->index, step->documents->items[i].length, err)) return false;
    return true;
}

bool pm_workload_of_store(const char *path, pm_workload_size size, pm_workload *workload,
                          pm_error *err) {
    workload->name = "store";
    return pm_visit_store_steps(path, size, add_store_step, workload, err);
}

void pm_workload_free(pm_workload *workload) {
    free(workload->documents);
    *workload = (pm_workload){0};
}
