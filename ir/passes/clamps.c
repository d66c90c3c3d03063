/* Indices that follow `arange` up to some point, and are one position from there on: the results of
 * `minimum`, `maximum` and `where`. Each rule here leaves a masked access of consecutive positions,
 * which windows.c then makes a window. */
#include "ir/passes/pass.h"

/* The index is `ramp` where `op` chooses that, and `limit` elsewhere. */
typedef struct {
    const Op *op;
    const Path *path; /* from the op's result to the index */
    Value *ramp, *limit;
    const Form *form; /* the index's */
    int along;        /* the tile's axis */
} Clamp;

static bool find_clamp(Indices *x, const Op *access, int axis, Clamp *clamp)
{
    Value *index = AXIS_ARG(access, axis, AXIS_INDEX);
    if (!index)
        return false;
    *clamp = (Clamp){.form = form_of(x, index)};
    clamp->along = affine_axis(&clamp->form->affine);
    index = look_through(x->f->c, index, &clamp->path);
    if (defined_by(index, OP_CONVERT))
        index = look_through(x->f->c, index->op->args[0], &clamp->path);
    const Op *op = clamp->op = index->op;
    if (clamp->form->affine.unknown || clamp->along < 0 ||
        clamp->form->affine.steps[clamp->along] != 1 ||
        access_axis_along(&access->access, clamp->along) >= 0 || !op ||
        (op->code != OP_MIN && op->code != OP_MAX && op->code != OP_SELECT))
        return false;
    Value *const *sides = op->args + op->arg_count - 2;
    for (int side = 0; side < 2; side++) {
        const Op *spread = defined_by(sides[side], OP_BROADCAST);
        if (spread && !spread->args[0]->type.shape.rank) {
            clamp->limit = spread->args[0];
            clamp->ramp = sides[!side];
        }
    }
    return clamp->ramp && !form_of(x, clamp->ramp)->provisos.count;
}

/* Leaves the access with only the elements at which its index is the ramp. Returns their mask. */
static Value *unclamp(Builder *b, Op *access, int axis, const Clamp *clamp)
{
    const Op *op = clamp->op;
    Value *limit = ir_broadcast(b, clamp->limit, clamp->ramp->type.shape);
    Value *mask = op->code == OP_MIN           ? ir_binary(b, OP_LE, clamp->ramp, limit)
                  : op->code == OP_MAX         ? ir_binary(b, OP_LE, limit, clamp->ramp)
                  : op->args[1] == clamp->ramp ? op->args[0]
                                               : ir_unary(b, OP_NOT, op->args[0]);
    Value *old = access->args[ARG_MASK];
    mask = ir_follow(b, mask, clamp->path);
    access->args[ARG_MASK] = old ? ir_binary(b, OP_AND, old, mask) : mask;
    AXIS_ARG(access, axis, AXIS_INDEX) =
        ir_convert(b, ir_follow(b, clamp->ramp, clamp->path), ELEM_I64);
    return mask;
}

/* As in `where(i < n, i, -1)`. */
static bool is_out_of_bounds(Indices *x, const Op *access, int axis, const Clamp *clamp)
{
    Affine position = affine_add(form_of(x, AXIS_ARG(access, axis, AXIS_START))->affine, 1,
                                 form_of(x, clamp->limit)->affine);
    const Affine *high = &form_of(x, AXIS_ARG(access, axis, AXIS_HIGH))->affine;
    return affine_fits(x, &position, (Shape){0}, ELEM_I64) &&
           (affine_greatest(x, &position, (Shape){0}) < 0 ||
            proves(x, affine_add(position, -1, *high), (Shape){0}, NULL));
}

/* Where positions repeat, a store may keep any one value. So if the ramp's last element goes to the
 * limit too, as in `minimum(i, n - 1)`, those after it can be skipped. */
static bool repeats_last_position(Indices *x, const Op *access, int axis, const Clamp *clamp)
{
    const Form *form = clamp->form;
    if (access->code != OP_STORE || form->provisos.count != 1 ||
        !is_constant_along(access->args[ARG_MASK], clamp->along) ||
        exact_form(x, clamp->ramp).provisos.count)
        return false;
    for (int other = 0; other < access->access.rank; other++)
        if (other != axis && !is_constant_along(AXIS_ARG(access, other, AXIS_INDEX), clamp->along))
            return false;
    Affine last = affine_add(form->affine, 1, *form->provisos.items[0]);
    Conditions given = array_is_not_empty(x, access);
    return affine_equal(&last, &form_of(x, clamp->limit)->affine) &&
           proves(x, affine_base(*form->provisos.items[0]), (Shape){0}, &given);
}

typedef struct {
    Indices *x;
    bool changed;
} Pass;

static Value *mask_clamp(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    Clamp clamps[MAX_RANK];
    unsigned skipped = 0;
    for (int axis = 0; op_is(op, READS | WRITES) && axis < op->access.rank; axis++)
        if (find_clamp(pass->x, op, axis, &clamps[axis]) &&
            (is_out_of_bounds(pass->x, op, axis, &clamps[axis]) ||
             repeats_last_position(pass->x, op, axis, &clamps[axis])))
            skipped |= 1U << axis;
    for (int axis = 0; skipped >> axis; axis++)
        if (skipped >> axis & 1)
            unclamp(b, op, axis, &clamps[axis]);
    pass->changed |= skipped != 0;
    return NULL;
}

/* Masks the elements that a clamp sends where they have no effect. */
bool mask_clamps(Function *f, Indices *x)
{
    Pass pass = {x, false};
    ir_rewrite(f, mask_clamp, &pass);
    return pass.changed;
}

static Value *split_clamp(Builder *b, Op *op, void *data)
{
    Indices *x = data;
    Clamp clamp;
    int unit = op->code == OP_LOAD ? x->facts->arrays[op->access.param].unit_axis - 1 : -1;
    if (unit < 0 || op->args[ARG_MASK] || !find_clamp(x, op, unit, &clamp))
        return NULL;
    for (int axis = 0; axis < op->access.rank; axis++)
        if (axis != unit && AXIS_ARG(op, axis, AXIS_INDEX))
            return NULL;
    Type type = op->results[0]->type, thin = type;
    for (int axis = 0; axis < type.shape.rank; axis++)
        if (access_axis_along(&op->access, axis) < 0)
            thin.shape.dims[axis] = 1;
    Value *last =
        ir_binary(b, OP_ADD, AXIS_ARG(op, unit, AXIS_START), ir_convert(b, clamp.limit, ELEM_I64));
    Op *edge = ir_copy_access(b, OP_LOAD, op, thin);
    AXIS_ARG(edge, unit, AXIS_INDEX) = NULL;
    AXIS_ARG(edge, unit, AXIS_START) = last;
    Value *mask = unclamp(b, op, unit, &clamp);
    Value *window = ir_copy_access(b, OP_LOAD, op, type)->results[0];
    return ir_ternary(b, OP_SELECT, mask, window, ir_broadcast(b, edge->results[0], type.shape));
}

/* A load that is clamped along its rows would be read an element at a time. It becomes two:
 *
 *     load(x[minimum(i, last)])   is   where(i <= last, load(x[i]), load(x[last])) */
bool split_clamps(Function *f, Indices *x)
{
    return ir_rewrite(f, split_clamp, x);
}
