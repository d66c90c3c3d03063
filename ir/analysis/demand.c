/* Which elements of each tile matter. A store needs its value only in bounds, and a select needs
 * each side only where it is chosen. Those conditions flow backwards to the loads: a product's rows
 * come from the same rows of its left operand, so if only rows below m are stored, only those need
 * be loaded rightly.
 *
 * A tile's conditions are those that all its uses share. They only shrink, and the walk is repeated
 * until loops have settled. A scalar always matters. */
#include "ir/analysis/indices.h"

enum { MAX_WALKS = 8 };

static const Conditions everywhere;

typedef struct {
    Indices *x;
    const Conditions **demands; /* by id; NULL until a use is seen */
    bool unsettled;
} Demand;

/* A condition means nothing outside the blocks of its atoms, or in their next iteration. */
static bool holds_throughout(const Affine *condition, const Block *block)
{
    for (int i = 0; i < condition->count; i++)
        if (!block_encloses(condition->summands[i].atom->block, block))
            return false;
    return true;
}

/* `scope` is the tile's block, or one round it. */
static void demand_in(Demand *d, const Value *tile, const Conditions *wanted, const Block *scope)
{
    if (!tile || !tile->type.shape.rank || !wanted)
        return;
    const Conditions *old = d->demands[tile->id], *candidates = old ? old : wanted;
    Conditions shared = {0};
    for (int i = 0; i < candidates->count; i++)
        if (has_condition(wanted, candidates->items[i]) &&
            holds_throughout(candidates->items[i], scope))
            shared.items[shared.count++] = candidates->items[i];
    if (old && old->count == shared.count)
        return;
    Conditions *kept = NEW(d->x->f->c, Conditions);
    *kept = shared;
    d->demands[tile->id] = kept;
    d->unsettled |= !tile->op;
}

static void demand(Demand *d, const Value *tile, const Conditions *wanted)
{
    if (tile)
        demand_in(d, tile, wanted, tile->block);
}

/* Every element along `axis` goes into those that are wanted. */
static void demand_along(Demand *d, const Value *tile, const Conditions *wanted, int axis)
{
    Conditions others = {0};
    for (int i = 0; i < wanted->count; i++)
        if (!wanted->items[i]->steps[axis])
            others.items[others.count++] = wanted->items[i];
    demand(d, tile, &others);
}

static void demand_operand(Demand *d, const Op *op, int i, const Conditions *wanted)
{
    const Value *operand = op->args[i];
    Conditions own = {0};
    if (!operand || !operand->type.shape.rank)
        return;
    if (op->code == OP_MMA && i < 2) {
        demand_along(d, operand, wanted, operand->type.shape.rank - 1 - i);
        return;
    }
    if (op->code == OP_REDUCE || op->code == OP_SCAN || op->code == OP_SORT) {
        demand_along(d, operand, wanted, op->axis);
        return;
    }
    if (is_rearrangement(op)) {
        for (int j = 0; j < wanted->count; j++)
            add_condition(d->x->f->c, &own, affine_backward(*wanted->items[j], op));
    } else if (op_is(op, ELEMENTWISE | ACCESSES) || (op->code == OP_MMA && i == 2)) {
        own = *wanted;
        if (op->code == OP_SELECT && i > 0 && !defined_by(operand, OP_BROADCAST))
            add_mask_conditions(d->x, &own, op->args[0], i == 2);
        /* Only one side of an `and` can lean on the other. */
        if (op->code == OP_AND && i == 0 && defined_by(operand, OP_INSIDE))
            add_mask_conditions(d->x, &own, op->args[1], false);
    }
    demand(d, operand, &own);
}

static const Conditions *demand_on(const Demand *d, const Value *value)
{
    return value->type.shape.rank ? d->demands[value->id] : &everywhere;
}

static void demand_effect(Demand *d, const Op *op)
{
    Conditions written = {0};
    if (op_is(op, WRITES)) {
        add_bounds_conditions(d->x, &written, op);
        add_mask_conditions(d->x, &written, op->args[ARG_MASK], false);
    }
    for (int i = 0; i < op->arg_count; i++)
        demand(d, op->args[i], i == ARG_VALUE ? &written : &everywhere);
}

static void walk(Demand *d, const Block *block);

/* A carried value goes to the next iteration or to the result, and so does the initial one. */
static void demand_carried(Demand *d, const Op *op, Value *const *sources)
{
    const Block *body = op->blocks[0];
    for (int i = 0; i < op->result_count; i++) {
        const Block *scope =
            block_encloses(body, sources[i]->block) ? op->parent : sources[i]->block;
        const Value *param = body->params[body->param_count - op->result_count + i];
        demand_in(d, sources[i], d->demands[op->results[i]->id], scope);
        demand_in(d, sources[i], d->demands[param->id], scope);
    }
}

static void walk_op(Demand *d, const Op *op)
{
    if (op->code == OP_FOR || op->code == OP_WHILE) {
        const Op *yield = op->blocks[0]->last;
        demand_carried(d, op, yield->args + yield->arg_count - op->result_count);
        walk(d, op->blocks[0]);
        demand_carried(d, op, op->args + op->arg_count - op->result_count);
    } else if (op->code == OP_IF) {
        for (int side = 0; side < 2; side++) {
            for (int i = 0; i < op->result_count; i++)
                demand(d, op->blocks[side]->last->args[i], d->demands[op->results[i]->id]);
            walk(d, op->blocks[side]);
        }
    } else if (op->code == OP_MERGE) {
        demand_effect(d, op->blocks[0]->last);
        walk(d, op->blocks[0]);
        demand_effect(d, op);
    } else if (op_is(op, WRITES | REPORTS)) {
        demand_effect(d, op);
    } else {
        for (int r = 0; r < op->result_count; r++)
            for (int i = 0; demand_on(d, op->results[r]) && i < op->arg_count; i++)
                demand_operand(d, op, i, demand_on(d, op->results[r]));
    }
}

static void walk(Demand *d, const Block *block)
{
    for (const Op *op = block->last->prev; op; op = op->prev)
        walk_op(d, op);
}

const Conditions *demand_of(Indices *x, const Value *tile)
{
    if (!x->demands) {
        Demand d = {x, NEW_ARRAY(x->f->c, const Conditions *, x->f->value_count), true};
        for (int walks = 0; d.unsettled && walks < MAX_WALKS; walks++) {
            d.unsettled = false;
            walk(&d, x->f->body);
        }
        x->demands = d.demands;
        x->demand_count = d.unsettled ? 0 : x->f->value_count;
    }
    return tile->id < x->demand_count && x->demands[tile->id] ? x->demands[tile->id] : &everywhere;
}
