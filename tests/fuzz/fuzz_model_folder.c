// A folder with a small model's config.json and weights, unless the input has its own, and with the
// input's adapter and tokenizer. What opens can be read whole.
#include "ingest/tokenizer/tokenizer.h"
#include "tests/fuzz/folder.h"
#include "train/hub/folder.h"

static const pm_tokenizer_record ids = {"ids", .vocab_size = 16, .start_token = -1,
                                        .end_token = -1};

static pm_flat new_weights(const pm_model *model) {
    pm_flat weights = {.host = calloc((size_t)pm_model_flat_count(model), sizeof(float))};
    if (!weights.host) abort();
    return weights;
}

static void save_base(const char *folder) {
    const pm_model model = pm_mamba1_model_of(1, 32, ids.vocab_size);
    const pm_flat weights = new_weights(&model);
    if (!pm_save_model(folder, &model, &ids, weights, PM_BF16, NULL, &(pm_error){0})) abort();
    free(weights.host);
}

static void add_from_base(const char *folder, const char *name) {
    const pm_path path = pm_path_in(folder, name);
    if (!pm_path_exists(path.text) &&
        link(pm_path_in(in_scratch("base").text, name).text, path.text) != 0)
        abort();
}

// As --init does. Frees `store`.
static void adopt(pm_saved_model *saved, pm_tokenizer_record *store) {
    if (pm_saved_model_adopt_tokenizer(saved, store, "store", &(pm_error){0}) &&
        (store->vocab_size > saved->model.vocabulary ||
         store->start_token >= saved->model.vocabulary))
        abort();
    pm_tokenizer_record_free(store);
}

static void add_token(pm_saved_model *saved) {
    pm_error err;
    pm_tokenizer_record store = {0};
    pm_tokenizer *own = pm_tokenizer_parse("own", saved->tokenizer.json, NULL, &err);
    pm_tokenizer *more = own ? pm_tokenizer_extend(own, &(const char *){"<new>"}, 1, &err) : NULL;
    if (more && pm_tokenizer_describe(more, &(pm_tokenizer_choices){.bare = true}, &store, &err))
        adopt(saved, &store);
    pm_tokenizer_close(more);
    pm_tokenizer_close(own);
}

static void start_from(pm_saved_model *saved) {
    pm_error err;
    pm_tokenizer_record store = {0};
    if (!pm_tokenizer_record_copy(&store, &ids, &err)) abort();
    adopt(saved, &store);
    if (saved->tokenizer.json) add_token(saved);
    const pm_flat weights = new_weights(&saved->model);
    if (!pm_saved_model_load(saved, weights, &err) && !strstr(err.message, "finite")) abort();
    if (!pm_saved_model_checksum(saved, &(uint64_t){0}, &err)) abort();
    free(weights.host);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!pm_path_exists(in_scratch("base").text)) save_base(in_scratch("base").text);
    const pm_path folder = lay_out_files(data, size);
    // With a model beside it, an adapter's path to its base is never followed out of the folder.
    add_from_base(folder.text, PM_CONFIG_FILE);
    if (!pm_path_exists(pm_path_in(folder.text, PM_WEIGHTS_FILE ".index.json").text))
        add_from_base(folder.text, PM_WEIGHTS_FILE);
    pm_saved_model *saved = pm_saved_model_open(folder.text, &(pm_error){0});
    if (saved) start_from(saved);
    pm_saved_model_close(saved);
    return 0;
}
