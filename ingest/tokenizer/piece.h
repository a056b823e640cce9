// A run of valid UTF-8 on its way through a tokenizer's steps.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PM_MARK_USER = 1, PM_MARK_TARGET = 2 };

typedef struct {
    const uint8_t *text;
    size_t size;
    size_t readable;      // at least `size`: how far wide loads may reach
    const uint8_t *marks; // one for each byte, or NULL: all is a user's text, and no mask is wanted
    bool starts_text;
} pm_text_piece;

static inline pm_text_piece pm_part_of(const pm_text_piece *piece, size_t start, size_t end) {
    return (pm_text_piece){.text = piece->text + start,
                           .size = end - start,
                           .readable = piece->readable - start,
                           .marks = piece->marks ? piece->marks + start : NULL,
                           .starts_text = piece->starts_text && start == 0};
}

// The marks that any byte from `start` to `end` has.
static inline uint8_t pm_marks_of(const pm_text_piece *piece, size_t start, size_t end) {
    if (!piece->marks) return PM_MARK_USER;
    uint8_t marks = 0;
    for (size_t i = start; i < end; i++) marks |= piece->marks[i];
    return marks;
}
