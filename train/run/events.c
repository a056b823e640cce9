// The file is a TFRecord sequence of `Event` protocol buffers, of which we need a few fields.
#include "train/run/events.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/memory.h"

#define FILE_PREFIX "events.out.tfevents."
#define FILE_SUFFIX ".packmamba"

enum { EVENT_WALL_TIME = 1, EVENT_STEP = 2, EVENT_FILE_VERSION = 3, EVENT_SUMMARY = 5 };
enum { EVENT_SESSION_LOG = 7, SESSION_STATUS = 1, STATUS_START = 1 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SCALAR = 2 };
enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

struct pm_events {
    char *path;
    int descriptor;
    int64_t file_bytes;
    pm_buffer records;
    uint32_t crc_table[256];
};

// Room for an event of several scalars with short tags.
typedef struct {
    size_t size;
    uint8_t bytes[256];
} message;

static void put_raw(message *to, const void *bytes, size_t size) {
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

static void put_varint(message *to, uint64_t value) {
    for (; value >= 128; value >>= 7) to->bytes[to->size++] = (uint8_t)(value | 128);
    to->bytes[to->size++] = (uint8_t)value;
}

static void put_key(message *to, unsigned field, unsigned wire_type) {
    put_varint(to, field << 3 | wire_type);
}

static void put_bytes(message *to, unsigned field, const void *bytes, size_t size) {
    put_key(to, field, WIRE_BYTES);
    put_varint(to, size);
    put_raw(to, bytes, size);
}

static void put_scalar(message *summary, const char *tag, double number) {
    if (!isfinite(number)) return;
    float narrowed = (float)number;
    message value = {0};
    put_bytes(&value, VALUE_TAG, tag, strlen(tag));
    put_key(&value, VALUE_SCALAR, WIRE_32_BITS);
    put_raw(&value, &narrowed, sizeof narrowed);
    put_bytes(summary, SUMMARY_VALUE, value.bytes, value.size);
}

static void fill_crc_table(uint32_t table[256]) {
    const uint32_t castagnoli = 0x82F63B78;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? castagnoli : 0);
        table[byte] = crc;
    }
}

// TFRecord follows both the length and the data with their CRC-32C, rotated and offset.
static bool append_checked(pm_events *events, const void *bytes, size_t size, pm_error *err) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ events->crc_table[(crc ^ ((const uint8_t *)bytes)[i]) & 255];
    crc = ~crc;
    uint32_t masked = (crc >> 15 | crc << 17) + 0xA282EAD8;
    return pm_buffer_append(&events->records, bytes, size, err) &&
           pm_buffer_append(&events->records, &masked, sizeof masked, err);
}

static double wall_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static bool append_event(pm_events *events, int64_t step, unsigned field, const message *content,
                         pm_error *err) {
    double now = wall_time();
    message event = {0};
    put_key(&event, EVENT_WALL_TIME, WIRE_64_BITS);
    put_raw(&event, &now, sizeof now);
    put_key(&event, EVENT_STEP, WIRE_VARINT);
    put_varint(&event, (uint64_t)step);
    put_bytes(&event, field, content->bytes, content->size);
    uint64_t length = event.size;
    return append_checked(events, &length, sizeof length, err) &&
           append_checked(events, event.bytes, event.size, err);
}

static bool write_records(pm_events *events, pm_error *err) {
    for (size_t done = 0; done < events->records.size;) {
        ssize_t written = pwrite(events->descriptor, events->records.data + done,
                                 events->records.size - done, events->file_bytes + (off_t)done);
        if (written < 0) return pm_fail_errno(err, "%s: cannot write", events->path);
        done += (size_t)written;
    }
    events->file_bytes += (int64_t)events->records.size;
    return true;
}

static bool write_opening(pm_events *events, int64_t first_step, pm_error *err) {
    static const char format[] = "brain.Event:2";
    message version = {0}, session = {0};
    put_raw(&version, format, strlen(format));
    put_key(&session, SESSION_STATUS, WIRE_VARINT);
    put_varint(&session, STATUS_START);
    return append_event(events, 0, EVENT_FILE_VERSION, &version, err) &&
           append_event(events, first_step, EVENT_SESSION_LOG, &session, err) &&
           write_records(events, err);
}

bool pm_is_our_event_file(const char *name) {
    return strncmp(name, FILE_PREFIX, strlen(FILE_PREFIX)) == 0 &&
           strcmp(strrchr(name, '.'), FILE_SUFFIX) == 0;
}

pm_events *pm_events_open(const char *folder, int64_t first_step, pm_error *err) {
    pm_events *events = pm_allocate(1, sizeof *events, err);
    if (!events) return NULL;
    events->descriptor = -1;
    fill_crc_table(events->crc_table);
    // TensorBoard reads the files in the order of their names.
    events->path = pm_format(err, "%s/" FILE_PREFIX "%.6f" FILE_SUFFIX, folder, wall_time());
    if (!events->path) goto failed;
    events->descriptor = open(events->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (events->descriptor < 0) {
        pm_fail_errno(err, "%s: cannot create", events->path);
        goto failed;
    }
    if (write_opening(events, first_step, err)) return events;
failed:
    pm_events_close(events);
    return NULL;
}

void pm_events_close(pm_events *events) {
    if (!events) return;
    if (events->descriptor >= 0) close(events->descriptor);
    pm_buffer_free(&events->records);
    free(events->path);
    free(events);
}

static bool append_step(pm_events *events, const pm_run_step *row, pm_error *err) {
    message summary = {0};
    put_scalar(&summary, "train/loss", row->loss);
    put_scalar(&summary, "train/lr", row->rate);
    put_scalar(&summary, "train/grad_norm", row->gradient_norm);
    put_scalar(&summary, "train/tokens_per_second", (double)row->tokens / row->seconds);
    return append_event(events, row->step, EVENT_SUMMARY, &summary, err);
}

static bool append_eval(pm_events *events, const pm_run_eval *row, pm_error *err) {
    message summary = {0};
    put_scalar(&summary, "val/loss", row->loss);
    put_scalar(&summary, "val/accuracy", row->accuracy);
    return append_event(events, row->step, EVENT_SUMMARY, &summary, err);
}

bool pm_events_write(pm_events *events, const pm_run_record *rows, pm_error *err) {
    events->records.size = 0;
    for (size_t i = 0; i < rows->step_count; i++)
        if (!append_step(events, &rows->steps[i], err)) return false;
    for (size_t i = 0; i < rows->eval_count; i++)
        if (!append_eval(events, &rows->evals[i], err)) return false;
    return write_records(events, err);
}
