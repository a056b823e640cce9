// Finds the bytes of a rendering that the model is to learn.
//
// With {% generation %} the template says so itself. Without, an answer is what the template wrote
// while its loop had that message in hand, less the opening that it would have written for a model
// about to answer. No text is searched for, so a user who quotes an answer changes nothing.
#include "common/utf8.h"
#include "ingest/chat/conversation_private.h"

enum { OPENING_BYTES = 256 };

// The generation prompt after one kind of turn.
typedef struct {
    bool known;
    char text[OPENING_BYTES];
    size_t size;
} opening;

typedef struct {
    pm_conversation *conversation;
    const char *text;
    opening after_user, after_tool;
    pm_error *err;
} finder;

// Stretches in a row that were written for one message.
typedef struct {
    int64_t message;
    const pm_stretch *first, *after;
    size_t start, end;
} turn;

static bool add_target(pm_conversation *conversation, size_t start, size_t end, pm_error *err) {
    size_t count = conversation->target_count;
    if (count > 0) start = PM_MAX(start, conversation->targets[count - 1].end);
    if (start >= end) return true;
    if (!pm_reserve(&conversation->targets, &conversation->target_capacity,
                    conversation->target_count + 1, sizeof(pm_target), err))
        return false;
    conversation->targets[conversation->target_count++] = (pm_target){start, end};
    return true;
}

// What follows the loop, such as a last end token, goes with the last turn.
static bool take_marked(pm_conversation *conversation, pm_error *err) {
    const pm_rendering *rendering = &conversation->rendering;
    int64_t message = -1;
    for (size_t i = 0, start = 0; i < rendering->stretch_count; i++) {
        pm_stretch stretch = rendering->stretches[i];
        if (pm_message_of(stretch.turn) >= 0)
            message = pm_message_of(stretch.turn);
        else if (pm_message_of(stretch.label) >= 0)
            message = pm_message_of(stretch.label);
        const pm_message *owner = message < 0 ? NULL : &conversation->messages[message];
        bool masked = owner && owner->masked;
        if (stretch.generation && !masked &&
            !add_target(conversation, start, start + stretch.size, err))
            return false;
        start += stretch.size;
    }
    return true;
}

// ---- Where an answer starts

static size_t skip_spaces(const char *text, size_t at, size_t end) {
    while (at < end && pm_json_is_space(text[at])) at++;
    return at;
}

static size_t common_prefix(pm_view a, pm_view b) {
    size_t size = 0;
    while (size < a.size && size < b.size && a.data[size] == b.data[size]) size++;
    return size;
}

static pm_view whole(const pm_rendering *rendering) {
    return (pm_view){rendering->text, rendering->size};
}

// The template's own text that ends at `end`, where the stretch `after` starts. With `after_turns`,
// only what it wrote for no message.
static pm_view own_text_before(const pm_rendering *rendering, const pm_stretch *after, size_t end,
                               bool after_turns) {
    size_t size = 0;
    for (; after > rendering->stretches && !after[-1].label && !(after_turns && after[-1].turn);
         after--)
        size += after[-1].size;
    return (pm_view){rendering->text + end - size, size};
}

static pm_view own_tail(const pm_rendering *rendering, bool after_turns) {
    if (rendering->size == 0) return whole(rendering);
    return own_text_before(rendering, rendering->stretches + rendering->stretch_count,
                           rendering->size, after_turns);
}

// An answer that no user's turn precedes has no prompt of its own, and stands in for that turn.
static bool borrow_prompt(finder *self, size_t answer, pm_view *text) {
    pm_conversation *conversation = self->conversation;
    pm_datum *form = &conversation->messages[answer].forms[conversation->form], own = *form;
    pm_rendering prompt;
    bool ok = pm_replace_member(conversation, form, "role", pm_datum_word("user"), self->err) &&
              pm_render_beginning(conversation, answer + 1, true, &prompt, self->err);
    *form = own;
    if (ok) *text = own_tail(&prompt, true);
    return ok;
}

// The prompt and the conversation are lined up where the data before the answer ends. What the
// prompt has beyond the start of the answer's turn is the opening.
static bool render_prompt(finder *self, const turn *answer, pm_view *text) {
    pm_conversation *conversation = self->conversation;
    size_t count = (size_t)answer->message, user = 0;
    while (user < count && !pm_datum_is(conversation->messages[user].role, "user")) user++;
    if (user == count) return borrow_prompt(self, count, text);
    pm_rendering prompt;
    if (!pm_render_beginning(conversation, count, true, &prompt, self->err)) return false;
    pm_view tail = own_tail(&prompt, false);
    pm_view gap = own_text_before(&conversation->rendering, answer->first, answer->start, false);
    *text = pm_view_starts(tail, gap.data, gap.size) ? pm_view_from(tail, gap.size)
                                                     : own_tail(&prompt, true);
    return true;
}

