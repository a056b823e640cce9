#include "train/data/mixture.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/progress.h"
#include "schema/tokenizer_merge.h"

enum { MOST_OPEN_STORES = 512 };

// The first stores stay open, and the others are opened for each read. Chains come in random order,
// so no cache could do better. Most descriptors are left to MPI and NCCL.
static pm_dataset *open_dataset(const pm_mixture *mixture, const char *path, bool validation,
                                pm_error *err) {
    size_t opened = mixture->training_count + mixture->validation_count;
    if (opened == 0) return pm_dataset_open(path, validation, err);
    size_t most_open = PM_MIN((size_t)sysconf(_SC_OPEN_MAX) / 4, MOST_OPEN_STORES);
    return pm_dataset_open_light(path, validation, opened < most_open, err);
}

static bool check_tokenizer(const pm_mixture *mixture, const pm_dataset_facts *facts,
                            pm_error *err) {
    const pm_dataset_facts *first = pm_dataset_describe(mixture->training[0]);
    const pm_tokenizer_record *ours = first->tokenizer, *theirs = facts->tokenizer;
    if (strcmp(ours->identity, theirs->identity) == 0 && ours->vocab_size == theirs->vocab_size)
        return true;
    return pm_fail(err,
                   "%s: its tokenizer (%s, %d ids) is not that of %s (%s, %d ids). Ingest both "
                   "with one --tokenizer.",
                   facts->path, theirs->name, theirs->vocab_size, first->path, ours->name,
                   ours->vocab_size);
}

static bool check_targets(const pm_dataset_facts *facts, pm_error *err) {
    if (facts->targets > 0) return true;
    if (facts->chains == 0)
        return pm_fail(err, "%s: it has no training packs. Pack it again with a smaller --val.",
                       facts->path);
    return pm_fail(
        err,
        "%s: it has no targets to learn from: every token is masked, cut off or alone in "
        "its document. Pack it again with --long carry or a larger --length.",
        facts->path);
}

static bool add_training(pm_mixture *mixture, const char *path, pm_error *err) {
    pm_dataset *dataset = open_dataset(mixture, path, false, err);
    if (!dataset) return false;
    const pm_dataset_facts *facts = pm_dataset_describe(dataset);
    mixture->first_chain[mixture->training_count] = mixture->chains;
    mixture->training[mixture->training_count++] = dataset;
    mixture->chains += facts->chains;
    mixture->tokens += facts->tokens;
    mixture->longest_chain = PM_MAX(mixture->longest_chain, facts->longest_chain);
    return check_tokenizer(mixture, facts, err) && check_targets(facts, err);
}

static bool merge_tokenizers(pm_mixture *mixture, pm_error *err) {
    bool ok = (mixture->tokenizer = pm_allocate(1, sizeof *mixture->tokenizer, err)) != NULL;
    for (size_t i = 0; ok && i < mixture->training_count; i++) {
        const pm_dataset_facts *facts = pm_dataset_describe(mixture->training[i]);
        ok = i == 0 ? pm_tokenizer_record_copy(mixture->tokenizer, facts->tokenizer, err)
                    : pm_tokenizer_record_merge(mixture->tokenizer, facts->tokenizer, facts->path,
                                                err);
    }
    return ok;
}

// A split without targets is left out.
static bool add_validation(pm_mixture *mixture, const char *path, bool validation_split,
                           pm_error *err) {
    pm_dataset *dataset = open_dataset(mixture, path, validation_split, err);
    if (!dataset) return false;
    const pm_dataset_facts *facts = pm_dataset_describe(dataset);
    if (facts->targets == 0) {
        pm_dataset_close(dataset);
        return true;
    }
    mixture->validation[mixture->validation_count++] = dataset;
    mixture->validation_tokens += facts->tokens;
    mixture->longest_validation_chain =
        PM_MAX(mixture->longest_validation_chain, facts->longest_chain);
    return check_tokenizer(mixture, facts, err);
}

static bool is_trained_on(const pm_mixture *mixture, const pm_dataset *dataset) {
    const char *fingerprint = pm_dataset_describe(dataset)->fingerprint;
    for (size_t i = 0; i < mixture->training_count; i++)
        if (strcmp(pm_dataset_describe(mixture->training[i])->fingerprint, fingerprint) == 0)
            return true;
    return false;
}

