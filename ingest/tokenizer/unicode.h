// Characters as Hugging Face `tokenizers` sees them, whatever the system's libraries know.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/memory.h"
#include "common/utf8.h"

enum {
    PM_CHAR_LETTER = 1,
    PM_CHAR_NUMBER = 2,
    PM_CHAR_SPACE = 4,
    PM_CHAR_NFC_UNSTABLE = 8,   // text without these is already in NFC
    PM_CHAR_NFKC_UNSTABLE = 16, // likewise
    PM_CHAR_BASE = 32,          // an unstable character that follows may change it
};

// The flags above, for each code point.
const uint8_t *pm_char_flags(void);

// Each appends ranges in the form that a PCRE2 character class takes between its brackets.
bool pm_append_digit_ranges(pm_buffer *pattern, pm_error *err);
bool pm_append_punctuation_ranges(pm_buffer *pattern, pm_error *err);
// The characters of a general category ("L", "Lu") that are too recent for some PCRE2 versions.
bool pm_append_recent_ranges(pm_buffer *pattern, const char *category, pm_error *err);

// Byte-level vocabularies spell each byte as one visible character.
size_t pm_spell_byte(uint8_t byte, char spelling[2]); // returns the size
int pm_spelled_byte(uint32_t code);                   // -1 for any other character
// Appends the bytes that a valid text spells, or the text itself if it has any other character.
bool pm_append_spelled_bytes(pm_buffer *bytes, const char *text, size_t size, pm_error *err);
