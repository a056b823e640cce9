// The layout in shared memory that ldmatrix, wgmma and the tensor copy engine all read.
#pragma once

#include "kernels/cuda/primitives/maths.cuh"

// Rows of UNITS times 16 bytes in shared memory, in boxes that are 128 bytes wide. Against bank
// conflicts, a row's units are numbered xor the row. Padding would be simpler, but a copy that
// scatters a line of memory over several lines there is much slower.
template <int UNITS, int ROWS> struct alignas(1024) SharedRows {
    static constexpr int BOXES = (UNITS + 7) / 8;
    Pairs4 boxes[BOXES][ROWS][8];

    DEV const Pairs4 &unit(unsigned row, unsigned index) const {
        return boxes[index / 8][row][(index ^ row) % 8];
    }
    DEV Pairs4 &unit(unsigned row, unsigned index) {
        return boxes[index / 8][row][(index ^ row) % 8];
    }
    // Eight threads fetch each row, and `part` says which this is.
    DEV void fetch(unsigned row, unsigned part, Rows from, int token, int column, bool valid) {
        const Pairs4 *first = from.at<Pairs4>(token, column + 8 * part);
        UNROLLED(i, BOXES)
            if (8 * i + part < UNITS)
                copy_async<16>(&boxes[i][row][part ^ row % 8], first + 8 * i, valid);
    }
};
