/* Finds loads whose windows are the same but for a few rows' shift, as the taps of a filter are:
 *
 *     load(x[i - 2 +: 32, j +: 64]) + load(x[i - 1 +: 32, j +: 64]) + load(x[i +: 32, j +: 64])
 *
 * Their layout then gives each thread consecutive rows, and a load takes those that its *neighbour*
 * has read. With 8 rows, a thread reads and widens 10, and not 24. */
#include "backend/plan/plan.h"

#include <stdlib.h>

enum { MAX_DISTANCE = 7, MAX_SEARCH = 64 };

/* The value less the constants that are added to it, which go to `offset`. NULL if nothing is left.
 */
static const Value *strip_constants(const Value *value, Bits *offset)
{
    for (Bits bits;; value = value->op->args[0]) {
        if (ir_constant(value, &bits)) {
            *offset += bits;
            return NULL;
        }
        bool adds = defined_by(value, OP_ADD), subtracts = defined_by(value, OP_SUB);
        if (!(adds || subtracts) || !ir_constant(value->op->args[1], &bits))
            return value;
        *offset += adds ? bits : -bits;
    }
}

/* Has no tile unless the two differ only in where one window starts, and that by a few rows. */
static Neighbour compare_loads(const Plan *plan, const Op *load, const Op *other)
{
    const Access *access = &load->access;
    if (access->param != other->access.param || !shape_equal(access->shape, other->access.shape) ||
        load->args[ARG_VALUE] != other->args[ARG_VALUE])
        return (Neighbour){0};
    Neighbour found = {0};
    for (int axis = 0; axis < access->rank; axis++) {
        Bits mine = 0, theirs = 0;
        if (access->tile_axis[axis] != other->access.tile_axis[axis] ||
            AXIS_ARG(load, axis, AXIS_INDEX) != AXIS_ARG(other, axis, AXIS_INDEX) ||
            AXIS_ARG(load, axis, AXIS_LOW) != AXIS_ARG(other, axis, AXIS_LOW) ||
            AXIS_ARG(load, axis, AXIS_HIGH) != AXIS_ARG(other, axis, AXIS_HIGH) ||
            strip_constants(AXIS_ARG(load, axis, AXIS_START), &mine) !=
                strip_constants(AXIS_ARG(other, axis, AXIS_START), &theirs))
            return (Neighbour){0};
        if (mine == theirs)
            continue;
        if (found.tile || access->tile_axis[axis] < 0 || axis == access_unit_axis(plan, load) ||
            mine - theirs + MAX_DISTANCE > 2UL * MAX_DISTANCE)
            return (Neighbour){0};
        found = (Neighbour){other->results[0], access->tile_axis[axis], (int)(mine - theirs)};
    }
    return found;
}

static bool may_share(const Plan *plan, const Op *op)
{
    return op->code == OP_LOAD && !op->args[ARG_MASK] && is_distributed(plan, op->results[0]) &&
           !exchange_of(plan, op) && access_contiguous_axis(plan, op) >= 0;
}

static void find_neighbour(Plan *plan, const Op *load)
{
    Neighbour *nearest = &place(plan, load->results[0])->neighbour;
    int left = MAX_SEARCH;
    for (const Op *other = load->prev; other && left; other = other->prev) {
        if ((op_is(other, WRITES) || other->block_count) && !access_is_stable(plan, load))
            return;
        left -= other->code == OP_LOAD;
        Neighbour found =
            may_share(plan, other) ? compare_loads(plan, load, other) : (Neighbour){0};
        if (found.tile && (!nearest->tile || abs(found.distance) < abs(nearest->distance)))
            *nearest = found;
    }
}

void find_stencils(Plan *plan)
{
    if (!plan->has_products && is_enabled(plan, OPT_STENCILS))
        EACH_PLANNED(op, plan)
            if (may_share(plan, op))
                find_neighbour(plan, op);
}

int shared_run(const Plan *plan, const Value *tile)
{
    const Placement *at = place(plan, tile);
    Neighbour neighbour = at->neighbour;
    const Placement *other = neighbour.tile ? place(plan, neighbour.tile) : NULL;
    if (!other || !other->layout || !layout_is_plain(at->layout) ||
        !layout_equal(at->layout, other->layout))
        return 0;
    const Digit *rows = layout_digit_at(at->layout, neighbour.axis, 1);
    bool shares = rows && rows->level == LEVEL_REG && rows->size > abs(neighbour.distance) &&
                  tile->type.shape.dims[neighbour.axis] % rows->size == 0;
    return shares ? rows->size : 0;
}
