#include "backend/layout/index_map.h"

#include "ir/analysis/affine.h"

enum { MAX_STATIC_OPS = 48 };

static bool is_static_within(const Value *tile, int *budget)
{
    const Op *op = tile->op;
    if (!op || --*budget < 0)
        return false;
    for (int i = 0; i < op->arg_count; i++)
        if (!op->args[i] || !is_static_within(op->args[i], budget))
            return false;
    /* The GPU may round a float otherwise than the evaluator does. */
    if (is_evaluable(op))
        return !elem_is_float(op->args[op->arg_count - 1]->type.elem);
    return op->code == OP_CONST || op->code == OP_IOTA || is_rearrangement(op);
}

bool is_static_tile(const Value *tile)
{
    return is_static_within(tile, &(int){MAX_STATIC_OPS});
}

/* The elements of a static tile. */
static const Bits *evaluate(Context *c, const Value *tile)
{
    const Op *op = tile->op;
    const Bits *args[3] = {0};
    for (int i = 0; i < op->arg_count; i++)
        args[i] = evaluate(c, op->args[i]);
    if (op->code == OP_RESHAPE)
        return args[0];

    int size = shape_size(tile->type.shape);
    Bits *elements = NEW_ARRAY(c, Bits, size);
    if (op_is(op, ELEMENTWISE)) {
        Elem operand = op->args[op->arg_count - 1]->type.elem;
        op_info[op->code].eval(operand, tile->type.elem, args, elements, size);
        return elements;
    }
    const int *map = args[0] && op->args[0]->type.shape.rank ? index_map(c, op, 0) : NULL;
    for (int i = 0; i < size; i++)
        elements[i] = op->code == OP_IOTA ? (Bits)i
                      : args[0]           ? args[0][map ? map[i] : 0]
                                          : op->bits;
    return elements;
}

/* The element at some coordinates is number `first + coordinates . steps`. */
static int *affine_map(Context *c, Shape shape, int first, const int steps[MAX_RANK])
{
    int *map = NEW_ARRAY(c, int, shape_size(shape));
    map[0] = first;
    for (int axis = shape.rank - 1, below = 1; axis >= 0; below *= shape.dims[axis--])
        for (int i = below; i < below * shape.dims[axis]; i++)
            map[i] = map[i - below] + steps[axis];
    return map;
}

/* Completes a map that has left out the op's axis, along which the operand's stride is `stride`. */
static void add_positions(Context *c, const Op *op, int operand, int stride, int *map)
{
    Shape to = op->results[0]->type.shape;
    int extent = op->args[operand]->type.shape.dims[op->axis];
    int start = operand ? to.dims[op->axis] - extent : 0, size = shape_size(to);
    const Bits *index = op->code == OP_TAKE ? evaluate(c, op->args[1]) : NULL;
    for (int i = 0; i < size;)
        for (int along = 0; along < to.dims[op->axis]; along++)
            for (int end = i + stride; i < end; i++) {
                Bits position = index ? index[i] : (Bits)(along - start);
                map[i] = position < (Bits)extent ? map[i] + (int)position * stride : NO_ELEMENT;
            }
}

const int *index_map(Context *c, const Op *op, int operand)
{
    if (op->code == OP_RESHAPE || op->code == OP_CONVERT_LAYOUT)
        return NULL;
    Shape from = op->args[operand]->type.shape, to = op->results[0]->type.shape;
    int strides[MAX_RANK] = {0}, steps[MAX_RANK] = {0}, first = 0;
    for (int axis = from.rank - 1, below = 1; axis >= 0; below *= from.dims[axis--])
        strides[axis] = below;
    for (int axis = 0; axis < from.rank; axis++) {
        if (op->code == OP_SLICE) {
            first += op->first[axis] * strides[axis];
            steps[axis] = op->step[axis] * strides[axis];
        } else if (op->code == OP_PERMUTE) {
            steps[axis] = strides[op->order[axis]];
        } else if (op->code == OP_BROADCAST ? from.dims[axis] > 1 : axis != op->axis) {
            steps[axis] = strides[axis];
        }
    }
    int *map = affine_map(c, to, first, steps);
    if (op->code == OP_CAT || (op->code == OP_TAKE && is_static_tile(op->args[1])))
        add_positions(c, op, operand, strides[op->axis], map);
    return map;
}
