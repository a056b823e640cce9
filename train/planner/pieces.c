#include "train/planner/pieces.h"

#include "common/memory.h"

pm_cutting pm_cutting_of(int64_t length, int ranks, int64_t micro_tokens) {
    const int64_t round_tokens = ranks * micro_tokens;
    pm_cutting cutting = {length, ranks, pm_ceil_div(length, round_tokens), 0};
    const int64_t least_round = ranks == 1 ? 1 : (int64_t)ranks * PM_LOOKBACK_TOKENS;
    if (cutting.rounds > 1) cutting.last_round_start = PM_MAX(length - round_tokens, least_round);
    return cutting;
}

static pm_piece even_part(pm_piece whole, int64_t parts, int64_t index) {
    const int64_t each = whole.tokens / parts, longer = whole.tokens % parts;
    return (pm_piece){whole.start + index * each + PM_MIN(index, longer), each + (index < longer)};
}

pm_piece pm_piece_of(const pm_cutting *cutting, int64_t round, int place) {
    const pm_piece early = {0, cutting->last_round_start};
    const pm_piece last = {early.tokens, cutting->length - early.tokens};
    const int64_t early_rounds = cutting->rounds - 1;
    return even_part(round < early_rounds ? even_part(early, early_rounds, round) : last,
                     cutting->ranks, place);
}
