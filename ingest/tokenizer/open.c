// Finds the tokenizer that a user names, and reads its files.
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "common/files.h"
#include "common/hub_cache.h"
#include "common/tokenizer_config.h"
#include "ingest/tokenizer/tokenizer.h"
#include "ingest/tokenizer/unicode.h"

enum { FILE_LIMIT_BYTES = 256 << 20 };

static const char bytes_head[] =
    "{\"version\":\"1.0\",\"truncation\":null,\"padding\":null,\"normalizer\":null,"
    "\"added_tokens\":[{\"id\":256,\"content\":\"<|endoftext|>\",\"single_word\":false,"
    "\"lstrip\":false,\"rstrip\":false,\"normalized\":false,\"special\":true}],"
    "\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"trim_offsets\":false,"
    "\"use_regex\":false},\"post_processor\":null,"
    "\"decoder\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"trim_offsets\":false,"
    "\"use_regex\":false},\"model\":{\"type\":\"BPE\",\"vocab\":";

// Byte-level BPE with no merges, in which each byte's id is its value.
static pm_tokenizer *open_bytes(pm_error *err) {
    pm_json_writer writer = {0};
    pm_json_open_object(&writer, NULL);
    for (int byte = 0; byte < 256; byte++) {
        char spelling[3];
        spelling[pm_spell_byte((uint8_t)byte, spelling)] = 0;
        pm_json_put_int(&writer, spelling, byte);
    }
    pm_json_close_object(&writer);
    char *vocab = pm_json_finish(&writer, err);
    char *json = vocab ? pm_format(err, "%s%s,\"merges\":[]}}\n", bytes_head, vocab) : NULL;
    pm_tokenizer *tokenizer = json ? pm_tokenizer_parse("bytes", json, NULL, err) : NULL;
    free(json);
    free(vocab);
    return tokenizer;
}

static bool decompress(const pm_buffer *packed, pm_buffer *text, pm_error *err) {
    ZSTD_DStream *stream = ZSTD_createDStream();
    ZSTD_inBuffer input = {packed->data, packed->size, 0};
    bool ok = stream || pm_fail(err, "out of memory for zstd");
    for (size_t pending = 1; ok && (pending || input.pos < input.size);) {
        char block[1 << 16];
        ZSTD_outBuffer output = {block, sizeof block, 0};
        pending = ZSTD_decompressStream(stream, &output, &input);
        if (ZSTD_isError(pending))
            ok = pm_fail(err, "zstd: %s", ZSTD_getErrorName(pending));
        else if (pending && input.pos == input.size && output.pos == 0)
            ok = pm_fail(err, "the file is cut short; copy or download it again");
        else if (text->size + output.pos > FILE_LIMIT_BYTES)
            ok = pm_fail(err, "it unpacks to over %d MiB", FILE_LIMIT_BYTES >> 20);
        else
            ok = pm_buffer_append(text, block, output.pos, err);
    }
    ZSTD_freeDStream(stream);
    return ok;
}

static bool starts_with(const pm_buffer *text, const char *prefix) {
    return text->size >= strlen(prefix) && memcmp(text->data, prefix, strlen(prefix)) == 0;
}

static bool check_is_text(pm_buffer *text, pm_error *err) {
    if (starts_with(text, PM_BYTE_ORDER_MARK)) {
        text->size -= 3;
        memmove(text->data, text->data + 3, text->size + 1);
    }
    if (starts_with(text, "version https://git-lfs"))
        return pm_fail(err, "this is a Git LFS pointer; fetch the file with `git lfs pull`");
    if (!text->size) return pm_fail(err, "the file is empty");
    if (strlen(text->data) == text->size && pm_is_utf8(text->data, text->size)) return true;
    return pm_fail(err, "not JSON in UTF-8; save it as UTF-8 or, if it is a SentencePiece model, "
                        "give the tokenizer.json that transformers saves for it");
}

static bool read_text(const char *path, pm_buffer *text, pm_error *err) {
    if (!pm_read_file(path, FILE_LIMIT_BYTES, text, err)) return false;
    bool ok = true;
    if (starts_with(text, "\x28\xB5\x2F\xFD")) {
        pm_buffer packed = *text;
        *text = (pm_buffer){0};
        ok = decompress(&packed, text, err);
        pm_buffer_free(&packed);
    }
    return (ok && check_is_text(text, err)) || pm_fail_at(err, "%s", path);
}

static char *find_in_folder(const char *folder, pm_error *err) {
    static const char *const names[] = {"tokenizer.json", "tokenizer.json.zst"};
    for (size_t i = 0; i < PM_COUNT(names); i++) {
        char *path = pm_format(err, "%s/%s", folder, names[i]);
        if (!path || pm_path_exists(path)) return path;
        free(path);
    }
    pm_fail(err,
            "%s: no tokenizer.json in this folder; download it, or write it with transformers: "
            "AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER)",
            folder);
    return NULL;
}

static char *read_config_beside(const char *file, pm_error *err) {
    const char *slash = strrchr(file, '/');
    char *folder = slash ? pm_format(err, "%.*s", (int)(slash - file), file) : pm_format(err, ".");
    char *config = folder ? pm_read_tokenizer_config(folder, err) : NULL;
    free(folder);
    return config;
}

pm_tokenizer *pm_tokenizer_open(const char *name, pm_error *err) {
    if (strcmp(name, "bytes") == 0) return open_bytes(err);
    char *file = pm_find_tokenizer_files(name, err);
    if (file && pm_is_folder(file)) {
        char *folder = file;
        file = find_in_folder(folder, err);
        free(folder);
    }
    pm_buffer json = {0};
    char *config = file && read_text(file, &json, err) ? read_config_beside(file, err) : NULL;
    pm_tokenizer *tokenizer = config ? pm_tokenizer_parse(name, json.data, config, err) : NULL;
    free(config);
    pm_buffer_free(&json);
    free(file);
    return tokenizer;
}