// Two renderings serve a conversation of any length.
static const opening *find_opening(finder *self, const turn *answer) {
    const pm_message *message = &self->conversation->messages[answer->message];
    bool after_user = answer->message == 0 || pm_datum_is(message[-1].role, "user") ||
                      pm_datum_is(message[-1].role, "system") || message[-1].answer;
    opening *found = after_user ? &self->after_user : &self->after_tool;
    pm_view text;
    if (found->known) return found;
    if (!render_prompt(self, answer, &text)) return NULL;
    text = pm_view_from(text, skip_spaces(text.data, 0, text.size));
    found->known = true;
    found->size = PM_MIN(text.size, sizeof found->text);
    memcpy(found->text, text.data, found->size);
    return found;
}

static const char *find_marker(pm_view text, const char *marker) {
    return memmem(text.data, text.size, marker, strlen(marker));
}

// A prompt may reach into the answer's reasoning, and the answer go on otherwise. If the prompt
// closes the reasoning, none of it is the model's to write; if it only opens it, all of it is.
static size_t part_ways(pm_view prompt, pm_view answer, size_t shared) {
    static const char closing[] = "</think>", *const openings[] = {"<think>", "<|channel>"};
    const char *closed = find_marker(prompt, closing) ? find_marker(answer, closing) : NULL;
    if (closed)
        return skip_spaces(answer.data, (size_t)(closed - answer.data) + strlen(closing),
                           answer.size);
    for (size_t i = 0; i < PM_COUNT(openings); i++) {
        const char *opened = find_marker((pm_view){prompt.data, shared}, openings[i]);
        if (opened) return (size_t)(opened - prompt.data);
    }
    // Two markers share their first bytes, and neither is to be cut in two.
    for (size_t at = shared; at > 0 && !strchr(">]", prompt.data[at - 1]); at--) {
        if (strchr("<[", prompt.data[at - 1])) return at - 1;
    }
    while (shared > 0 && shared < answer.size && pm_continues_char((uint8_t)answer.data[shared]))
        shared--;
    return shared;
}

static size_t answer_start(const finder *self, const turn *answer, const opening *found) {
    size_t start = skip_spaces(self->text, answer->start, answer->end);
    pm_view prompt = {found->text, found->size}, text = {self->text + start, answer->end - start};
    size_t shared = common_prefix(prompt, text);
    if (shared < prompt.size) shared = part_ways(prompt, text, shared);
    return shared > 0 ? start + shared : answer->start;
}

// ---- Where it ends

static bool is_foreign(const finder *self, const turn *answer, pm_stretch stretch) {
    int64_t message = pm_message_of(stretch.label);
    return message > answer->message && !self->conversation->messages[message].answer;
}

static bool is_call(pm_stretch stretch, int64_t message) {
    return stretch.label == pm_label_of((size_t)message, PM_PART_CALLS) ||
           stretch.label == pm_label_of((size_t)message, PM_PART_ARGUMENTS);
}

static int64_t call_bytes(const pm_rendering *rendering, int64_t message) {
    int64_t bytes = 0;
    for (size_t i = 0; i < rendering->stretch_count; i++)
        bytes += is_call(rendering->stretches[i], message) ? rendering->stretches[i].size : 0;
    return bytes;
}

// Some templates write the tools' results within the turn that called them. The call then ends
// where it would if they were not there yet, and the rest of the message follows the last of them.
static bool add_round_results(finder *self, const turn *answer, pm_target target) {
    pm_conversation *conversation = self->conversation;
    pm_rendering alone;
    if (!pm_render_beginning(conversation, (size_t)answer->message + 1, false, &alone, self->err))
        return false;
    pm_view ending = own_tail(&alone, false);
    size_t call_end = answer->start, rest = target.end, at = answer->start;
    int64_t calls_left = call_bytes(&alone, answer->message);
    bool in_results = false;
    for (const pm_stretch *stretch = answer->first; stretch < answer->after;
         at += stretch++->size) {
        if (is_foreign(self, answer, *stretch)) {
            in_results = true;
            rest = target.end;
        } else if (!in_results && !stretch->label) {
            if (calls_left > 0) continue;
            call_end = at + common_prefix(ending, (pm_view){self->text + at, stretch->size});
            in_results = true;
        } else if (stretch->label == pm_label_of((size_t)answer->message, PM_PART_CONTENT)) {
            rest = PM_MIN(rest, at);
        }
        if (is_call(*stretch, answer->message)) calls_left -= stretch->size;
    }
    return add_target(conversation, target.start, call_end, self->err) &&
           add_target(conversation, PM_MAX(rest, call_end), target.end, self->err);
}

