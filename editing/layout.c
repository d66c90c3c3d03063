/* The formatter. It changes only the white space between tokens, and leaves line breaks to the
 * author. What it writes is scanned again, and must be the same tokens. */
#include "editing/editing.h"

#include "frontend/syntax/parsing.h"

#include <string.h>

enum { INDENT = 4, COMMENT_GAP = 2 };

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

typedef struct {
    char symbol;
    int indent;   /* of the line that has it */
    bool hanging; /* it ends that line */
} Bracket;

typedef struct {
    Text out;
    const char *newline;
    LIST(Bracket) brackets; /* those open, but for blocks */
    int blocks;
    int indent;        /* of the line being written */
    int shift;         /* how far the statement's first line has moved right */
    bool in_statement; /* or in a definition's header */
} Layout;

static const char *text_of(Loc token)
{
    return token.source->text + token.begin;
}

static bool is_word(Loc token, const char *word)
{
    size_t length = token.end - token.begin;
    return strlen(word) == length && memcmp(text_of(token), word, length) == 0;
}

/* Whether it is one character, and among these. */
static bool is_any(Loc token, const char *symbols)
{
    return token.end == token.begin + 1 && strchr(symbols, *text_of(token));
}

static bool ends_operand(const Token *token)
{
    return token->is_atom || is_any(token->loc, ")]");
}

static bool touches_next(const Token *token)
{
    return token[0].loc.end == token[1].loc.begin;
}

/* A slice's colon has a space on both sides or on neither, as its author chose. */
static bool is_spaced_colon(const Token *colon)
{
    return ends_operand(colon - 1) && !is_any(colon[1].loc, ",]:") && !touches_next(colon - 1) &&
           !touches_next(colon);
}

/* Between `token` and the one before it, on one line. */
static bool needs_space(const Layout *l, const Token *token)
{
    const Token *last = token - 1;
    char inside = l->brackets.count ? l->brackets.items[l->brackets.count - 1].symbol : '\0';
    if (is_any(token->loc, ",;)]") || is_any(last->loc, "([~") || is_word(last->loc, "..."))
        return false;
    if (is_any(last->loc, "{") || is_any(token->loc, "}"))
        return !inside && !(is_any(last->loc, "{") && is_any(token->loc, "}"));
    if (is_any(last->loc, ","))
        return true;
    if (is_any(token->loc, ":"))
        return inside == '[' && is_spaced_colon(token);
    if (is_any(last->loc, ":"))
        return inside != '[' || is_spaced_colon(last);
    if (is_any(last->loc, "+-"))
        return ends_operand(last - 1);
    return !(is_any(token->loc, "([") && ends_operand(last));
}

/* Of a line that starts with `token`, or with a comment if that is NULL, at the author's `column`.
 */
static int choose_indent(const Layout *l, const Token *token, int column)
{
    int statement = INDENT * l->blocks;
    if (l->brackets.count) {
        const Bracket *open = &l->brackets.items[l->brackets.count - 1];
        if (token && is_any(token->loc, ")]}"))
            return open->indent;
        if (open->hanging)
            return MAX(open->indent + INDENT, column + l->shift);
    } else if (token && is_any(token->loc, "}")) {
        return statement - INDENT;
    } else if (!l->in_statement || (token && is_any(token->loc, "{"))) {
        return statement;
    }
    return MAX(statement + INDENT, column + l->shift);
}

static void put_spaces(Layout *l, int count)
{
    text_printf(&l->out, "%*s", count, "");
}

static void start_line(Layout *l, const Token *token, int breaks, int column)
{
    for (int i = 0; l->out.length && i < MIN(breaks, 2); i++)
        text_put(&l->out, l->newline);
    l->indent = choose_indent(l, token, column);
    if (!l->in_statement)
        l->shift = l->indent - column;
    put_spaces(l, l->indent);
}

