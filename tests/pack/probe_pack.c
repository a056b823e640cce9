// Work on the paper's mix of lengths, for tools/peers/pack.py:
//
//   probe_pack lengths COUNT         the lengths, as uint32 on stdout
//   probe_pack plan COUNT STRATEGY   pm-pack's whole planning at length 4096, as a line of JSON
//   probe_pack corpus COUNT PATH     a corpus store
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "pack/layout.h"
#include "tests/pack/made_corpus.h"

static bool plan(const pm_catalog *catalog, const char *strategy, pm_error *err) {
    pm_plan_options options = {.capacity = 4096, .window = PM_DEFAULT_WINDOW};
    while (strcmp(pm_strategy_names[options.strategy], strategy) != 0) {
        if (++options.strategy == PM_STRATEGY_COUNT) return pm_fail_usage(err, "no such strategy");
    }
    pm_layout layout;
    clock_t started = clock();
    bool ok = pm_layout_make(catalog, &options, PM_LONG_AUTO, &layout, err);
    if (ok)
        printf("{\"seconds\": %f, \"packs\": %lld, \"tokens\": %lld}\n",
               (double)(clock() - started) / CLOCKS_PER_SEC, (long long)layout.packs,
               (long long)layout.tokens);
    pm_layout_free(&layout);
    return ok;
}

static bool run(int argc, char **argv, pm_catalog *catalog, pm_error *err) {
    size_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    pm_random random = pm_random_start(1, 0);
    if (!pm_catalog_allocate(catalog, count, err)) return false;
    for (size_t i = 0; i < count; i++) catalog->lengths[i] = draw_mix_length(&random);
    memset(catalog->traits, 0, count); // so that its pages count, as they do in pm-pack
    if (argc == 3 && strcmp(argv[1], "lengths") == 0)
        return fwrite(catalog->lengths, sizeof(uint32_t), count, stdout) == count ||
               pm_fail_errno(err, "standard output");
    if (argc == 4 && strcmp(argv[1], "plan") == 0) return plan(catalog, argv[3], err);
    if (argc == 4 && strcmp(argv[1], "corpus") == 0)
        return write_made_corpus(&(made_corpus){catalog->lengths, count, .vocab_size = 50277},
                                 argv[3], err);
    return pm_fail_usage(err, "takes: lengths COUNT, plan COUNT STRATEGY, or corpus COUNT PATH");
}

int main(int argc, char **argv) {
    pm_error err;
    pm_catalog catalog = {0};
    bool ok = run(argc, argv, &catalog, &err);
    pm_catalog_free(&catalog);
    return ok ? 0 : pm_print_error("probe_pack", &err);
}
