/* An op that reduces or rearranges a tile relates two layouts: given one, there is often another
 * that moves nothing, or moves elements only within warps. These are suggestions, which
 * conversions.c then checks. */
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

#include <stdlib.h>

enum {
    MAX_GROWTH = 4,            /* of a thread's registers, from a part to the whole */
    MAX_GROWN_REGISTERS = 128, /* of the whole */
    FEW_REGISTERS = 16,        /* a part may leave most threads idle if it has no more */
};

int related_operands(const Op *op)
{
    return op->code == OP_CAT ? 2
                              : op->code == OP_REDUCE || op->code == OP_SORT || is_view(op) ||
                                    moves_elements(op) || is_repacking(op);
}

/* Whether a layout that was made for another extent is a fair one for this shape too. */
static bool is_fair(const Layout *layout, Shape shape, const Layout *origin)
{
    int registers = layout_size(layout, LEVEL_REG), before = layout_size(origin, LEVEL_REG);
    if (registers > before && (registers > MIN(MAX_GROWTH * before, MAX_GROWN_REGISTERS) ||
                               (layout_has_copies(layout) && registers > MAX_GROWTH)))
        return false;
    return registers <= FEW_REGISTERS || layout_slots(layout) <= 2 * shape_size(shape);
}

/* Between a tile and a part of it, only the registers change. */
static const Layout *fit_to(Context *c, const Op *op, const Layout *origin, Shape shape,
                            bool forward)
{
    const Layout *layout = layout_is_plain(origin) ? origin : NULL;
    for (int axis = 0; layout && axis < shape.rank; axis++) {
        if (op->code == OP_SLICE && abs(op->step[axis]) > 1)
            layout =
                (forward ? layout_thin : layout_interleave)(c, layout, axis, abs(op->step[axis]));
        if (layout)
            layout = layout_resize(c, layout, axis, shape.dims[axis]);
    }
    return layout && is_fair(layout, shape, origin) ? layout : NULL;
}

/* The pieces of a wide element are in the thread that holds it. */
static const Layout *across_widths(Context *c, const Op *op, const Layout *layout, bool to_pieces)
{
    if (layout->peel)
        return NULL;
    if (to_pieces)
        return layout_interleave(c, layout, op->axis, piece_count(op));
    const Value *wide = op->code == OP_PACK ? op->results[0] : op->args[0];
    const Layout *thin = layout_thin(c, layout, op->axis, piece_count(op));
    bool is_idle =
        thin && wide->type.shape.dims[op->axis] == 1 && layout_digit_at(thin, op->axis, 1);
    return is_idle ? NULL : thin;
}

const Layout *layout_forward(Context *c, const Op *op, const Layout *layout)
{
    Shape from = op->args[0]->type.shape, to = op->results[0]->type.shape;
    int map[MAX_RANK];
    switch (op->code) {
    case OP_REDUCE:
        return layout_drop(c, layout, op->axis);
    case OP_SORT:
        return layout_sorted(c, op, layout);
    case OP_BROADCAST:
        return NULL;
    case OP_RESHAPE:
        return layout_reshape(c, layout, from, to);
    case OP_PACK:
    case OP_UNPACK:
        return across_widths(c, op, layout, op->code == OP_UNPACK);
    case OP_PERMUTE:
        for (int axis = 0; axis < to.rank; axis++)
            map[op->order[axis]] = axis;
        return layout_map(c, layout, map);
    default:
        return fit_to(c, op, layout, to, true);
    }
}

const Layout *layout_backward(Context *c, const Op *op, int operand, const Layout *layout)
{
    Shape from = op->args[operand]->type.shape, to = op->results[0]->type.shape;
    switch (op->code) {
    case OP_REDUCE:
    case OP_SORT:
        return NULL;
    case OP_BROADCAST:
        return layout_drop_units(c, layout, from);
    case OP_RESHAPE:
        return layout_reshape(c, layout, to, from);
    case OP_PACK:
    case OP_UNPACK:
        return across_widths(c, op, layout, op->code == OP_PACK);
    case OP_PERMUTE:
        return layout_map(c, layout, op->order);
    default:
        return fit_to(c, op, layout, from, false);
    }
}
