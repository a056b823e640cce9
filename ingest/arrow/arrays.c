#include "ingest/arrow/arrays.h"

#include <stdlib.h>

#include "common/progress.h"

// The numbers of a batch's fields in Message.fbs.
enum { BATCH_ROWS, BATCH_NODES, BATCH_BUFFERS, BATCH_COMPRESSION, BATCH_VIEW_BUFFERS };

typedef struct {
    pm_arrow_message *message;
    pm_fb_vector nodes, buffers, view_buffers; // what is left of each
    pm_fb_table compression;
    int64_t room_bytes;
} batch_walk;

static void free_buffers(pm_arrow_array *array) {
    for (size_t i = 0; i < array->buffer_count; i++) pm_buffer_free(&array->buffers[i]);
    array->buffer_count = 0;
}

// Buffers keep their memory from batch to batch, unless their number changes.
static bool count_buffers(pm_arrow_array *array, size_t count, pm_error *err) {
    if (count == array->buffer_count) return true;
    free_buffers(array);
    if (!pm_reserve(&array->buffers, &array->buffer_capacity, count, sizeof *array->buffers, err))
        return false;
    while (array->buffer_count < count) array->buffers[array->buffer_count++] = (pm_buffer){0};
    return true;
}

static bool load_array(batch_walk *walk, const pm_arrow_field *field, pm_arrow_array *array,
                       pm_error *err) {
    uint64_t node[2], more = 0; // a node is a length and a count of nulls
    pm_fb_take(&walk->nodes, node, 2);
    if (field->layout == PM_ARROW_STRING_VIEW) pm_fb_take(&walk->view_buffers, &more, 1);
    if (walk->message->flat.failed || more > walk->buffers.count)
        return pm_fail_arrow(err, "a batch does not fit the schema");
    array->length = node[0];
    array->has_nulls = node[1] > 0;
    size_t count = field->buffer_count + more;
    if (array->is_wanted && !count_buffers(array, count, err)) return false;
    for (size_t i = 0; i < count; i++) {
        uint64_t place[2]; // an offset and a size
        pm_fb_take(&walk->buffers, place, 2);
        if (array->is_wanted &&
            !pm_arrow_read_buffer(walk->message, place[0], place[1], walk->compression,
                                  &walk->room_bytes, &array->buffers[i], err))
            return false;
    }
    return true;
}

bool pm_arrow_load(pm_arrow_table *table, pm_arrow_message *message, pm_fb_table batch,
                   size_t first, size_t end, uint64_t *rows, pm_error *err) {
    batch_walk walk = {message,
                       pm_fb_list(batch, BATCH_NODES, 16),
                       pm_fb_list(batch, BATCH_BUFFERS, 16),
                       pm_fb_list(batch, BATCH_VIEW_BUFFERS, 8),
                       pm_fb_child(batch, BATCH_COMPRESSION),
                       table->limit_bytes};
    const pm_arrow_field *fields = table->schema.fields;
    *rows = pm_fb_number(batch, BATCH_ROWS, 8, 0);
    for (size_t i = first; i < end; i = fields[i].is_indices ? fields[i].end : i + 1)
        if (!load_array(&walk, &fields[i], &table->arrays[i], err)) return false;
    if (walk.room_bytes < 0)
        return pm_fail(err,
                       "the wanted columns of a batch are over %s, the limit; write the file "
                       "again in smaller batches (pyarrow's max_chunksize)",
                       pm_show_bytes((double)table->limit_bytes).text);
    bool fits = !message->flat.failed && walk.nodes.count == 0 && walk.buffers.count == 0;
    for (size_t i = first; i < end; i = fields[i].end) fits &= table->arrays[i].length == *rows;
    return fits || pm_fail_arrow(err, "a batch does not fit the schema");
}

void pm_arrow_table_free(pm_arrow_table *table) {
    for (size_t i = 0; table->arrays && i < table->schema.count; i++) {
        free_buffers(&table->arrays[i]);
        free(table->arrays[i].buffers);
    }
    free(table->arrays);
    free(table->schema.fields);
}
