#include "common/hub_cache.h"

#include <ctype.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/memory.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

typedef struct {
    int owner_size, name_size; // an owner of size 0 is a name such as "gpt2"
    const char *owner, *name, *revision;
} hub_name;

static bool parse_name(const char *text, hub_name *name) {
    *name = (hub_name){.owner = text, .name = text, .revision = "main"};
    size_t size = strspn(text, NAME_LETTERS);
    if (size == 0 || text[0] == '.' || strstr(text, "..")) return false;
    if (text[size] == '/') {
        name->owner_size = (int)size;
        name->name = text + size + 1;
        size = strspn(name->name, NAME_LETTERS);
    }
    name->name_size = (int)size;
    const char *rest = name->name + size;
    if (*rest == '@') name->revision = rest + 1;
    return size > 0 && (*rest == '\0' || (*rest == '@' && rest[1]));
}

// A variable that is set in a file or between quotes still has its ~.
static char *expand_home(const char *root, const char *rest, pm_error *err) {
    const char *home = getenv("HOME");
    bool in_home = home && root[0] == '~' && (root[1] == '/' || root[1] == '\0');
    return pm_format(err, "%s%s%s", in_home ? home : "", root + in_home, rest);
}

// `part` is "hub" or "datasets". The order is that of huggingface_hub and of datasets.
static char *cache_folder(const char *part, pm_error *err) {
    static const struct {
        const char *variable, *part, *below; // a variable with a part names that part's own folder
    } places[] = {
        {"HF_HUB_CACHE", "hub", ""},
        {"HUGGINGFACE_HUB_CACHE", "hub", ""},
        {"HF_DATASETS_CACHE", "datasets", ""},
        {"HF_HOME", NULL, ""},
        {"XDG_CACHE_HOME", NULL, "/huggingface"},
        {"HOME", NULL, "/.cache/huggingface"},
    };
    for (size_t i = 0; i < PM_COUNT(places); i++) {
        const char *root = getenv(places[i].variable);
        if (!root || !*root || (places[i].part && strcmp(places[i].part, part) != 0)) continue;
        char *folder = expand_home(root, places[i].below, err);
        if (!folder || places[i].part) return folder;
        char *whole = pm_format(err, "%s/%s", folder, part);
        free(folder);
        return whole;
    }
    return pm_format(err, ".cache/huggingface/%s", part);
}

// A branch or tag is a file under refs/ that holds a commit; anything else is taken for a commit.
static char *snapshot_folder(const char *repository, const char *revision, pm_error *err) {
    char *snapshot = NULL;
    pm_buffer commit = {0};
    char *reference = pm_format(err, "%s/refs/%s", repository, revision);
    if (!reference) goto done;
    if (pm_path_exists(reference) && !pm_read_file(reference, 256, &commit, err)) goto done;
    const char *text = commit.size ? commit.data : revision;
    snapshot = pm_format(err, "%s/snapshots/%.*s", repository, (int)strcspn(text, "\r\n"), text);
done:
    pm_buffer_free(&commit);
    free(reference);
    return snapshot;
}

char *pm_main_snapshot(pm_view repository, pm_error *err) {
    char *folder = pm_format(err, "%.*s", (int)repository.size, repository.data);
    char *snapshot = folder ? snapshot_folder(folder, "main", err) : NULL;
    free(folder);
    return snapshot;
}

// Where the snapshot would lie. `kind` is "models" or "datasets".
static char *snapshot_of(const char *cache, const char *kind, hub_name name, pm_error *err) {
    char *repository = pm_format(err, "%s/%s--%.*s%s%.*s", cache, kind, name.owner_size, name.owner,
                                 name.owner_size ? "--" : "", name.name_size, name.name);
    char *snapshot = repository ? snapshot_folder(repository, name.revision, err) : NULL;
    free(repository);
    return snapshot;
}

// `arguments` follow the name in the command that would download it.
static bool fail_not_cached(const char *text, const char *cache, const char *arguments,
                            pm_error *err) {
    const char *at = strchr(text, '@');
    return pm_fail(err,
                   "%s: no such file or folder, and no such name in the Hugging Face cache (%s). "
                   "If it is a name, get it with: hf download %.*s%s%s%s",
                   text, cache, (int)strcspn(text, "@"), text, arguments, at ? " --revision " : "",
                   at ? at + 1 : "");
}

