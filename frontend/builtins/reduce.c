/* Reductions and scans. The IR combines along one axis, forwards, with no mask; the rest is built
 * around that. */
#include "frontend/builtins/builtins.h"

enum {
    MAX_COMBINED = 16,   /* tiles in one `reduce` or `scan` */
    COMBINER_DEPTH = 12, /* the stack that it takes to reach their `fn`, in levels of descend() */
};

/* The parameters that the built-in reductions share. */
enum { X, AXIS, KEEPDIMS, MASK };

/* A set of axes, one bit each. With none given, it is all of them. */
static unsigned expect_axes(Elaborator *e, const BuiltinCall *call, const Item *axes, int rank)
{
    if (!given(axes) || axes->kind == ITEM_NONE)
        return (1u << rank) - 1;
    if (axes->kind != ITEM_LIST)
        return 1u << expect_axis(e, call, axes, rank);
    unsigned set = 0;
    for (int i = 0; i < axes->count; i++) {
        unsigned bit = 1u << expect_axis(e, call, &axes->items[i], rank);
        if (set & bit)
            reject(e, axes->items[i].at, "this axis is given twice");
        set |= bit;
    }
    return set;
}

static Value *reduce_axes(Builder *b, OpCode combine, Value *x, unsigned axes)
{
    for (int axis = x->type.shape.rank - 1; axis >= 0; axis--)
        if (axes >> axis & 1)
            x = ir_combine(b, OP_REDUCE, combine, x, axis);
    return x;
}

static Value *drop_axes(Elaborator *e, Value *x, unsigned axes, const Item *keepdims)
{
    if (expect_flag(e, keepdims))
        return x;
    Shape shape = {0};
    for (int axis = 0; axis < x->type.shape.rank; axis++)
        if (!(axes >> axis & 1))
            shape.dims[shape.rank++] = x->type.shape.dims[axis];
    return ir_reshape(&e->b, x, shape);
}

static Value *widened(Elaborator *e, const BuiltinCall *call, const Item *x)
{
    return to_elem(e, x, common_elem(e, x, 1, TAKES_NUMBERS, call->name));
}

/* A sum of nothing is +0, though it is -0 that leaves every sum unchanged. */
static Value *masked(Builder *b, OpCode combine, Value *x, Value *mask)
{
    Bits identity = combine == OP_ADD ? 0 : ir_identity(combine, x->type.elem);
    return mask ? ir_ternary(b, OP_SELECT, mask, x, ir_splat(b, x->type, identity)) : x;
}

Item builtin_reduction(Elaborator *e, const BuiltinCall *call)
{
    const Item *args = call->args;
    bool logical = call->code == OP_AND || call->code == OP_OR;
    Item operand = logical ? cast_item(e, &args[X], ELEM_BOOL) : args[X];
    Value *x = logical ? own_tile(e, &operand).value : widened(e, call, &operand);
    unsigned axes = expect_axes(e, call, &args[AXIS], x->type.shape.rank);
    x = masked(&e->b, call->code, x, to_mask(e, &args[MASK], x->type.shape));
    return tile_item(drop_axes(e, reduce_axes(&e->b, call->code, x, axes), axes, &args[KEEPDIMS]));
}

Item builtin_mean(Elaborator *e, const BuiltinCall *call)
{
    Builder *b = &e->b;
    const Item *args = call->args;
    Value *x = to_elem(e, &args[X], common_elem(e, &args[X], 1, TAKES_FLOATS, call->name));
    Value *mask = to_mask(e, &args[MASK], x->type.shape);
    unsigned axes = expect_axes(e, call, &args[AXIS], x->type.shape.rank);
    Value *total = reduce_axes(b, OP_ADD, masked(b, OP_ADD, x, mask), axes);
    Value *count =
        mask ? reduce_axes(b, OP_ADD, ir_convert(b, mask, ELEM_I32), axes)
             : ir_splat(b, (Type){ELEM_I32, total->type.shape},
                        (Bits)(shape_size(x->type.shape) / shape_size(total->type.shape)));
    Value *mean = ir_binary(b, OP_DIV, total, ir_convert(b, count, x->type.elem));
    return tile_item(drop_axes(e, mean, axes, &args[KEEPDIMS]));
}

