#include "kernels/cards.h"

#include <math.h>
#include <string.h>

#include "common/memory.h"

#define GIB (1024.0 * 1024 * 1024)

const pm_card pm_cards[] = {
    {"h100", 79.18 * GIB, 132, 989e12, 3.35e12, 450e9, true},
    {"h200", 139.8 * GIB, 132, 989e12, 4.8e12, 450e9, true},
    {"b200", 178.35 * GIB, 148, 2250e12, 7.7e12, 900e9, false},
    {"a100-40gb", 39.49 * GIB, 108, 312e12, 1.555e12, 300e9, false},
    {"a100-80gb", 79.15 * GIB, 108, 312e12, 2.039e12, 300e9, false},
    {"l40s", 44.39 * GIB, 142, 362e12, 0.864e12, 32e9, false},
    {0},
};

static bool holds_words(const char *name, const char *words) {
    const char *dash = strchr(words, '-');
    if (!dash) return strcasestr(name, words) != NULL;
    char first[16] = "";
    memcpy(first, words, (size_t)(dash - words));
    return strcasestr(name, first) && strcasestr(name, dash + 1);
}

const pm_card *pm_card_named(const char *name) {
    for (const pm_card *card = pm_cards; card->name; card++)
        if (holds_words(name, card->name)) return card;
    return NULL;
}

double pm_data_sheet_flops(const char *name) {
    // These have a card's name, but not its rate.
    static const struct {
        const char *words;
        double flops_per_second;
    } variants[] = {{" mig ", NAN},
                    {"h100-pcie", 756e12},
                    {"h100-nvl", 835e12},
                    {"h200-nvl", 835e12},
                    {"gb200", 2500e12}};
    for (size_t i = 0; i < PM_COUNT(variants); i++)
        if (holds_words(name, variants[i].words)) return variants[i].flops_per_second;
    const pm_card *card = pm_card_named(name);
    return card ? card->flops_per_second : NAN;
}
