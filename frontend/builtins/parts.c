/* Subscripts on tiles. To read a part is a slice, and a `take` along each axis whose position is
 * known only at run time. To assign one is to choose between the old tile and the new values, so
 * that the rest of the tile stays where it is:
 *
 *     t[i] = row        t = where(arange(M)[:, none] == i, row, t)
 */
#include "frontend/builtins/builtins.h"

#include <inttypes.h>
#include <string.h>

/* The elements first, first + step, ... of one axis. */
typedef struct {
    int first, step, count;
    Value *start; /* in place of `first`, at run time; the step is then 1 */
} Stride;

typedef struct {
    Stride strides[MAX_RANK]; /* by the tile's axes */
    Shape shape;              /* as the program sees it */
    int axes[MAX_RANK];       /* of the tile, for each of the shape's; -1 for a `none` */
} Part;

/* A static position, counted from the end if negative, that must lie from `least` to `most`. */
static int position_within(Elaborator *e, const Item *item, int extent, int least, int most)
{
    if (item->kind == ITEM_TILE)
        reject(e, item->at,
               "a slice of a tile needs bounds that are known at compile time; for a window at a "
               "run-time start, write `start +: N`");
    int64_t written = expect_integer(e, item), position = written < 0 ? written + extent : written;
    if (position < least || position > most)
        reject(e, item->at, "the subscript %" PRId64 " is outside a tile's axis of extent %d",
               written, extent);
    return (int)position;
}

static Stride one_position(Elaborator *e, const Item *item, int extent)
{
    if (item->kind != ITEM_TILE)
        return (Stride){position_within(e, item, extent, 0, extent - 1), 1, 1, NULL};
    if (item->value->type.shape.rank)
        reject(e, item->at,
               "a tile's subscript must be a scalar; pick by a tile of positions with "
               "`take(x, index, axis =)`");
    return (Stride){0, 1, 1, to_position(e, item)};
}

static Stride window_stride(Elaborator *e, const Node *index, const Item *parts, int extent)
{
    if (given(&parts[2]))
        reject(e, parts[2].at, "a window of a tile takes no step; slice it with `lo:hi:step`");
    Stride stride = one_position(e, &parts[0], extent);
    int64_t count = expect_integer(e, &parts[1]);
    if (count < 1 || count > extent - stride.first)
        reject(e, index, "this window is outside a tile's axis of extent %d", extent);
    stride.count = (int)count;
    return stride;
}

static Stride slice_stride(Elaborator *e, const Node *index, const Item *parts, int extent)
{
    int64_t length;
    if (parts[0].kind == ITEM_TILE && parts[1].kind == ITEM_TILE &&
        constant_distance(e, to_position(e, &parts[0]), to_position(e, &parts[1]), &length))
        return window_stride(e, index, (Item[]){parts[0], integer_item(length), parts[2]}, extent);
    int64_t written = given(&parts[2]) ? expect_integer(e, &parts[2]) : 1;
    if (written == 0)
        reject(e, parts[2].at, "a slice's step cannot be 0");
    int step = (int)MAX(MIN(written, extent), -extent), down = step < 0;
    int first = down ? extent - 1 : 0, end = down ? -1 : extent;
    if (given(&parts[0]))
        first = position_within(e, &parts[0], extent, 0, extent);
    if (given(&parts[1]))
        end = position_within(e, &parts[1], extent, -down, extent);
    first = MIN(first, extent - down);
    int count = (end - first + step + (down ? 1 : -1)) / step;
    if (count <= 0)
        reject(e, index, "this slice is empty, but a tile's extents must be positive");
    return (Stride){first, count == 1 ? 1 : step, count, NULL};
}

static Part find_part(Elaborator *e, const Node *node, const Item *number, const Item *parts)
{
    Shape from = type_of(e, number).shape;
    Part part = {0};
    int axis = 0, rank = 0, axes[2 * MAX_RANK + 1];
    int64_t extents[2 * MAX_RANK + 1];
    for (const Node *index = node->items; index && rank <= MAX_RANK; index = index->next) {
        const Item *own = parts;
        parts += SUBSCRIPT_PARTS;
        bool sliced = index->kind == NODE_SLICE || index->kind == NODE_WINDOW;
        if (!sliced && own->kind == ITEM_NONE) {
            axes[rank] = -1;
            extents[rank++] = 1;
            continue;
        }
        if (axis == from.rank)
            reject(e, index, "too many subscripts for %s", describe_item(e, number));
        int extent = from.dims[axis];
        part.strides[axis] = index->kind == NODE_SLICE    ? slice_stride(e, index, own, extent)
                             : index->kind == NODE_WINDOW ? window_stride(e, index, own, extent)
                                                          : one_position(e, own, extent);
        if (sliced) {
            axes[rank] = axis;
            extents[rank++] = part.strides[axis].count;
        }
        axis++;
    }
    for (; axis < from.rank; axis++) {
        part.strides[axis] = (Stride){0, 1, from.dims[axis], NULL};
        axes[rank] = axis;
        extents[rank++] = from.dims[axis];
    }
    part.shape = make_shape(e, node, extents, rank);
    memcpy(part.axes, axes, sizeof part.axes);
    return part;
}

