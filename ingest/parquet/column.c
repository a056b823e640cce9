#include "ingest/parquet/column.h"

#include <stdlib.h>

enum { WIDEST_RUN_BITS = 32 };

static pm_runs runs_up_to(pm_cursor input, uint32_t highest) {
    return (pm_runs){.input = input, .width = highest ? 32 - (unsigned)__builtin_clz(highest) : 0};
}

// Some writers leave out the padding of a last packed run, so it may be shorter than it says.
static void start_run(pm_runs *runs) {
    uint64_t head = pm_cursor_varint(&runs->input);
    if (head < 2 || head > UINT32_MAX) pm_cursor_fail(&runs->input);
    runs->repeats = !(head & 1);
    runs->left = runs->repeats ? head >> 1 : (head >> 1) * 8;
    runs->held = runs->repeats ? pm_cursor_number(&runs->input, (runs->width + 7) / 8) : 0;
    runs->held_bits = 0;
    if (runs->repeats) return;
    uint64_t size = (head >> 1) * runs->width;
    runs->packed = pm_cursor_take(&runs->input, PM_MIN(size, pm_cursor_left(&runs->input)));
}

// Sets `runs->input.failed` if there is none.
static uint32_t next_number(pm_runs *runs) {
    if (runs->left == 0) start_run(runs);
    runs->left--;
    if (runs->repeats) return (uint32_t)runs->held;
    for (; runs->held_bits < runs->width; runs->held_bits += 8) {
        if (pm_cursor_left(&runs->packed))
            runs->held |= (uint64_t)*runs->packed.next++ << runs->held_bits;
        else
            pm_cursor_fail(&runs->input);
    }
    uint64_t number = runs->held & ((UINT64_C(1) << runs->width) - 1);
    runs->held >>= runs->width;
    runs->held_bits -= runs->width;
    return (uint32_t)number;
}

static pm_parquet_value read_plain(pm_cursor *cursor, pm_value_type type) {
    pm_parquet_value value = {.bits = pm_cursor_number(cursor, pm_number_bytes(type))};
    if (type == PM_VALUE_BYTES) value.bytes = pm_cursor_take(cursor, value.bits);
    return value;
}

static bool load_dictionary(pm_parquet_column *column, pm_error *err) {
    pm_parquet_page *page = &column->page;
    if (page->encoding != PM_ENCODING_PLAIN && page->encoding != PM_ENCODING_OLD_DICTIONARY)
        return pm_fail_encoding(err, page->encoding);
    size_t count = (size_t)page->entries;
    if (count > page->bytes.size / 4) return pm_fail_parquet(err, "a dictionary ends early");
    if (!pm_reserve(&column->offsets, &column->offset_capacity, count, sizeof(uint32_t), err))
        return false;
    for (size_t i = 0; i < count; i++) {
        column->offsets[i] = (uint32_t)(page->bytes.size - pm_cursor_left(&page->values));
        read_plain(&page->values, column->field->type);
    }
    column->offset_count = count;
    pm_buffer spare = column->dictionary;
    column->dictionary = page->bytes;
    page->bytes = spare;
    return !page->values.failed || pm_fail_parquet(err, "a dictionary ends early");
}

static bool start_values(pm_parquet_column *column, pm_error *err) {
    pm_parquet_page *page = &column->page;
    pm_cursor *values = &page->values;
    pm_value_type type = column->field->type;
    bool is_boolean = type == PM_VALUE_BOOLEAN, is_string = type == PM_VALUE_BYTES;
    column->values_read = column->last_string.size = 0;
    if (page->encoding == PM_ENCODING_OLD_DICTIONARY) page->encoding = PM_ENCODING_DICTIONARY;
    if (page->encoding == PM_ENCODING_DICTIONARY) {
        unsigned width = (unsigned)pm_cursor_number(values, 1);
        column->indices = (pm_runs){.input = *values, .width = width};
        return width <= WIDEST_RUN_BITS || pm_fail_parquet(err, "a page's indices are too wide");
    }
    if (page->encoding == PM_ENCODING_DELTA_PREFIXES && is_string) {
        column->prefixes = pm_deltas_take(values);
        column->numbers = pm_deltas_take(values);
        return true;
    }
    if (page->encoding == PM_ENCODING_RLE && is_boolean)
        column->indices = runs_up_to(pm_cursor_take(values, pm_cursor_number(values, 4)), 1);
    else if (page->encoding == PM_ENCODING_PLAIN) // plain truths are one packed run
        column->indices = (pm_runs){.packed = *values, .width = 1, .left = UINT64_MAX};
    else if (page->encoding == (is_string ? PM_ENCODING_DELTA_LENGTHS : PM_ENCODING_DELTA_NUMBERS))
        column->numbers = pm_deltas_take(values);
    else if (page->encoding != PM_ENCODING_SPLIT_BYTES || is_string || is_boolean)
        return pm_fail_encoding(err, page->encoding);
    return true;
}

