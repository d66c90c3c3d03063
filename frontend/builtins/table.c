/* The table of predeclared names, and how a call's arguments are matched to a row. */
#include "frontend/builtins/builtins.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { PAD_ZERO, PAD_NEG_ZERO, PAD_NEG_INF, PAD_POS_INF, PAD_NAN };

/* `zero` is an integer, so that it suits every type. */
static Item padding_value(Elaborator *e, const BuiltinCall *call)
{
    static const double values[] = {0, -0.0, -INFINITY, INFINITY, NAN};
    (void)e;
    return call->code == PAD_ZERO ? integer_item(0) : float_item(values[call->code]);
}

static Item mode_value(Elaborator *e, const BuiltinCall *call)
{
    (void)e;
    return (Item){.kind = ITEM_MODE, .string = call->name};
}

static Item type_value(Elaborator *e, const BuiltinCall *call)
{
    (void)e;
    return type_item(elem_named(call->name));
}

static const Builtin any_type = {.run = type_value, .flags = NOT_CALLED};

static const Builtin builtins[] = {
#include "frontend/builtins/builtins.def"
};

void predeclare_names(Context *c, Syntax *syntax)
{
    for (int i = 0; i < COUNT_OF(builtins); i++)
        intern_name(c, syntax, builtins[i].name, strlen(builtins[i].name))->builtin = &builtins[i];
    for (Elem elem = 0; elem < ELEM_COUNT; elem++)
        intern_name(c, syntax, elem_info[elem].name, strlen(elem_info[elem].name))->builtin =
            &any_type;
}

Item builtin_value(Elaborator *e, const Node *name)
{
    const Builtin *row = name->name->builtin;
    if (!(row->flags & NOT_CALLED))
        reject(e, name,
               "`%s` is a built-in function, and must be called; to pass it on, wrap it in a `fn`",
               row->name);
    e->b.loc = name->loc;
    return row->run(e, &(BuiltinCall){.node = name, .name = name->name->text, .code = row->code});
}

const char *builtin_usage(Context *c, const Builtin *row)
{
    const char *text = "";
    for (int i = 0; i < MAX_BUILTIN_PARAMS && row->params[i]; i++)
        text = format_string(c, "%s%s%s%s", text, i ? ", " : "", row->params[i],
                             i < row->required ? "" : " =");
    return format_string(c, "%s(%s)", row->name, text);
}

static int keyword_position(Elaborator *e, const Node *keyword, const Builtin *row)
{
    Speller speller = {.word = keyword->name->text};
    for (int i = 0; i < MAX_BUILTIN_PARAMS && row->params[i]; i++)
        if (strcmp(row->params[i], speller.word) == 0)
            return i;
    for (int i = 0; i < MAX_BUILTIN_PARAMS && row->params[i]; i++)
        offer_spelling(&speller, row->params[i]);
    complain(e, keyword, "`%s` has no argument `%s`%s", row->name, speller.word,
             spelling_hint(e, &speller));
    note_at(e->c, (Loc){0}, "it is `%s`", builtin_usage(e->c, row));
    give_up(e);
}

static noreturn void reject_extra(Elaborator *e, const Node *argument, const Builtin *row)
{
    const char *next = row->positional < MAX_BUILTIN_PARAMS ? row->params[row->positional] : NULL;
    if (next)
        reject(e, argument, "`%s` is given by name, as `%s = ...`; it is `%s`", next, next,
               builtin_usage(e->c, row));
    reject(e, argument, "too many arguments; it is `%s`", builtin_usage(e->c, row));
}

void match_arguments(Elaborator *e, const Node *node, const Builtin *row, int base,
                     BuiltinCall *call)
{
    *call = (BuiltinCall){.node = node, .name = row->name, .code = row->code};
    int index = 0;
    EACH_NODE(argument, node->items) {
        const Item *item = &e->operands.items[base + index];
        int position = index++;
        if (argument->kind == NODE_KEYWORD) {
            position = keyword_position(e, argument, row);
        } else if (position >= row->positional) {
            if (!(row->flags & VARIADIC))
                reject_extra(e, argument, row);
            call->rest = item - call->rest_count;
            call->rest_count++;
            continue;
        }
        if (given(&call->args[position]))
            reject(e, argument, "the argument `%s` is given twice", row->params[position]);
        call->args[position] = *item;
    }
    for (int i = 0; i < row->required; i++)
        if (!given(&call->args[i]))
            reject(e, node, "the argument `%s` is missing; it is `%s`", row->params[i],
                   builtin_usage(e->c, row));
}

int expect_axis(Elaborator *e, const BuiltinCall *call, const Item *axis, int rank)
{
    if (!given(axis) && rank != 1)
        reject(e, call->node, "`%s` needs `axis =` on a tile of rank %d", call->name, rank);
    int64_t value = given(axis) ? expect_integer(e, axis) : 0;
    if (value < -rank || value >= rank)
        reject(e, axis->at, "there is no axis %" PRId64 " where the rank is %d", value, rank);
    return (int)(value < 0 ? value + rank : value);
}

int expect_extents(Elaborator *e, const Item *list, int64_t extents[MAX_RANK])
{
    if (is_number(list)) {
        extents[0] = expect_integer(e, list);
        return 1;
    }
    if (list->kind != ITEM_LIST)
        reject_kind(e, list, "a list such as `[4, 8]`");
    if (list->count > MAX_RANK)
        reject(e, list->at, "this would be rank %d, but the limit is %d", list->count, MAX_RANK);
    for (int i = 0; i < list->count; i++)
        extents[i] = expect_integer(e, &list->items[i]);
    return list->count;
}

Shape expect_shape(Elaborator *e, const Item *list)
{
    int64_t extents[MAX_RANK];
    int rank = expect_extents(e, list, extents);
    return make_shape(e, list->at, extents, rank);
}
