/* Reproducible results. What a sum comes to depends on its operand's layout, and what a product
 * comes to on its instruction, which the warps decide. Facts change both.
 *
 * So the variant is first planned for a reference call: aligned rows, a full grid, and all that
 * the target has. Every entry then keeps that plan's warps and cluster, and the layout of each sum
 * is *pinned* to the one that it had there. The facts still decide the rest, such as vectors,
 * pipelines and storage, and a call like the reference loses nothing. */
#include "backend/plan/plan.h"

/* A user's function is taken to round, or to break ties. */
static bool depends_on_order(const Op *op)
{
    if ((op->code != OP_REDUCE && op->code != OP_SCAN) || is_uniform(op->args[0]))
        return false;
    return op->block_count || (elem_is_float(op->args[0]->type.elem) &&
                               (op->combine == OP_ADD || op->combine == OP_MUL));
}

static int number_pins(Block *block, int count)
{
    EACH_OP(op, block) {
        if (depends_on_order(op))
            op->pin = ++count;
        for (int i = 0; i < op->block_count; i++)
            count = number_pins(op->blocks[i], count);
    }
    return count;
}

/* That of the reference's first tile of this shape, which the op is likeliest to meet. */
static const Layout *layout_like(Plan *reference, const Value *tile)
{
    Shape shape = tile->type.shape;
    EACH_PLANNED(op, reference)
        if (op->result_count && is_distributed(reference, op->results[0]) &&
            shape_equal(op->results[0]->type.shape, shape))
            return place(reference, op->results[0])->layout;
    return layout_along(reference, tile, last_long_axis(shape), reference->warps);
}

/* The reference's facts may prove an op dead, as one under `if n % 8 != 0`. */
static void pin_the_rest(Plan *reference, const Block *block, Orders *orders)
{
    EACH_OP(op, block) {
        if (depends_on_order(op) && !orders->layouts[op->pin])
            orders->layouts[op->pin] = layout_like(reference, op->args[0]);
        for (int i = 0; i < op->block_count; i++)
            pin_the_rest(reference, op->blocks[i], orders);
    }
}

const Orders *fix_orders(Context *c, const Function **function, const BackendOptions *options,
                         const Packing *packing)
{
    Function *f = ir_clone(c, *function);
    *function = f;
    int count = number_pins(f->body, 0);
    if (!count && !block_contains(f->body, OP_MMA))
        return NULL;
    BackendOptions nominal = *options;
    nominal.target = *target_named(options->target.name);
    nominal.disabled |= 1ULL << OPT_PEELING; /* which would sum a row by its address */
    Facts *facts = NEW(c, Facts);
    reference_facts(c, f, facts);
    Plan *reference = fit_plan(c, f, facts, &nominal, packing, NULL);

    Orders *orders = NEW(c, Orders);
    *orders = (Orders){.warps = reference->warps,
                       .cluster = reference->config.cluster,
                       .unpadded = reference->config.unpadded,
                       .layouts = NEW_ARRAY(c, const Layout *, count + 1)};
    EACH_PLANNED(op, reference)
        if (depends_on_order(op))
            orders->layouts[op->pin] = place(reference, op->args[0])->layout;
    pin_the_rest(reference, f->body, orders);
    return orders;
}

const Layout *pinned_layout(const Plan *plan, const Op *op)
{
    return plan->orders && depends_on_order(op) ? plan->orders->layouts[op->pin] : NULL;
}

bool keeps_orders(const Plan *plan)
{
    if (!plan->orders)
        return true;
    EACH_PLANNED(op, plan) {
        const Layout *pinned = pinned_layout(plan, op);
        CHECK(plan->c, !pinned || layout_equal(pinned, place(plan, op->args[0])->layout));
    }
    return plan->warps == plan->orders->warps;
}
