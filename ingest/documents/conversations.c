// Finds the conversation in a record, whichever of the usual shapes it has.
#include "ingest/documents/worker_private.h"

static bool keep_conversation(pm_worker *worker, pm_error *err) {
    pm_conversation_counts counts;
    int64_t *tallies = worker->batch->tallies;
    worker->tokens.count = worker->mask.size = 0;
    if (!pm_conversation_encode(worker->conversation, worker->encoder, &worker->tokens,
                                &worker->mask, &counts, err))
        return false;
    tallies[PM_TALLY_TEXT_BYTES] += counts.text_bytes;
    tallies[PM_TALLY_LEFT_OUT_TEXTS] += counts.left_out.texts;
    tallies[PM_TALLY_LEFT_OUT_CALLS] += counts.left_out.calls;
    tallies[PM_TALLY_LEFT_OUT_REASONING] += counts.left_out.reasoning;
    tallies[PM_TALLY_LEFT_OUT_TOOLS] += counts.left_out.tools;
    tallies[PM_TALLY_QUOTED_ARGUMENTS] += counts.left_out.quoted_arguments;
    return pm_worker_keep_document(worker, err);
}

bool pm_worker_add_exchange(pm_worker *worker, pm_error *err) {
    pm_conversation *conversation = worker->conversation;
    if (worker->text.text.size == 0) return pm_worker_count_empty(worker);
    pm_conversation_clear(conversation);
    return pm_conversation_add_text(conversation, "user", worker->prompt.text, err) &&
           pm_conversation_add_text(conversation, "assistant", worker->text.text, err) &&
           keep_conversation(worker, err);
}

static pm_node *member(pm_worker *worker, pm_node *record, const char *key) {
    return pm_node_member(&worker->tree, record, pm_view_of(key));
}

static bool start_conversation(pm_worker *worker, pm_node *record, pm_error *err) {
    pm_conversation_clear(worker->conversation);
    return pm_conversation_read_record(worker->conversation, &worker->tree, record, err);
}

static bool add_conversation(pm_worker *worker, pm_node *record, pm_node *list, pm_error *err) {
    if (list->type == PM_NODE_NULL) return pm_worker_count_empty(worker);
    return start_conversation(worker, record, err) &&
           pm_conversation_add_messages(worker->conversation, &worker->tree, list, true, err) &&
           keep_conversation(worker, err);
}

// The prompt or the completion: a list of messages, or else a text.
typedef struct {
    pm_node *messages;
    pm_view text;
} pair_side;

static bool add_pair(pm_worker *worker, pm_node *record, const pair_side sides[2], pm_error *err) {
    if (sides[1].messages ? sides[1].messages->nodes == 1 : sides[1].text.size == 0)
        return pm_worker_count_empty(worker);
    bool ok = start_conversation(worker, record, err);
    for (size_t i = 0; ok && i < 2; i++)
        ok = sides[i].messages
                 ? pm_conversation_add_messages(worker->conversation, &worker->tree,
                                                sides[i].messages, i == 1, err)
                 : pm_conversation_add_text(worker->conversation, i == 1 ? "assistant" : "user",
                                            sides[i].text, err);
    return ok && keep_conversation(worker, err);
}

static bool add_named_pair(pm_worker *worker, pm_node *record, pm_error *err) {
    const size_t bounds[] = {0, worker->wanted.prompt_count, worker->wanted.count};
    pair_side sides[2] = {{0}};
    worker->prompt.text.size = worker->text.text.size = 0;
    for (size_t i = 0; i < 2; i++) {
        bool single = bounds[i + 1] - bounds[i] == 1;
        if (single && !pm_worker_find_wanted(worker, record, bounds[i], err)) return false;
        if (single && worker->values.count == 1 && worker->values.nodes[0]->type == PM_NODE_LIST)
            sides[i].messages = worker->values.nodes[0];
        else if (!pm_worker_join_fields(worker, record, bounds[i], bounds[i + 1], err))
            return false;
    }
    sides[0].text = worker->prompt.text;
    sides[1].text = worker->text.text;
    return add_pair(worker, record, sides, err);
}

static bool add_usual_pair(pm_worker *worker, pm_node *record, pm_error *err) {
    static const char *const names[] = {PM_PROMPT_FIELD, PM_COMPLETION_FIELD};
    pair_side sides[2] = {{0}};
    for (size_t i = 0; i < 2; i++) {
        pm_node *node = member(worker, record, names[i]);
        if (node->type == PM_NODE_LIST)
            sides[i].messages = node;
        else if (!pm_worker_read_text(worker, node, names[i], &sides[i].text, err))
            return false;
    }
    return add_pair(worker, record, sides, err);
}

bool pm_worker_add_conversations(pm_worker *worker, pm_node *record, pm_error *err) {
    if (worker->wanted.prompt_count > 0) return add_named_pair(worker, record, err);
    if (worker->rules->settings->fields.count == 0) {
        pm_node *messages = member(worker, record, PM_MESSAGES_FIELD);
        if (messages && messages->type != PM_NODE_NULL)
            return add_conversation(worker, record, messages, err);
        pm_node *sharegpt = member(worker, record, PM_SHAREGPT_FIELD);
        if (sharegpt) return add_conversation(worker, record, sharegpt, err);
        if (member(worker, record, PM_PROMPT_FIELD) && member(worker, record, PM_COMPLETION_FIELD))
            return add_usual_pair(worker, record, err);
    }
    if (!pm_worker_find_wanted(worker, record, 0, err)) return false;
    for (size_t i = 0; i < worker->values.count; i++) {
        if (!add_conversation(worker, record, worker->values.nodes[i], err)) return false;
    }
    return true;
}