static char *find_model(const char *path_or_name, const char *files, pm_error *err) {
    if (pm_path_exists(path_or_name)) return pm_format(err, "%s", path_or_name);
    hub_name name;
    if (!parse_name(path_or_name, &name)) {
        pm_fail(err, "%s: no such file or folder", path_or_name);
        return NULL;
    }
    char *cache = cache_folder("hub", err);
    char *snapshot = cache ? snapshot_of(cache, "models", name, err) : NULL;
    if (snapshot && !pm_is_folder(snapshot)) {
        fail_not_cached(path_or_name, cache, files, err);
        free(snapshot);
        snapshot = NULL;
    }
    free(cache);
    return snapshot;
}

char *pm_find_path_or_name(const char *path_or_name, pm_error *err) {
    return find_model(path_or_name, "", err);
}

// Given several names, `hf download` fetches those that the repository has.
char *pm_find_tokenizer_files(const char *path_or_name, pm_error *err) {
    return find_model(path_or_name,
                      " tokenizer.json tokenizer_config.json special_tokens_map.json"
                      " chat_template.jinja config.json",
                      err);
}

// ---- Data sets

// A data set that a script has fetched from elsewhere leaves only its description in its snapshot.
static bool holds_data(const char *snapshot, bool *holds, pm_error *err) {
    pm_listing listing = {0};
    bool ok = !pm_is_folder(snapshot) || pm_list_folder(snapshot, &listing, err);
    for (size_t i = 0; ok && i < listing.count; i++)
        *holds |=
            fnmatch("@(.*|*.md|*.py|dataset_infos.json)", listing.names[i], FNM_EXTMATCH) != 0;
    pm_listing_free(&listing);
    return ok;
}

// `datasets` keeps "Owner/TinyStories" in Owner___tiny_stories/CONFIGURATION/VERSION/HASH/.
static bool spell_prepared(const char *cache, hub_name name, pm_buffer *pattern, pm_error *err) {
    bool ok = true;
    for (const char *at = cache; ok && *at; at++)
        ok = pm_buffer_printf(pattern, err, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    ok = ok && pm_buffer_printf(pattern, err, "/%.*s%s", name.owner_size, name.owner,
                                name.owner_size ? "___" : "");
    const unsigned char *letters = (const unsigned char *)name.name;
    for (int i = 0; ok && i < name.name_size; i++) {
        bool starts_word = i > 0 && isupper(letters[i]) && isalnum(letters[i - 1]) &&
                           (!isupper(letters[i - 1]) || islower(letters[i + 1]));
        ok = pm_buffer_printf(pattern, err, "%s%c", starts_word ? "_" : "", tolower(letters[i]));
    }
    return ok && pm_buffer_printf(pattern, err, "/*/*/*/dataset_info.json");
}

// Leaves `*folder` alone if there is none.
static bool find_prepared(const char *text, hub_name name, char **folder, pm_error *err) {
    pm_buffer pattern = {0};
    glob_t found = {0};
    char *cache = cache_folder("datasets", err);
    bool ok =
        cache && spell_prepared(cache, name, &pattern, err) &&
        (glob(pattern.data, 0, NULL, &found) != GLOB_NOSPACE || pm_fail(err, "out of memory"));
    for (size_t i = 0; ok && i < found.gl_pathc; i++) *strrchr(found.gl_pathv[i], '/') = '\0';
    if (ok && found.gl_pathc > 1)
        ok = pm_fail(err,
                     "%s: the cache has %zu configurations or versions of it. Name the folder of "
                     "one, such as %s or %s",
                     text, found.gl_pathc, found.gl_pathv[0], found.gl_pathv[1]);
    if (ok && found.gl_pathc == 1) {
        *folder = pm_format(err, "%s", found.gl_pathv[0]);
        ok = *folder != NULL;
    }
    globfree(&found);
    pm_buffer_free(&pattern);
    free(cache);
    return ok;
}

char *pm_find_data_set(const char *text, bool may_be_name, pm_error *err) {
    hub_name name;
    char *cache = NULL, *snapshot = NULL, *folder = NULL;
    bool is_name = parse_name(text, &name), has_data = false;
    if (is_name) {
        cache = cache_folder("hub", err);
        snapshot = cache ? snapshot_of(cache, "datasets", name, err) : NULL;
        if (!snapshot || !holds_data(snapshot, &has_data, err) ||
            (!has_data && !strchr(text, '@') && !find_prepared(text, name, &folder, err)))
            goto done;
    }
    if (has_data)
        folder = pm_format(err, "%s", snapshot);
    else if (!folder && is_name && name.owner_size > 0 && may_be_name)
        fail_not_cached(text, cache, " --repo-type dataset", err);
    else if (!folder)
        pm_fail(err, "%s: No such file or directory", text);
done:
    free(snapshot);
    free(cache);
    return folder;
}
