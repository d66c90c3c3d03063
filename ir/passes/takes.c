/* Spares large tiles the trip through shared memory that a `take` or a reshape would cost.
 *
 * A tile that is worked out element by element from arrays that nothing writes can be worked out
 * again at other positions:
 *
 *     take(2 * load(x[:N]), i)    becomes    2 * load(x[i])
 *
 * And a window whose start is a multiple of its length is one of a few fixed ones, among which a
 * thread can choose in its own registers:
 *
 *     t[16 * j +: 16]    becomes    reshape(t, [N / 16, 16])[j]
 */
#include "ir/passes/pass.h"

enum {
    LONG_AXIS = 1024, /* a tile with less along it is mostly within a warp */
    FEW_SHARE = 4,    /* to work out a quarter of a tile again costs less than to move it all */
    MAX_CHAIN_OPS = 64,
    INDEXED = -1,
};

/* ---- Gathers ---- */

/* Where a tile's axes go in the gathered one; at most one is INDEXED. Those of extent 1 are
 * ignored. */
typedef struct {
    int to[MAX_RANK];
} Axes;

typedef struct {
    Builder *b; /* NULL while it is only being checked */
    const Indices *x;
    Value *index;
    const Op *user; /* if not NULL, an array will do that the block does not write before this op */
    int ops_left;
} Gather;

/* Through a reshape, if that only adds or drops axes of extent 1. */
static bool follow_reshape(const Op *op, Axes *axes)
{
    Shape from = op->args[0]->type.shape, to = op->results[0]->type.shape;
    Axes after = *axes;
    for (int a = 0, next = 0; a < from.rank; a++) {
        if (from.dims[a] == 1)
            continue;
        while (to.dims[next] == 1)
            next++;
        if (to.dims[next] != from.dims[a])
            return false;
        axes->to[a] = after.to[next++];
    }
    return true;
}

static bool writes(const Op *op)
{
    for (int i = 0; i < op->block_count; i++)
        if (block_contains(op->blocks[i], OP_STORE) || block_contains(op->blocks[i], OP_ATOMIC))
            return true;
    return op_is(op, WRITES);
}

static bool can_repeat(const Gather *g, const Op *load)
{
    if (is_read_only(g->x->f->signature, g->x->facts, load->access.param))
        return true;
    for (const Op *at = g->user; at != load; at = at->prev ? at->prev : at->parent->owner)
        if (!at || writes(at))
            return false;
    return true;
}

static Value *gathered(Gather *g, Value *tile, Axes axes);

static Value *gathered_access(Gather *g, const Op *op, Axes axes)
{
    if (op->code == OP_LOAD && !g->b && !can_repeat(g, op))
        return NULL;
    Value *args[ARG_FIRST_AXIS + MAX_RANK * ARGS_PER_AXIS];
    Op draft = *op;
    draft.args = memcpy(args, op->args, op->arg_count * sizeof(Value *));
    for (int i = 0; i < op->arg_count; i++)
        if (args[i] && args[i]->type.shape.rank && !(args[i] = gathered(g, args[i], axes)))
            return NULL;
    if (!g->b)
        return op->results[0];
    for (int axis = 0; axis < op->access.rank; axis++) {
        int along = op->access.tile_axis[axis];
        bool is_long = along >= 0 && op->access.shape.dims[along] > 1;
        draft.access.tile_axis[axis] = (int8_t)(is_long ? axes.to[along] : -1);
        if (is_long && axes.to[along] == INDEXED)
            AXIS_ARG(&draft, axis, AXIS_INDEX) = g->index;
    }
    Type type = {op->results[0]->type.elem, g->index->type.shape};
    return ir_copy_access(g->b, op->code, &draft, type)->results[0];
}

