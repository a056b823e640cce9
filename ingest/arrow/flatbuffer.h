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
} pm_fb_table;

typedef struct {
    pm_flatbuffer *buffer;
    uint64_t place, count;
} pm_fb_vector;

pm_fb_table pm_fb_root(pm_flatbuffer *buffer);

// A `field` is its position in the table's declaration, in which a union counts twice: first its
// kind, then its table.
uint64_t pm_fb_number(pm_fb_table table, int field, size_t bytes, uint64_t if_absent);
pm_fb_table pm_fb_child(pm_fb_table table, int field);
const char *pm_fb_text(pm_fb_table table, int field); // "" if it is absent
pm_fb_vector pm_fb_list(pm_fb_table table, int field, size_t item_bytes);

pm_fb_table pm_fb_table_at(pm_fb_vector tables, uint64_t index);
// Takes the first item off a vector of numbers or of structs, each `count` numbers of 8 bytes.
void pm_fb_take(pm_fb_vector *vector, uint64_t *numbers, size_t count);
