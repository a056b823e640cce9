#include "ingest/sources/names.h"

#include <ctype.h>
#include <strings.h>

static const char *const codec_suffixes[] = {".gz",  ".gzip", ".zst", ".zstd", ".xz",
                                             ".bz2", ".lz4",  ".tgz", ".txz",  ".tbz2",
                                             ".tbz", ".tzst", NULL};
static const char *const archive_suffixes[] = {".tar", ".zip", ".7z", ".rar", NULL};
static const char *const office_suffixes[] = {".xlsx", ".docx", ".pptx", ".ods", ".odt", NULL};
static const char *const leftover_suffixes[] = {
    "~", ".bak", ".orig", ".swp", ".tmp", ".part", ".incomplete", ".crdownload", ".lock", NULL};
static const char *const store_suffixes[] = {".db", ".partial", "-journal", NULL};
static const char *const prose_suffixes[] = {".md", ".txt", ".rst", ".html", ".cff", NULL};
static const char *const notice_stems[] = {
    "readme",  "license",  "licence", "copying",    "copyright", "notice", "changelog",
    "authors", "citation", "md5sums", "sha256sums", "checksums", NULL};
static const char *const description_names[] = {
    "dataset_info.json",     "dataset_infos.json", "dataset_dict.json", "state.json",
    "dataset-metadata.json", "thumbs.db",          "desktop.ini",       NULL};

static const struct {
    const char *suffix;
    pm_record_format format;
} format_suffixes[] = {
    {".jsonl", PM_FORMAT_JSONL},     {".ndjson", PM_FORMAT_JSONL}, {".jsonlines", PM_FORMAT_JSONL},
    {".json", PM_FORMAT_JSON},       {".csv", PM_FORMAT_CSV},      {".tsv", PM_FORMAT_TSV},
    {".tab", PM_FORMAT_TSV},         {".txt", PM_FORMAT_TEXT},     {".text", PM_FORMAT_TEXT},
    {".parquet", PM_FORMAT_PARQUET}, {".arrow", PM_FORMAT_ARROW},  {".arrows", PM_FORMAT_ARROW},
    {".feather", PM_FORMAT_ARROW},   {".fasta", PM_FORMAT_FASTA},  {".fa", PM_FORMAT_FASTA},
    {".fna", PM_FORMAT_FASTA},       {".faa", PM_FORMAT_FASTA},    {".ffn", PM_FORMAT_FASTA},
    {".fas", PM_FORMAT_FASTA},
};

bool pm_name_ends_with(pm_view name, const char *suffix) {
    size_t size = strlen(suffix);
    return name.size >= size && strncasecmp(name.data + name.size - size, suffix, size) == 0;
}

// The size of the suffix that matches, or 0.
static size_t suffix_size(pm_view name, const char *const *suffixes) {
    for (; *suffixes; suffixes++) {
        if (pm_name_ends_with(name, *suffixes)) return strlen(*suffixes);
    }
    return 0;
}

pm_view pm_base_name(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    return (pm_view){name, strlen(name)};
}

pm_view pm_without_codec_suffix(pm_view name) {
    return (pm_view){name.data, name.size - suffix_size(name, codec_suffixes)};
}

bool pm_name_says_packed(pm_view name) {
    return suffix_size(name, codec_suffixes) > 0 || suffix_size(name, archive_suffixes) > 0;
}

bool pm_name_says_archive(pm_view name) {
    static const char *const short_forms[] = {".tgz", ".txz", ".tbz2", ".tbz", ".tzst", NULL};
    return suffix_size(pm_without_codec_suffix(name), archive_suffixes) > 0 ||
           suffix_size(name, short_forms) > 0;
}

pm_record_format pm_name_says_format(pm_view name) {
    for (size_t i = 0; i < PM_COUNT(format_suffixes); i++) {
        if (pm_name_ends_with(name, format_suffixes[i].suffix)) return format_suffixes[i].format;
    }
    return PM_FORMAT_AUTO;
}

bool pm_name_says_data(pm_view name) {
    return pm_name_says_packed(name) || pm_name_says_format(name) != PM_FORMAT_AUTO;
}

bool pm_name_says_office_file(pm_view name) {
    return suffix_size(name, office_suffixes) > 0;
}

// "README", "LICENSE-MIT" and "readme.en.txt" are notices; "licenses.txt" and "notice.csv" are not.
static bool is_notice(pm_view name) {
    if (memchr(name.data, '.', name.size) && suffix_size(name, prose_suffixes) == 0) return false;
    for (const char *const *stem = notice_stems; *stem; stem++) {
        size_t size = strlen(*stem);
        if (name.size >= size && strncasecmp(name.data, *stem, size) == 0 &&
            (name.size == size || !isalnum((unsigned char)name.data[size])))
            return true;
    }
    return false;
}

const char *pm_stray_folder_reason(pm_view name) {
    if (name.size == 8 && PM_STARTS(name, "__MACOSX")) return "macOS's own records";
    if (pm_name_ends_with(name, ".incomplete")) return "a backup or an unfinished file";
    bool only_dots = name.size <= 2 && (name.size < 2 || name.data[1] == '.');
    return PM_STARTS(name, ".") && !only_dots ? "hidden" : NULL;
}

const char *pm_stray_reason(const char *relative_path) {
    for (const char *part = relative_path; *part; part += strspn(part, "/")) {
        size_t size = strcspn(part, "/");
        const char *reason = pm_stray_folder_reason((pm_view){part, size});
        if (reason) return reason;
        part += size;
    }
    pm_view name = pm_without_codec_suffix(pm_base_name(relative_path));
    if (is_notice(name) || (name.size > 0 && suffix_size(name, description_names) == name.size))
        return "describes the data";
    if (PM_STARTS(name, "cache-") && pm_name_ends_with(name, ".arrow"))
        return "what `datasets` kept of a map or a shuffle";
    if (suffix_size(name, leftover_suffixes) > 0) return "a backup or an unfinished file";
    return suffix_size(name, store_suffixes) > 0 ? "a database" : NULL;
}