/* The tile at the index's positions, in the index's shape; NULL if that cannot be worked out. */
static Value *gathered(Gather *g, Value *tile, Axes axes)
{
    Shape own = tile->type.shape, thin = g->index->type.shape;
    bool is_indexed = false;
    for (int a = 0; a < thin.rank; a++)
        thin.dims[a] = 1;
    for (int a = 0; a < own.rank; a++)
        if (own.dims[a] > 1 && axes.to[a] == INDEXED)
            is_indexed = true;
        else if (own.dims[a] > 1)
            thin.dims[axes.to[a]] = own.dims[a];
    if (!is_indexed)
        return g->b ? ir_broadcast(g->b, ir_reshape(g->b, tile, thin), g->index->type.shape) : tile;

    const Op *op = tile->op;
    if (!op || --g->ops_left < 0)
        return NULL;
    if (op->code == OP_IOTA)
        return g->index;
    if (op->code == OP_LOAD || op->code == OP_INSIDE)
        return gathered_access(g, op, axes);
    if (op->code == OP_BROADCAST || (op->code == OP_RESHAPE && follow_reshape(op, &axes)))
        return gathered(g, op->args[0], axes);
    if (!is_evaluable(op))
        return NULL;
    Value *args[3] = {0};
    for (int i = 0; i < op->arg_count; i++)
        if (!(args[i] = gathered(g, op->args[i], axes)))
            return NULL;
    return g->b ? ir_elementwise(g->b, op->code, tile->type.elem, args) : tile;
}

/* Whether `split` is `whole` with that axis cut in two. */
static bool splits_axis(Shape whole, Shape split, int axis)
{
    bool agrees = split.rank == whole.rank + 1;
    for (int a = 0; agrees && a < whole.rank; a++)
        agrees = a == axis || whole.dims[a] == split.dims[a + (a > axis)];
    return agrees;
}

/* The axes of a tile of which one becomes `count` indexed ones. */
static Axes axes_round(int axis, int count)
{
    Axes axes;
    for (int a = 0; a < MAX_RANK; a++)
        axes.to[a] = a < axis ? a : a == axis ? INDEXED : a + count - 1;
    return axes;
}

/* Of the op's first operand. If another block writes the array meanwhile, two loads may differ, so
 * that is risked only for a tile that cannot be kept. */
static bool can_gather(const Indices *x, const Op *op, int axis)
{
    Value *tile = op->args[0];
    const Op *user =
        x->facts->has_no_races && shape_size(tile->type.shape) > HELD_ELEMENTS ? op : NULL;
    return gathered(&(Gather){NULL, x, tile, user, MAX_CHAIN_OPS}, tile, axes_round(axis, 1));
}

/* The index may have two axes in place of the tile's one. */
static Value *gather(Builder *b, const Indices *x, Value *tile, int axis, Value *index)
{
    int count = 1 + index->type.shape.rank - tile->type.shape.rank;
    return gathered(&(Gather){b, x, index, NULL, MAX_CHAIN_OPS}, tile, axes_round(axis, count));
}

static Value *gather_take(Builder *b, const Op *op, const Indices *x)
{
    Value *tile = op->args[0], *index = op->args[1];
    Shape shape = index->type.shape;
    int extent = tile->type.shape.dims[op->axis], size = shape_size(tile->type.shape);
    bool are_few = extent >= LONG_AXIS && FEW_SHARE * shape_size(shape) <= size;
    if ((!are_few && size <= HELD_ELEMENTS) || !can_gather(x, op, op->axis))
        return NULL;
    /* An index that was flattened for the `take` shows its runs better as it was. */
    const Op *flattening = defined_by(index, OP_RESHAPE);
    if (flattening && splits_axis(shape, flattening->args[0]->type.shape, op->axis))
        index = flattening->args[0];
    Value *taken = gather(b, x, tile, op->axis, index);
    Value *is_after = ir_binary(b, OP_LE, ir_splat(b, index->type, 0), index);
    Value *inside = ir_binary(b, OP_AND, is_after, ir_with(b, OP_LT, index, extent));
    return ir_reshape(b, ir_ternary(b, OP_SELECT, inside, taken, ir_splat(b, taken->type, 0)),
                      shape);
}

