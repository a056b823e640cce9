#include "ingest/sources/splits.h"

#include <stdio.h>

#include "common/progress.h"
#include "ingest/sources/names.h"

enum { NAMES_LISTED = 12 };

static const char not_chosen[] = "not in the split that --split names";

typedef struct {
    const pm_ingest_settings *settings;
    const char *folder;
    pm_input *first, *end;
} data_set;

static bool is_one_split(const pm_ingest_settings *settings) {
    return settings->split && strcmp(settings->split, "all") != 0;
}

static bool seems_data(const data_set *self, const pm_input *input) {
    return !input->stray && (self->settings->format != PM_FORMAT_AUTO || input->is_text ||
                             pm_name_says_data(pm_base_name(input->path)));
}

// The splits' names, such as "train, validation", of the files that pass the test.
static pm_error list_names(const data_set *self, bool (*passes)(const pm_input *input)) {
    pm_error list = {0};
    pm_view names[NAMES_LISTED];
    size_t count = 0;
    for (const pm_input *input = self->first; input < self->end && count < NAMES_LISTED; input++) {
        pm_view name = input->split.name;
        size_t known = 0, used = strlen(list.message);
        if (input->split.role == PM_ROLE_NONE || !passes(input)) continue;
        while (known < count && !pm_same_view(names[known], name)) known++;
        if (known < count) continue;
        (void)snprintf(list.message + used, sizeof list.message - used, "%s%.*s",
                       count > 0 ? ", " : "", (int)name.size, name.data);
        names[count++] = name;
    }
    return list;
}

static bool is_read(const pm_input *input) {
    return !input->stray;
}

// ---- With --split NAME

// As in `datasets`, what names no split is for training.
static bool is_in_split(const char *wanted, pm_split_role role, const char *relative_path) {
    pm_split_role wanted_role = pm_role_of_word(pm_view_of(wanted));
    if (wanted_role == PM_ROLE_NONE) return pm_path_has_word(relative_path, wanted);
    return (role == PM_ROLE_NONE ? PM_ROLE_TRAIN : role) == wanted_role;
}

static bool is_declared_as(const pm_input *input, const char *name) {
    return input->split.is_declared && pm_view_is(input->split.name, name);
}

static bool choose_split(const data_set *self, pm_error *err) {
    const char *wanted = self->settings->split;
    pm_error known = list_names(self, is_read);
    bool is_declared = false, found = false;
    for (const pm_input *input = self->first; input < self->end; input++)
        is_declared |= is_declared_as(input, wanted);
    for (pm_input *input = self->first; input < self->end; input++) {
        if (input->stray) continue;
        pm_split_role role = input->split.role;
        bool chosen = is_declared ? is_declared_as(input, wanted)
                                  : is_in_split(wanted, role, input->path + input->root_size);
        input->splits_members =
            role == PM_ROLE_NONE && !is_declared &&
            (!chosen || !pm_path_has_word(input->path + input->root_size, wanted)) &&
            pm_name_says_archive(pm_base_name(input->path));
        if (!chosen && !input->splits_members) input->stray = not_chosen;
        found |= !input->stray;
    }
    if (found) return true;
    if (!*known.message)
        return pm_fail(err,
                       "%s: no file in it names the split \"%s\", or any other. Leave out --split.",
                       self->folder, wanted);
    return pm_fail(err, "%s: it has no split \"%s\". Give --split one of: %s, all.", self->folder,
                   wanted, known.message);
}

void pm_split_named_file(const pm_ingest_settings *settings, pm_input *input) {
    const char *name = pm_base_name(input->path).data;
    input->split = pm_split_of_file(input->path, name);
    if (!is_one_split(settings)) return;
    input->splits_members = input->split.role == PM_ROLE_NONE;
    if (!input->splits_members && !is_in_split(settings->split, input->split.role, name))
        input->stray = not_chosen;
}

const char *pm_member_split_reason(const pm_ingest_settings *settings, const char *name) {
    return is_in_split(settings->split, pm_split_by_words(name).role, name) ? NULL : not_chosen;
}

// ---- Without --split

void pm_warn_of_mixed_splits(const pm_ingest_settings *settings, const char *place,
                             unsigned roles) {
    unsigned held_out = 1U << PM_ROLE_VALIDATION | 1U << PM_ROLE_TEST;
    if (settings->split || !(roles & 1U << PM_ROLE_TRAIN) || !(roles & held_out)) return;
    pm_note("warning: %s: the %s split will be trained on too. --split train leaves it out; in a "
            "folder, splits are kept apart.",
            place, roles & 1U << PM_ROLE_TEST ? "test" : "validation");
}

