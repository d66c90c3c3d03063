/* Questions about shapes, types and values that every layer asks. */
#include "ir/ir.h"

#include "support/text.h"

#include <math.h>

int shape_size(Shape shape)
{
    int size = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        size *= shape.dims[axis];
    return size;
}

Shape shape_with_axis(Shape shape, int axis, int extent)
{
    for (int a = shape.rank++; a > axis; a--)
        shape.dims[a] = shape.dims[a - 1];
    shape.dims[axis] = extent;
    return shape;
}

bool shape_equal(Shape a, Shape b)
{
    if (a.rank != b.rank)
        return false;
    for (int axis = 0; axis < a.rank; axis++)
        if (a.dims[axis] != b.dims[axis])
            return false;
    return true;
}

bool type_equal(Type a, Type b)
{
    return a.elem == b.elem && shape_equal(a.shape, b.shape);
}

const char *type_string(Context *c, Type type)
{
    if (type.shape.rank == 0)
        return elem_info[type.elem].name;
    Text out = {.c = c};
    text_put(&out, elem_info[type.elem].name);
    for (int axis = 0; axis < type.shape.rank; axis++) {
        text_put(&out, axis ? ", " : "[");
        text_put_int(&out, type.shape.dims[axis]);
    }
    text_put(&out, "]");
    return out.data;
}

bool ir_constant(const Value *value, Bits *bits)
{
    const Op *spread = defined_by(value, OP_BROADCAST);
    const Op *constant = defined_by(spread ? spread->args[0] : value, OP_CONST);
    if (constant)
        *bits = constant->bits;
    return constant != NULL;
}

bool is_constant_along(const Value *tile, int axis)
{
    const Op *broadcast = defined_by(tile, OP_BROADCAST);
    if (!broadcast)
        return !tile || tile->type.shape.dims[axis] == 1;
    Shape from = broadcast->args[0]->type.shape;
    return from.rank == 0 || from.dims[axis] == 1;
}

bool block_encloses(const Block *outer, const Block *block)
{
    while (block != outer && block->owner)
        block = block->owner->parent;
    return block == outer;
}

bool block_contains(const Block *block, OpCode code)
{
    EACH_OP(op, block) {
        if (op->code == code)
            return true;
        for (int i = 0; i < op->block_count; i++)
            if (block_contains(op->blocks[i], code))
                return true;
    }
    return false;
}

int access_axis_along(const Access *access, int tile_axis)
{
    int axis = access->rank - 1;
    while (axis >= 0 && access->tile_axis[axis] != tile_axis)
        axis--;
    return axis;
}

bool access_is_clipped_along(const Op *op, int axis)
{
    Bits low;
    return !ir_constant(AXIS_ARG(op, axis, AXIS_LOW), &low) || low != 0 ||
           AXIS_ARG(op, axis, AXIS_HIGH) != AXIS_ARG(op, axis, AXIS_EXTENT);
}

bool access_is_gather(const Op *op)
{
    for (int axis = 0; axis < op->access.rank; axis++)
        if (AXIS_ARG(op, axis, AXIS_INDEX))
            return true;
    return false;
}

bool access_is_clipped(const Op *op)
{
    for (int axis = 0; axis < op->access.rank; axis++)
        if (access_is_clipped_along(op, axis))
            return true;
    return false;
}

Bits ir_identity(OpCode combine, Elem elem)
{
    switch (combine) {
    case OP_ADD:
        return elem_from_double(elem, -0.0);
    case OP_MUL:
        return elem_from_double(elem, 1);
    case OP_MAX:
        return elem == ELEM_BOOL ? 0 : elem_from_double(elem, -INFINITY);
    case OP_MIN:
        return elem_from_double(elem, INFINITY);
    case OP_AND:
        return elem_convert(ELEM_I64, elem, UINT64_MAX);
    default:
        return 0;
    }
}

Function *ir_function(Context *c, const Signature *signature, Loc loc)
{
    Function *f = NEW(c, Function);
    *f = (Function){.c = c, .signature = signature, .loc = loc, .body = NEW(c, Block)};
    return f;
}

static void count_uses(const Block *block, int *counts)
{
    EACH_OP(op, block) {
        for (int i = 0; i < op->arg_count; i++)
            if (op->args[i])
                counts[op->args[i]->id]++;
        for (int i = 0; i < op->block_count; i++)
            count_uses(op->blocks[i], counts);
    }
}

int *ir_count_uses(const Function *f)
{
    int *counts = NEW_ARRAY(f->c, int, f->value_count);
    count_uses(f->body, counts);
    return counts;
}