Item builtin_max_min(Elaborator *e, const BuiltinCall *call)
{
    if (call->rest_count == 0)
        return builtin_reduction(e, call);
    Item pair[] = {call->args[X], call->rest[0]};
    if (type_of(e, &pair[0]).shape.rank || type_of(e, &pair[1]).shape.rank)
        reject(e, call->node,
               "`%s(a, b)` works on two scalars; for tiles, write `%simum(a, b)` to compare by "
               "element, or `%s(x, axis = ...)` to reduce",
               call->name, call->name, call->name);
    if (call->rest_count > 1 || given(&call->args[AXIS]) || given(&call->args[KEEPDIMS]) ||
        given(&call->args[MASK]))
        reject(e, call->node, "`%s(a, b)` takes two scalars and nothing else", call->name);
    return apply_op(e, call->node, call->code, TAKES_NUMBERS, pair, call->name);
}

/* Row-major positions over `axes`; sets `count` to how many there are. */
static Value *flat_positions(Elaborator *e, Shape shape, unsigned axes, int *count)
{
    Builder *b = &e->b;
    Type type = {ELEM_I64, shape};
    Value *flat = ir_splat(b, type, 0);
    *count = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (!(axes >> axis & 1))
            continue;
        Value *along = ir_positions(b, shape, axis);
        flat = ir_binary(b, OP_ADD, flat, ir_binary(b, OP_MUL, along, ir_splat(b, type, *count)));
        *count *= shape.dims[axis];
    }
    return flat;
}

/* Floats match by their bits, as -0 ranks below +0. With any NaN the extreme is one too, so then
 * only NaNs match. */
static Value *matches(Builder *b, Value *x, Value *extreme)
{
    if (!elem_is_float(x->type.elem))
        return ir_binary(b, OP_EQ, x, ir_broadcast(b, extreme, x->type.shape));
    Elem word = x->type.elem == ELEM_F64 ? ELEM_I64 : ELEM_I32;
    Value *bits = ir_broadcast(b, ir_bitcast(b, extreme, word), x->type.shape);
    Value *same = ir_binary(b, OP_EQ, ir_bitcast(b, x, word), bits);
    return ir_binary(b, OP_OR, same, ir_binary(b, OP_NE, x, x));
}

/* The extreme, and then the least position that holds it. */
Item builtin_arg_extreme(Elaborator *e, const BuiltinCall *call)
{
    Builder *b = &e->b;
    const Item *args = call->args;
    Value *x = widened(e, call, &args[X]), *mask = to_mask(e, &args[MASK], x->type.shape);
    unsigned axes = expect_axes(e, call, &args[AXIS], x->type.shape.rank);
    x = masked(b, call->code, x, mask);
    Value *found = matches(b, x, reduce_axes(b, call->code, x, axes));
    if (mask)
        found = ir_binary(b, OP_AND, found, mask);
    int count;
    Value *positions = flat_positions(e, x->type.shape, axes, &count);
    Value *nowhere = ir_splat(b, positions->type, count);
    Value *first =
        reduce_axes(b, OP_MIN, ir_ternary(b, OP_SELECT, found, positions, nowhere), axes);
    if (mask) {
        Value *any = ir_binary(b, OP_LT, first, ir_splat(b, first->type, count));
        first = ir_ternary(b, OP_SELECT, any, first, ir_splat(b, first->type, 0));
    }
    return tile_item(drop_axes(e, first, axes, &args[KEEPDIMS]));
}

