// Reads Thrift's compact protocol, in which Parquet writes its footer and page headers.
// Damage sets `failed`, after which every read gives 0, so callers check once at the end.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *next, *end;
    bool failed;
} pm_cursor;

static inline size_t pm_cursor_left(const pm_cursor *cursor) {
    return (size_t)(cursor->end - cursor->next);
}

static inline void pm_cursor_fail(pm_cursor *cursor) {
    cursor->next = cursor->end;
    cursor->failed = true;
}

// The next `size` bytes, as a cursor that has failed if they are not all there.
static inline pm_cursor pm_cursor_take(pm_cursor *cursor, uint64_t size) {
    if (size > pm_cursor_left(cursor)) pm_cursor_fail(cursor);
    if (cursor->failed) return *cursor;
    cursor->next += size;
    return (pm_cursor){cursor->next - size, cursor->next, false};
}

uint64_t pm_cursor_number(pm_cursor *cursor, size_t size); // little-endian, up to 8 bytes
uint64_t pm_cursor_varint(pm_cursor *cursor);
int64_t pm_cursor_zigzag(pm_cursor *cursor);

typedef struct {
    int32_t id;
    uint8_t type;
} pm_thrift_field;

// Moves `field`, which starts from {0}, to the next field of a struct. False at the struct's end.
bool pm_thrift_next(pm_cursor *cursor, pm_thrift_field *field);

// Each reads the value of `field`, and fails if it has another type.
bool pm_thrift_bool(pm_cursor *cursor, pm_thrift_field field);
int64_t pm_thrift_count(pm_cursor *cursor, pm_thrift_field field); // an integer from 0 up
int64_t pm_thrift_int(pm_cursor *cursor, pm_thrift_field field);
pm_cursor pm_thrift_bytes(pm_cursor *cursor, pm_thrift_field field);
size_t pm_thrift_structs(pm_cursor *cursor, pm_thrift_field field); // how many a list holds
bool pm_thrift_enter(pm_cursor *cursor, pm_thrift_field field);     // a struct: its fields follow
void pm_thrift_skip(pm_cursor *cursor, pm_thrift_field field);
