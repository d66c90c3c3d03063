/* Frees work from the layout of a product that it only begins or ends with.
 *
 * An accumulator spreads each column over lanes and warps, so a sum down the columns takes dozens
 * of shuffles and a barrier. That is cheaper than a change of layout once, but not in a loop:
 *
 *     a = mma x, y                       a = convert_layout (mma x, y)
 *     for { a = a - sum(a, axis 0) }     for { a = a - sum(a, axis 0) }
 *
 * The values that products make or add to are *anchored*. Without those, a product's group falls
 * into parts. Each part is priced as it is and in the best layout for its reductions, and is cut
 * loose if that saves more than the conversions at its border cost. */
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

enum { MAX_WEIGHT = 1 << 24, MAX_REGISTERS = 128, WIDEST_RUN = 4 };

typedef struct {
    Plan *plan;
    int count; /* of the values that the tables cover */
    bool *anchored;
    Constraints **parts; /* by id */
} Detacher;

/* Only a sum along rows that each warp holds whole is as cheap in fragments as it can be. */
static bool is_awkward(const Plan *plan, const Op *op)
{
    if ((op->code != OP_REDUCE && op->code != OP_SCAN) || !is_distributed(plan, op->args[0]))
        return false;
    const Layout *layout = place(plan, op->args[0])->layout;
    const Digit *lanes = fragment_lanes(layout);
    return lanes && lanes->stride == 2 &&
           (op->code == OP_SCAN || lanes->axis != op->axis ||
            layout_span(layout, LEVEL_WARP, op->axis) > 1);
}

/* ---- Anchors ---- */

static bool holds_products(const Op *op)
{
    for (int i = 0; i < op->block_count; i++)
        if (block_contains(op->blocks[i], OP_MMA))
            return true;
    return false;
}

/* Returns whether that is news. What comes out of a loop with no product is free like the rest. */
static bool anchor(Detacher *d, const Value *value)
{
    if (d->anchored[value->id] ||
        (value->op && value->op->block_count && !holds_products(value->op)))
        return false;
    return d->anchored[value->id] = true;
}

/* The values that a loop or branch round a product carries in one place are anchored together. */
static bool anchor_carried(Detacher *d, const Op *op, int i)
{
    Value *carried[4];
    int count = carried_values(op, i, carried);
    bool any = false, changed = false;
    for (int j = 0; j < count; j++)
        any |= d->anchored[carried[j]->id];
    for (int j = 0; any && j < count; j++)
        changed |= anchor(d, carried[j]);
    return changed;
}

static void find_anchors(Detacher *d)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (int at = d->plan->ops.count - 1; at >= 0; at--) {
            const Op *op = d->plan->ops.items[at];
            if (op->code == OP_MMA) {
                changed |= anchor(d, op->results[0]);
                for (int i = 2; i < op->arg_count; i++)
                    changed |= anchor(d, op->args[i]);
            } else if (op_is(op, ELEMENTWISE) && d->anchored[op->results[0]->id]) {
                for (int i = 0; i < op->arg_count; i++)
                    changed |= anchor(d, op->args[i]);
            } else if (holds_products(op)) {
                for (int i = 0; i < op->result_count; i++)
                    changed |= anchor_carried(d, op, i);
            }
        }
    }
}

/* ---- Borders ---- */

static const Constraints *part_of(const Detacher *d, const Value *value)
{
    return value && value->id < d->count ? d->parts[value->id] : NULL;
}

/* The value whose layout operand `i` must have; NULL if there is none. */
static const Value *partner_of(const Plan *plan, const Op *op, int i)
{
    const Op *owner = op->code == OP_YIELD ? op->parent->owner : op;
    if (owner && (is_loop(owner) || owner->code == OP_IF)) {
        int result = i - (op->arg_count - owner->result_count);
        return result >= 0 && op->code != OP_IF ? owner->results[result] : NULL;
    }
    if (op_is(op, ELEMENTWISE) || op->code == OP_SCAN || (op->code == OP_MMA && i >= 2) ||
        (op->code == OP_TAKE && i == 1) || (op_is(op, ACCESSES) && op->result_count))
        return op->results[0];
    if (op->code != OP_REDUCE && !op_is(op, ACCESSES | REPORTS))
        return NULL;
    for (int first = 0; first < i; first++)
        if (is_distributed(plan, op->args[first]))
            return op->args[first];
    return NULL;
}

/* Returns the operand's partner, if just one of the two is in the part. */
static const Value *across_border(const Detacher *d, const Constraints *part, const Op *op, int i)
{
    const Value *partner = is_distributed(d->plan, op->args[i]) ? partner_of(d->plan, op, i) : NULL;
    return partner && (part_of(d, partner) == part) != (part_of(d, op->args[i]) == part) ? partner
                                                                                         : NULL;
}

/* ---- Prices, in instructions a thread ---- */

int64_t block_weight(const Plan *plan, const Block *block)
{
    int64_t weight = 1;
    for (const Op *op = block->owner; op; op = op->parent->owner) {
        Bits start, stop, step;
        int64_t trips = is_loop(op) ? tuning(plan)->unknown_trips : 1;
        if (op->code == OP_FOR && ir_constant(op->args[0], &start) &&
            ir_constant(op->args[1], &stop) && ir_constant(op->args[2], &step) && (int64_t)step > 0)
            trips = (int64_t)MIN((stop - start) / step + 1, MAX_WEIGHT);
        weight = MIN(weight * trips, MAX_WEIGHT);
    }
    return weight;
}