Item builtin_histogram(Elaborator *e, const BuiltinCall *call)
{
    Builder *b = &e->b;
    const Item *args = call->args, *axis_item = &args[2];
    Value *x = to_elem(e, args, common_elem(e, args, 1, TAKES_INTEGERS, call->name));
    x = x->type.shape.rank ? x : ir_reshape(b, x, (Shape){1, {1}});
    Shape shape = x->type.shape;
    int axis = given(axis_item) ? expect_axis(e, call, axis_item, shape.rank) : shape.rank - 1;
    int64_t bins = expect_integer(e, &args[1]), extents[MAX_RANK];
    if (bins < 1)
        reject(e, args[1].at, "a histogram needs at least one bin");
    for (int a = 0; a < shape.rank; a++)
        extents[a] = a == axis ? bins : given(axis_item) ? shape.dims[a] : 1;
    Type type = {ELEM_I32, make_shape(e, call->node, extents, shape.rank)};
    Value *mask = to_mask(e, &args[MASK], shape), *counts;
    if (mask)
        x = ir_ternary(b, OP_SELECT, mask, x, ir_splat(b, x->type, (Bits)bins));
    if (bins == 1) {
        counts = reduce_axes(b, OP_ADD, ir_convert(b, ir_with(b, OP_EQ, x, 0), ELEM_I32),
                             given(axis_item) ? 1U << axis : (1U << shape.rank) - 1);
    } else {
        counts = ir_op(b, OP_HISTOGRAM, &x, 1, &type, 1)->results[0];
        counts->op->axis = axis;
    }
    return tile_item(given(axis_item) ? counts : ir_reshape(b, counts, (Shape){1, {(int)bins}}));
}

static Value *flipped_if(Builder *b, bool reverse, Value *x, int axis)
{
    Shape shape = x->type.shape;
    int first[MAX_RANK] = {0}, step[MAX_RANK] = {0};
    if (!reverse || shape.dims[axis] == 1)
        return x;
    for (int i = 0; i < shape.rank; i++)
        step[i] = i == axis ? -1 : 1;
    first[axis] = shape.dims[axis] - 1;
    return ir_slice(b, x, shape, first, step);
}

Item builtin_cumulative(Elaborator *e, const BuiltinCall *call)
{
    Value *x = widened(e, call, &call->args[X]);
    int axis = expect_axis(e, call, &call->args[AXIS], x->type.shape.rank);
    bool reverse = expect_flag(e, &call->args[2]);
    x = ir_combine(&e->b, OP_SCAN, call->code, flipped_if(&e->b, reverse, x, axis), axis);
    return tile_item(flipped_if(&e->b, reverse, x, axis));
}

/* `reduce` or `scan` with a user's `fn`. */
typedef struct {
    const BuiltinCall *call;
    const Node *fn;
    int count;
    Value *tiles[MAX_COMBINED];
} Combining;

static void check_scalar_code(Elaborator *e, const Combining *combining, const Block *block)
{
    EACH_OP(op, block) {
        bool tiles = op->result_count && op->results[0]->type.shape.rank;
        if (tiles || op_is(op, ACCESSES | REPORTS)) {
            error_at(e->c, op->loc, "`%s` combines single elements, so it cannot use %s",
                     combining->fn->name->text,
                     op_is(op, ACCESSES) ? "memory"
                     : tiles             ? "tiles"
                                         : "`assert` or `print`");
            note_at(e->c, combining->call->node->loc, "it is passed to `%s` here",
                    combining->call->name);
            give_up(e);
        }
        for (int i = 0; i < op->block_count; i++)
            check_scalar_code(e, combining, op->blocks[i]);
    }
}

/* Fills the op's block. Bools go in as they are; if the `fn` does arithmetic on them, returns false
 * with their tiles widened, to be tried again. */
