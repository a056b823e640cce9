#include "ingest/parquet/page.h"

#define ZLIB_CONST
#include <lz4.h>
#include <snappy-c.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

enum { USUAL_HEADER_BYTES = 256, HEADER_LIMIT_BYTES = 16 << 20, PAGE_LIMIT_BYTES = 1 << 30 };

// The numbers of codecs and fields in parquet.thrift.
enum { CODEC_NONE, CODEC_SNAPPY, CODEC_GZIP, CODEC_ZSTD = 6, CODEC_LZ4_RAW };
enum { HEAD_KIND = 1, HEAD_SIZE, HEAD_STORED_SIZE, HEAD_CHECKSUM, HEAD_DATA };
enum { HEAD_DICTIONARY = 7, HEAD_DATA_V2 };
enum { DATA_ENTRIES = 1, DATA_ENCODING, DATA_DEFINITION_ENCODING, DATA_REPETITION_ENCODING };
enum { V2_ENCODING = 4, V2_DEFINITION_BYTES, V2_REPETITION_BYTES, V2_COMPRESSED };

typedef struct {
    int64_t kind, described_kind, size, stored_size;
    int64_t entries, encoding, definition_encoding, repetition_encoding;
    int64_t definition_bytes, repetition_bytes;
    uint32_t checksum;
    bool has_checksum, uncompressed;
} page_header;

static const char *name_of(const char *const *names, size_t count, int64_t number) {
    return (uint64_t)number < count ? names[number] : "an unknown";
}

bool pm_fail_encoding(pm_error *err, int64_t encoding) {
    static const char *const names[] = {
        "PLAIN",          "GROUP_VAR_INT",       "PLAIN_DICTIONARY",        "RLE",
        "BIT_PACKED",     "DELTA_BINARY_PACKED", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY",
        "RLE_DICTIONARY", "BYTE_STREAM_SPLIT"};
    return pm_fail(err,
                   "%s encoding is not implemented; write the file again with pyarrow's defaults",
                   name_of(names, PM_COUNT(names), encoding));
}

static void read_description(pm_cursor *cursor, int64_t kind, page_header *header) {
    header->described_kind = kind;
    bool v1 = kind == PM_PAGE_DATA, v2 = kind == PM_PAGE_DATA_V2;
    for (pm_thrift_field item = {0}; pm_thrift_next(cursor, &item);) {
        int64_t *number = NULL;
        if (item.id == DATA_ENTRIES) number = &header->entries;
        if (item.id == (v2 ? V2_ENCODING : DATA_ENCODING)) number = &header->encoding;
        if (v1 && item.id == DATA_DEFINITION_ENCODING) number = &header->definition_encoding;
        if (v1 && item.id == DATA_REPETITION_ENCODING) number = &header->repetition_encoding;
        if (v2 && item.id == V2_DEFINITION_BYTES) number = &header->definition_bytes;
        if (v2 && item.id == V2_REPETITION_BYTES) number = &header->repetition_bytes;
        if (number)
            *number = pm_thrift_count(cursor, item);
        else if (v2 && item.id == V2_COMPRESSED)
            header->uncompressed = !pm_thrift_bool(cursor, item);
        else
            pm_thrift_skip(cursor, item);
    }
}

static void parse_header(pm_cursor *cursor, page_header *header) {
    *header = (page_header){.described_kind = PM_PAGE_INDEX};
    for (pm_thrift_field item = {0}; pm_thrift_next(cursor, &item);) {
        header->has_checksum |= item.id == HEAD_CHECKSUM;
        if (item.id == HEAD_KIND)
            header->kind = pm_thrift_count(cursor, item);
        else if (item.id == HEAD_SIZE)
            header->size = pm_thrift_count(cursor, item);
        else if (item.id == HEAD_STORED_SIZE)
            header->stored_size = pm_thrift_count(cursor, item);
        else if (item.id == HEAD_CHECKSUM)
            header->checksum = (uint32_t)pm_thrift_int(cursor, item);
        else if (item.id >= HEAD_DATA && item.id <= HEAD_DATA_V2 && pm_thrift_enter(cursor, item))
            read_description(cursor, item.id - HEAD_DATA, header);
        else
            pm_thrift_skip(cursor, item);
    }
}

static bool resize(pm_buffer *buffer, int64_t size, pm_error *err) {
    buffer->size = (size_t)size;
    return pm_reserve(&buffer->data, &buffer->capacity, buffer->size + 1, 1, err);
}

static pm_cursor cursor_of(const pm_buffer *buffer) {
    const uint8_t *bytes = (const uint8_t *)buffer->data;
    return (pm_cursor){bytes, bytes + buffer->size, false};
}

static bool read_front(const pm_parquet_input *input, const pm_column_chunk *chunk, int64_t size,
                       pm_buffer *bytes, pm_error *err) {
    return resize(bytes, size, err) &&
           (!size || input->read_at(input->context, chunk->start, bytes->data, bytes->size, err));
}

static void advance(pm_column_chunk *chunk, int64_t size) {
    chunk->start += size;
    chunk->size -= size;
}