/* Writes the comments from `at` on, and the space before `token`, which is NULL at the end. */
static void put_gap(Layout *l, const char *at, const char *end, const Token *token)
{
    int breaks = !l->out.length, column = 0;
    for (; at < end; at++) {
        if (*at == '\n' || (*at == '\r' && at[1] != '\n')) {
            breaks++;
            column = 0;
        } else if (*at == '#') {
            size_t length = strcspn(at, "\r\n"), kept = length;
            while (at[kept - 1] == ' ' || at[kept - 1] == '\t')
                kept--;
            if (breaks)
                start_line(l, NULL, breaks, column);
            else
                put_spaces(l, MAX(column, COMMENT_GAP));
            text_put_bytes(&l->out, at, kept);
            at += length - 1;
            breaks = 0;
        } else {
            column += *at == '\t' ? INDENT : *at == ' ';
        }
    }
    if (token && breaks && l->brackets.count && is_any(token[-1].loc, "([{"))
        l->brackets.items[l->brackets.count - 1].hanging = true;
    if (token && breaks)
        start_line(l, token, breaks, column);
    else if (token)
        put_spaces(l, needs_space(l, token));
    else if (l->out.length)
        text_put(&l->out, l->newline);
}

static void put_token(Layout *l, Loc token)
{
    text_put_bytes(&l->out, text_of(token), token.end - token.begin);
    bool is_bare = !l->brackets.count;
    l->in_statement = !(is_bare && is_any(token, ";{}"));
    if (is_bare && is_any(token, "{}"))
        l->blocks += is_any(token, "{") ? 1 : -1;
    else if (is_any(token, "([{"))
        PUSH(l->out.c, l->brackets, (Bracket){*text_of(token), l->indent, false});
    else if (is_any(token, ")]}"))
        l->brackets.count--;
}

static void check_same_tokens(Context *c, Tokens before, const Text *text)
{
    Tokens after = scan_file(c, source_new(c, "", text->data, (uint32_t)text->length, 0));
    CHECK(c, after.count == before.count);
    for (int i = 0; i < before.count; i++) {
        Loc a = before.items[i].loc, b = after.items[i].loc;
        CHECK(c, a.end - a.begin == b.end - b.begin &&
                     memcmp(text_of(a), text_of(b), a.end - a.begin) == 0);
    }
}

const Source *edited_source(Context *c, const char *name, const char *text, size_t size)
{
    if (size > MAX_SOURCE_SIZE)
        fail_at(c, (Loc){0}, "%s is too large: the limit is 4 MiB", name);
    return source_new(c, name, text, (uint32_t)size, 0);
}

Text lay_out(Context *c, const Source *source)
{
    check_encoding(c, source);
    Parser parser = {.c = c, .syntax = NEW(c, Syntax), .source = source};
    parse_file(&parser);
    if (parser.error_count)
        unwind(c, FAILURE_SOURCE);

    const char *at = source->text;
    bool is_crlf = strncmp(at + strcspn(at, "\r\n"), "\r\n", 2) == 0;
    Layout l = {.out.c = c, .newline = is_crlf ? "\r\n" : "\n"};
    Tokens tokens = scan_file(c, source);
    text_put(&l.out, "");
    for (int i = 0; i < tokens.count; i++) {
        const Token *token = &tokens.items[i];
        put_gap(&l, at, text_of(token->loc), token);
        put_token(&l, token->loc);
        at = source->text + token->loc.end;
        if (l.out.length > MAX_SOURCE_SIZE)
            fail_at(c, token->loc, "once formatted, the source would pass the limit of 4 MiB");
    }
    put_gap(&l, at, source->text + source->size, NULL);
    check_same_tokens(c, tokens, &l.out);

    Text whole = {.c = c};
    text_put(&whole, strncmp(source->text, BYTE_ORDER_MARK, 3) == 0 ? BYTE_ORDER_MARK : "");
    text_put(&whole, l.out.data);
    return whole;
}
