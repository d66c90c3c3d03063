/* Built-ins that ask about the grid, types and shapes, and those for debugging. */
#include "frontend/builtins/builtins.h"

static int grid_axis(Elaborator *e, const Item *item)
{
    int64_t axis = expect_integer(e, item);
    if (axis < 0 || axis > 2)
        reject(e, item->at, "a grid's axis is 0, 1 or 2");
    return (int)axis;
}

Item builtin_bid(Elaborator *e, const BuiltinCall *call)
{
    int axis = grid_axis(e, &call->args[0]);
    return tile_item(e->bids[axis] ? e->bids[axis] : ir_leaf(&e->b, OP_BID, ELEM_I64, axis));
}

Item builtin_num_blocks(Elaborator *e, const BuiltinCall *call)
{
    return tile_item(e->blocks[grid_axis(e, &call->args[0])]);
}

Item builtin_num_sms(Elaborator *e, const BuiltinCall *call)
{
    (void)call;
    return tile_item(ir_leaf(&e->b, OP_NUM_SMS, ELEM_I64, 0));
}

Item builtin_range(Elaborator *e, const BuiltinCall *call)
{
    bool from_zero = !given(&call->args[1]);
    Item *parts = NEW_ARRAY(e->c, Item, 3);
    parts[0] = from_zero ? integer_item(0) : call->args[0];
    parts[1] = call->args[!from_zero];
    parts[2] = given(&call->args[2]) ? call->args[2] : integer_item(1);
    for (int i = 0; i < 3; i++)
        if (!is_number(&parts[i]))
            reject_kind(e, &parts[i], "an integer scalar");
    int64_t step;
    if (static_integer(&parts[2], &step) && step == 0)
        reject(e, parts[2].at, "a range's step cannot be 0");
    spend(e, call->node, 2);
    Item range = make_list(e, call->node, parts, 3);
    range.kind = ITEM_RANGE;
    range.unrolled = call->code;
    return range;
}

Item builtin_shape(Elaborator *e, const BuiltinCall *call)
{
    const Item *x = &call->args[0];
    Item extents[2 * MAX_RANK];
    Shape shape = x->kind == ITEM_VIEW ? (Shape){0} : type_of(e, x).shape;
    int rank = x->kind == ITEM_VIEW ? view_extents(x->view, extents) : shape.rank;
    for (int i = 0; i < shape.rank; i++)
        extents[i] = integer_item(shape.dims[i]);
    if (given(&call->args[1]))
        return extents[expect_axis(e, call, &call->args[1], rank)];
    Item *items = NEW_ARRAY(e->c, Item, rank);
    spend(e, call->node, rank);
    for (int i = 0; i < rank; i++) {
        items[i] = extents[i];
        items[i].at = call->node;
    }
    return make_list(e, call->node, items, rank);
}

Item builtin_len(Elaborator *e, const BuiltinCall *call)
{
    const Item *x = &call->args[0];
    Item extents[2 * MAX_RANK];
    if (x->kind == ITEM_LIST)
        return integer_item(x->count);
    if (x->kind == ITEM_VIEW && view_extents(x->view, extents) > 0)
        return extents[0];
    if (x->kind != ITEM_TILE || type_of(e, x).shape.rank == 0)
        reject_kind(e, x, "a list, or a tile or view with an axis");
    return integer_item(type_of(e, x).shape.dims[0]);
}

Item builtin_typeof(Elaborator *e, const BuiltinCall *call)
{
    const Item *x = &call->args[0];
    if (x->kind == ITEM_VIEW)
        return type_item(e->signature->params[x->view->param].elem);
    return type_item(type_of(e, x).elem);
}

Item builtin_type_limit(Elaborator *e, const BuiltinCall *call)
{
    Elem elem = expect_type(e, &call->args[0]);
    if (elem == ELEM_BOOL)
        return bool_item(call->code == OP_MAX);
    Item limit = exact_from_bits(elem, call->code == OP_MAX ? elem_max(elem) : elem_min(elem));
    limit.elem = elem;
    return limit;
}