static bool holds_records(const data_set *self, const pm_input *input) {
    pm_record_format format = self->settings->format;
    if (format == PM_FORMAT_AUTO)
        format = pm_name_says_format(pm_without_codec_suffix(pm_base_name(input->path)));
    return format != PM_FORMAT_AUTO && (!pm_is_plain_text(format) || format == PM_FORMAT_FASTA);
}

// Among books or source code, "test" in a name is only a word. So the names of other files than
// records count only where those for training outweigh those that name no split.
static void forget_mere_words(const data_set *self) {
    int64_t bytes[PM_ROLE_COUNT] = {0};
    for (const pm_input *input = self->first; input < self->end; input++) {
        if (input->split.role == PM_ROLE_TRAIN || seems_data(self, input))
            bytes[input->split.role] += input->size + 1;
    }
    bool has_train = bytes[PM_ROLE_TRAIN] > 0;
    for (pm_input *input = self->first; input < self->end; input++) {
        bool is_word = !holds_records(self, input) &&
                       (!has_train || bytes[PM_ROLE_TRAIN] < bytes[PM_ROLE_NONE]);
        if (is_word || (input->split.role == PM_ROLE_OTHER && !has_train))
            input->split.role = PM_ROLE_NONE;
    }
}

static bool is_held_out(const pm_input *input) {
    return input->validation;
}

static bool is_left_out(const pm_input *input) {
    return input->split.role == PM_ROLE_TEST || input->split.role == PM_ROLE_OTHER;
}

static bool keep_splits_apart(const data_set *self, pm_error *err) {
    bool has[PM_ROLE_COUNT] = {false};
    forget_mere_words(self);
    for (const pm_input *input = self->first; input < self->end; input++)
        has[input->split.role] |= input->split.role != PM_ROLE_NONE || seems_data(self, input);
    if (!has[PM_ROLE_TRAIN] && !has[PM_ROLE_NONE])
        return !has[PM_ROLE_VALIDATION] || !has[PM_ROLE_TEST] ||
               pm_fail(err, "%s: it has no train split. Give --split one of: %s, all.",
                       self->folder, list_names(self, is_read).message);
    for (pm_input *input = self->first; input < self->end; input++) {
        input->validation = input->split.role == PM_ROLE_VALIDATION;
        if (!is_left_out(input)) continue;
        input->stray = input->split.role == PM_ROLE_TEST ? "the test split" : "another split";
    }
    if (has[PM_ROLE_VALIDATION])
        pm_note("%s: holding out for validation: %s", self->folder,
                list_names(self, is_held_out).message);
    if (has[PM_ROLE_TEST] || has[PM_ROLE_OTHER])
        pm_note("%s: leaving out: %s (--split takes one split by name, or all)", self->folder,
                list_names(self, is_left_out).message);
    return true;
}

// The folder in which the path's part that names the split lies.
static pm_view place_of_split(const pm_input *input) {
    const char *relative = input->path + input->root_size;
    const char *slash = memrchr(relative, '/', (size_t)(input->split.name.data - relative));
    return (pm_view){relative, slash ? (size_t)(slash + 1 - relative) : 0};
}

// A data set's configurations often hold the same texts.
static void note_several_places(const data_set *self) {
    pm_view first = {0};
    for (const pm_input *input = self->first; input < self->end; input++) {
        if (input->split.role != PM_ROLE_TRAIN || !seems_data(self, input)) continue;
        pm_view place = place_of_split(input);
        if (!first.data) first = place;
        if (pm_same_view(first, place)) continue;
        pm_note("%s: reading the train splits of several folders, such as ./%.*s and ./%.*s "
                "(--include picks one)",
                self->folder, (int)first.size, first.data, (int)place.size, place.data);
        return;
    }
}

bool pm_split_folder(const pm_ingest_settings *settings, const char *folder, pm_input_files *inputs,
                     size_t first, pm_error *err) {
    if (first == inputs->count || (settings->split && !is_one_split(settings))) return true;
    data_set self = {settings, folder, inputs->items + first, inputs->items + inputs->count};
    for (pm_input *input = self.first; input < self.end; input++) {
        if (!input->stray)
            input->split = pm_split_of_file(input->path, input->path + input->root_size);
    }
    if (!(settings->split ? choose_split(&self, err) : keep_splits_apart(&self, err))) return false;
    note_several_places(&self);
    return true;
}