// A header does not say how long it is, and its statistics may hold whole documents.
static bool read_header(const pm_parquet_input *input, pm_column_chunk *chunk, pm_buffer *scratch,
                        page_header *header, pm_error *err) {
    for (int64_t size = USUAL_HEADER_BYTES; size <= HEADER_LIMIT_BYTES; size *= 16) {
        if (!read_front(input, chunk, PM_MIN(size, chunk->size), scratch, err)) return false;
        pm_cursor cursor = cursor_of(scratch);
        parse_header(&cursor, header);
        if (cursor.failed && size < chunk->size) continue;
        if (cursor.failed || header->kind != header->described_kind) break;
        advance(chunk, (int64_t)(scratch->size - pm_cursor_left(&cursor)));
        return true;
    }
    return pm_fail_parquet(err, "a page's header is missing or unreadable");
}

static bool inflate_members(const char *from, size_t stored_size, char *to, size_t size) {
    z_stream stream = {.next_in = (const Bytef *)from,
                       .avail_in = (uInt)stored_size,
                       .next_out = (Bytef *)to,
                       .avail_out = (uInt)size};
    if (inflateInit2(&stream, MAX_WBITS + 32) != Z_OK) return false;
    int result = inflate(&stream, Z_FINISH);
    while (result == Z_STREAM_END && stream.avail_in && inflateReset(&stream) == Z_OK)
        result = inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    return result == Z_STREAM_END && stream.avail_out == 0;
}

static bool decompress(int64_t codec, const char *from, size_t stored_size, char *to, size_t size,
                       pm_error *err) {
    static const char *const names[] = {"no", "snappy", "gzip", "LZO", "Brotli", "Hadoop's LZ4"};
    size_t written = size;
    bool whole = false;
    if (codec == CODEC_NONE || stored_size == 0) {
        whole = stored_size == size;
        if (whole) memcpy(to, from, size);
    } else if (codec == CODEC_SNAPPY) {
        whole = snappy_uncompress(from, stored_size, to, &written) == SNAPPY_OK && written == size;
    } else if (codec == CODEC_GZIP) {
        whole = inflate_members(from, stored_size, to, size);
    } else if (codec == CODEC_ZSTD) {
        whole = ZSTD_decompress(to, size, from, stored_size) == size;
    } else if (codec == CODEC_LZ4_RAW) {
        whole = LZ4_decompress_safe(from, to, (int)stored_size, (int)size) == (int)size;
    } else {
        return pm_fail(err,
                       "%s compression is not implemented; write the file again with snappy, "
                       "zstd or gzip",
                       name_of(names, PM_COUNT(names), codec));
    }
    return whole || pm_fail_parquet(err, "a page does not decompress");
}

// Version 2 keeps its levels uncompressed, in front of the values.
static bool read_body(pm_parquet_page *page, const pm_parquet_input *input, pm_column_chunk *chunk,
                      const page_header *header, pm_buffer *stored, pm_error *err) {
    uint64_t levels = (uint64_t)header->definition_bytes + (uint64_t)header->repetition_bytes;
    if (header->stored_size > chunk->size ||
        levels > (uint64_t)PM_MIN(header->size, header->stored_size))
        return pm_fail_parquet(err, "a page's sizes do not fit together");
    if (PM_MAX(header->size, header->stored_size) > PAGE_LIMIT_BYTES)
        return pm_fail(err,
                       "a page is over %d MiB, the limit; write the file again with smaller "
                       "row groups",
                       PAGE_LIMIT_BYTES >> 20);
    if (!read_front(input, chunk, header->stored_size, stored, err) ||
        !resize(&page->bytes, header->size, err))
        return false;
    advance(chunk, header->stored_size);
    if (header->has_checksum &&
        crc32(0, (const Bytef *)stored->data, (uInt)stored->size) != header->checksum)
        return pm_fail_parquet(err, "a page's checksum is wrong");
    memcpy(page->bytes.data, stored->data, levels);
    return decompress(header->uncompressed ? CODEC_NONE : chunk->codec, stored->data + levels,
                      stored->size - levels, page->bytes.data + levels, page->bytes.size - levels,
                      err);
}

// Version 1 puts a size before each kind of level that the field has.
static bool take_sized_levels(pm_parquet_page *page, int64_t encoding, pm_cursor *levels,
                              pm_error *err) {
    if (encoding != PM_ENCODING_RLE) return pm_fail_encoding(err, encoding);
    *levels = pm_cursor_take(&page->values, pm_cursor_number(&page->values, 4));
    return true;
}

bool pm_page_read(pm_parquet_page *page, const pm_parquet_input *input,
                  const pm_parquet_field *field, pm_column_chunk *chunk, pm_buffer *scratch,
                  pm_error *err) {
    page_header header = {0};
    if (!read_header(input, chunk, scratch, &header, err) ||
        !read_body(page, input, chunk, &header, scratch, err))
        return false;
    page->kind = header.kind;
    page->encoding = header.encoding;
    page->entries = header.entries;
    page->values = cursor_of(&page->bytes);
    page->repetitions = pm_cursor_take(&page->values, (uint64_t)header.repetition_bytes);
    page->definitions = pm_cursor_take(&page->values, (uint64_t)header.definition_bytes);
    if (page->kind != PM_PAGE_DATA) return true;
    return (!field->repetition ||
            take_sized_levels(page, header.repetition_encoding, &page->repetitions, err)) &&
           (!field->definition ||
            take_sized_levels(page, header.definition_encoding, &page->definitions, err));
}