static bool inline_combiner(Elaborator *e, Combining *combining, Op *op)
{
    const Node *node = combining->call->node;
    int count = combining->count, base = e->operands.count;
    Region region = open_region(e, node, op);
    for (int i = 0; i < 2 * count; i++) {
        Type type = {.elem = combining->tiles[i % count]->type.elem};
        Item param = tile_item(ir_add_param(e->b.f, region.block, type));
        PUSH(e->c, e->operands, param);
    }
    Item result = inline_fn(e, node, combining->fn, base);
    const Item *results = result.kind == ITEM_LIST ? result.items : &result;
    int returned = result.kind == ITEM_LIST ? result.count : given(&result);
    if (returned != count)
        reject(e, node, "`%s` must return %d value%s, one for each tile, but returns %d",
               combining->fn->name->text, count, count == 1 ? "" : "s", returned);
    check_scalar_code(e, combining, region.block);

    Builder outside = ir_builder_before(e->b.f, op);
    Value *yields[MAX_COMBINED];
    bool settled = true;
    for (int i = 0; i < count; i++) {
        Type type = region.block->params[i]->type;
        if (type.elem == ELEM_BOOL && !can_assign(e, &results[i], ELEM_BOOL)) {
            combining->tiles[i] = ir_convert(&outside, combining->tiles[i], ELEM_I32);
            settled = false;
        } else if (can_assign(e, &results[i], type.elem)) {
            yields[i] = to_type(e, &results[i], type);
        } else {
            reject(e, results[i].at, "`%s` combines %s elements, so it cannot return %s",
                   combining->fn->name->text, elem_info[type.elem].name,
                   describe_item(e, &results[i]));
        }
    }
    ir_yield(&e->b, yields, settled ? count : 0);
    close_region(e, &region);
    return settled;
}

static void combine_along(Elaborator *e, Combining *combining, int axis)
{
    for (;;) {
        Type types[MAX_COMBINED];
        for (int i = 0; i < combining->count; i++) {
            types[i] = combining->tiles[i]->type;
            if (combining->call->code == OP_REDUCE)
                types[i].shape.dims[axis] = 1;
        }
        Op *op = ir_op(&e->b, combining->call->code, combining->tiles, combining->count, types,
                       combining->count);
        op->axis = axis;
        if (inline_combiner(e, combining, op)) {
            for (int i = 0; i < combining->count; i++)
                combining->tiles[i] = op->results[i];
            return;
        }
        ir_remove(op);
    }
}

static Shape gather_operands(Elaborator *e, Combining *combining)
{
    const BuiltinCall *call = combining->call;
    const Item *x = &call->args[0], *f = &call->args[1];
    const Item *operands = x->kind == ITEM_LIST ? x->items : x;
    combining->count = x->kind == ITEM_LIST ? x->count : 1;
    if (combining->count < 1 || combining->count > MAX_COMBINED)
        reject(e, x->at, "`%s` takes from 1 to %d tiles", call->name, MAX_COMBINED);
    if (f->kind != ITEM_FN)
        reject_kind(e, f, "the name of a `fn`");
    combining->fn = f->fn;
    Shape shape = common_shape(e, x->at, operands, combining->count);
    for (int i = 0; i < combining->count; i++) {
        Elem elem = type_of(e, &operands[i]).elem;
        if (elem != ELEM_BOOL)
            elem = common_elem(e, &operands[i], 1, TAKES_NUMBERS, call->name);
        combining->tiles[i] = to_type(e, &operands[i], (Type){elem, shape});
    }
    return shape;
}

Item builtin_user_combine(Elaborator *e, const BuiltinCall *call)
{
    const Item *axis_item = &call->args[2], *option = &call->args[3];
    Combining combining = {.call = call};
    int rank = gather_operands(e, &combining).rank;
    bool scan = call->code == OP_SCAN, reverse = scan && expect_flag(e, option);
    int scanned = scan ? expect_axis(e, call, axis_item, rank) : 0;
    unsigned axes = scan ? 1u << scanned : expect_axes(e, call, axis_item, rank);
    for (int i = 0; i < combining.count; i++)
        combining.tiles[i] = flipped_if(&e->b, reverse, combining.tiles[i], scanned);
    e->depth += COMBINER_DEPTH;
    for (int axis = rank - 1; axis >= 0; axis--)
        if (axes >> axis & 1)
            combine_along(e, &combining, axis);
    e->depth -= COMBINER_DEPTH;

    Item *results = NEW_ARRAY(e->c, Item, combining.count);
    for (int i = 0; i < combining.count; i++) {
        Value *tile = combining.tiles[i];
        results[i] = tile_item(scan ? flipped_if(&e->b, reverse, tile, scanned)
                                    : drop_axes(e, tile, axes, option));
        results[i].at = call->node;
    }
    return combining.count > 1 ? make_list(e, call->node, results, combining.count) : results[0];
}
