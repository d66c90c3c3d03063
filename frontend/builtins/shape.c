/* Making tiles and moving their elements about. A move keeps the type, and does the same to both
 * halves of a tile that has a twin. */
#include "frontend/builtins/builtins.h"

static Elem type_or(Elaborator *e, const Item *type, Elem otherwise)
{
    return given(type) ? expect_type(e, type) : otherwise;
}

Item builtin_zeros(Elaborator *e, const BuiltinCall *call)
{
    Shape shape = expect_shape(e, &call->args[0]);
    Elem elem = type_or(e, &call->args[1], ELEM_F32);
    if (elem == ELEM_E8M0)
        reject(e, call->args[1].at, "e8m0 has no zero; use `full`");
    return tile_item(ir_splat(&e->b, (Type){elem, shape}, 0));
}

Item builtin_full(Elaborator *e, const BuiltinCall *call)
{
    const Item *value = &call->args[1];
    Shape shape = expect_shape(e, &call->args[0]);
    Type type = {type_or(e, &call->args[2], type_of(e, value).elem), shape};
    return is_exact(value) ? to_tile(e, value, type) : to_stored(e, value, type);
}

Item builtin_arange(Elaborator *e, const BuiltinCall *call)
{
    if (is_number(&call->args[1]))
        reject(e, call->node, "`arange` takes a count, not two bounds; write `start + arange(n)`");
    Shape shape = make_shape(e, call->args[0].at, &(int64_t){expect_integer(e, &call->args[0])}, 1);
    Elem elem = type_or(e, &call->args[1], ELEM_I64);
    return tile_item(ir_convert(&e->b, ir_iota(&e->b, shape.dims[0]), elem));
}

Item reshaped(Elaborator *e, Item tile, Shape shape)
{
    for (int half = 0; half < 2 && tile.halves[half]; half++)
        tile.halves[half] = ir_reshape(&e->b, tile.halves[half], shape);
    return tile;
}

static Item reshaped_view(Elaborator *e, const BuiltinCall *call)
{
    const Item *shape = &call->args[1];
    bool is_list = shape->kind == ITEM_LIST;
    if (is_list && shape->count > MAX_RANK)
        reject(e, shape->at, "this would be rank %d, but the limit is %d", shape->count, MAX_RANK);
    return view_item(reshape_view(e, call->node, call->args[0].view, is_list ? shape->items : shape,
                                  is_list ? shape->count : 1, NULL));
}

Item builtin_reshape(Elaborator *e, const BuiltinCall *call)
{
    if (call->args[0].kind == ITEM_VIEW)
        return reshaped_view(e, call);
    Item tile = own_tile(e, &call->args[0]);
    Shape from = tile.value->type.shape;
    int64_t extents[MAX_RANK], rest = shape_size(from);
    int rank = expect_extents(e, &call->args[1], extents), inferred = -1;
    for (int i = 0; i < rank; i++) {
        if (extents[i] == -1 && inferred < 0)
            inferred = i;
        else if (extents[i] > 0)
            rest /= extents[i];
    }
    if (inferred >= 0)
        extents[inferred] = MAX(rest, 1);
    Shape to = make_shape(e, call->args[1].at, extents, rank);
    if (shape_size(to) != shape_size(from))
        reject(e, call->node, "cannot reshape %s (%d elements) to %s (%d elements)",
               shape_text(e, from), shape_size(from), shape_text(e, to), shape_size(to));
    return reshaped(e, tile, to);
}

static int rank_of(Elaborator *e, const Item *x)
{
    if (x->kind != ITEM_VIEW)
        return type_of(e, x).shape.rank;
    int rank = view_extents(x->view, (Item[2 * MAX_RANK]){{0}});
    if (rank > MAX_RANK)
        reject(e, x->at, "this has rank %d, but the limit is %d", rank, MAX_RANK);
    return rank;
}

/* Of the call's first argument. */
static Item permuted(Elaborator *e, const BuiltinCall *call, const int *order)
{
    if (call->args[0].kind == ITEM_VIEW)
        return view_item(permute_view(e, call->node, call->args[0].view, order));
    Item tile = own_tile(e, &call->args[0]);
    for (int half = 0; half < 2 && tile.halves[half]; half++)
        tile.halves[half] = ir_permute(&e->b, tile.halves[half], order);
    return tile;
}

