// A conversation as the template sees it, and the steps from there to spans for the tokenizer.
#pragma once

#include "ingest/chat/conversation.h"
#include "ingest/template/arena.h"

// Every datum is labelled with the message and the part of it that it came from. The labels come
// back in the rendering, which is how targets, markers and losses are told without any search.
typedef enum {
    PM_PART_OTHER,
    PM_PART_CONTENT,
    PM_PART_CALLS,
    PM_PART_ARGUMENTS, // of a call, if they are a string
    PM_PART_REASONING,
    PM_PART_WRAPPING, // a null content, or the keys round a text part: never meant to be printed
    PM_PARTS,
} pm_message_part;

// Labels that belong to no message. 0 is the template's own text.
enum { PM_LABEL_VARIABLE = 1, PM_LABEL_TOOLS, PM_LABEL_CLOSING };

static inline uint32_t pm_label_of(size_t message, pm_message_part part) {
    return (uint32_t)((message + 1) * PM_PARTS + part);
}

// Messages count from 0, so a label that belongs to none gives -1.
static inline int64_t pm_message_of(uint32_t label) {
    return (int64_t)(label / PM_PARTS) - 1;
}

// Templates disagree on the form of a message. Each form here includes the one before.
typedef enum {
    PM_FORM_AS_GIVEN,
    PM_FORM_TEXT,    // every content is a string
    PM_FORM_OBJECTS, // arguments that are a string of JSON are parsed
    PM_FORMS,
} pm_message_form;

typedef struct {
    pm_datum forms[PM_FORMS]; // objects
    pm_datum role;
    bool answer;               // the assistant wrote it
    bool masked;               // it is in the prompt, or has the weight 0
    bool learned;              // an answer that is not masked
    size_t bytes[PM_PARTS];    // roughly, of each part that it has
    size_t rendered[PM_PARTS]; // how many reached the rendering
} pm_message;

// The members of an object in the making.
typedef struct {
    pm_datum *items;
    size_t count;
} pm_members;

typedef struct {
    size_t start, end; // bytes of the rendering
} pm_target;

struct pm_conversation {
    const pm_chat *chat;
    pm_arena arena; // holds the data
    pm_json_tree inner_tree;
    pm_message *messages;
    size_t count, capacity;
    pm_members variables;
    pm_view system; // the record's, until the first message
    bool has_tools;
    size_t data_bytes, text_bytes;

    pm_message_form form;
    pm_datum *list; // the messages in that form
    size_t list_capacity;
    pm_renderer *renderer, *side_renderer; // the second is for parts of the conversation
    pm_rendering rendering;
    pm_render_outcome outcome;
    pm_target *targets; // in order, and apart
    size_t target_count, target_capacity;
    pm_span *spans;
    size_t span_count, span_capacity;
};

const pm_template *pm_conversation_template(const pm_conversation *conversation);

// ---- data.c: JSON as data for a template

bool pm_members_start(pm_conversation *conversation, pm_members *members, size_t most,
                      pm_error *err);
void pm_members_put(pm_members *members, pm_datum key, pm_datum value); // replaces an equal key
pm_datum pm_members_object(const pm_members *members, uint32_t label);
// Makes `*object` a copy of itself with this member.
bool pm_replace_member(pm_conversation *conversation, pm_datum *object, const char *key,
                       pm_datum value, pm_error *err);

pm_datum pm_read_string(pm_json_tree *tree, pm_node *string, uint32_t label);
bool pm_read_datum(pm_conversation *conversation, pm_json_tree *tree, pm_node *node, uint32_t label,
                   pm_datum *datum, pm_error *err);
// What a text spells in JSON, with the text's label; absent if it is not JSON.
bool pm_parse_datum(pm_conversation *conversation, pm_datum text, pm_datum *datum, pm_error *err);
// For a value that tables hold as a string of JSON. A string that is not JSON stays a text, and a
// NULL node gives an absent datum.
bool pm_read_embedded(pm_conversation *conversation, pm_json_tree *tree, pm_node *node,
                      uint32_t label, pm_datum *datum, pm_error *err);
// What tables put where a row has no value: null, NaN, white space, or lists and objects of those.
bool pm_datum_is_blank(pm_datum value);

// ---- render.c

// Fills `rendering` and `form`, with the first form that the template takes whole.
bool pm_render_conversation(pm_conversation *conversation, bool open_answer, pm_left_out *left_out,
                            pm_error *err);
// The first `count` messages, in that form; empty if the template will not have them.
bool pm_render_beginning(pm_conversation *conversation, size_t count, bool open_answer,
                         pm_rendering *rendering, pm_error *err);

// ---- targets.c

bool pm_find_targets(pm_conversation *conversation, pm_error *err);
