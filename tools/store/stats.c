// pm-store stats.
#include <math.h>
#include <stdio.h>

#include "common/memory.h"
#include "common/progress.h"
#include "common/terminal.h"
#include "pack/summary.h"
#include "tools/store/overview.h"

enum { BAR_COLUMNS = 36 };

static void print_heading(const pm_store *store, const pm_overview *overview) {
    printf("%s: %s store, %s, fingerprint %s\n", pm_show_name(store->path).text,
           store->packs ? "pack" : "corpus", pm_show_bytes((double)overview->file_bytes).text,
           store->fingerprint);
    printf("tokenizer %s, %s ids\n", pm_show_name(store->tokenizer->name).text,
           pm_show_count(store->tokenizer->vocab_size).text);
    if (store->packs) {
        const pm_packs_info *info = pm_packs_about(store->packs);
        printf("%s packs of %s tokens, seed %lld\n\n", overview->summary.strategy,
               pm_show_count(info->pack_length).text, (long long)overview->summary.seed);
        pm_print_pack_summary(info, &overview->summary);
    } else {
        const pm_corpus_facts *facts = pm_corpus_describe(store->corpus);
        printf("%s documents (%s with a mask), %s tokens, %s rejected records\n",
               pm_show_count(facts->documents).text, pm_show_count(facts->masked_documents).text,
               pm_show_count(facts->tokens).text, pm_show_count(facts->rejects).text);
    }
}

static void print_lengths(const pm_histogram *lengths) {
    pm_bucket_range range = pm_histogram_range(lengths);
    int64_t tallest = 1;
    for (int i = range.first; i < range.end; i++) tallest = PM_MAX(tallest, lengths->count[i]);
    printf("\n%23s %13s\n", "length", "documents");
    for (int i = range.first; i < range.end; i++) {
        int columns = (int)ceil(BAR_COLUMNS * (double)lengths->count[i] / (double)tallest);
        printf("%10s - %10s %13s%s", pm_show_count(pm_bucket_low(i)).text,
               pm_show_count(pm_bucket_high(i)).text, pm_show_count(lengths->count[i]).text,
               columns > 0 ? "  " : "");
        for (; columns > 0; columns--) putchar('#');
        putchar('\n');
    }
}

static void print_sources(const pm_overview *overview) {
    printf("\n%23s %13s  %s\n", "tokens", "documents", "source");
    for (int i = 0; i < overview->listed; i++) {
        const pm_listed_source *source = &overview->sources[i];
        printf("%23s %13s  %s\n", pm_show_count(source->tokens).text,
               pm_show_count(source->documents).text, pm_show_name(source->path).text);
    }
    if (overview->source_count > overview->listed)
        printf("%39sand %s more\n", "",
               pm_show_count(overview->source_count - overview->listed).text);
}

static void put_lengths(pm_json_writer *json, const pm_histogram *lengths) {
    pm_json_open_array(json, "length_histogram");
    for (int i = 0; i < PM_BUCKETS; i++) {
        if (lengths->count[i] == 0) continue;
        pm_json_open_object(json, NULL);
        pm_json_put_int(json, "min_length", pm_bucket_low(i));
        pm_json_put_int(json, "max_length", pm_bucket_high(i));
        pm_json_put_int(json, "documents", lengths->count[i]);
        pm_json_put_int(json, "tokens", lengths->total[i]);
        pm_json_close_object(json);
    }
    pm_json_close_array(json);
}

static void put_sources(pm_json_writer *json, const pm_overview *overview) {
    pm_json_put_int(json, "sources", overview->source_count);
    pm_json_open_array(json, "largest_sources");
    for (int i = 0; i < overview->listed; i++) {
        pm_json_open_object(json, NULL);
        pm_json_put_text(json, "path", overview->sources[i].path);
        pm_json_put_int(json, "documents", overview->sources[i].documents);
        pm_json_put_int(json, "tokens", overview->sources[i].tokens);
        pm_json_close_object(json);
    }
    pm_json_close_array(json);
}

static bool print_json(const pm_store *store, const pm_overview *overview, pm_error *err) {
    pm_json_writer json = {0};
    pm_json_open_object(&json, NULL);
    pm_json_put_text(&json, "kind", store->packs ? "packs" : "corpus");
    pm_json_put_int(&json, "bytes", overview->file_bytes);
    pm_json_put_text(&json, "tokenizer", store->tokenizer->name);
    pm_json_put_int(&json, "vocab_size", store->tokenizer->vocab_size);
    if (store->packs) {
        pm_put_pack_summary(&json, pm_packs_about(store->packs), &overview->summary);
    } else {
        const pm_corpus_facts *facts = pm_corpus_describe(store->corpus);
        pm_json_put_text(&json, "fingerprint", facts->fingerprint);
        pm_json_put_int(&json, "documents", facts->documents);
        pm_json_put_int(&json, "tokens", facts->tokens);
        pm_json_put_int(&json, "masked_documents", facts->masked_documents);
        pm_json_put_int(&json, "rejects", facts->rejects);
    }
    put_lengths(&json, &overview->summary.lengths);
    put_sources(&json, overview);
    pm_json_close_object(&json);
    return pm_json_print(&json, err);
}

bool pm_store_stats(const pm_store *store, bool json, pm_error *err) {
    pm_overview overview;
    bool ok = pm_overview_read(store, &overview, err);
    if (ok && json) {
        ok = print_json(store, &overview, err);
    } else if (ok) {
        print_heading(store, &overview);
        print_lengths(&overview.summary.lengths);
        print_sources(&overview);
    }
    pm_overview_free(&overview);
    return ok;
}
