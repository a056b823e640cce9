#include "schema/key_list.h"

#include "common/utf8.h"

static const char ellipsis[] = "...";

bool pm_next_key(const char **text, pm_view *name) {
    const char *end = strchr(*text, '\n');
    if (!end) return false;
    *name = (pm_view){*text, (size_t)(end - *text)};
    *text = end + 1;
    return true;
}

static void move_past(pm_key_list *list, size_t start, pm_view name) {
    size_t next = start + name.size + 1;
    list->expected = next < list->size ? next : 0;
}

static inline bool find_at(pm_key_list *list, size_t start, pm_view name) {
    if (name.size >= list->size - start || list->text[start + name.size] != '\n' ||
        memcmp(list->text + start, name.data, name.size) != 0)
        return false;
    move_past(list, start, name);
    return true;
}

static bool find(pm_key_list *list, pm_view name) {
    const char *rest = list->text;
    for (pm_view known; pm_next_key(&rest, &known);) {
        if (find_at(list, (size_t)(known.data - list->text), name)) return true;
    }
    return false;
}

static pm_view make_printable(pm_view name, char shown[PM_KEY_NAME_BYTES]) {
    size_t size = 0;
    while (name.size > 0) {
        const uint8_t *bytes = (const uint8_t *)name.data;
        size_t whole = 0, valid = pm_valid_char_prefix(bytes, name.size, &whole);
        pm_view character = {name.data, valid};
        if (valid < whole || valid == 0 || pm_is_control(pm_read_char(bytes).code))
            character = pm_view_of("?");
        if (size + character.size > PM_KEY_NAME_BYTES) break;
        memcpy(shown + size, character.data, character.size);
        size += character.size;
        name = pm_view_from(name, valid > 0 ? valid : 1);
    }
    return (pm_view){shown, size};
}

// Not inlined, so that the expected name, which every record asks for, pays for none of this.
static __attribute__((noinline)) void add_unexpected(pm_key_list *list, pm_view name) {
    char shown[PM_KEY_NAME_BYTES];
    name = make_printable(name, shown);
    if (find(list, name)) return;
    list->full = list->size + name.size + 1 + sizeof ellipsis + 1 > sizeof list->text;
    if (list->full) name = pm_view_of(ellipsis);
    memcpy(list->text + list->size, name.data, name.size);
    list->size += name.size;
    list->text[list->size++] = '\n';
    list->text[list->size] = '\0';
    list->expected = 0;
}

void pm_key_list_add(pm_key_list *list, pm_view name) {
    if (!list->full && !find_at(list, list->expected, name)) add_unexpected(list, name);
}

void pm_key_list_add_lines(pm_key_list *list, const char *text) {
    for (pm_view name; pm_next_key(&text, &name);) pm_key_list_add(list, name);
}
