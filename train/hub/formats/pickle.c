// The opcodes of protocols 2 to 5 that a dictionary of tensors needs, under pickletools' names.
#include "train/hub/formats/pickle.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

// The bytes of the little-endian number that follows an opcode.
static const uint8_t operand_bytes[256] = {
    [BINFLOAT] = 8, [BININT] = 4,      [BININT1] = 1, [BININT2] = 2,     [BINUNICODE] = 4,
    [BINGET] = 1,   [LONG_BINGET] = 4, [BINPUT] = 1,  [LONG_BINPUT] = 4, [SHORT_BINUNICODE] = 1,
    [PROTO] = 1,    [LONG1] = 1,       [FRAME] = 8,
};

typedef struct {
    const char *bytes;
    size_t size, at;
    pm_pickle *pickle;
    pm_pickle_value stack, memo; // on the stack, NULL is a mark
    pm_error *err;
} parser;

static bool fail_damaged(parser *p) {
    pm_fail(p->err, "the pickle is damaged near byte %zu", p->at);
    return false;
}

static const char *take(parser *p, uint64_t size) {
    if (size > p->size - p->at) {
        fail_damaged(p);
        return NULL;
    }
    p->at += size;
    return p->bytes + p->at - size;
}

static bool append(parser *p, pm_pickle_value *to, pm_pickle_value *item) {
    if (!pm_reserve(&to->items, &to->capacity, to->count + 1, sizeof(pm_pickle_value *), p->err))
        return false;
    to->items[to->count++] = item;
    return true;
}

static pm_pickle_value *make(parser *p, pm_pickle_value value) {
    pm_pickle_value *made = pm_allocate(1, sizeof *made, p->err);
    if (!made) return NULL;
    *made = value;
    made->older = p->pickle->newest;
    p->pickle->newest = made;
    return made;
}

static bool push(parser *p, pm_pickle_value value) {
    pm_pickle_value *made = make(p, value);
    return made && append(p, &p->stack, made);
}

static bool push_integer(parser *p, int64_t integer) {
    return push(p, (pm_pickle_value){.kind = PM_PICKLE_INTEGER, .integer = integer});
}

static pm_pickle_value *top(parser *p) {
    pm_pickle_value *value = p->stack.count ? p->stack.items[p->stack.count - 1] : NULL;
    if (!value) fail_damaged(p);
    return value;
}

static pm_pickle_value *pop(parser *p) {
    pm_pickle_value *value = top(p);
    if (value) p->stack.count--;
    return value;
}

static bool push_long(parser *p, uint64_t size) {
    const char *bytes = take(p, size);
    if (!bytes) return false;
    if (size > sizeof(int64_t)) return push(p, (pm_pickle_value){.kind = PM_PICKLE_OTHER});
    int64_t integer = size && (bytes[size - 1] & 0x80) ? -1 : 0;
    memcpy(&integer, bytes, size);
    return push_integer(p, integer);
}

static bool push_text(parser *p, pm_pickle_kind kind, uint64_t size) {
    const char *text = take(p, size);
    return text && push(p, (pm_pickle_value){.kind = kind, .text = text, .text_size = size});
}

// Without a newline it runs past the end, which `take` refuses.
static size_t line_size(const parser *p) {
    const char *end = memchr(p->bytes + p->at, '\n', p->size - p->at);
    return end ? (size_t)(end - p->bytes) - p->at : p->size;
}

// Replaces the top two values by one of `kind`, which takes the text of `named`, one of them.
static bool push_named(parser *p, pm_pickle_kind kind, bool named_on_top) {
    pm_pickle_value *upper = pop(p);
    pm_pickle_value *lower = upper ? pop(p) : NULL;
    if (!lower) return false;
    const pm_pickle_value *named = named_on_top ? upper : lower;
    return push(p, (pm_pickle_value){.kind = kind,
                                     .text = named->text,
                                     .text_size = named->text_size,
                                     .argument = upper});
}

static bool push_reference(parser *p) {
    pm_pickle_value *id = pop(p);
    return id && push(p, (pm_pickle_value){.kind = PM_PICKLE_REFERENCE, .argument = id});
}

enum { TO_MARK = -1 };

// Moves the top `wanted` values into a new tuple, or into the container below them.
static bool gather(parser *p, int wanted, bool new_tuple) {
    size_t end = p->stack.count, first = end;
    while (first > 0 && p->stack.items[first - 1] && (int64_t)(end - first) != wanted) first--;
    if (wanted == TO_MARK ? first == 0 : (int64_t)(end - first) != wanted) return fail_damaged(p);
    p->stack.count = wanted == TO_MARK ? first - 1 : first;
    pm_pickle_value *to =
        new_tuple ? make(p, (pm_pickle_value){.kind = PM_PICKLE_SEQUENCE}) : top(p);
    if (!to) return false;
    for (size_t i = first; i < end; i++)
        if (!append(p, to, p->stack.items[i])) return false;
    return !new_tuple || append(p, &p->stack, to);
}

