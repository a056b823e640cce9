// Reads FlatBuffers, in which Arrow writes its schema and the heads of its batches.
// Damage sets `failed`, and the read gives 0 or nothing, so callers check once at the end.
#pragma once

#include <stdint.h>

#include "common/view.h"

typedef struct {
    pm_view bytes;
    bool failed;
} pm_flatbuffer;

// One that is absent has the place 0, and all its fields are absent.
typedef struct {
    pm_flatbuffer *buffer;
    uint64_t place;
} pm_flat_table;

typedef struct {
    pm_flatbuffer *buffer;
    uint64_t place, count;
} pm_flat_vector;

// Little-endian, of up to 8 bytes. Fails `buffer` if they lie outside it.
uint64_t pm_flat_read(pm_flatbuffer *buffer, uint64_t place, size_t bytes);

pm_flat_table pm_flat_root(pm_flatbuffer *buffer);

// A `field` is its position in the table's declaration, in which a union counts twice: first its
// kind, then its table.
uint64_t pm_flat_number(pm_flat_table table, int field, size_t bytes, uint64_t if_absent);
pm_flat_table pm_flat_child(pm_flat_table table, int field);
const char *pm_flat_text(pm_flat_table table, int field); // "" if it is absent
pm_flat_vector pm_flat_list(pm_flat_table table, int field, size_t item_bytes);

pm_flat_table pm_flat_table_at(pm_flat_vector tables, uint64_t index);
// Takes the first item off a vector of numbers or of structs, each `count` numbers of 8 bytes.
void pm_flat_take(pm_flat_vector *vector, uint64_t *numbers, size_t count);
