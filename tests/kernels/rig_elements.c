// Judges a tensor element by element, and shows where the wrong ones lie.
#include <inttypes.h>
#include <math.h>

#include "tests/kernels/rig.h"

enum { LISTED = 6, MAP_SIDE = 32 };

typedef struct {
    int64_t count, not_finite;
    int64_t first_row, last_row, first_column, last_column;
    int64_t cell_rows, cell_columns, cells[MAP_SIDE][MAP_SIDE];
} wrong_elements;

static int64_t cell_side(int64_t count) {
    int64_t side = 1;
    while (side * MAP_SIDE < count) side *= 2;
    return side;
}

static void add_wrong(wrong_elements *wrong, const tensor *t, int64_t row, int64_t column,
                      expectation expected) {
    const double got = got_at(t, row, column);
    if (wrong->count < LISTED)
        print_error("WRONG %s: [%" PRId64 ", %" PRId64 "] is %.7g for %.7g +- %.2g\n", t->name, row,
                    column, got, expected.want, expected.allowed);
    wrong->count++;
    wrong->not_finite += !isfinite(got);
    wrong->first_row = PM_MIN(wrong->first_row, row);
    wrong->last_row = row;
    wrong->first_column = PM_MIN(wrong->first_column, column);
    wrong->last_column = PM_MAX(wrong->last_column, column);
    wrong->cells[row / wrong->cell_rows][column / wrong->cell_columns]++;
}

static void print_map(const wrong_elements *wrong, const tensor *t) {
    print_error("In cells of %" PRId64 " x %" PRId64 ", the tenths that are wrong (# for all):\n",
                wrong->cell_rows, wrong->cell_columns);
    for (int64_t i = 0; i * wrong->cell_rows < t->rows; i++) {
        char line[MAP_SIDE + 1] = "";
        bool any = false;
        const int64_t rows = PM_MIN(wrong->cell_rows, t->rows - i * wrong->cell_rows);
        for (int64_t j = 0; j * wrong->cell_columns < t->columns; j++) {
            const int64_t columns =
                PM_MIN(wrong->cell_columns, t->columns - j * wrong->cell_columns);
            const int64_t count = wrong->cells[i][j];
            line[j] = ".0123456789#"[count ? 1 + 10 * count / (rows * columns) : 0];
            any = any || count > 0;
        }
        if (any) print_error("%8" PRId64 " %s\n", i * wrong->cell_rows, line);
    }
}

int count_unexpected(tensor *t) {
    wrong_elements wrong = {.first_row = t->rows,
                            .first_column = t->columns,
                            .cell_rows = cell_side(t->rows),
                            .cell_columns = cell_side(t->columns)};
    t->worst = 0;
    for (int64_t row = 0; row < t->rows; row++) {
        for (int64_t column = 0; column < t->columns; column++) {
            const expectation expected = t->expect(t->context, row, column);
            const double got = got_at(t, row, column), error = fabs(got - expected.want);
            if (got == expected.want || (isnan(got) && isnan(expected.want)) || expected.is_free)
                continue;
            if (error > t->worst * expected.allowed) t->worst = error / expected.allowed;
            if (!(isfinite(error) && error <= expected.allowed))
                add_wrong(&wrong, t, row, column, expected);
        }
    }
    if (wrong.count == 0) return 0;
    print_error("%s: %" PRId64 " of %" PRId64 " x %" PRId64 " are wrong, in rows %" PRId64
                " to %" PRId64 " and columns %" PRId64 " to %" PRId64 ". %" PRId64
                " are not finite, and the worst is off by %.3g times what is allowed.\n",
                t->name, wrong.count, t->rows, t->columns, wrong.first_row, wrong.last_row,
                wrong.first_column, wrong.last_column, wrong.not_finite, t->worst);
    print_map(&wrong, t);
    return 1;
}
