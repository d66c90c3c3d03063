/* Errors, warnings and notes, written into the context's fixed buffer so that reporting cannot
 * fail.
 *
 *     norm.tile:4:13: error: unknown name `lod`
 *         let x = lod(input[row, :N]);
 *                 ^~~
 *
 * The message is always valid UTF-8, holds no control character of the user's, and ends in a
 * newline. */
#include "support/context.h"

#include "support/format.h"

#include <string.h>

#define BOLD "\033[1m"
#define RED "\033[1;31m"
#define GREEN "\033[1;32m"
#define MAGENTA "\033[1;35m"
#define CYAN "\033[1;36m"
#define PLAIN "\033[0m"
#define CUT_NOTICE "... (cut: too long)\n"

enum {
    /* Pieces are shorter than the notice, so a message is past this exactly when it is cut. */
    MESSAGE_LIMIT = MESSAGE_SIZE - sizeof(PLAIN CUT_NOTICE),
    SHOWN_BYTES = 200,  /* of a longer line, this much around the caret */
    SHOWN_BEFORE = 120, /* and this much of it before */
    REPLACEMENT = 0xfffd,
};

static void append(Context *c, const char *bytes, size_t count)
{
    memcpy(c->message + c->message_length, bytes, count);
    c->message_length += count;
    c->message[c->message_length] = '\0';
}

/* A piece goes in whole or not at all, so no character or escape is split. */
static void put_piece(Context *c, const char *bytes, size_t count)
{
    if (c->message_length > MESSAGE_LIMIT)
        return;
    if (count <= MESSAGE_LIMIT - c->message_length) {
        append(c, bytes, count);
        return;
    }
    const char *notice = c->color ? PLAIN CUT_NOTICE : CUT_NOTICE;
    append(c, notice, strlen(notice));
}

static void put_style(Context *c, const char *escape)
{
    if (c->color)
        put_piece(c, escape, strlen(escape));
}

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The length of the character at `at`. A byte that starts none is one REPLACEMENT. */
static int decode(const char *at, const char *end, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char first = (unsigned char)*at;
    int length = 1 + (first >= 0xc0) + (first >= 0xe0) + (first >= 0xf0);
    *code = first < 0x80 ? first : REPLACEMENT;
    if (length == 1 || first > 0xf4 || length > end - at)
        return 1;
    uint32_t value = first & (0xffU >> (length + 1));
    for (int i = 1; i < length; i++) {
        if (!continues_character(at[i]))
            return 1;
        value = value << 6 | (at[i] & 0x3f);
    }
    if (value < smallest[length] || value > 0x10ffff || (value >= 0xd800 && value < 0xe000))
        return 1;
    *code = value;
    return length;
}

/* Terminal cells; wcwidth() would need the host program's locale. */
static int cell_count(uint32_t code)
{
    static const struct {
        uint32_t first, last;
        int cells;
    } unusual[] = {
        {0x300, 0x36f, 0},   {0x1100, 0x115f, 2}, {0x200b, 0x200f, 0},   {0x2e80, 0xa4cf, 2},
        {0xac00, 0xd7a3, 2}, {0xf900, 0xfaff, 2}, {0xfe00, 0xfe0f, 0},   {0xfeff, 0xfeff, 0},
        {0xff00, 0xff60, 2}, {0xffe0, 0xffe6, 2}, {0x1f300, 0x1faff, 2}, {0x20000, 0x3fffd, 2},
    };
    for (int i = 0; i < COUNT_OF(unusual); i++)
        if (code >= unusual[i].first && code <= unusual[i].last)
            return unusual[i].cells;
    return 1;
}

static void put_range(Context *c, const char *at, const char *end)
{
    while (at < end) {
        uint32_t code;
        int length = decode(at, end, &code);
        bool control =
            (code < ' ' && code != '\t' && code != '\n') || (code >= 0x7f && code < 0xa0);
        if (control || code == REPLACEMENT)
            put_piece(c, "?", 1);
        else
            put_piece(c, at, (size_t)length);
        at += length;
    }
}

static void put(Context *c, const char *string)
{
    put_range(c, string, string + strlen(string));
}

/* Goes under the text from `at` to `end`, less its first `skip` cells. Tabs stay tabs, so the marks
 * line up wherever the tab stops are. */
static void put_marks(Context *c, const char *at, const char *end, const char *mark, int skip)
{
    while (at < end) {
        uint32_t code;
        at += decode(at, end, &code);
        for (int cells = cell_count(code) - skip; cells > 0; cells--)
            put(c, code == '\t' ? "\t" : mark);
        skip = 0;
    }
}

static void put_excerpt(Context *c, Loc loc)
{
    const Source *source = loc.source;
    const char *line = source->text + source->line_starts[loc_line(loc) - 1];
    const char *file_end = source->text + source->size;
    const char *line_end = memchr(line, '\n', (size_t)(file_end - line));
    line_end = line_end ? line_end : file_end;
    if (line_end > line && line_end[-1] == '\r')
        line_end--;
    const char *caret = MAX(line, MIN(line_end, source->text + MIN(loc.begin, source->size)));

    const char *from = line;
    const char *to = line_end;
    if (to - from > SHOWN_BYTES) {
        from = caret - MIN(SHOWN_BEFORE, caret - line);
        to = from + MIN(SHOWN_BYTES, line_end - from);
        while (from < caret && continues_character(*from))
            from++;
        while (to > caret && continues_character(*to))
            to--;
    }
    put(c, from > line ? "..." : "");
    put_range(c, from, to);
    put(c, to < line_end ? "...\n" : "\n");
    put(c, from > line ? "   " : "");
    put_marks(c, from, caret, " ", 0);
    put_style(c, GREEN);
    put(c, "^");
    put_marks(c, caret, MIN(to, source->text + MIN(loc.end, source->size)), "~", 1);
    put_style(c, PLAIN);
    put(c, "\n");
}

PRINTF(5, 0)
static void report(Context *c, Loc loc, Severity severity, const char *label, const char *format,
                   va_list args)
{
    static const char *const styles[] = {
        [SEVERITY_ERROR] = RED, [SEVERITY_WARNING] = MAGENTA, [SEVERITY_NOTE] = CYAN};
    char text[MESSAGE_SIZE];
    if (loc.source) {
        format_into(text, sizeof text, "%s:%d:%d: ", loc.source->name, loc_line(loc),
                    loc_column(loc));
        put_style(c, BOLD);
        put(c, text);
    }
    put_style(c, styles[severity]);
    put(c, label);
    put_style(c, PLAIN);
    format_list(text, sizeof text, format, args);
    put(c, text);
    put(c, "\n");
    if (loc.source)
        put_excerpt(c, loc);
    if (c->listener)
        c->listener(c->listener_data, loc, severity, text);
}

void error_at(Context *c, Loc loc, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report(c, loc, SEVERITY_ERROR, "error: ", format, args);
    va_end(args);
}

void warning_at(Context *c, Loc loc, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report(c, loc, SEVERITY_WARNING, "warning: ", format, args);
    va_end(args);
}

void note_at(Context *c, Loc loc, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report(c, loc, SEVERITY_NOTE, "note: ", format, args);
    va_end(args);
}

noreturn void fail_at(Context *c, Loc loc, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report(c, loc, SEVERITY_ERROR, "error: ", format, args);
    va_end(args);
    unwind(c, FAILURE_SOURCE);
}

noreturn void fail_internal(Context *c, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report(c, (Loc){0}, SEVERITY_ERROR, "internal error: ", format, args);
    va_end(args);
    unwind(c, FAILURE_INTERNAL);
}
