/* Elaborates one variant: its parameters, its grid, its hints, and then its body. */
#include "frontend/variants/header.h"

#include <string.h>

static void declare_array(Elaborator *e, int index, Value **values)
{
    const ParamSyntax *param = &e->kernel->params.items[index];
    Item extents[MAX_RANK];
    int rank = 0;
    EACH_NODE(node, param->extents)
        extents[rank++] = evaluate(e, node);
    e->b.loc = param->name->loc;
    View *view = whole_array(e, index, extents, rank);
    for (int axis = 0; values && axis < rank; axis++)
        values[axis] = view->axes[axis].parts[VIEW_EXTENT];
    if (param->list) {
        view->kind = VIEW_LIST;
        view->rank = 1;
    }
    declare_slot(e, param->name, SLOT_LET,
                 e->signature->params[index].absent ? (Item){.kind = ITEM_NONE} : view_item(view));
}

void declare_parameters(Elaborator *e, Value *(*extents)[MAX_RANK])
{
    const KernelSyntax *kernel = e->kernel;
    const Param *params = e->signature->params;
    for (int i = 0; i < kernel->symbols.count; i++) {
        e->b.loc = kernel->symbols.items[i]->loc;
        e->symbols[i] = ir_leaf(&e->b, OP_SYMBOL, ELEM_I64, i);
        declare_slot(e, kernel->symbols.items[i], SLOT_LET, tile_item(e->symbols[i]));
    }
    for (int i = 0; i < kernel->params.count; i++) {
        const Node *name = kernel->params.items[i].name;
        e->b.loc = name->loc;
        if (params[i].kind == PARAM_SCALAR)
            declare_slot(e, name, SLOT_LET,
                         tile_item(ir_leaf(&e->b, OP_SCALAR, params[i].elem, i)));
    }
    for (int i = 0; i < kernel->params.count; i++)
        if (params[i].kind != PARAM_SCALAR)
            declare_array(e, i, extents ? extents[i] : NULL);
}

void evaluate_clause(Elaborator *e, const Node *clause, const Builtin *row, BuiltinCall *call)
{
    int base = evaluate_arguments(e, clause);
    match_arguments(e, clause, row, base, call);
    e->operands.count = base;
    e->b.loc = clause->loc;
}

void evaluate_grid(Elaborator *e)
{
    static const Builtin row = {"grid", .required = 1, .positional = 3, .params = {"x", "y", "z"}};
    BuiltinCall call;
    evaluate_clause(e, e->kernel->grid, &row, &call);
    for (int axis = 0; axis < 3; axis++) {
        const Item *count = &call.args[axis];
        if (is_number(count) && elem_is_float(type_of(e, count).elem))
            reject(e, count->at,
                   "a grid needs integers, but this is %s; to divide and round up, "
                   "write `cdiv(n, BLOCK)`",
                   describe_item(e, count));
        e->b.f->grid[axis] = given(count) ? to_position(e, count) : ir_i64(&e->b, 1);
        e->blocks[axis] = e->b.f->grid[axis];
    }
}

static void apply_hints(Elaborator *e, const Node *clause)
{
    static const Builtin row = {"hint", .params = {"warps", "stages", "cluster", "split"}};
    static const struct {
        int most;
        const char *why;
    } limits[] = {{32, ": a block has at most 1024 threads"}, {64, ""}, {16, ""}, {255, ""}};
    Hints *hints = &e->b.f->hints;
    int *fields[] = {&hints->warps, &hints->stages, &hints->cluster, &hints->split};
    BuiltinCall call;
    evaluate_clause(e, clause, &row, &call);
    for (int i = 0; i < COUNT_OF(fields); i++) {
        if (!given(&call.args[i]))
            continue;
        Item value = integer_item(expect_integer(e, &call.args[i]));
        if (value.integer < 1 || value.integer > limits[i].most)
            reject(e, call.args[i].at, "`%s` is %s, but must be from 1 to %d%s", row.params[i],
                   exact_text(e, &value), limits[i].most, limits[i].why);
        *fields[i] = (int)value.integer;
    }
}

static Function *run_kernel(Elaborator *e, const Variant *variant)
{
    const KernelSyntax *kernel = e->kernel;
    Function *f = e->b.f;
    f->signature = e->signature = &variant->signature;
    e->consts = variant->binding->consts;
    for (int i = 0; i < kernel->statics.count; i++)
        declare_slot(e, kernel->statics.items[i].name, SLOT_LET, variant->binding->statics[i]);
    declare_parameters(e, NULL);
    evaluate_grid(e);
    EACH_NODE(clause, kernel->clauses)
        if (strcmp(clause->name->text, "hint") == 0)
            apply_hints(e, clause);

    if (f->signature->ragged.first)
        enter_ragged_grid(e);
    for (uint64_t rest = kernel->own_symbols; rest; rest &= rest - 1)
        find_slot(e, kernel->symbols.items[__builtin_ctzll(rest)]->name)->item = (Item){0};
    e->in_body = true;
    run_block(e, kernel->body);
    spend(e, kernel->name, 0);
    e->b.loc = f->loc;
    ir_yield(&e->b, NULL, 0);
    ir_verify(f, "elaboration");
    return f;
}

Function *elaborate(Context *c, const Variant *variant)
{
    if (variant->kernel->derivation)
        return elaborate_gradient(c, variant);
    return elaborate_with_recovery(c, variant, run_kernel);
}
