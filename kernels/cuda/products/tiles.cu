#include <algorithm>
#include <tuple>

#include "kernels/cuda/products/tiles.cuh"

namespace {

constexpr int BAND_TILES = 8; // a wave then covers a square, which shares most

constexpr double NARROWEST_STEP = 0.4; // of a whole tile's time: bound by loading

// The model's kinds of product.
bool is_known(const pm_matmul &op) {
    if (op.b_scale) return op.transpose_b && (op.fp32_out || !op.transpose_a);
    if (op.n * result_bytes(op) % 16 != 0) return false;
    return op.transpose_a ? !op.transpose_b && op.fp32_out
           : op.fp32_out  ? op.transpose_b
                          : !op.accumulate;
}

// Goes in bands across the shorter side, and along the longer one there and back.
bool add_tiles(const pm_matmul &op, int product, Tiles &tiles) {
    const int longer = pm_ceil_div(std::max(op.m, op.n), TILE_SIDE);
    const int shorter = pm_ceil_div(std::min(op.m, op.n), TILE_SIDE);
    const int band = pm_ceil_div(shorter, std::max((shorter + BAND_TILES / 2) / BAND_TILES, 1));
    if (!fits_list(op, Tiles::MOST - tiles.count)) return false;
    for (int first = 0; first < shorter; first += band)
        for (int i = 0; i < longer; i++)
            for (int across = first; across < std::min(first + band, shorter); across++) {
                const int along = first / band % 2 ? longer - 1 - i : i;
                const int box = (op.m > op.n ? across : along) * TILE_BOXES;
                tiles.each[tiles.count++] = {
                    uint8_t(product), uint8_t(op.m > op.n ? along : across), uint8_t(box),
                    uint8_t(std::min<int>(TILE_BOXES, pm_ceil_div(op.n, BOX) - box))};
            }
    return true;
}

// Cuts sorted tiles again, into ones of at most `width` boxes. Returns how many, or 0 if there is
// no room for them.
int cut_again(const Tile *from, int count, int width, Tile *to, int room) {
    int made = 0;
    for (const Tile *tile = from; tile < from + count; tile++)
        for (int box = tile->first_box; box < tile->first_box + tile->boxes; box++) {
            Tile *last = made > 0 ? &to[made - 1] : nullptr;
            if (last && last->product == tile->product && last->row_tile == tile->row_tile &&
                last->first_box + last->boxes == box && last->boxes < width)
                last->boxes++;
            else if (made < room)
                to[made++] = {tile->product, tile->row_tile, uint8_t(box), 1};
            else
                return 0;
        }
    return made;
}

// Spreads an unfilled last wave over more clusters, and returns its widest tile's boxes.
int narrow_last_wave(Tiles &tiles, int clusters) {
    const int start = (tiles.count - 1) / clusters * clusters, count = tiles.count - start;
    Tile wave[Tiles::MOST];
    std::copy_n(tiles.each + start, count, wave);
    std::sort(wave, wave + count, [](const Tile &a, const Tile &b) {
        return std::tie(a.product, a.row_tile, a.first_box) <
               std::tie(b.product, b.row_tile, b.first_box);
    });
    const int room = std::min(clusters, Tiles::MOST - start);
    for (int width = 1;; width++) // TILE_BOXES always fits
        if (const int made = cut_again(wave, count, width, tiles.each + start, room)) {
            tiles.count = start + made;
            return width;
        }
}

// A few deep products leave most clusters idle, whereas cuBLASLt cuts them along k. Times are in
// steps of a whole tile, about 0.7 us on an H100.
bool pays_together(int count, int steps, double waves, double even_waves) {
    constexpr double LAUNCH = 7, TILE_END = 2;
    constexpr double SINGLY = 1.15; // with cuBLASLt's unfilled waves, and nothing beside them
    return waves * (steps + TILE_END) <= count * LAUNCH + SINGLY * even_waves * (steps + TILE_END);
}

// Our tiles draw more power than cuBLASLt's, and gain only by storing during the next tile. That
// pays only for a large k and a few well-filled waves.
bool may_pay_alone(const pm_matmul &op) {
    constexpr int64_t LEAST_K = 2048, LEAST_TILES = 192, MOST_ROWS = 12288;
    return !op.transpose_a && op.k >= LEAST_K && op.m <= MOST_ROWS &&
           op.m * op.n >= LEAST_TILES * TILE_SIDE * TILE_SIDE;
}

bool fills_waves(const pm_matmul &op, double tile_times) {
    return double(op.m) * op.n / (TILE_SIDE * TILE_SIDE) >= 0.96 * tile_times;
}

} // namespace

bool suits(const pm_matmul &op, const pm_matmul &first) {
    const bool alike = op.transpose_a == first.transpose_a && op.transpose_b == first.transpose_b &&
                       op.fp32_out == first.fp32_out && operand_bytes(op) == operand_bytes(first);
    return is_known(op) && alike && pm_scale_of(&op) == 1 && is_aligned(op.a, operand_bytes(op)) &&
           is_aligned(op.b, operand_bytes(op)) && is_aligned(op.out, result_bytes(op));
}

bool plan_tiles(const pm_products &products, Grouping grouping, int clusters, Tiles &tiles) {
    if (products.count == 0 || products.count > PM_MOST_PRODUCTS || clusters == 0) return false;
    const pm_matmul &first = products.each[0];
    const bool fp8 = first.b_scale;
    if (grouping == ALONE && !fp8 && !may_pay_alone(first)) return false;
    tiles.count = 0;
    tiles.steps = pm_ceil_div(first.k, step_depth(fp8));
    tiles.sum_steps = pm_ceil_div(tiles.steps, pm_ceil_div(first.k, PM_FP8_SUM_TOKENS));
    if (grouping == SUMMED) tiles.steps += pm_ceil_div(products.each[1].k, step_depth(fp8));
    for (int i = 0; i < (grouping == SUMMED ? 1 : products.count); i++) {
        const pm_matmul &op = products.each[i];
        if (op.k != first.k || !suits(op, first) || !add_tiles(op, i, tiles)) return false;
    }
    const int full_waves = (tiles.count - 1) / clusters;
    const double even_waves = double(tiles.count) / clusters;
    const double last_wave = narrow_last_wave(tiles, clusters) / double(TILE_BOXES);
    if (fp8 || grouping == SUMMED) return true;
    const double waves = full_waves + std::max(last_wave, NARROWEST_STEP);
    return grouping == ALONE ? fills_waves(first, waves * clusters)
                             : pays_together(products.count, tiles.steps, waves, even_waves);
}
