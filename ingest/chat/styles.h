// The built-in styles, chatml and zephyr, for tokenizers that have no template of their own.
#pragma once

#include "ingest/chat/chat.h"

// Fills `chat`. Its `source` lacks the generation tags of its template, so any Jinja renders it.
bool pm_fit_style(const pm_chat_options *options, pm_chat *chat, pm_error *err);