Item builtin_transpose(Elaborator *e, const BuiltinCall *call)
{
    int rank = rank_of(e, &call->args[0]), order[MAX_RANK] = {0};
    if (rank < 2)
        reject(e, call->node,
               "`transpose` swaps the last two axes, but this is %s; `x[:, none]` "
               "makes a column",
               describe_item(e, &call->args[0]));
    for (int i = 0; i < rank; i++)
        order[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    return permuted(e, call, order);
}

Item builtin_permute(Elaborator *e, const BuiltinCall *call)
{
    const Item *axes = &call->args[1];
    int rank = rank_of(e, &call->args[0]), order[MAX_RANK] = {0};
    unsigned seen = 0;
    if (axes->kind != ITEM_LIST)
        reject_kind(e, axes, "a list of axes such as `[1, 0]`");
    for (int i = 0; axes->count == rank && i < rank; i++) {
        order[i] = expect_axis(e, call, &axes->items[i], rank);
        seen |= 1u << order[i];
    }
    if (axes->count != rank || seen != (1u << rank) - 1)
        reject(e, axes->at, "`permute` needs each axis of %s exactly once",
               describe_item(e, &call->args[0]));
    return permuted(e, call, order);
}

Item builtin_broadcast(Elaborator *e, const BuiltinCall *call)
{
    const Item *x = &call->args[0];
    return to_tile(e, x, (Type){type_of(e, x).elem, expect_shape(e, &call->args[1])});
}

static Item concatenated(Elaborator *e, const Node *at, Item a, Item b, int axis)
{
    Shape left = a.value->type.shape, right = b.value->type.shape;
    int64_t extents[MAX_RANK];
    for (int i = 0; i < left.rank; i++) {
        if (left.rank != right.rank || (i != axis && left.dims[i] != right.dims[i]))
            reject(e, b.at,
                   "`cat` needs shapes that differ only along axis %d, but these are %s "
                   "and %s",
                   axis, shape_text(e, left), shape_text(e, right));
        extents[i] = left.dims[i] + (i == axis ? right.dims[i] : 0);
    }
    make_shape(e, at, extents, left.rank);
    spend(e, at, 1);
    Item result = tile_item(ir_cat(&e->b, a.value, b.value, axis));
    if (a.wide || b.wide) {
        Value *first = wide_half(e, &a), *second = wide_half(e, &b);
        result.wide = ir_cat(&e->b, first, second, axis);
    }
    return result;
}

Item builtin_cat(Elaborator *e, const BuiltinCall *call)
{
    const Item *first = &call->args[0];
    const Item *parts = call->rest_count ? call->rest - 1 : first;
    int count = call->rest_count + 1;
    if (count == 1 && first->kind == ITEM_LIST && first->count) {
        parts = first->items;
        count = first->count;
    }
    Elem elem = choice_elem(e, parts, count, "cat");
    Item result = {0};
    for (int i = 0; i < count; i++) {
        Type type = {elem, type_of(e, &parts[i]).shape};
        if (type.shape.rank == 0)
            reject(e, parts[i].at, "`cat` joins tiles, not scalars; an axis is given as `axis =`");
        int axis = expect_axis(e, call, &call->args[1], type_of(e, parts).shape.rank);
        Item next = to_tile(e, &parts[i], type);
        result = i ? concatenated(e, call->node, result, next, axis) : next;
    }
    return result;
}

Item take_from_tile(Elaborator *e, const Item *source, Value *index, int axis)
{
    Item tile = *source;
    for (int half = 0; half < 2 && tile.halves[half]; half++)
        tile.halves[half] = ir_take(&e->b, tile.halves[half], index, axis);
    return tile;
}

Item builtin_take(Elaborator *e, const BuiltinCall *call)
{
    const Item *x = &call->args[0], *index = &call->args[1];
    Type type = type_of(e, x);
    Shape shape = type_of(e, index).shape;
    int axis = expect_axis(e, call, &call->args[2], type.shape.rank);
    if (!elem_is_integer(type_of(e, index).elem))
        reject_kind(e, index, "an integer tile of indices");
    bool scalar = shape.rank == 0 && type.shape.rank == 1;
    if (scalar)
        shape = (Shape){1, {1}};
    int64_t from[MAX_RANK], to[MAX_RANK];
    for (int i = 0; i < type.shape.rank; i++) {
        int a = type.shape.dims[i], b = shape.dims[i];
        if (shape.rank != type.shape.rank || (i != axis && a != b && a != 1 && b != 1))
            reject(e, call->node,
                   "`take` needs an index of its tile's rank, whose other axes "
                   "broadcast with the tile's, but the shapes are %s and %s",
                   shape_text(e, type.shape), shape_text(e, shape));
        from[i] = i == axis ? a : MAX(a, b);
        to[i] = i == axis ? b : MAX(a, b);
    }
    type.shape = make_shape(e, call->node, from, shape.rank);
    shape = make_shape(e, call->node, to, shape.rank);
    Item tile = to_tile(e, x, type);
    tile = take_from_tile(e, &tile, to_type(e, index, (Type){ELEM_I64, shape}), axis);
    return scalar ? reshaped(e, tile, (Shape){0}) : tile;
}