// White space after the end of a turn only parts it from the next: no model gets to write it.
static size_t answer_end(const finder *self, const turn *answer) {
    const pm_stretch *last = answer->after - 1;
    size_t least = answer->end - (last->label ? 0 : last->size), end = answer->end;
    while (end > least && pm_json_is_space(self->text[end - 1])) end--;
    return end > least ? end : answer->end;
}

// Some templates put the end token after the last turn only.
static size_t after_end_token(const finder *self, const turn *answer) {
    const pm_conversation *conversation = self->conversation;
    const char *token = conversation->chat->tokens[PM_CHAT_END];
    pm_view tail = own_tail(&conversation->rendering, true);
    size_t size = conversation->rendering.size, start = skip_spaces(self->text, answer->end, size);
    bool found = token && answer->end + tail.size == size &&
                 pm_view_starts((pm_view){self->text + start, size - start}, token, strlen(token));
    return found ? start + strlen(token) : 0;
}

// Others end a turn only as they begin the next, so the marker that follows is the answer's end.
static size_t after_next_marker(const finder *self, const turn *answer) {
    const pm_conversation *conversation = self->conversation;
    if (!conversation->chat->open_ended || answer->end == conversation->rendering.size ||
        answer->after->label)
        return 0;
    size_t end = answer->end + answer->after->size,
           start = skip_spaces(self->text, answer->end, end);
    const char *close = memchr(self->text + start, '>', end - start);
    return close && self->text[start] == '<' ? (size_t)(close + 1 - self->text) : 0;
}

static bool add_answer(finder *self, const turn *answer) {
    const opening *found = find_opening(self, answer);
    if (!found) return false;
    size_t start = answer_start(self, answer, found);
    if (start == answer->start) start = answer_start(self, answer, &self->after_user);
    size_t end = PM_MAX(answer_end(self, answer), after_end_token(self, answer));
    end = PM_MAX(end, after_next_marker(self, answer));
    for (const pm_stretch *stretch = answer->first; stretch < answer->after; stretch++) {
        if (is_foreign(self, answer, *stretch))
            return add_round_results(self, answer, (pm_target){start, end});
    }
    return add_target(self->conversation, start, end, self->err);
}

// ---- All turns

// A turn may take in later messages, as when a template joins two answers in a row. Any other
// mingling would have the wrong text learned.
static bool is_misplaced(const pm_message *messages, int64_t message, int64_t owner) {
    bool in_answer = owner >= 0 && messages[owner].learned;
    if (message == owner) return false;
    if (message < owner || owner < 0) return in_answer || messages[message].learned;
    return messages[message].answer && messages[message].learned != in_answer;
}

static bool check_turn(const finder *self, const turn *current) {
    for (const pm_stretch *stretch = current->first; stretch < current->after; stretch++) {
        int64_t message = pm_message_of(stretch->label);
        if (message >= 0 && stretch->label % PM_PARTS == PM_PART_CONTENT &&
            is_misplaced(self->conversation->messages, message, current->message))
            return pm_fail_record(self->err,
                                  "%s: it does not write message %lld in that message's own pass "
                                  "through a loop, so the answers' bounds are unknown. Put {%% "
                                  "generation %%} and {%% endgeneration %%} round what the "
                                  "assistant writes.",
                                  self->conversation->chat->name, (long long)message + 1);
    }
    return true;
}

// A template may hold the last answer back from its loop, and write it afterwards.
static void claim_last_answer(const pm_conversation *conversation, turn *tail) {
    int64_t last = (int64_t)conversation->count - 1;
    if (tail->message >= 0 || tail->end < conversation->rendering.size) return;
    for (const pm_stretch *stretch = tail->first; stretch < tail->after; stretch++) {
        if (pm_message_of(stretch->label) == last) tail->message = last;
    }
}

static bool take_turns(pm_conversation *conversation, pm_error *err) {
    const pm_rendering *rendering = &conversation->rendering;
    finder self = {conversation, rendering->text, .err = err};
    turn current = {.after = rendering->stretches};
    while (current.end < rendering->size) {
        current = (turn){pm_message_of(current.after->turn), current.after, current.after,
                         current.end, current.end};
        while (current.end < rendering->size &&
               pm_message_of(current.after->turn) == current.message)
            current.end += current.after++->size;
        claim_last_answer(conversation, &current);
        bool learned = current.message >= 0 && conversation->messages[current.message].learned;
        if (!check_turn(&self, &current) || (learned && !add_answer(&self, &current))) return false;
    }
    return true;
}

bool pm_find_targets(pm_conversation *conversation, pm_error *err) {
    conversation->target_count = 0;
    return pm_template_has_generation(pm_conversation_template(conversation))
               ? take_marked(conversation, err)
               : take_turns(conversation, err);
}
