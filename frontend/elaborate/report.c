/* How elaboration fails: a located error, the calls that led there, and the variant it was in. */
#include "frontend/elaborate/elaborator.h"
#include "support/format.h"
#include "support/text.h"

#include <stdarg.h>
#include <string.h>

enum {
    MAX_SHOWN_CALLS = 8,
    MAX_SPELLED = 32,
    MAX_STEPS = 5 * MAX_OPERATIONS,   /* static work emits nothing, and must end too */
    MAX_DEPTH = 4 * MAX_NESTING + 32, /* of blocks, expressions and calls together */
};

static void complain_list(Elaborator *e, const Node *at, const char *format, va_list args)
{
    char message[1024];
    format_list(message, sizeof message, format, args);
    drop_if_repeated(e, at, message);
    error_at(e->c, at ? at->loc : e->b.loc, "%s", message);
}

void complain(Elaborator *e, const Node *at, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    complain_list(e, at, format, args);
    va_end(args);
}

static void note_calls(Elaborator *e)
{
    int shown = 0, skipped = 0;
    for (const Frame *frame = e->frame; frame && frame->call; frame = frame->caller) {
        bool outermost = !frame->caller || !frame->caller->call;
        if (shown == MAX_SHOWN_CALLS && !outermost) {
            skipped++;
            continue;
        }
        if (skipped)
            note_at(e->c, (Loc){0}, "by way of %d more calls", skipped);
        note_at(e->c, frame->call->loc, "in `%s`, %s here", frame->fn->name->text,
                frame->fn->kind == NODE_FN ? "called" : "used");
        shown++;
    }
}

static void note_variant(Elaborator *e)
{
    const Signature *signature = e->signature;
    Text values = {.c = e->c};
    for (int i = 0; signature && i < signature->static_count; i++)
        text_printf(&values, ", %s = %s", signature->statics[i].name, signature->statics[i].text);
    for (int i = 0; signature && i < signature->param_count; i++)
        if (signature->params[i].absent)
            text_printf(&values, ", %s = none", signature->params[i].name);
    if (values.length)
        note_at(e->c, e->kernel->name->loc, "in the variant with %s", values.data + 2);
}

noreturn void give_up(Elaborator *e)
{
    note_calls(e);
    if (!e->is_retry)
        note_variant(e);
    unwind(e->c, FAILURE_SOURCE);
}

noreturn void reject(Elaborator *e, const Node *at, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    complain_list(e, at, format, args);
    va_end(args);
    give_up(e);
}

noreturn void reject_kind(Elaborator *e, const Item *item, const char *what)
{
    const char *advice = "";
    if (item->kind == ITEM_VIEW && item->view->kind == VIEW_LIST)
        advice = "; pick a member with `[i]`";
    else if (item->kind == ITEM_VIEW)
        advice = "; arrays are not pointers or values, so read the elements with `load(x[...])`";
    else if (item->kind == ITEM_NONE && item->at && item->at->kind == NODE_NAME)
        advice = "; an optional array can be used under `if NAME != none`";
    reject(e, item->at, "expected %s, found %s%s", what, describe_item(e, item), advice);
}

const char *shape_text(Elaborator *e, Shape shape)
{
    const char *text = strchr(type_string(e->c, (Type){.shape = shape}), '[');
    return text ? text : "[]";
}

const char *describe_item(Elaborator *e, const Item *item)
{
    static const char *const plain[] = {[ITEM_NOTHING] = "no value",
                                        [ITEM_RANGE] = "a range",
                                        [ITEM_STRING] = "a string",
                                        [ITEM_NONE] = "`none`"};
    Context *c = e->c;
    switch (item->kind) {
    case ITEM_INTEGER:
        return format_string(c, "the integer %s", exact_text(e, item));
    case ITEM_FLOAT:
        return format_string(c, "the float %s", exact_text(e, item));
    case ITEM_CONSTANT:
        return format_string(c, "a constant of type %s", elem_info[item->elem].name);
    case ITEM_TILE:
        return format_string(c, item->value->type.shape.rank ? "a tile %s" : "a run-time %s scalar",
                             type_string(c, item->value->type));
    case ITEM_VIEW:
        return format_string(c, "%s `%s`",
                             item->view->kind == VIEW_LIST ? "the list of arrays"
                                                           : "a view of the array",
                             e->kernel->params.items[item->view->param].name->name->text);
    case ITEM_TYPE:
        return format_string(c, "the type %s", elem_info[item->elem].name);
    case ITEM_LIST:
        return format_string(c, "a list of %d", item->count);
    case ITEM_FN:
        return format_string(c, "the fn `%s`", item->fn->name->text);
    case ITEM_MODE:
        return format_string(c, "`%s`", item->string);
    default:
        return plain[item->kind];
    }
}

/* Counts insertions, deletions, replacements and swaps of neighbours; case is free. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length)
{
    uint8_t cost[MAX_SPELLED + 1][MAX_SPELLED + 1];
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int best = i + j;
            if (i && j) {
                best = cost[i - 1][j - 1] + ((a[i - 1] | ' ') != (b[j - 1] | ' '));
                best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

void offer_spelling(Speller *speller, const char *candidate)
{
    int length = (int)strlen(speller->word), other = (int)strlen(candidate);
    int allowed =
        speller->best ? speller->distance - 1 : (MAX(length, other) + 1) / 4 + (length == 2);
    allowed = MIN(allowed, 3);
    if (MAX(length, other) > MAX_SPELLED || length > other + allowed || other > length + allowed)
        return;
    int distance = edit_distance(speller->word, length, candidate, other);
    if (distance <= allowed)
        *speller = (Speller){speller->word, candidate, distance};
}

const char *spelling_hint(Elaborator *e, const Speller *speller)
{
    const char *advice = syntax_hint(speller->word, strlen(speller->word));
    if (advice && speller->word[1])
        return format_string(e->c, "; %s", advice);
    return speller->best ? format_string(e->c, "; did you mean `%s`?", speller->best) : "";
}

void spend(Elaborator *e, const Node *at, int steps)
{
    e->steps += steps;
    if (e->steps <= MAX_STEPS && e->operations + e->b.f->value_count <= MAX_OPERATIONS)
        return;
    e->statement = NULL;
    reject(e, at,
           "the kernel is too large: the limit is %d operations after inlining and "
           "unrolling; a `range` loop is not unrolled",
           MAX_OPERATIONS);
}

void descend(Elaborator *e, const Node *at)
{
    spend(e, at, 1);
    if (++e->depth > MAX_DEPTH || e->calls > MAX_NESTING || e->region >= MAX_BLOCK_DEPTH - 8)
        reject(e, at, "nested too deep after inlining: the limit is %d levels of nesting",
               MAX_NESTING);
}

const char *quote_node(Elaborator *e, const Node *node)
{
    if (node->kind == NODE_NAME && !node->parenthesized)
        return node->name->text;
    spend(e, node, (int)(node->loc.end - node->loc.begin) / 16);
    return node_text(e->c, node);
}

void show_watcher(Elaborator *e, const Node *node, Item item)
{
    Watcher *watcher = e->kernel->program->watcher;
    if (watcher)
        watcher->see(watcher, e, node, &item);
}
