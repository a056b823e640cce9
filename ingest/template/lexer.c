#include "ingest/template/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "ingest/template/text.h"

typedef struct {
    jinja *vm;
    const char *start, *at, *end; // *end is 0
    jinja_token *tokens;
    size_t count, capacity;
} lexer;

static void emit(lexer *self, jinja_token_kind kind, pm_datum value) {
    jinja_reserve(self->vm, &self->tokens, &self->capacity, self->count, 1, sizeof(jinja_token));
    self->tokens[self->count++] = (jinja_token){kind, self->vm->line, value};
}

static void move_to(lexer *self, const char *place) {
    for (; self->at < place; self->at++) self->vm->line += *self->at == '\n';
}

static pm_datum between(const char *start, const char *end) {
    return pm_datum_text(start, (size_t)(end - start), 0);
}

static const char *after_spaces(lexer *self, const char *place) {
    return jinja_strip(self->vm, between(place, self->end), pm_datum_absent(), JINJA_LEFT).text;
}

static bool starts_with(const char *place, const char *prefix) {
    return strncmp(place, prefix, strlen(prefix)) == 0;
}

// ---- Literals

static int32_t read_code(lexer *self, const char **at, int base, int least, int most) {
    int64_t code = 0;
    int count = 0;
    for (; count < most && (base == 8 ? **at >= '0' && **at <= '7' : isxdigit((uint8_t)(**at)));
         count++, (*at)++)
        code = code * base + (**at & 0xF) + (**at > '9' ? 9 : 0);
    if (count < least) jinja_raise(self->vm, "a string has an escape that is cut short");
    if (code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        jinja_refuse(self->vm, "an escape that stands for no character");
    return (int32_t)code;
}

// `*at` stands after the backslash. No escape is shorter than what it stands for.
static char *read_escape(lexer *self, const char **at, char *out) {
    static const char meanings[256] = {
        ['n'] = '\n', ['t'] = '\t', ['r'] = '\r',  ['a'] = '\a', ['b'] = '\b',
        ['f'] = '\f', ['v'] = '\v', ['\\'] = '\\', ['"'] = '"',  ['\''] = '\''};
    uint8_t letter = (uint8_t)(**at);
    int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (letter == 'N' || letter >= 0x80) jinja_refuse(self->vm, "this escape in a string");
    if (digits || (letter >= '0' && letter <= '7')) {
        *at += digits > 0;
        int32_t code =
            digits ? read_code(self, at, 16, digits, digits) : read_code(self, at, 8, 1, 3);
        return out + utf8proc_encode_char(code, (utf8proc_uint8_t *)out);
    }
    *at += letter == '\n' || meanings[letter];
    if (letter != '\n') *out++ = meanings[letter] ? meanings[letter] : '\\';
    return out;
}

static void read_string(lexer *self) {
    const char *close = self->at + 1;
    while (close < self->end && *close != *self->at) close += *close == '\\' ? 2 : 1;
    if (close >= self->end) jinja_raise(self->vm, "a string is never closed");
    char *text = jinja_allocate(self->vm, (size_t)(close - self->at), 1), *out = text;
    for (const char *at = self->at + 1; at < close;) {
        if (*at++ == '\\')
            out = read_escape(self, &at, out);
        else
            *out++ = at[-1];
    }
    emit(self, JINJA_TOKEN_STRING, between(text, out));
    move_to(self, close + 1);
}

static void read_number(lexer *self) {
    char *end = NULL;
    errno = 0;
    pm_datum number = pm_datum_integer(strtoll(self->at, &end, 10));
    bool is_index = self->at[-1] == '.'; // as in pairs.0.1
    if (!is_index && ((*end == '.' && isdigit((uint8_t)end[1])) || *end == 'e' || *end == 'E'))
        number = (pm_datum){PM_DATUM_REAL, .real = strtod(self->at, &end)};
    if (errno != 0 || *end == '_' || *end == 'x' || *end == 'o' || *end == 'b')
        jinja_refuse(self->vm, "a number written as \"%.*s\"", (int)(end + 1 - self->at), self->at);
    emit(self, JINJA_TOKEN_NUMBER, number);
    self->at = end;
}

// ---- Tags

static void read_word(lexer *self, jinja_token_kind kind, size_t size) {
    emit(self, kind, pm_datum_text(self->at, size, 0));
    self->at += size;
}

// Gives the change in the number of open braces.
static int read_token(lexer *self) {
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    char first = *self->at;
    size_t size = 0;
    if (first == '"' || first == '\'') {
        read_string(self);
    } else if (isdigit((uint8_t)first)) {
        read_number(self);
    } else if (isalpha((uint8_t)first) || first == '_') {
        while (isalnum((uint8_t)self->at[size]) || self->at[size] == '_') size++;
        read_word(self, JINJA_TOKEN_NAME, size);
    } else if (first && strchr("+-*/%~<>=!()[]{}.,:|", first)) {
        for (size_t i = 0; i < PM_COUNT(pairs); i++) size += starts_with(self->at, pairs[i]);
        read_word(self, JINJA_TOKEN_SIGN, 1 + size);
    } else {
        jinja_raise(self->vm, "a tag holds a character that has no meaning there");
    }
    return (first == '{') - (first == '}');
}

// `place` is where the two closing characters stand, after any - or +.
static void close_tag(lexer *self, const char *place, char control) {
    bool trims = *place != '}' && control != '+' && place[2] == '\n';
    move_to(self, control == '-' ? after_spaces(self, place + 2) : place + 2 + trims);
}

static void read_tag(lexer *self, const char *closing) {
    for (int braces = 0;; braces += read_token(self)) {
        move_to(self, after_spaces(self, self->at));
        if (self->at == self->end) jinja_raise(self->vm, "a tag lacks its %s", closing);
        bool controlled = *self->at == '-' || (*self->at == '+' && *closing == '%');
        if (braces > 0 || !starts_with(self->at + controlled, closing)) continue;
        emit(self, JINJA_TOKEN_SIGN, pm_datum_word(closing));
        close_tag(self, self->at + controlled, *self->at);
        return;
    }
}

static void skip_comment(lexer *self) {
    const char *close = memmem(self->at, (size_t)(self->end - self->at), "#}", 2);
    if (!close) jinja_raise(self->vm, "a comment is never closed");
    close_tag(self, close, close > self->at ? close[-1] : '\0');
}

// Emits the text up to `tag`. A block or a comment takes the indentation before it away.
static void read_data(lexer *self, const char *tag) {
    pm_datum data = between(self->at, tag);
    const char *line = tag;
    while (line > self->at && line[-1] != '\n') line--;
    if (tag < self->end && tag[2] == '-')
        data = jinja_strip(self->vm, data, pm_datum_absent(), JINJA_RIGHT);
    else if (tag < self->end && tag[1] != '{' && tag[2] != '+' &&
             (line == self->start || line[-1] == '\n') && after_spaces(self, line) == tag)
        data = between(self->at, line);
    if (data.size > 0) emit(self, JINJA_TOKEN_DATA, data);
    move_to(self, tag);
}

static const char *next_tag(const lexer *self) {
    const char *at = self->at;
    while (at < self->end && (*at != '{' || !at[1] || !strchr("{%#", at[1]))) at++;
    return at;
}

// Every line ends in \n, but for the last.
static void copy_source(lexer *self, const char *source, size_t size) {
    char *copy = jinja_allocate(self->vm, size + 1, 1), *out = copy;
    for (size_t i = 0; i < size; i++) {
        if (source[i] == '\r' && i + 1 < size && source[i + 1] == '\n') continue;
        *out++ = source[i] == '\r' ? '\n' : source[i];
    }
    if (out > copy && out[-1] == '\n') out--;
    *out = 0;
    self->start = self->at = copy;
    self->end = out;
}

const jinja_token *jinja_tokenize(jinja *vm, const char *source, size_t size) {
    lexer self = {.vm = vm};
    copy_source(&self, source, size);
    for (read_data(&self, next_tag(&self)); self.at < self.end; read_data(&self, next_tag(&self))) {
        char kind = self.at[1];
        if (kind != '#') emit(&self, JINJA_TOKEN_SIGN, pm_datum_text(self.at, 2, 0));
        self.at += self.at[2] == '-' || self.at[2] == '+' ? 3 : 2;
        if (kind == '#')
            skip_comment(&self);
        else
            read_tag(&self, kind == '{' ? "}}" : "%}");
    }
    emit(&self, JINJA_TOKEN_END, pm_datum_word("the end"));
    return self.tokens;
}
