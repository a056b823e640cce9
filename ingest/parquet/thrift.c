#include "ingest/parquet/thrift.h"

enum { STOP, YES, NO, INT8, INT16, INT32, INT64, REAL, BYTES, LIST, SET, MAP, STRUCT };
enum { DEEPEST = 32, LONG_LIST = 15 };

uint64_t pm_cursor_number(pm_cursor *cursor, size_t size) {
    pm_cursor bytes = pm_cursor_take(cursor, size);
    uint64_t number = 0;
    for (size_t i = 0; i < pm_cursor_left(&bytes); i++) number |= (uint64_t)bytes.next[i] << 8 * i;
    return number;
}

uint64_t pm_cursor_varint(pm_cursor *cursor) {
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = pm_cursor_number(cursor, 1);
        number |= (byte & 0x7F) << shift;
        if (byte < 0x80) return cursor->failed ? 0 : number;
    }
    pm_cursor_fail(cursor);
    return 0;
}

int64_t pm_cursor_zigzag(pm_cursor *cursor) {
    uint64_t number = pm_cursor_varint(cursor);
    return (int64_t)(number >> 1 ^ -(number & 1));
}

static bool expect(pm_cursor *cursor, bool holds) {
    if (!holds) pm_cursor_fail(cursor);
    return !cursor->failed;
}

bool pm_thrift_next(pm_cursor *cursor, pm_thrift_field *field) {
    uint64_t head = pm_cursor_number(cursor, 1);
    if (head == STOP) return false;
    int64_t id = head >> 4 ? field->id + (int64_t)(head >> 4) : pm_cursor_zigzag(cursor);
    *field = (pm_thrift_field){.id = (int32_t)id, .type = head & 0xF};
    return expect(cursor, id >= 0 && id <= INT16_MAX);
}

bool pm_thrift_bool(pm_cursor *cursor, pm_thrift_field field) {
    return expect(cursor, field.type == YES || field.type == NO) && field.type == YES;
}

int64_t pm_thrift_int(pm_cursor *cursor, pm_thrift_field field) {
    return expect(cursor, field.type >= INT16 && field.type <= INT64) ? pm_cursor_zigzag(cursor)
                                                                      : 0;
}

int64_t pm_thrift_count(pm_cursor *cursor, pm_thrift_field field) {
    int64_t number = pm_thrift_int(cursor, field);
    return expect(cursor, number >= 0) ? number : 0;
}

pm_cursor pm_thrift_bytes(pm_cursor *cursor, pm_thrift_field field) {
    expect(cursor, field.type == BYTES);
    return pm_cursor_take(cursor, pm_cursor_varint(cursor));
}

// Every item takes a byte at least, so the count never exceeds the bytes left.
static size_t read_list_head(pm_cursor *cursor, uint8_t *item_type) {
    uint64_t head = pm_cursor_number(cursor, 1);
    uint64_t count = head >> 4 == LONG_LIST ? pm_cursor_varint(cursor) : head >> 4;
    *item_type = head & 0xF;
    return expect(cursor, count <= pm_cursor_left(cursor)) ? count : 0;
}

size_t pm_thrift_structs(pm_cursor *cursor, pm_thrift_field field) {
    uint8_t item_type = STOP;
    size_t count = expect(cursor, field.type == LIST) ? read_list_head(cursor, &item_type) : 0;
    return expect(cursor, count == 0 || item_type == STRUCT) ? count : 0;
}

bool pm_thrift_enter(pm_cursor *cursor, pm_thrift_field field) {
    return expect(cursor, field.type == STRUCT);
}

// A field's truth lies in its head, but an item's in a byte of its own.
static uint8_t item_layout(uint8_t type) {
    return type == YES || type == NO ? INT8 : type;
}

static void skip(pm_cursor *cursor, uint8_t type, int depth) {
    if (!expect(cursor, depth < DEEPEST) || type == YES || type == NO) return;
    if (type == INT8 || type == REAL) {
        pm_cursor_take(cursor, type == REAL ? 8 : 1);
    } else if (type >= INT16 && type <= INT64) {
        pm_cursor_varint(cursor);
    } else if (type == BYTES) {
        pm_cursor_take(cursor, pm_cursor_varint(cursor));
    } else if (type == LIST || type == SET) {
        uint8_t item_type = STOP;
        for (size_t left = read_list_head(cursor, &item_type); left && !cursor->failed; left--)
            skip(cursor, item_layout(item_type), depth + 1);
    } else if (expect(cursor, type == STRUCT)) { // Parquet has no use for maps
        for (pm_thrift_field field = {0}; pm_thrift_next(cursor, &field);)
            skip(cursor, field.type, depth + 1);
    }
}

void pm_thrift_skip(pm_cursor *cursor, pm_thrift_field field) {
    skip(cursor, field.type, 0);
}
