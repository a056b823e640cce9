#include "ingest/tokenizer/splitter.h"

#include "common/byte_masks.h"
#include "ingest/tokenizer/unicode.h"

#define LINE_PATTERN(digits)                                                                       \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                           \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

enum { WINDOW = 64, OTHER = 0, END = -1 };
enum { CLASSES = PM_CHAR_LETTER | PM_CHAR_NUMBER | PM_CHAR_SPACE };

pm_splitter pm_splitter_for(const char *pattern) {
    if (strcmp(pattern, PM_GPT2_PATTERN) == 0) return PM_SPLITTER_GPT2;
    if (strcmp(pattern, LINE_PATTERN("\\p{N}")) == 0) return PM_SPLITTER_QWEN;
    if (strcmp(pattern, LINE_PATTERN("\\p{N}{1,3}")) == 0) return PM_SPLITTER_LLAMA3;
    return PM_SPLITTER_NONE;
}

// The size of the 's, 't, 're, 've, 'm, 'll or 'd at the start of `text`, or 0.
static size_t contraction_size(pm_splitter splitter, const uint8_t *text, size_t size) {
    if (size < 2 || text[0] != '\'') return 0;
    int fold = splitter == PM_SPLITTER_GPT2 ? 0 : 0x20;
    int first = text[1] | fold, second = size > 2 ? text[2] | fold : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    if (((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l'))
        return 3;
    return fold && pm_read_char(text + 1).code == 0x17F ? 3 : 0; // the long s folds to s
}

// A character at a time.

typedef struct {
    const uint8_t *text, *flags;
    size_t size;
} scanner;

static int class_at(const scanner *scan, size_t position) {
    if (position == scan->size) return END;
    return scan->flags[pm_read_char(scan->text + position).code] & CLASSES;
}

static size_t skip_class(const scanner *scan, size_t position, int class) {
    while (position < scan->size) {
        pm_char c = pm_read_char(scan->text + position);
        if ((scan->flags[c.code] & CLASSES) != class) break;
        position += c.size;
    }
    return position;
}

static bool is_newline(uint8_t byte) {
    return byte == '\n' || byte == '\r';
}

// \s+(?!\S)|\s+ leaves a run's last character to the word after it.
static size_t space_word_end(const scanner *scan, size_t start, size_t run_end) {
    if (run_end == scan->size) return run_end;
    size_t last = pm_previous_char(scan->text, run_end);
    return last > start ? last : run_end;
}

static size_t gpt2_word_end(const scanner *scan, size_t start) {
    size_t body = start + (scan->text[start] == ' ' && start + 1 < scan->size);
    int class = class_at(scan, body);
    size_t end = skip_class(scan, body, class);
    return class == PM_CHAR_SPACE ? space_word_end(scan, start, end) : end;
}

static size_t line_word_end(const scanner *scan, size_t start, int most_digits) {
    const uint8_t *text = scan->text;
    size_t next = start + pm_read_char(text + start).size;
    int class = class_at(scan, start), next_class = class_at(scan, next);
    if (class == PM_CHAR_NUMBER) {
        for (int digits = 1; digits < most_digits && class_at(scan, next) == class; digits++)
            next += pm_read_char(text + next).size;
        return next;
    }
    if (class == PM_CHAR_LETTER || (next_class == PM_CHAR_LETTER && !is_newline(text[start])))
        return skip_class(scan, next, PM_CHAR_LETTER);
    if (class == OTHER || (text[start] == ' ' && next_class == OTHER)) {
        size_t end = skip_class(scan, next, OTHER);
        while (end < scan->size && is_newline(text[end])) end++;
        return end;
    }
    size_t run_end = skip_class(scan, next, PM_CHAR_SPACE);
    for (size_t end = run_end; end > start; end--)
        if (is_newline(text[end - 1])) return end;
    return space_word_end(scan, start, run_end);
}

static size_t word_end(pm_splitter splitter, const scanner *scan, size_t start) {
    size_t contraction = contraction_size(splitter, scan->text + start, scan->size - start);
    if (contraction) return start + contraction;
    if (splitter == PM_SPLITTER_GPT2) return gpt2_word_end(scan, start);
    return line_word_end(scan, start, splitter == PM_SPLITTER_LLAMA3 ? 3 : 1);
}

// A window at a time. Bit i stands for byte i, so `mask << 1` reads "the byte before is ...".

typedef struct {
    uint64_t seen; // up to the piece's end or the first byte outside ASCII
    uint64_t letter, digit, other, white, space, newline, quote;
} window;

static inline window classify(const uint8_t *text, size_t size) {
    window in = {0};
    uint64_t wide = size < WINDOW ? UINT64_C(1) << size : 0;
#pragma GCC unroll 4
    for (unsigned first = 0; first < WINDOW; first += 16) {
        pm_lanes bytes = pm_load_lanes(text + first), lower = bytes | 0x20;
        wide |= pm_lane_mask(bytes) << first;
        in.letter |= pm_range_mask(lower, 'a', 'z') << first;
        in.digit |= pm_range_mask(bytes, '0', '9') << first;
        in.white |= pm_range_mask(bytes, '\t', '\r') << first;
        in.space |= pm_lane_mask(bytes == ' ') << first;
        in.newline |= pm_lane_mask((bytes == '\n') | (bytes == '\r')) << first;
        in.quote |= pm_lane_mask(bytes == '\'') << first;
    }
    in.seen = (wide - 1) & ~wide;
    in.white |= in.space;
    in.other = ~(in.letter | in.digit | in.white);
    return in;
}

static inline uint64_t run_starts(uint64_t mask) {
    return mask & ~(mask << 1);
}

static inline uint64_t gpt2_starts(const window *in) {
    uint64_t runs = run_starts(in->letter) | run_starts(in->digit) | run_starts(in->other);
    uint64_t last_white = in->white & (in->seen & ~in->white) >> 1;
    return (runs & ~(in->space << 1)) | run_starts(in->white) | last_white;
}

static inline uint64_t digit_starts(uint64_t digits, pm_splitter splitter) {
    if (splitter == PM_SPLITTER_QWEN) return digits;
    uint64_t starts = 0, fourth = digits & digits << 1 & digits << 2 & digits << 3;
    for (uint64_t group = run_starts(digits); group; group = group << 3 & fourth) starts |= group;
    return starts;
}

// Adding a run's first bit to its mask clears the run and sets the bit after it.
static inline uint64_t line_starts(const window *in, pm_splitter splitter) {
    uint64_t blank = in->white & ~in->newline, newline = in->newline & in->seen;
    uint64_t other_starts = run_starts(in->other) & ~(in->space << 1);
    uint64_t letter_starts = run_starts(in->letter) & ~((blank | other_starts) << 1);
    uint64_t after_other = newline & ~(newline + (newline & in->other << 1));
    uint64_t starts = other_starts | letter_starts | digit_starts(in->digit, splitter) |
                      run_starts(in->white & ~after_other) | (blank & (in->seen & ~in->white) >> 1);
    blank &= in->seen;
    for (uint64_t indents = blank & newline << 1; indents; indents &= indents - 1) {
        uint64_t indent = indents & -indents;
        if (!((blank + indent) & newline)) starts |= indent;
    }
    return starts;
}

// The ends of the words that the window settles; `text` starts a word and has `size` bytes left.
static inline __attribute__((always_inline)) size_t
split_window(pm_splitter splitter, const uint8_t *text, size_t size, size_t base, uint32_t *ends) {
    window in = classify(text, size);
    uint64_t starts = splitter == PM_SPLITTER_GPT2 ? gpt2_starts(&in) : line_starts(&in, splitter);
    for (uint64_t quotes = starts & in.quote & in.seen; quotes; quotes &= quotes - 1) {
        unsigned quote = pm_lowest_bit(quotes);
        size_t length = contraction_size(splitter, text + quote, PM_MIN(size, WINDOW + 4) - quote);
        if (length) starts = (starts & ~(UINT64_C(2) << quote)) | UINT64_C(1) << quote << length;
    }
    // How white space is cut depends on what follows it, so trust nothing after the last other
    // byte.
    uint64_t solid = in.seen & ~in.white, trusted = UINT64_MAX >> __builtin_clzll(solid | 1);
    if (size < WINDOW && in.seen + 1 == UINT64_C(1) << size)
        starts = (starts & in.seen) | (in.seen + 1);
    else
        starts &= trusted;
    size_t count = 0;
    for (starts &= ~UINT64_C(1); starts; starts &= starts - 1)
        ends[count++] = (uint32_t)(base + pm_lowest_bit(starts));
    return count;
}

static inline __attribute__((always_inline)) size_t
split_words(pm_splitter splitter, const pm_text_piece *piece, size_t position, uint32_t *ends) {
    size_t count = 0;
    do {
        const uint8_t *text = piece->text + position;
        size_t size = piece->size - position, found = 0;
        uint8_t padded[WINDOW + 4];
        if (piece->readable - position < sizeof padded) {
            memset(padded, 0, sizeof padded);
            text = memcpy(padded, text, size);
        }
        if ((text[0] | text[1]) < 0x80)
            found = split_window(splitter, text, size, position, ends + count);
        if (!found) {
            scanner scan = {piece->text, pm_char_flags(), piece->size};
            ends[count++] = (uint32_t)word_end(splitter, &scan, position);
        }
        count += found;
        position = ends[count - 1];
    } while (position < piece->size && count + WINDOW <= PM_SPLIT_BATCH);
    return count;
}

size_t pm_split_words(pm_splitter splitter, const pm_text_piece *piece, size_t position,
                      uint32_t ends[PM_SPLIT_BATCH]) {
    // A constant lets the compiler drop the masks that GPT-2's pattern has no use for.
    if (splitter == PM_SPLITTER_GPT2) return split_words(PM_SPLITTER_GPT2, piece, position, ends);
    return split_words(splitter, piece, position, ends);
}
