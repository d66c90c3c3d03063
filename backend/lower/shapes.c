/* Shape ops move no data here: each maps a slot of its result to a slot of its operand. */
#include "backend/lower/lower.h"

void follow_view(const Op *view, Slot *slot)
{
    Shape from = view->args[0]->type.shape;
    int map[MAX_RANK];
    if (view->code == OP_RESHAPE)
        match_axes(from, view->results[0]->type.shape, map);
    for (int axis = 0; view->code != OP_RESHAPE && axis < from.rank; axis++)
        map[view->code == OP_PERMUTE ? view->order[axis] : axis] = axis;
    Slot result = *slot;
    for (int axis = 0; axis < from.rank; axis++)
        slot->at[axis] = from.dims[axis] == 1 ? first_slot.at[axis] : result.at[map[axis]];
}

static Coord moved(Coord coord, Operand base, int offset, int multiple)
{
    return (Coord){base, offset, multiple, coord.live, imm(0), NULL, 0};
}

/* The layouts correspond register for register, so only the constants matter. */
static void follow_renaming(Shape from, Shape to, Slot *slot)
{
    int flat = 0;
    for (int axis = 0; axis < to.rank; axis++)
        flat = flat * to.dims[axis] + slot->at[axis].offset;
    *slot = first_slot;
    for (int axis = from.rank - 1; axis >= 0; flat /= from.dims[axis--])
        slot->at[axis].offset = flat % from.dims[axis];
}

static void follow_reshape(Lowering *l, Shape from, Shape to, Slot *slot)
{
    Ptx *p = l->p;
    Coord last = slot->at[to.rank - 1];
    int run = power_dividing(to.dims[to.rank - 1] | from.dims[from.rank - 1], last.multiple);
    Operand flat = imm(0), live = slot_live(l, slot, to.rank);
    slot->at[to.rank - 1].offset = round_down(last.offset, run);
    for (int axis = 0; axis < to.rank; axis++)
        flat = ptx_mad(p, flat, imm(to.dims[axis]), coord_position(l, slot->at[axis]));
    flat = ptx_select(p, live, flat, imm(0));
    for (int axis = from.rank - 1; axis >= 0; axis--) {
        Operand extent = imm(from.dims[axis]), base = axis ? ptx_rem(p, flat, extent) : flat;
        bool is_last = axis == from.rank - 1;
        slot->at[axis] =
            moved(first_slot.at[0], base, is_last ? last.offset % run : 0, is_last ? run : 1);
        flat = ptx_div(p, flat, extent);
    }
}

static void follow_slice(Lowering *l, const Op *op, Slot *slot)
{
    for (int axis = 0; axis < op->args[0]->type.shape.rank; axis++) {
        Coord *at = &slot->at[axis];
        int first = op->first[axis], step = op->step[axis];
        if (op->results[0]->type.shape.dims[axis] == 1)
            *at = moved(first_slot.at[0], imm(0), first, 1);
        else if (step > 0)
            *at = moved(*at, ptx_mul(l->p, at->base, imm(step)), first + at->offset * step,
                        power_dividing(at->multiple * step, VECTOR_BYTES));
        else
            *at = moved(*at, ptx_mad(l->p, coord_position(l, *at), imm(step), imm(first)), 0, 1);
    }
}

static Operand lower_cat(Lowering *l, const Op *op, Slot *slot)
{
    Ptx *p = l->p;
    Coord at = slot->at[op->axis];
    int cut = op->args[0]->type.shape.dims[op->axis], run = power_dividing(cut, at.multiple);
    Operand in_first = ptx_less(p, at.base, imm(cut - round_down(at.offset, run))), sides[2];
    for (int side = 0; side < 2; side++) {
        Coord *within = &slot->at[op->axis];
        Operand taken = side ? ptx_not(p, in_first) : in_first;
        /* Addresses divide a base, so one that is in use must not be negative. */
        *within = is_imm(at.base)
                      ? moved(at, imm(0), (int)at.base.value + at.offset - side * cut, run)
                      : moved(at, ptx_sub(p, at.base, imm(side * cut)), at.offset, run);
        within->live = ptx_and(p, at.live, taken);
        sides[side] = is_value(taken, false) ? constant_element(op->args[0]->type.elem, 0)
                                             : emit(l, op->args[side], slot);
    }
    return select_element(p, op->args[0]->type.elem, in_first, sides[0], sides[1]);
}

static Operand lower_take(Lowering *l, const Op *op, Slot *slot)
{
    Type from = op->args[0]->type;
    Operand index = emit(l, op->args[1], slot);
    Operand inside = ptx_within(l->p, index, imm(from.shape.dims[op->axis]));
    slot->at[op->axis] = (Coord){ptx_resize(l->p, index, B32), 0, 1, inside, imm(0), NULL, 0};
    return select_element(l->p, from.elem, inside, emit(l, op->args[0], slot),
                          fit(l, op->results[0], constant_element(from.elem, 0)));
}

Operand lower_shape_op(Lowering *l, const Op *op, const Slot *slot)
{
    const Value *operand = op->args[0];
    if (op->code == OP_CONVERT_LAYOUT || op->code == OP_TO_SHARED)
        return emit(l, operand, slot);
    if (op->code == OP_BROADCAST && is_uniform(operand))
        return scalar(l, operand);

    Slot at = *slot;
    if (op->code == OP_CAT)
        return lower_cat(l, op, &at);
    if (op->code == OP_TAKE)
        return lower_take(l, op, &at);
    if (op->code == OP_SLICE)
        follow_slice(l, op, &at);
    else if (is_view(op))
        follow_view(op, &at);
    else if (is_distributed(l->plan, operand) && !l->producing)
        follow_renaming(operand->type.shape, op->results[0]->type.shape, &at);
    else
        follow_reshape(l, operand->type.shape, op->results[0]->type.shape, &at);
    return emit(l, operand, &at);
}