static int64_t combining_cost(const Tuning *t, const Op *op, const Layout *layout)
{
    int slots = layout_size(layout, LEVEL_REG), warps = layout_span(layout, LEVEL_WARP, op->axis);
    int lines = slots / (op->code == OP_SCAN ? layout_run(layout, op->axis)
                                             : layout_span(layout, LEVEL_REG, op->axis));
    int steps = __builtin_ctz(layout_span(layout, LEVEL_LANE, op->axis));
    return slots + (int64_t)lines * steps * (t->shuffle_cost + 1) +
           (warps > 1 ? (int64_t)lines * (t->shared_cost + warps) + t->barrier_cost : 0);
}

static int64_t part_cost(const Detacher *d, const Constraints *part, const Layout *layout)
{
    const Plan *plan = d->plan;
    int64_t total = 0;
    EACH_PLANNED(op, plan) {
        int64_t cost = 0;
        if (op->code == OP_REDUCE || op->code == OP_SCAN)
            cost = part_of(d, op->args[0]) == part ? combining_cost(tuning(plan), op, layout) : 0;
        else if (op->result_count != 1 || part_of(d, op->results[0]) != part)
            continue;
        else if (op->code == OP_BROADCAST)
            cost = 2L * layout_size(layout_drop_units(plan->c, layout, op->args[0]->type.shape),
                                    LEVEL_REG);
        else if (op_is(op, ELEMENTWISE))
            cost = (int64_t)instructions_for(op) * layout_size(layout, LEVEL_REG);
        total += cost * block_weight(plan, op->parent);
    }
    return total;
}

/* A left operand that was in fragments takes a trip through shared memory as well. */
static int64_t border_cost(const Detacher *d, const Constraints *part, const Layout *layout)
{
    const Tuning *t = tuning(d->plan);
    bool *counted = NEW_ARRAY(d->plan->c, bool, d->plan->f->value_count);
    int64_t trips = 0;
    EACH_PLANNED(op, d->plan)
        for (int i = 0; i < op->arg_count; i++) {
            const Value *tile = op->args[i];
            if ((across_border(d, part, op, i) ||
                 (op->code == OP_MMA && i == 0 && part_of(d, tile) == part)) &&
                !counted[tile->id]) {
                counted[tile->id] = true;
                trips += block_weight(d->plan, tile->block);
            }
        }
    return trips * (layout_size(layout, LEVEL_REG) * t->shared_cost + 2 * t->barrier_cost);
}

/* ---- Cutting ---- */

/* The cheapest layout for the part, or NULL if it should keep the one that it has. */
static const Layout *better_layout(const Detacher *d, const Constraints *part, const Op *awkward)
{
    const Plan *plan = d->plan;
    const Layout *best = NULL, *now = place(plan, awkward->args[0])->layout;
    int64_t least = part_cost(d, part, now) - border_cost(d, part, now);
    Spread spread = {.tuning = tuning(plan),
                     .shape = part->shape,
                     .warps = plan->warps,
                     .blocks = 1,
                     .axis = last_long_axis(part->shape),
                     .elem_size = 4,
                     .narrowest = tuning(plan)->coalesced_bytes, /* memory is no concern */
                     .reduced = 1U << awkward->axis,
                     .max_registers = MAX_REGISTERS,
                     .unrolled = MAX_REGISTERS};
    for (spread.width = power_dividing(part->shape.dims[spread.axis], WIDEST_RUN); spread.width;
         spread.width /= 2) {
        const Layout *layout = spread_vectors(plan->c, &spread);
        int64_t cost = layout_is_rolled(layout) ? INT64_MAX : part_cost(d, part, layout);
        if (cost < least) {
            least = cost;
            best = layout;
        }
    }
    return best;
}

/* Each conversion goes straight after its tile is made, and so outside any loop that reads it. */
static void cut_loose(Detacher *d, const Constraints *part)
{
    Plan *plan = d->plan;
    Value **converted = NEW_ARRAY(plan->c, Value *, plan->f->value_count);
    EACH_PLANNED(op, plan)
        for (int i = op->arg_count - 1; i >= 0; i--) {
            Value *tile = op->args[i];
            if (!across_border(d, part, op, i))
                continue;
            if (!converted[tile->id])
                converted[tile->id] = insert_conversion(
                    plan, tile->op ? tile->op->next : tile->block->first, tile, NULL);
            op->args[i] = converted[tile->id];
        }
    number_ops(plan);
    count_uses(plan);
}

bool detach_from_products(Plan *plan)
{
    if (!plan->has_products || plan->rolls_for_size || !is_enabled(plan, OPT_DETACHING))
        return false;
    Detacher d = {.plan = plan, .count = plan->f->value_count};
    bool *tried = NULL;
    EACH_PLANNED(op, plan) {
        if (!is_awkward(plan, op) || place(plan, op->args[0])->preferred)
            continue;
        if (!tried) {
            tried = NEW_ARRAY(plan->c, bool, d.count);
            d.anchored = NEW_ARRAY(plan->c, bool, d.count);
            find_anchors(&d);
            d.parts = group_values(plan, d.anchored);
        }
        const Constraints *part = part_of(&d, op->args[0]);
        if (!part || tried[op->args[0]->id])
            continue;
        for (int id = 0; id < d.count; id++)
            tried[id] |= d.parts[id] == part;
        const Layout *layout = better_layout(&d, part, op);
        for (int id = 0; layout && id < d.count; id++)
            if (d.parts[id] == part)
                plan->places.items[id]->preferred = layout;
        if (layout) {
            cut_loose(&d, part);
            return true;
        }
    }
    return false;
}
