#include "ingest/sources/split_names.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "common/files.h"
#include "ingest/sources/names.h"

#define BETWEEN_WORDS "-._ /0123456789"
#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

pm_split_role pm_role_of_word(pm_view word) {
    static const char *const words[PM_ROLE_OTHER][5] = {
        [PM_ROLE_TRAIN] = {"train", "training"},
        [PM_ROLE_VALIDATION] = {"validation", "valid", "dev", "val"},
        [PM_ROLE_TEST] = {"test", "testing", "eval", "evaluation"},
    };
    for (pm_split_role role = PM_ROLE_TRAIN; role < PM_ROLE_OTHER; role++) {
        for (const char *const *known = words[role]; *known; known++) {
            if (strlen(*known) == word.size && strncasecmp(*known, word.data, word.size) == 0)
                return role;
        }
    }
    return PM_ROLE_NONE;
}

bool pm_path_has_word(const char *path, const char *word) {
    for (const char *at = path; *word && (at = strstr(at, word)); at++) {
        if ((at == path || strchr(BETWEEN_WORDS, at[-1])) &&
            strchr(BETWEEN_WORDS, at[strlen(word)]))
            return true;
    }
    return false;
}

// The last counts, since a data set's own name, such as "code_eval", stands before its split's.
static pm_split_name last_word(const char *at, const char *end) {
    pm_split_name found = {.role = PM_ROLE_NONE};
    while ((at += strspn(at, BETWEEN_WORDS)) < end) {
        pm_view word = {at, strcspn(at, BETWEEN_WORDS)};
        pm_split_role role = pm_role_of_word(word);
        if (role != PM_ROLE_NONE) found = (pm_split_name){role, word, false};
        at += word.size;
    }
    return found;
}

pm_split_name pm_split_by_words(const char *relative_path) {
    pm_view name = pm_base_name(relative_path);
    for (const char *at = relative_path; at < name.data; at += strcspn(at, "/") + 1) {
        pm_view folder = {at, strcspn(at, "/")};
        pm_split_role role = pm_role_of_word(folder);
        if (role != PM_ROLE_NONE) return (pm_split_name){role, folder, false};
    }
    return last_word(relative_path, name.data + name.size);
}

static bool lies_beside(const char *path, const char *part, const char *name) {
    char other[PATH_MAX];
    int size = snprintf(other, sizeof other, "%.*s%s", (int)(part - path), path, name);
    return size < (int)sizeof other && pm_path_exists(other);
}

// The size of what stands before "-00000-of-00002"; 0 if the name has no such part.
static size_t size_before_shard(const char *name) {
    for (const char *dash = name; (dash = strchr(dash, '-')); dash++) {
        if (fnmatch("-" FIVE_DIGITS "-of-" FIVE_DIGITS "*", dash, 0) == 0)
            return (size_t)(dash - name);
    }
    return 0;
}

static pm_view declared_name(const char *path, const char *relative) {
    pm_view name = pm_base_name(path), folder = {name.data, 0};
    if (name.data > path) {
        const char *slash = memrchr(path, '/', (size_t)(name.data - 1 - path));
        folder.data = slash ? slash + 1 : path;
        folder.size = (size_t)(name.data - 1 - folder.data);
    }
    size_t stem = size_before_shard(name.data);
    if (pm_name_ends_with(name, ".arrow") && lies_beside(path, name.data, "dataset_info.json")) {
        if (folder.data >= relative && lies_beside(path, folder.data, "dataset_dict.json"))
            return folder;
        const char *end = name.data + (stem ? stem : name.size - strlen(".arrow"));
        const char *dash = memrchr(name.data, '-', (size_t)(end - name.data));
        return dash ? (pm_view){dash + 1, (size_t)(end - dash - 1)} : (pm_view){name.data, 0};
    }
    return (pm_view){name.data, pm_view_is(folder, "data") ? stem : 0};
}

pm_split_name pm_split_of_file(const char *path, const char *relative) {
    pm_view name = declared_name(path, relative);
    if (name.size == 0) return pm_split_by_words(relative);
    pm_split_role role = last_word(name.data, name.data + name.size).role;
    pm_split_name by_words = pm_split_by_words(relative);
    // In test/data/part-00000-of-00002.jsonl, the split is not "part".
    if (role == PM_ROLE_NONE && by_words.role != PM_ROLE_NONE && by_words.name.data < name.data &&
        by_words.name.data[by_words.name.size] == '/')
        return by_words;
    return (pm_split_name){role == PM_ROLE_NONE ? PM_ROLE_OTHER : role, name, true};
}