static Value *gather_reshape(Builder *b, const Op *op, const Indices *x)
{
    Value *tile = op->args[0];
    Shape from = tile->type.shape, to = op->results[0]->type.shape;
    if (op->parent->owner && block_contains(op->parent, OP_MMA)) /* Its loads go to stages. */
        return NULL;
    for (int axis = 0; axis < from.rank && shape_size(from) > HELD_ELEMENTS; axis++) {
        if (!splits_axis(from, to, axis) || to.dims[axis] == 1 || to.dims[axis + 1] == 1 ||
            !can_gather(x, op, axis))
            continue;
        Value *firsts = ir_with(b, OP_MUL, ir_positions(b, to, axis), to.dims[axis + 1]);
        return gather(b, x, tile, axis,
                      ir_binary(b, OP_ADD, firsts, ir_positions(b, to, axis + 1)));
    }
    return NULL;
}

/* ---- Aligned windows ---- */

/* If the tile is a scalar plus or minus its positions along an axis, that scalar; else NULL. */
static Value *window_start(const Value *tile, OpCode code, int *axis)
{
    const Op *spread = defined_by(tile, OP_BROADCAST);
    const Op *sum = defined_by(spread ? spread->args[0] : tile, code);
    for (int side = 0; sum && side < 2; side++) {
        const Op *start = defined_by(sum->args[!side], OP_BROADCAST);
        const Op *line = defined_by(sum->args[side], OP_RESHAPE);
        const Value *positions = line ? line->args[0] : sum->args[side];
        Shape shape = sum->results[0]->type.shape;
        if (!start || start->args[0]->type.shape.rank || !defined_by(positions, OP_IOTA) ||
            (side && code == OP_SUB))
            continue;
        for (*axis = 0; *axis < shape.rank; ++*axis)
            if (shape.dims[*axis] == shape_size(shape))
                return start->args[0];
    }
    return NULL;
}

static bool is_multiple_of(Indices *x, Value *scalar, Bits count)
{
    return count > 1 && !(count & (count - 1)) &&
           range_of_value(x, scalar).zeros >= __builtin_ctzll(count);
}

static Value *pick_window(Builder *b, const Op *op, Indices *x)
{
    Value *tile = op->args[0];
    Shape shape = op->results[0]->type.shape, split = tile->type.shape;
    int axis = 0, count = shape.dims[op->axis];
    Value *start = window_start(op->args[1], OP_ADD, &axis);
    if (!start || axis != op->axis || !is_multiple_of(x, start, count) ||
        split.dims[axis] % count || split.rank == MAX_RANK)
        return NULL;
    split = shape_with_axis(split, axis + 1, count);
    split.dims[axis] /= count;
    tile = ir_reshape(b, tile, split);
    split.dims[axis] = 1;
    Value *number = ir_broadcast(b, ir_with(b, OP_FLOORDIV, start, count), split);
    return ir_reshape(b, ir_take(b, tile, number, axis), shape);
}

/* (positions - start) % count, which is how an assignment finds the values for a window. */
static Value *drop_start(Builder *b, const Op *op, Indices *x)
{
    Bits count;
    int axis = 0;
    Value *start = window_start(op->args[0], OP_SUB, &axis);
    if (!start || !ir_constant(op->args[1], &count) || !is_multiple_of(x, start, count))
        return NULL;
    return ir_with(b, OP_MOD, ir_positions(b, op->results[0]->type.shape, axis), count);
}

static Value *rewrite(Builder *b, Op *op, void *x)
{
    if (op->code == OP_RESHAPE)
        return gather_reshape(b, op, x);
    if (op->code == OP_MOD)
        return drop_start(b, op, x);
    Value *taken = op->code == OP_TAKE ? gather_take(b, op, x) : NULL;
    return taken || op->code != OP_TAKE ? taken : pick_window(b, op, x);
}

bool simplify_takes(Function *f, Indices *x)
{
    return ir_rewrite(f, rewrite, x);
}
