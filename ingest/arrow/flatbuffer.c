#include "ingest/arrow/flatbuffer.h"

enum { OFFSET_BYTES = 4, SLOT_BYTES = 2, FIRST_SLOT = 4 };

static bool holds(pm_flatbuffer *buffer, uint64_t place, uint64_t bytes) {
    buffer->failed |= place > buffer->bytes.size || bytes > buffer->bytes.size - place;
    return !buffer->failed;
}

uint64_t pm_flat_read(pm_flatbuffer *buffer, uint64_t place, size_t bytes) {
    uint64_t number = 0;
    if (holds(buffer, place, bytes)) memcpy(&number, buffer->bytes.data + place, bytes);
    return number;
}

static uint64_t follow(pm_flatbuffer *buffer, uint64_t place) {
    return place + pm_flat_read(buffer, place, OFFSET_BYTES);
}

pm_flat_table pm_flat_root(pm_flatbuffer *buffer) {
    return (pm_flat_table){buffer, follow(buffer, 0)};
}

// A table begins with the way back to a list of where its fields lie. 0 if the field is absent.
static uint64_t find_field(pm_flat_table table, int field) {
    if (table.place == 0) return 0;
    int64_t back = (int32_t)pm_flat_read(table.buffer, table.place, OFFSET_BYTES);
    uint64_t slots = table.place - (uint64_t)back, slot = FIRST_SLOT + SLOT_BYTES * (uint64_t)field;
    if (slot >= pm_flat_read(table.buffer, slots, SLOT_BYTES)) return 0;
    uint64_t offset = pm_flat_read(table.buffer, slots + slot, SLOT_BYTES);
    return offset ? table.place + offset : 0;
}

uint64_t pm_flat_number(pm_flat_table table, int field, size_t bytes, uint64_t if_absent) {
    uint64_t place = find_field(table, field);
    return place ? pm_flat_read(table.buffer, place, bytes) : if_absent;
}

pm_flat_table pm_flat_child(pm_flat_table table, int field) {
    uint64_t place = find_field(table, field);
    return (pm_flat_table){table.buffer, place ? follow(table.buffer, place) : 0};
}

pm_flat_vector pm_flat_list(pm_flat_table table, int field, size_t item_bytes) {
    uint64_t place = pm_flat_child(table, field).place;
    uint64_t count = place ? pm_flat_read(table.buffer, place, OFFSET_BYTES) : 0;
    bool fits = holds(table.buffer, place + OFFSET_BYTES, count * item_bytes);
    return (pm_flat_vector){table.buffer, place + OFFSET_BYTES, fits ? count : 0};
}

const char *pm_flat_text(pm_flat_table table, int field) {
    pm_flat_vector text = pm_flat_list(table, field, 1);
    if (text.count == 0) return "";
    bool ends = pm_flat_read(table.buffer, text.place + text.count, 1) == 0;
    table.buffer->failed |= !ends;
    return table.buffer->failed ? "" : table.buffer->bytes.data + text.place;
}

pm_flat_table pm_flat_table_at(pm_flat_vector tables, uint64_t index) {
    return (pm_flat_table){tables.buffer,
                           follow(tables.buffer, tables.place + OFFSET_BYTES * index)};
}

void pm_flat_take(pm_flat_vector *vector, uint64_t *numbers, size_t count) {
    vector->buffer->failed |= vector->count == 0;
    vector->count -= vector->count > 0;
    for (size_t i = 0; i < count; i++, vector->place += sizeof *numbers)
        numbers[i] = pm_flat_read(vector->buffer, vector->place, sizeof *numbers);
}