Item subscript_tile(Elaborator *e, const Node *node, const Item *number, const Item *parts)
{
    Builder *b = &e->b;
    Item tile = own_tile(e, number);
    Part part = find_part(e, node, number, parts);
    Shape cut = tile.value->type.shape;
    int first[MAX_RANK] = {0}, step[MAX_RANK] = {0};
    for (int axis = 0; axis < cut.rank; axis++) {
        Stride stride = part.strides[axis];
        first[axis] = stride.first;
        step[axis] = stride.step;
        cut.dims[axis] = stride.start ? cut.dims[axis] : stride.count;
        if (!stride.start && stride.first == 0 && stride.step == 1)
            tile = start_of_tile(e, tile, axis, stride.count);
    }
    for (int half = 0; half < 2 && tile.halves[half]; half++)
        tile.halves[half] = ir_slice(b, tile.halves[half], cut, first, step);
    for (int axis = 0; axis < cut.rank; axis++) {
        Stride stride = part.strides[axis];
        if (!stride.start)
            continue;
        cut.dims[axis] = stride.count;
        Value *index = ir_broadcast(b, stride.start, cut);
        if (stride.count > 1)
            index = ir_binary(b, OP_ADD, index, ir_positions(b, cut, axis));
        tile = take_from_tile(e, &tile, index, axis);
    }
    return reshaped(e, tile, part.shape);
}

/* The new values with the tile's axes. Along those where they would be broadcast, they stay short.
 */
static Item align_values(Elaborator *e, const Part *part, const Item *values, Type tile)
{
    Shape own = type_of(e, values).shape, aligned = tile.shape;
    for (int axis = 0; axis < aligned.rank; axis++)
        aligned.dims[axis] = 1;
    for (int back = 1; back <= own.rank; back++)
        if (part->axes[part->shape.rank - back] >= 0)
            aligned.dims[part->axes[part->shape.rank - back]] = own.dims[own.rank - back];
    return reshaped(e, to_tile(e, values, (Type){tile.elem, own}), aligned);
}

/* For each position along an axis of `shape`: its number in the stride, and whether it has one. */
static Value *number_in_stride(Builder *b, Stride stride, Shape shape, int axis, Value **belongs)
{
    Value *positions = ir_positions(b, shape, axis);
    Value *first = ir_broadcast(b, stride.start ? stride.start : ir_i64(b, stride.first), shape);
    Value *distance = ir_binary(b, OP_SUB, positions, first);
    Value *number = ir_with(b, OP_FLOORDIV, distance, stride.step);
    if (stride.count == 1) {
        *belongs = ir_binary(b, OP_EQ, positions, first);
        return number;
    }
    Value *has_begun = ir_binary(b, OP_LE, ir_splat(b, number->type, 0), number);
    *belongs = ir_binary(b, OP_AND, has_begun, ir_with(b, OP_LT, number, stride.count));
    Value *is_on_step = ir_with(b, OP_EQ, ir_with(b, OP_MOD, distance, stride.step), 0);
    *belongs = ir_binary(b, OP_AND, *belongs, is_on_step);
    /* The remainder is known at compile time wherever the start is a multiple of the count. */
    return stride.start ? ir_with(b, OP_MOD, number, stride.count) : number;
}

Item assign_part(Elaborator *e, const Node *target, const Item *tile, const Item *parts,
                 const Item *values)
{
    Builder *b = &e->b;
    Type type = tile->value->type;
    Part part = find_part(e, target, tile, parts);
    check_assigned(e, values, (Type){type.elem, part.shape}, quote_node(e, target));
    Item placed = align_values(e, &part, values, type);
    Value *inside = ir_splat(b, (Type){ELEM_BOOL, type.shape}, true);
    for (int axis = 0; axis < type.shape.rank; axis++) {
        Stride stride = part.strides[axis];
        if (!stride.start && stride.step == 1 && stride.count == type.shape.dims[axis])
            continue;
        Shape line = {type.shape.rank, {0}}, shape = placed.value->type.shape;
        for (int other = 0; other < line.rank; other++)
            line.dims[other] = other == axis ? type.shape.dims[axis] : 1;
        Value *belongs, *number = number_in_stride(b, stride, line, axis, &belongs);
        inside = ir_binary(b, OP_AND, inside, ir_broadcast(b, belongs, type.shape));
        if (shape.dims[axis] == 1)
            continue;
        shape.dims[axis] = line.dims[axis];
        placed = take_from_tile(e, &placed, ir_broadcast(b, number, shape), axis);
    }
    return builtin_where(
        e, &(BuiltinCall){.node = target, .args = {tile_item(inside), placed, *tile}});
}