// Its validation split, or all of it if it has none.
static bool add_validation_store(pm_mixture *mixture, const char *path, pm_error *err) {
    size_t index = mixture->validation_count;
    if (!add_validation(mixture, path, true, err)) return false;
    if (mixture->validation_count > index) return true;
    if (!add_validation(mixture, path, false, err)) return false;
    if (mixture->validation_count == index)
        return pm_fail(err, "%s: it has no targets to validate on. Give --val-store another store.",
                       path);
    if (is_trained_on(mixture, mixture->validation[index]))
        pm_note("warning: %s has no validation split, so validation is on the training data. Pack "
                "it with --val to hold some out.",
                path);
    return true;
}

static bool open_validation(pm_mixture *mixture, const pm_mixture_options *options, pm_error *err) {
    for (size_t i = 0; i < options->validation_count; i++)
        if (!add_validation_store(mixture, options->validation_paths[i], err)) return false;
    for (size_t i = 0; options->validation_count == 0 && i < options->count; i++)
        if (!add_validation(mixture, options->paths[i], true, err)) return false;
    return true;
}

static bool number_chains(pm_mixture *mixture, const double *weights, pm_error *err) {
    mixture->chain_tokens = pm_allocate((size_t)mixture->chains, sizeof(int64_t), err);
    if (!mixture->chain_tokens) return false;
    for (size_t i = 0; i < mixture->training_count; i++) {
        int64_t first = mixture->first_chain[i];
        int64_t count = pm_dataset_describe(mixture->training[i])->chains;
        for (int64_t chain = 0; chain < count; chain++)
            mixture->chain_tokens[first + chain] =
                pm_dataset_chain_tokens(mixture->training[i], chain);
        if (weights)
            mixture->sources[mixture->source_count++] = (pm_order_source){first, count, weights[i]};
    }
    if (!weights)
        mixture->sources[mixture->source_count++] = (pm_order_source){0, mixture->chains, 1};
    return true;
}

pm_mixture *pm_mixture_open(const pm_mixture_options *options, pm_error *err) {
    pm_mixture *mixture = pm_allocate(1, sizeof *mixture, err);
    if (!mixture) return NULL;
    size_t count = options->count, most_held = PM_MAX(count, options->validation_count);
    if (!(mixture->training = pm_allocate(count, sizeof(pm_dataset *), err))) goto failed;
    if (!(mixture->validation = pm_allocate(most_held, sizeof(pm_dataset *), err))) goto failed;
    if (!(mixture->first_chain = pm_allocate(count, sizeof(int64_t), err))) goto failed;
    if (!(mixture->sources = pm_allocate(count, sizeof(pm_order_source), err))) goto failed;
    for (size_t i = 0; i < count; i++)
        if (!add_training(mixture, options->paths[i], err)) goto failed;
    if (!merge_tokenizers(mixture, err)) goto failed;
    if (open_validation(mixture, options, err) && number_chains(mixture, options->weights, err))
        return mixture;
failed:
    pm_mixture_close(mixture);
    return NULL;
}

void pm_mixture_close(pm_mixture *mixture) {
    if (!mixture) return;
    for (size_t i = 0; i < mixture->training_count; i++) pm_dataset_close(mixture->training[i]);
    for (size_t i = 0; i < mixture->validation_count; i++) pm_dataset_close(mixture->validation[i]);
    free(mixture->training);
    free(mixture->validation);
    free(mixture->first_chain);
    free(mixture->chain_tokens);
    free(mixture->sources);
    if (mixture->tokenizer) pm_tokenizer_record_free(mixture->tokenizer);
    free(mixture->tokenizer);
    free(mixture);
}

pm_order_options pm_mixture_order(const pm_mixture *mixture, uint64_t seed, int64_t batch_tokens) {
    return (pm_order_options){.chain_tokens = mixture->chain_tokens,
                              .sources = mixture->sources,
                              .source_count = mixture->source_count,
                              .seed = seed,
                              .batch_tokens = batch_tokens};
}

bool pm_mixture_read_chain(const pm_mixture *mixture, int64_t chain, pm_documents *documents,
                           pm_error *err) {
    size_t store = 0;
    for (size_t after = mixture->training_count; after - store > 1;) {
        size_t middle = (store + after) / 2;
        *(mixture->first_chain[middle] <= chain ? &store : &after) = middle;
    }
    return pm_dataset_read_chain(mixture->training[store], chain - mixture->first_chain[store],
                                 documents, err);
}
