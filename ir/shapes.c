/* The constructors of ops that move or combine elements. Chains of one op collapse, and a tile
 * whose elements are all one scalar stays a broadcast of that scalar, however it is moved. */
#include "ir/builder.h"

static Op *shape_op(Builder *b, OpCode code, Value *x, Value *y, Shape shape)
{
    return ir_op(b, code, (Value *[]){x, y}, y ? 2 : 1, &(Type){x->type.elem, shape}, 1);
}

/* The scalar that fills `x`, or NULL. */
static Value *filling(Value *x)
{
    Op *spread = defined_by(x, OP_BROADCAST);
    Value *source = spread ? spread->args[0] : x;
    return source->type.shape.rank == 0 ? source : NULL;
}

static Value *fill(Builder *b, Value *scalar, Shape shape)
{
    return shape.rank ? shape_op(b, OP_BROADCAST, scalar, NULL, shape)->results[0] : scalar;
}

Value *ir_broadcast(Builder *b, Value *x, Shape shape)
{
    if (shape_equal(x->type.shape, shape))
        return x;
    Op *inner = defined_by(x, OP_BROADCAST);
    if (inner)
        x = inner->args[0];
    Shape from = x->type.shape;
    if (from.rank > 0 && from.rank < shape.rank) {
        Shape padded = {.rank = shape.rank};
        int added = shape.rank - from.rank;
        for (int axis = 0; axis < shape.rank; axis++)
            padded.dims[axis] = axis < added ? 1 : from.dims[axis - added];
        return ir_broadcast(b, ir_reshape(b, x, padded), shape);
    }
    return shape_op(b, OP_BROADCAST, x, NULL, shape)->results[0];
}

Value *ir_positions(Builder *b, Shape shape, int axis)
{
    Shape line = {.rank = shape.rank};
    for (int i = 0; i < shape.rank; i++)
        line.dims[i] = i == axis ? shape.dims[i] : 1;
    return ir_broadcast(b, ir_reshape(b, ir_iota(b, shape.dims[axis]), line), shape);
}

Value *ir_reshape(Builder *b, Value *x, Shape shape)
{
    if (shape_equal(x->type.shape, shape))
        return x;
    Op *inner = defined_by(x, OP_RESHAPE);
    if (inner)
        return ir_reshape(b, inner->args[0], shape);
    if (filling(x))
        return fill(b, filling(x), shape);
    return shape_op(b, OP_RESHAPE, x, NULL, shape)->results[0];
}

Value *ir_permute(Builder *b, Value *x, const int *order)
{
    Op *inner = defined_by(x, OP_PERMUTE);
    Shape shape = x->type.shape;
    int composed[MAX_RANK] = {0};
    bool identity = true;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = x->type.shape.dims[order[axis]];
        composed[axis] = inner ? inner->order[order[axis]] : order[axis];
        identity = identity && composed[axis] == axis;
    }
    if (inner)
        x = inner->args[0];
    if (identity)
        return x;
    if (filling(x))
        return fill(b, filling(x), shape);
    Op *op = shape_op(b, OP_PERMUTE, x, NULL, shape);
    memcpy(op->order, composed, sizeof composed);
    return op->results[0];
}

Value *ir_slice(Builder *b, Value *x, Shape shape, const int *first, const int *step)
{
    bool whole = shape_equal(x->type.shape, shape);
    for (int axis = 0; axis < shape.rank; axis++)
        whole = whole && first[axis] == 0;
    if (whole)
        return x;
    if (filling(x))
        return fill(b, filling(x), shape);
    Op *inner = defined_by(x, OP_SLICE);
    Op *op = shape_op(b, OP_SLICE, inner ? inner->args[0] : x, NULL, shape);
    for (int axis = 0; axis < shape.rank; axis++) {
        int scale = inner ? inner->step[axis] : 1;
        op->first[axis] = (inner ? inner->first[axis] : 0) + scale * first[axis];
        op->step[axis] = shape.dims[axis] == 1 ? 1 : scale * step[axis];
    }
    return op->results[0];
}

Value *ir_repeat(Builder *b, Value *x, int axis, int count)
{
    Shape from = x->type.shape, to = from;
    to.dims[axis] *= count;
    if (from.dims[axis] == 1 || count == 1)
        return ir_broadcast(b, x, to);
    Value *spaced = ir_reshape(b, x, shape_with_axis(from, axis + 1, 1));
    return ir_reshape(b, ir_broadcast(b, spaced, shape_with_axis(from, axis + 1, count)), to);
}

Value *ir_cat(Builder *b, Value *x, Value *y, int axis)
{
    Shape shape = x->type.shape;
    shape.dims[axis] += y->type.shape.dims[axis];
    if (filling(x) && filling(x) == filling(y))
        return fill(b, filling(x), shape);
    Op *op = shape_op(b, OP_CAT, x, y, shape);
    op->axis = axis;
    return op->results[0];
}

Value *ir_take(Builder *b, Value *x, Value *index, int axis)
{
    Op *op = shape_op(b, OP_TAKE, x, index, index->type.shape);
    op->axis = axis;
    return op->results[0];
}

Value *ir_repack(Builder *b, Value *x, Elem elem, int axis)
{
    if (x->op && is_repacking(x->op) && x->op->axis == axis)
        x = x->op->args[0];
    int from = elem_bits(x->type.elem), to = elem_bits(elem);
    if (from == to)
        return ir_bitcast(b, x, elem);
    Type type = {elem, x->type.shape};
    type.shape.dims[axis] = type.shape.dims[axis] * from / to;
    Op *op = ir_op(b, from > to ? OP_UNPACK : OP_PACK, &x, 1, &type, 1);
    op->axis = axis;
    return op->results[0];
}

Value *ir_combine(Builder *b, OpCode code, OpCode combine, Value *x, int axis)
{
    Shape shape = x->type.shape;
    if (shape.dims[axis] == 1)
        return x;
    if (code == OP_REDUCE)
        shape.dims[axis] = 1;
    Op *op = shape_op(b, code, x, NULL, shape);
    op->axis = axis;
    op->combine = combine;
    return op->results[0];
}

Value *ir_sort(Builder *b, Value *keys, Value *ties, int axis, int count)
{
    Value *last = ties ? ties : keys;
    Type type = last->type;
    if (type.shape.dims[axis] == 1)
        return last;
    type.shape.dims[axis] = count;
    Op *op = ir_op(b, OP_SORT, (Value *[]){keys, ties}, ties ? 2 : 1, &type, 1);
    op->axis = axis;
    return op->results[0];
}