// Python numbers its memo in order, so a slot is an old one or the next.
static bool remember(parser *p, uint64_t slot) {
    pm_pickle_value *value = top(p);
    if (!value) return false;
    if (slot > p->memo.count) return fail_damaged(p);
    if (slot == p->memo.count) return append(p, &p->memo, value);
    p->memo.items[slot] = value;
    return true;
}

static bool apply(parser *p, int opcode, uint64_t operand) {
    switch (opcode) {
    case PROTO:
    case FRAME:
        return true;
    case MARK:
        return append(p, &p->stack, NULL);
    case NONE:
    case BINFLOAT:
        return push(p, (pm_pickle_value){.kind = PM_PICKLE_OTHER});
    case NEWTRUE:
    case NEWFALSE:
        return push_integer(p, opcode == NEWTRUE);
    case BININT:
    case BININT1:
    case BININT2:
        return push_integer(p, (int32_t)operand);
    case LONG1:
        return push_long(p, operand);
    case BINUNICODE:
    case SHORT_BINUNICODE:
        return push_text(p, PM_PICKLE_TEXT, operand);
    case EMPTY_DICT:
        return push(p, (pm_pickle_value){.kind = PM_PICKLE_DICT});
    case EMPTY_LIST:
    case EMPTY_TUPLE:
        return gather(p, 0, true);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return gather(p, opcode - TUPLE1 + 1, true);
    case TUPLE:
    case APPENDS:
    case SETITEMS:
        return gather(p, TO_MARK, opcode == TUPLE);
    case APPEND:
    case SETITEM:
        return gather(p, opcode == APPEND ? 1 : 2, false);
    case GLOBAL:
        return take(p, line_size(p) + 1) && push_text(p, PM_PICKLE_GLOBAL, line_size(p)) &&
               take(p, 1);
    case STACK_GLOBAL:
        return push_named(p, PM_PICKLE_GLOBAL, true);
    case REDUCE:
    case NEWOBJ:
        return push_named(p, PM_PICKLE_CALL, false);
    case BINPERSID:
        return push_reference(p);
    case BUILD:
        return pop(p) != NULL;
    case BINPUT:
    case LONG_BINPUT:
    case MEMOIZE:
        return remember(p, opcode == MEMOIZE ? p->memo.count : operand);
    case BINGET:
    case LONG_BINGET:
        if (operand >= p->memo.count) return fail_damaged(p);
        return append(p, &p->stack, p->memo.items[operand]);
    case STOP:
        p->pickle->root = pop(p);
        return p->pickle->root != NULL;
    default:
        return pm_fail(p->err, "the pickle holds more than tensors (opcode 0x%02x at byte %zu)",
                       opcode, p->at - 1);
    }
}

static bool step(parser *p) {
    const char *code = take(p, 1);
    if (!code) return false;
    uint8_t opcode = (uint8_t)*code;
    const char *bytes = take(p, operand_bytes[opcode]);
    if (!bytes) return false;
    uint64_t operand = 0;
    memcpy(&operand, bytes, operand_bytes[opcode]);
    return apply(p, opcode, operand);
}

bool pm_pickle_parse(const char *bytes, size_t size, pm_pickle *pickle, pm_error *err) {
    parser p = {.bytes = bytes, .size = size, .pickle = pickle, .err = err};
    bool ok = true;
    while (ok && !pickle->root) ok = step(&p);
    free(p.stack.items);
    free(p.memo.items);
    return ok;
}

void pm_pickle_free(pm_pickle *pickle) {
    while (pickle->newest) {
        pm_pickle_value *value = pickle->newest;
        pickle->newest = value->older;
        free(value->items);
        free(value);
    }
    pickle->root = NULL;
}

bool pm_pickle_is(const pm_pickle_value *value, pm_pickle_kind kind, const char *text) {
    return value && value->kind == kind && value->text && value->text_size == strlen(text) &&
           memcmp(value->text, text, value->text_size) == 0;
}

const pm_pickle_value *pm_pickle_item(const pm_pickle_value *sequence, size_t index,
                                      pm_pickle_kind kind) {
    if (!sequence || sequence->kind != PM_PICKLE_SEQUENCE || index >= sequence->count) return NULL;
    return sequence->items[index]->kind == kind ? sequence->items[index] : NULL;
}
