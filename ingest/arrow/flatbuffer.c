#include "ingest/arrow/flatbuffer.h"

enum { OFFSET_BYTES = 4, SLOT_BYTES = 2, FIRST_SLOT = 4 };

static bool holds(pm_flatbuffer *buffer, uint64_t place, uint64_t bytes) {
    buffer->failed |= place > buffer->bytes.size || bytes > buffer->bytes.size - place;
    return !buffer->failed;
}

// Little-endian, of up to 8 bytes. Fails `buffer` if they lie outside it.
static uint64_t read_at(pm_flatbuffer *buffer, uint64_t place, size_t bytes) {
    uint64_t number = 0;
    if (holds(buffer, place, bytes)) memcpy(&number, buffer->bytes.data + place, bytes);
    return number;
}

static uint64_t follow(pm_flatbuffer *buffer, uint64_t place) {
    return place + read_at(buffer, place, OFFSET_BYTES);
}

pm_fb_table pm_fb_root(pm_flatbuffer *buffer) {
    return (pm_fb_table){buffer, follow(buffer, 0)};
}

// A table begins with the way back to a list of where its fields lie. 0 if the field is absent.
static uint64_t find_field(pm_fb_table table, int field) {
    if (table.place == 0) return 0;
    int64_t back = (int32_t)read_at(table.buffer, table.place, OFFSET_BYTES);
    uint64_t slots = table.place - (uint64_t)back, slot = FIRST_SLOT + SLOT_BYTES * (uint64_t)field;
    if (slot >= read_at(table.buffer, slots, SLOT_BYTES)) return 0;
    uint64_t offset = read_at(table.buffer, slots + slot, SLOT_BYTES);
    return offset ? table.place + offset : 0;
}

uint64_t pm_fb_number(pm_fb_table table, int field, size_t bytes, uint64_t if_absent) {
    uint64_t place = find_field(table, field);
    return place ? read_at(table.buffer, place, bytes) : if_absent;
}

pm_fb_table pm_fb_child(pm_fb_table table, int field) {
    uint64_t place = find_field(table, field);
    return (pm_fb_table){table.buffer, place ? follow(table.buffer, place) : 0};
}

pm_fb_vector pm_fb_list(pm_fb_table table, int field, size_t item_bytes) {
    uint64_t place = pm_fb_child(table, field).place;
    uint64_t count = place ? read_at(table.buffer, place, OFFSET_BYTES) : 0;
    bool fits = holds(table.buffer, place + OFFSET_BYTES, count * item_bytes);
    return (pm_fb_vector){table.buffer, place + OFFSET_BYTES, fits ? count : 0};
}

const char *pm_fb_text(pm_fb_table table, int field) {
    pm_fb_vector text = pm_fb_list(table, field, 1);
    if (text.count == 0) return "";
    bool ends = read_at(table.buffer, text.place + text.count, 1) == 0;
    table.buffer->failed |= !ends;
    return table.buffer->failed ? "" : table.buffer->bytes.data + text.place;
}

pm_fb_table pm_fb_table_at(pm_fb_vector tables, uint64_t index) {
    return (pm_fb_table){tables.buffer, follow(tables.buffer, tables.place + OFFSET_BYTES * index)};
}

void pm_fb_take(pm_fb_vector *vector, uint64_t *numbers, size_t count) {
    vector->buffer->failed |= vector->count == 0;
    vector->count -= vector->count > 0;
    for (size_t i = 0; i < count; i++, vector->place += sizeof *numbers)
        numbers[i] = read_at(vector->buffer, vector->place, sizeof *numbers);
}
