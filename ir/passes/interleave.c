/* Makes one store of two that fill alternate positions of a row, as rotary embeddings do:
 *
 *     store(y[2 * arange(N)], a);  store(y[2 * arange(N) + 1], b);
 *
 * Each would take an instruction an element, and half of every sector. Together they are a window.
 */
#include "ir/passes/pass.h"

#include <string.h>

enum { MAX_ELEMENTS = 8192 }; /* of each; larger tiles would not meet in registers */

/* Of a store whose only index counts in twos along the array's axis; else unknown. */
static Affine alternate_positions(Indices *x, const Op *store, int axis)
{
    Value *index = AXIS_ARG(store, axis, AXIS_INDEX);
    if (!index || store->args[ARG_MASK] || store->access.shape.rank == MAX_RANK ||
        shape_size(store->access.shape) > MAX_ELEMENTS)
        return NOT_AFFINE;
    for (int other = 0; other < store->access.rank; other++)
        if (other != axis && AXIS_ARG(store, other, AXIS_INDEX))
            return NOT_AFFINE;
    Form form = exact_form(x, index);
    int along = affine_axis(&form.affine);
    if (form.provisos.count || along < 0 || form.affine.steps[along] != 2)
        return NOT_AFFINE;
    for (int other = 0; other < store->access.shape.rank; other++)
        if (store->access.shape.dims[other] > 1 &&
            (other == along) == (access_axis_along(&store->access, other) >= 0))
            return NOT_AFFINE;
    return affine_add(form.affine, 1, form_of(x, AXIS_ARG(store, axis, AXIS_START))->affine);
}

/* The last store before `op`, if nothing between them could tell that it was put off. */
static Op *previous_store(const Indices *x, const Op *op)
{
    for (Op *other = op->prev; other && !other->block_count; other = other->prev) {
        if (op_is(other, EFFECTS))
            return other->code == OP_STORE ? other : NULL;
        if (other->code == OP_LOAD && !is_read_only(x->f->signature, x->facts, other->access.param))
            return NULL;
    }
    return NULL;
}

static bool have_same_rows(const Op *a, const Op *b, int axis)
{
    if (a->access.param != b->access.param || !shape_equal(a->access.shape, b->access.shape) ||
        memcmp(a->access.tile_axis, b->access.tile_axis, (size_t)a->access.rank) != 0)
        return false;
    for (int other = 0; other < a->access.rank; other++)
        for (int which = other == axis ? AXIS_LOW : AXIS_START; which < AXIS_INDEX; which++)
            if (AXIS_ARG(a, other, which) != AXIS_ARG(b, other, which))
                return false;
    return true;
}

static Value *interleaved(Builder *b, Value *even, Value *odd, int along)
{
    Shape shape = even->type.shape, pairs = {.rank = shape.rank + 1};
    for (int axis = 0; axis < pairs.rank; axis++)
        pairs.dims[axis] = axis == along + 1 ? 1 : shape.dims[axis - (axis > along)];
    shape.dims[along] *= 2;
    Value *both = ir_cat(b, ir_reshape(b, even, pairs), ir_reshape(b, odd, pairs), along + 1);
    return ir_reshape(b, both, shape);
}

typedef struct {
    Indices *x;
    bool changed;
} Pass;

static Value *interleave_store(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    Indices *x = pass->x;
    int unit = op->code == OP_STORE ? x->facts->arrays[op->access.param].unit_axis - 1 : -1;
    Affine second = unit < 0 ? NOT_AFFINE : alternate_positions(x, op, unit);
    Op *other = second.unknown ? NULL : previous_store(x, op);
    if (!other || !have_same_rows(op, other, unit))
        return NULL;
    Affine first = alternate_positions(x, other, unit), apart = affine_add(second, -1, first);
    if (!affine_is_constant(&apart) || (apart.constant != 1 && apart.constant != -1))
        return NULL;

    bool rises = apart.constant == 1;
    int along = affine_axis(&second);
    Value *even = (rises ? other : op)->args[ARG_VALUE],
          *odd = (rises ? op : other)->args[ARG_VALUE];
    op->args[ARG_VALUE] = interleaved(b, even, odd, along);
    op->access.shape = op->args[ARG_VALUE]->type.shape;
    op->access.tile_axis[unit] = (int8_t)along;
    AXIS_ARG(op, unit, AXIS_START) = ir_affine(b, rises ? &first : &second);
    AXIS_ARG(op, unit, AXIS_INDEX) = NULL;
    ir_remove(other);
    pass->changed = true;
    return NULL;
}

bool interleave_stores(Function *f, Indices *x)
{
    Pass pass = {x, false};
    ir_rewrite(f, interleave_store, &pass);
    return pass.changed;
}