/* In a kernel's header, the host can work it out at launch: it smears the bits of n - 1. */
static Value *run_time_next_pow2(Builder *b, Value *n)
{
    Value *one = ir_i64(b, 1);
    Value *bits = ir_binary(b, OP_SUB, ir_binary(b, OP_MAX, n, one), one);
    for (int shift = 1; shift < 64; shift *= 2)
        bits = ir_binary(b, OP_OR, bits, ir_binary(b, OP_SHR, bits, ir_i64(b, shift)));
    return ir_binary(b, OP_ADD, bits, one);
}

Item builtin_widened(Elaborator *e, const BuiltinCall *call)
{
    return type_item(elem_info[expect_type(e, &call->args[0])].wide);
}

Item builtin_next_pow2(Elaborator *e, const BuiltinCall *call)
{
    const Item *n = &call->args[0];
    if (n->kind == ITEM_TILE && !e->in_body)
        return tile_item(run_time_next_pow2(&e->b, to_position(e, n)));
    if (n->kind == ITEM_TILE)
        reject(e, n->at,
               "`next_pow2` needs a static integer, known at compile time; to size a tile by an "
               "extent, declare a static parameter: `kernel name[TS = next_pow2(n)](...)`");
    Exact power = 1;
    for (int64_t least = expect_integer(e, n); power < least;)
        power *= 2;
    return integer_item(power);
}

static const char *reason(Elaborator *e, const BuiltinCall *call)
{
    const Item *why = &call->args[1];
    return given(why) ? expect_string(e, why) : quote_node(e, call->args[0].at);
}

Item builtin_static_assert(Elaborator *e, const BuiltinCall *call)
{
    Item condition = to_condition(e, &call->args[0]);
    if (condition.kind != ITEM_CONSTANT)
        reject(e, condition.at,
               "`static_assert` needs a condition known at compile time; check a run-time one "
               "with `require` or `assert`");
    const char *why = reason(e, call);
    if (condition.bits)
        return (Item){0};
    e->statement = NULL; /* what follows relies on it */
    reject(e, call->node, "static assertion failed: %s", why);
}

Item builtin_assert(Elaborator *e, const BuiltinCall *call)
{
    if (elem_is_float(type_of(e, &call->args[0]).elem))
        reject_kind(e, &call->args[0], "a bool for the condition");
    Item truth = cast_item(e, &call->args[0], ELEM_BOOL);
    Value *condition = own_tile(e, &truth).value;
    const char *why = reason(e, call);
    e->operations++;
    ir_op(&e->b, OP_ASSERT, &condition, 1, NULL, 0)->text = why;
    return (Item){0};
}

static void print_together(Elaborator *e, const char *label, const Item *items, int count,
                           Shape shape)
{
    Value **values = NEW_ARRAY(e->c, Value *, count);
    for (int i = 0; i < count; i++) {
        Elem elem = type_of(e, &items[i]).elem;
        if (items[i].kind == ITEM_INTEGER && items[i].integer > INT64_MAX)
            elem = ELEM_U64;
        if (elem != ELEM_BOOL)
            elem = elem_info[elem].wide;
        values[i] = to_type(e, &items[i], (Type){elem, shape});
    }
    e->operations++;
    ir_op(&e->b, OP_PRINT, values, count, NULL, 0)->text = label;
}

/* Scalars and tiles of one shape share lines; a tile of another shape starts lines of its own. */
Item builtin_print(Elaborator *e, const BuiltinCall *call)
{
    const char *label = expect_string(e, &call->args[0]);
    const Item *group = call->rest;
    Shape shape = {0};
    int count = 0;
    for (int i = 0; i < call->rest_count; i++, count++) {
        Shape own = type_of(e, &call->rest[i]).shape;
        if (own.rank && shape.rank && !shape_equal(own, shape)) {
            print_together(e, label, group, count, shape);
            group += count;
            count = 0;
        }
        shape = own.rank ? own : shape;
    }
    print_together(e, label, group, count, shape);
    return (Item){0};
}
