// A folder, as pm-ingest's input and as a Hugging Face cache. The paths decide what is read and as
// which split. Two shards must between them take each file that is read exactly once.
#include "ingest/sources/inputs.h"
#include "tests/fuzz/folder.h"

static const char *patterns[] = {"**/*.jsonl", "data/", "*-0000[01]-*"};

static const pm_ingest_settings choices[] = {
    {.split = NULL},
    {.split = "validation"},
    {.split = "test_sft"},
    {.includes = {patterns, .count = 2}, .excludes = {patterns + 2, .count = 1}},
};

static void check_input(const pm_input *input, const pm_input *in_other_shard) {
    const pm_view name = input->split.name;
    if (input->split.role != PM_ROLE_NONE &&
        (name.data < input->path || name.data + name.size > strchr(input->path, '\0')))
        abort();
    if (input->validation && input->split.role != PM_ROLE_VALIDATION) abort();
    if (strcmp(input->path, in_other_shard->path) != 0) abort();
    // A file that both share has a count of 2 in each.
    const int64_t mine = input->share.count, theirs = in_other_shard->share.count;
    if (!input->stray && mine + theirs != 1 && mine * theirs != 4) abort();
}

static void list_inputs(pm_ingest_settings settings, char *path_or_name) {
    pm_input_files shards[2] = {0};
    bool ok = true;
    settings.output = "corpus.db";
    settings.inputs = &path_or_name;
    settings.input_count = 1;
    settings.shard_count = 2;
    for (; ok && settings.shard_index < 2; settings.shard_index++)
        ok = pm_list_inputs(&settings, &shards[settings.shard_index], &(pm_error){0});
    if (ok && shards[0].count != shards[1].count) abort();
    for (size_t i = 0; ok && i < shards[0].count; i++)
        check_input(&shards[0].items[i], &shards[1].items[i]);
    pm_inputs_free(&shards[0]);
    pm_inputs_free(&shards[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (memmem(data, size, "..", 2)) return -1; // in refs/main, it would lead out of the folder
    pm_path folder = lay_out_files(data, size);
    if (setenv("HF_HUB_CACHE", folder.text, 1) != 0 ||
        setenv("HF_DATASETS_CACHE", folder.text, 1) != 0)
        abort();
    for (size_t i = 0; i < PM_COUNT(choices); i++) list_inputs(choices[i], folder.text);
    list_inputs(choices[0], "owner/SomeName");
    return 0;
}
