/* A shape op follows a route from its operand's registers if it has one. Any other moves no data:
 * it maps a slot of its result to a slot of its operand. */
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

/* Merged rows keep their number, which addresses take just as well past the end of the last axis
 * that has any. */
void follow_window(Lowering *l, const Op *window, Slot *slot)
{
    if (is_view(window)) {
        follow_view(window, slot);
    } else if (window->code == OP_SLICE) {
        follow_slice(l, window, slot);
    } else {
        Shape from = window->args[0]->type.shape;
        Slot result = *slot;
        *slot = first_slot;
        slot->at[last_row_axis(from)] = result.at[0];
        slot->at[from.rank - 1] = result.at[1];
    }
}

static Operand zero_of(Lowering *l, const Op *op)
{
    return fit(l, op->results[0], constant_element(op->results[0]->type.elem, 0));
}

static Operand routed_element(Lowering *l, const Op *op, const Slot *slot, Operand index)
{
    Operand x = follow_route(l, op, 0, slot, index);
    return x.kind ? x : zero_of(l, op);
}

/* The element of one of a `cat`'s operands; it has no kind if no thread takes it. */
static Operand cat_side(Lowering *l, const Op *op, int side, Slot slot, Operand taken, int run)
{
    if (route_from(l, op, side))
        return follow_route(l, op, side, &slot, imm(0));
    if (is_value(taken, false))
        return (Operand){0};
    Coord at = slot.at[op->axis], *within = &slot.at[op->axis];
    int start = side * op->args[0]->type.shape.dims[op->axis];
    /* Addresses divide a base, so one that is in use must not be negative. */
    *within = is_imm(at.base) ? moved(at, imm(0), (int)at.base.value + at.offset - start, run)
                              : moved(at, ptx_sub(l->p, at.base, imm(start)), at.offset, run);
    within->live = ptx_and(l->p, at.live, taken);
    return emit(l, op->args[side], &slot);
}

static Operand lower_cat(Lowering *l, const Op *op, const Slot *slot)
{
    Coord at = slot->at[op->axis];
    int cut = op->args[0]->type.shape.dims[op->axis], run = power_dividing(cut, at.multiple);
    Operand in_first = ptx_less(l->p, at.base, imm(cut - round_down(at.offset, run)));
    Operand first = cat_side(l, op, 0, *slot, in_first, run);
    Operand second = cat_side(l, op, 1, *slot, ptx_not(l->p, in_first), run);
    if (first.kind && second.kind)
        return select_element(l->p, op->args[0]->type.elem, in_first, first, second);
    return first.kind ? first : second.kind ? second : zero_of(l, op);
}

Operand is_within_axis(Lowering *l, const Op *take, Operand index)
{
    Range range = place(l->plan, take->args[1])->range;
    int extent = take->args[0]->type.shape.dims[take->axis];
    return range.min >= 0 && range.max < extent ? truth(true)
                                                : ptx_within(l->p, index, imm(extent));
}

static Operand lower_take(Lowering *l, const Op *op, Slot *slot)
{
    Type from = op->args[0]->type;
    const Route *route = route_from(l, op, 0);
    if (route && route->move.indexed_axis == COPY && !route->has_gaps)
        return routed_element(l, op, slot, imm(0));
    Operand index = emit(l, op->args[1], slot);
    Operand inside = is_within_axis(l, op, index);
    index = ptx_resize(l->p, index, B32);
    /* An index's range says nothing of a dead slot. */
    Operand live =
        is_imm(inside) ? ptx_and(l->p, inside, slot_live(l, slot, from.shape.rank)) : inside;
    if (!route)
        slot->at[op->axis] = (Coord){index, 0, 1, live, imm(0), NULL, 0};
    Operand x = route ? routed_element(l, op, slot, index) : emit(l, op->args[0], slot);
    return select_element(l->p, from.elem, inside, x, zero_of(l, op));
}

Operand lower_shape_op(Lowering *l, const Op *op, const Slot *slot)
{
    const Value *operand = op->args[0];
    Slot at = *slot;
    if (op->code == OP_CAT)
        return lower_cat(l, op, slot);
    if (op->code == OP_TAKE)
        return lower_take(l, op, &at);
    if (route_from(l, op, 0))
        return routed_element(l, op, slot, imm(0));
    if (op->code == OP_BROADCAST && is_uniform(operand))
        return scalar(l, operand);

    if (op->code == OP_SLICE)
        follow_slice(l, op, &at);
    else if (is_view(op))
        follow_view(op, &at);
    else if (op->code == OP_RESHAPE)
        follow_reshape(l, operand->type.shape, op->results[0]->type.shape, &at);
    return emit(l, operand, &at);
}
