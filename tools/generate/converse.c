#include "tools/generate/converse.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/progress.h"
#include "common/utf8.h"
#include "tools/generate/output.h"

enum {
    USUAL_TURN_TOKENS = 1024,
    TERMINAL_LINE_BYTES = 4096, // Linux drops what is typed beyond, but for the newline
};

typedef struct {
    pm_generator *generator;
    pm_prompt *prompt;
    bool json, on_terminal, ended;
    pm_buffer *turns; // the user's and the model's, in turn
    size_t count, capacity;
} dialogue;

static atomic_bool interrupted;

static void note_interrupt(int signal_number) {
    (void)signal_number;
    interrupted = true;
}

static pm_buffer *add_turn(dialogue *self, pm_error *err) {
    if (!pm_reserve(&self->turns, &self->capacity, self->count + 1, sizeof *self->turns, err))
        return NULL;
    self->turns[self->count] = (pm_buffer){0};
    return &self->turns[self->count++];
}

static void keep_turns(dialogue *self, size_t count) {
    while (self->count > count) pm_buffer_free(&self->turns[--self->count]);
}

// A line that ends with a backslash goes on in the next.
static bool read_turn(dialogue *self, pm_buffer *text, pm_error *err) {
    char *line = NULL;
    size_t room = 0;
    bool ok = true;
    for (bool goes_on = true; ok && goes_on;) {
        if (self->on_terminal) fputs(text->size > 0 ? ". " : "> ", stderr);
        ssize_t size = getline(&line, &room, stdin);
        self->ended = size < 0;
        if (self->ended) {
            ok = feof(stdin) || pm_fail_errno(err, "cannot read standard input");
            break;
        }
        if (self->on_terminal && size >= TERMINAL_LINE_BYTES)
            pm_note(
                "warning: the terminal may have cut that line. Use --prompt-file for long text.");
        while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r')) size--;
        goes_on = size > 0 && line[size - 1] == '\\';
        if (goes_on) line[size - 1] = '\n';
        ok = pm_buffer_append(text, line, (size_t)size, err);
    }
    free(line);
    return ok;
}

// The white space round an answer is the template's, which will write it again.
static void trim(pm_buffer *text) {
    size_t start = strspn(text->data, " \n");
    while (text->size > start && strspn(text->data + text->size - 1, " \n") > 0) text->size--;
    text->size -= start;
    memmove(text->data, text->data + start, text->size);
    text->data[text->size] = '\0';
}

// On a terminal, Ctrl-C ends only the answer.
static bool answer(dialogue *self, pm_error *err) {
    if (!pm_prompt_encode(self->prompt, self->turns, self->count, err)) return false;
    pm_buffer *text = add_turn(self, err);
    if (!text) return false;
    struct sigaction catching = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART}, before;
    sigemptyset(&catching.sa_mask);
    interrupted = false;
    sigaction(SIGINT, self->on_terminal ? &catching : NULL, &before);
    bool ok = pm_print_answer(self->generator, self->json, &interrupted, text, err);
    sigaction(SIGINT, &before, NULL);
    if (ok) trim(text);
    return ok;
}

static bool take_turn(dialogue *self, pm_error *err) {
    const size_t before = self->count;
    pm_buffer *text = add_turn(self, err);
    if (!text || !read_turn(self, text, err)) return false;
    if (text->size == 0) {
        keep_turns(self, before);
    } else if (strcmp(text->data, "/clear") == 0) {
        keep_turns(self, 0);
    } else if (self->on_terminal && !pm_is_utf8(text->data, text->size)) {
        pm_note("that was not valid UTF-8. Type it again.");
        keep_turns(self, before);
    } else {
        return answer(self, err);
    }
    return true;
}

bool pm_converse(const pm_generate_options *options, pm_prompt *prompt, bool json, pm_error *err) {
    dialogue self = {.prompt = prompt, .json = json, .on_terminal = isatty(STDIN_FILENO)};
    self.generator = pm_generator_open(options, prompt, USUAL_TURN_TOKENS, err);
    bool ok = self.generator != NULL;
    if (ok && !prompt->is_chat)
        pm_note("this model was not tuned for chat, so each prompt stands alone; see --chat");
    if (ok && self.on_terminal)
        pm_note("Ctrl-C stops an answer, /clear starts afresh, and Ctrl-D leaves");
    while (ok && !self.ended) ok = take_turn(&self, err);
    if (ok && self.on_terminal) fputc('\n', stderr);
    keep_turns(&self, 0);
    free(self.turns);
    pm_generator_close(self.generator);
    return ok;
}