static bool next_page(pm_parquet_column *column, pm_error *err) {
    pm_parquet_page *page = &column->page;
    if (!pm_page_read(page, column->input, column->field, &column->chunk, &column->scratch, err))
        return false;
    if (page->kind == PM_PAGE_DICTIONARY && !load_dictionary(column, err)) return false;
    if (page->kind == PM_PAGE_DICTIONARY || page->kind == PM_PAGE_INDEX) {
        page->entries = 0;
        return true;
    }
    if (page->entries > column->chunk.entries)
        return pm_fail_parquet(err, "a page has more values than its column");
    column->chunk.entries -= page->entries;
    column->repetitions = runs_up_to(page->repetitions, column->field->repetition);
    column->definitions = runs_up_to(page->definitions, column->field->definition);
    return start_values(column, err);
}

bool pm_column_advance(pm_parquet_column *column, pm_error *err) {
    const pm_parquet_field *field = column->field;
    column->repetition = column->definition = 0;
    while (column->page.entries == 0) {
        column->ended = column->chunk.entries == 0;
        if (column->ended) return true;
        if (!next_page(column, err)) return false;
    }
    column->page.entries--;
    if (field->repetition) column->repetition = next_number(&column->repetitions);
    if (field->definition) column->definition = next_number(&column->definitions);
    if (column->repetitions.input.failed || column->definitions.input.failed ||
        column->repetition > field->repetition || column->definition > field->definition)
        return pm_fail_parquet(err, "a page's levels are unreadable");
    return true;
}

bool pm_column_start(pm_parquet_column *column, pm_column_chunk chunk, pm_error *err) {
    pm_value_type type = column->field->type;
    if (type == PM_VALUE_INT96 || type == PM_VALUE_FIXED_BYTES)
        return pm_fail(err, "the type %s is not implemented; write the file again without it",
                       type == PM_VALUE_INT96 ? "INT96" : "FIXED_LEN_BYTE_ARRAY");
    column->chunk = chunk;
    column->page.entries = 0;
    column->offset_count = 0;
    return pm_column_advance(column, err);
}

// Such a string begins with some bytes of the one before it.
static bool add_prefix(pm_parquet_column *column, pm_parquet_value *value, pm_error *err) {
    pm_buffer *string = &column->last_string;
    uint32_t prefix = (uint32_t)pm_deltas_next(&column->prefixes);
    if (prefix > string->size || column->prefixes.input.failed)
        return pm_fail_parquet(err, "a string's prefix is unreadable");
    string->size = prefix;
    if (!pm_buffer_append(string, value->bytes.next, pm_cursor_left(&value->bytes), err))
        return false;
    const uint8_t *bytes = (const uint8_t *)string->data;
    value->bytes = (pm_cursor){bytes, bytes + string->size, false};
    return true;
}

static bool read_delta(pm_parquet_column *column, pm_parquet_value *value, pm_error *err) {
    pm_parquet_page *page = &column->page;
    *value = (pm_parquet_value){.bits = pm_deltas_next(&column->numbers)};
    if (page->encoding != PM_ENCODING_DELTA_NUMBERS)
        value->bytes = pm_cursor_take(&page->values, (uint32_t)value->bits);
    if (column->numbers.input.failed || page->values.failed)
        return pm_fail_parquet(err, "a page's values end early");
    return page->encoding != PM_ENCODING_DELTA_PREFIXES || add_prefix(column, value, err);
}

// The page holds the first byte of every value, then the second, and so on.
static pm_parquet_value read_split(pm_parquet_column *column) {
    pm_cursor *values = &column->page.values;
    size_t bytes = pm_number_bytes(column->field->type), count = pm_cursor_left(values) / bytes;
    size_t index = column->values_read++;
    pm_parquet_value value = {0};
    if (index >= count) pm_cursor_fail(values);
    for (size_t i = 0; i < bytes && !values->failed; i++)
        value.bits |= (uint64_t)values->next[i * count + index] << 8 * i;
    return value;
}

bool pm_column_value(pm_parquet_column *column, pm_parquet_value *value, pm_error *err) {
    pm_value_type type = column->field->type;
    pm_cursor *source = &column->indices.input;
    int64_t encoding = column->page.encoding;
    if (encoding >= PM_ENCODING_DELTA_NUMBERS && encoding <= PM_ENCODING_DELTA_PREFIXES)
        return read_delta(column, value, err);
    if (encoding == PM_ENCODING_DICTIONARY) {
        uint32_t index = next_number(&column->indices);
        if (index >= column->offset_count)
            return pm_fail_parquet(err, "a value is not in the dictionary");
        const uint8_t *bytes = (const uint8_t *)column->dictionary.data;
        pm_cursor entry = {bytes + column->offsets[index], bytes + column->dictionary.size, false};
        *value = read_plain(&entry, type);
    } else if (type == PM_VALUE_BOOLEAN) {
        *value = (pm_parquet_value){.bits = next_number(&column->indices)};
    } else {
        source = &column->page.values;
        *value = encoding == PM_ENCODING_PLAIN ? read_plain(source, type) : read_split(column);
    }
    return !source->failed || pm_fail_parquet(err, "a page's values end early");
}

void pm_column_free(pm_parquet_column *column) {
    pm_buffer_free(&column->page.bytes);
    pm_buffer_free(&column->scratch);
    pm_buffer_free(&column->dictionary);
    pm_buffer_free(&column->last_string);
    free(column->offsets);
}
