// Any text as a chat template, over a conversation that has every kind of part.
#include <stdlib.h>

#include "ingest/chat/conversation.h"

static const char record[] =
    "{\"messages\":[{\"role\":\"system\",\"content\":\" Be\\tbrief.\\n\"},"
    "{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":\"Stra\\u00dfe <|endoftext|>\"}]},"
    "{\"role\":\"assistant\",\"content\":null,\"reasoning_content\":\"\\u03a3\\ud83d\\ude00\","
    "\"tool_calls\":[{\"function\":{\"name\":\"f\",\"arguments\":\"{\\\"a\\\":[1,2.5]}\"}}]},"
    "{\"role\":\"tool\",\"content\":{\"b\":true}},{\"role\":\"assistant\",\"content\":\"a, b\"}],"
    "\"tools\":[{\"name\":\"f\",\"n\":123456789012345678901234,\"x\":-1e300}],\"x\":[[],{},\"\"]}";

static void run_conversation(const pm_chat *chat, pm_encoder *encoder) {
    char text[sizeof record];
    memcpy(text, record, sizeof record);
    pm_json_tree tree = {0};
    pm_tokens tokens = {0};
    pm_buffer mask = {0};
    pm_conversation_counts counts;
    pm_error err;
    pm_conversation *conversation = pm_conversation_new(chat, &err);
    if (!conversation || !pm_json_tree_parse(&tree, text, sizeof text - 1, &(size_t){0}, &err))
        abort();
    pm_node *messages = pm_node_member(&tree, tree.nodes, pm_view_of("messages"));
    if (!pm_conversation_read_record(conversation, &tree, tree.nodes, &err) ||
        !pm_conversation_add_messages(conversation, &tree, messages, true, &err))
        abort();
    // The encoder checks that the rendering is UTF-8, and failing that is no fault of a record.
    if (pm_conversation_encode(conversation, encoder, &tokens, &mask, &counts, &err)
            ? mask.size != tokens.count || !memchr(mask.data, 1, mask.size)
            : !pm_is_record_fault(&err))
        abort();
    pm_conversation_free(conversation);
    pm_json_tree_free(&tree);
    pm_tokens_free(&tokens);
    pm_buffer_free(&mask);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static pm_tokenizer *tokenizer;
    static pm_encoder *encoder;
    pm_error err;
    if (!tokenizer) tokenizer = pm_tokenizer_open("bytes", &err);
    if (!encoder) encoder = pm_encoder_new(tokenizer, &err);
    pm_chat chat = {pm_template_compile((const char *)data, size, &err), .name = "fuzz",
                    .tokens = {"<s>", "<|endoftext|>"}, .closing_id = -1};
    if (chat.template) run_conversation(&chat, encoder);
    pm_template_free(chat.template);
    return 0;
}
