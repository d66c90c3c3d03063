/* Takes open static parameters from the arguments of a launch. This only proposes values: the
 * signature made from them is then checked against the arguments like any other. */
#include "frontend/builtins/builtins.h"
#include "frontend/variants/header.h"

typedef struct {
    Elaborator *e;
    const Name *wanted;
} Unknowns;

static bool is_other_unknown(const Node *node, void *data)
{
    const Unknowns *unknowns = data;
    const Name *name = node->name;
    return name != unknowns->wanted && !find_slot(unknowns->e, name) && !name->definition &&
           !(name->builtin && name->builtin->flags & NOT_CALLED);
}

/* Solves `extent` = `size` for `name`, if it is linear in that and has no other unknown. */
static bool solve_extent(Elaborator *e, const Node *name, const Node *extent, int64_t size,
                         int64_t *value)
{
    spend(e, extent, (int)(extent->loc.end - extent->loc.begin));
    if (!mentions_name(extent, name->name) ||
        any_name(extent, is_other_unknown, &(Unknowns){e, name->name}))
        return false;
    Slot *top = e->top;
    declare_slot(e, name, SLOT_LET, tile_item(ir_leaf(&e->b, OP_SYMBOL, ELEM_I64, 0)));
    Item item = evaluate(e, extent);
    close_scope(e, top);
    Linear form;
    if (item.kind != ITEM_TILE || !linear_form(e, item.value, &form) || form.symbol < 0)
        return false;
    *value = (int64_t)MIN(MAX(((Exact)size - form.offset) / form.scale, 0), INT64_MAX);
    return true;
}

static bool is_empty_list(const ParamSyntax *param, const Argument *arg)
{
    return param->list && arg->given && arg->extents[0] == 0;
}

static bool solve_array(Elaborator *e, const Node *name, const ParamSyntax *param,
                        const Argument *array, int64_t *value)
{
    bool usable =
        array->given && array->rank == count_nodes(param->extents) && !is_empty_list(param, array);
    int axis = 0;
    EACH_NODE(extent, usable ? param->extents : NULL)
        if (solve_extent(e, name, extent, array->extents[axis++], value))
            return true;
    return false;
}

/* Returns false if no array that could be given decides `name`. One that only absent optional
 * arrays or empty lists have is 0. */
static bool solve(Elaborator *e, const Node *name, const Argument *args, int64_t *value)
{
    bool only_optional = false;
    for (int i = 0; i < e->kernel->params.count; i++) {
        const ParamSyntax *param = &e->kernel->params.items[i];
        if (solve_array(e, name, param, &args[i], value))
            return true;
        EACH_NODE(extent, param->extents)
            only_optional |= (param->fallback || is_empty_list(param, &args[i])) &&
                             extent->kind == NODE_NAME && extent->name == name->name;
    }
    *value = 0;
    return only_optional;
}

/* Arrays decide before scalars, whose types a caller often leaves to chance. */
static bool infer_type(const Elaborator *e, const Name *name, const Argument *args, Elem *elem)
{
    int best = 0;
    *elem = ELEM_F32;
    for (int i = 0; i < e->kernel->params.count; i++) {
        const ParamSyntax *param = &e->kernel->params.items[i];
        int weight = !args[i].given ? param->fallback != NULL : param->kind == PARAM_SCALAR ? 2 : 3;
        weight = is_empty_list(param, &args[i]) ? 1 : weight;
        if (param->type->name != name || weight <= best)
            continue;
        best = weight;
        if (args[i].given)
            *elem = args[i].elem;
    }
    return best;
}

static noreturn void reject_undecided(Elaborator *e, const Node *name, const Node *wanted)
{
    reject(e, name, "the arguments do not decide `%s`; give `%s` a value, as with -D %s=...",
           name->name->text, wanted->name->text, wanted->name->text);
}

/* The extents are typed constants, so the result is just what the launch will check it against. */
static Item from_extents(Elaborator *e, const StaticSyntax *open, const Argument *args)
{
    const KernelSyntax *kernel = e->kernel;
    Slot *top = e->top;
    for (int i = 0; i < kernel->symbols.count; i++) {
        const Node *symbol = kernel->symbols.items[i];
        int64_t value;
        if (!mentions_name(open->values, symbol->name))
            continue;
        if (!solve(e, symbol, args, &value))
            reject_undecided(e, symbol, open->name);
        declare_slot(e, symbol, SLOT_LET,
                     (Item){.kind = ITEM_CONSTANT, .elem = ELEM_I64, .bits = (Bits)value});
    }
    Item item = evaluate(e, open->values);
    close_scope(e, top);
    return item;
}

/* An `out` array has no say, so the variant is the same whether that is given or is to be made. */
static Item infer_or_fall_back(Elaborator *e, const StaticSyntax *open, const Argument *args)
{
    Item fallback = evaluate(e, open->fallback);
    for (int i = 0; args && i < e->kernel->params.count; i++) {
        const ParamSyntax *param = &e->kernel->params.items[i];
        int64_t value;
        if (!args[i].given || param->kind == PARAM_SCALAR || param->kind == PARAM_OUT)
            continue;
        if (param->type->name == open->name->name)
            return type_item(args[i].elem);
        if (solve_array(e, open->name, param, &args[i], &value))
            return integer_item(value);
    }
    return fallback;
}

Item infer_static(Elaborator *e, const StaticSyntax *open, const Argument *args)
{
    if (open->fallback)
        return infer_or_fall_back(e, open, args);
    if (open->from_extents)
        return from_extents(e, open, args);
    Elem elem;
    int64_t value;
    if (infer_type(e, open->name->name, args, &elem))
        return type_item(elem);
    if (!solve(e, open->name, args, &value))
        reject_undecided(e, open->name, open->name);
    return integer_item(value);
}
