#include <algorithm>
#include <tuple>

#include "kernels/cuda/products/tiles.cuh"

namespace {

constexpr int BAND_TILES = 8; // a wave then covers a square, which shares most

constexpr double NARROWEST_STEP = 0.4; // of a whole tile's time: bound by loading

// The model's four kinds of product, and all of a group alike.
bool suits(const pm_matmul &op, const pm_matmul &first) {
    const bool known = op.transpose_a ? !op.transpose_b && op.fp32_out
                       : op.fp32_out  ? op.transpose_b
                                      : !op.accumulate;
    const bool alike = op.k == first.k && op.transpose_a == first.transpose_a &&
                       op.transpose_b == first.transpose_b && op.fp32_out == first.fp32_out;
    const size_t out_bytes = op.fp32_out ? sizeof(float) : sizeof(bf16);
    return known && alike && pm_scale_of(&op) == 1 && op.m <= 256 * TILE_SIDE &&
           op.n <= 256 * BOX && op.n * out_bytes % 16 == 0 && is_aligned(op.a, sizeof(bf16)) &&
           is_aligned(op.b, sizeof(bf16)) && is_aligned(op.out, out_bytes);
}

// Goes in bands across the shorter side, and along the longer one there and back.
bool add_tiles(const pm_matmul &op, int product, Tiles &tiles) {
    const int longer = pm_ceil_div(std::max(op.m, op.n), TILE_SIDE);
    const int shorter = pm_ceil_div(std::min(op.m, op.n), TILE_SIDE);
    const int band = pm_ceil_div(shorter, std::max((shorter + BAND_TILES / 2) / BAND_TILES, 1));
    if (tiles.count + longer * shorter > Tiles::MOST) return false;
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

int count_tiles(const pm_matmul &op) {
    return pm_ceil_div(op.m, TILE_SIDE) * pm_ceil_div(op.n, TILE_SIDE);
}

// A few rows past the last whole tile take as long as a whole one. Where they alone would start
// another wave, as dt's rows of Mamba-2's in_proj do at 1.3B, this runs them apart.
void take_off_last_rows(Device &device, pm_matmul *each, int count) {
    int tiles = 0;
    for (int i = 0; i < count; i++) tiles += count_tiles(each[i]);
    for (pm_matmul *op = each; op < each + count; op++) {
        pm_matmul rest = *op;
        rest.m = op->m % TILE_SIDE;
        const int64_t kept = op->m - rest.m;
        const bool saves_a_wave =
            tiles > device.clusters && (tiles - 1) % device.clusters < count_tiles(rest);
        if (!op->transpose_a || !op->fp32_out || kept == 0 || rest.m > BOX || !saves_a_wave)
            continue;
        rest.a.data = static_cast<bf16 *>(op->a.data) + kept;
        rest.out.data = static_cast<float *>(op->out.data) + kept * op->out.pitch;
        op->m = kept;
        return matmul(&device, &rest);
    }
}

} // namespace

bool start_beside(Device &device, const pm_products &products) {
    pm_matmul each[PM_MOST_PRODUCTS];
    pm_products left = products;
    if (device.clusters > 0 && products.count <= PM_MOST_PRODUCTS) {
        std::copy_n(products.each, products.count, each);
        take_off_last_rows(device, each, products.count);
        left.each = each;
    }
    if (start_group(device, left, false)) return true;
    for (int i = 0; i < left.count; i++) matmul(&device, &left.each[i]);
    return false;
}

bool plan_tiles(const pm_products &products, bool alone, int clusters, Tiles &tiles) {
    if (products.count == 0 || products.count > PM_MOST_PRODUCTS || clusters == 0) return false;
    if (alone && !may_pay_alone(products.each[0])) return false;
    tiles.count = 0;
    tiles.steps = pm_ceil_div(products.each[0].k, BOX);
    for (int i = 0; i < products.count; i++) {
        const pm_matmul &op = products.each[i];
        if (!suits(op, products.each[0]) || !add_tiles(op, i, tiles)) return false;
    }
    const int full_waves = (tiles.count - 1) / clusters;
    const double even_waves = double(tiles.count) / clusters;
    const double last_wave = narrow_last_wave(tiles, clusters) / double(TILE_BOXES);
    const double waves = full_waves + std::max(last_wave, NARROWEST_STEP);
    return alone ? fills_waves(products.each[0], waves * clusters)
                 : pays_together(products.count, tiles.steps, waves, even_waves);
}
