/* Layouts were chosen a group at a time. Where two choices meet and differ, or one does not suit a
 * memory op, the tile goes through shared memory. */
#include "backend/plan/plan.h"

bool relates_layouts(const Op *op)
{
    return op->code == OP_REDUCE || op->code == OP_RESHAPE || is_view(op);
}

const Layout *layout_forward(Context *c, const Op *op, const Layout *layout)
{
    Shape from = op->args[0]->type.shape, to = op->results[0]->type.shape;
    if (op->code == OP_REDUCE)
        return layout_drop(c, layout, op->axis);
    if (op->code != OP_PERMUTE)
        return op->code == OP_RESHAPE ? layout_reshape(c, layout, from, to) : NULL;
    int map[MAX_RANK];
    for (int axis = 0; axis < to.rank; axis++)
        map[op->order[axis]] = axis;
    return layout_map(c, layout, map);
}

const Layout *layout_backward(Context *c, const Op *op, const Layout *layout)
{
    Shape from = op->args[0]->type.shape, to = op->results[0]->type.shape;
    if (op->code == OP_PERMUTE)
        return layout_map(c, layout, op->order);
    if (op->code != OP_BROADCAST)
        return op->code == OP_RESHAPE ? layout_reshape(c, layout, to, from) : NULL;
    return layout_drop_units(c, layout, from);
}

/* `value` comes out in the layout `made`, and its users go on seeing the one that it has now. */
static void convert_result(Plan *plan, Value *value, const Layout *made, int inner)
{
    Placement *old = place(plan, value);
    Value *shared = insert_to_shared(plan, value, inner);
    old->replacement = insert_conversion(plan, shared->op->next, shared, old->layout);
    old->layout = made;
}

static void replace_operands(const Plan *plan, Op *op)
{
    for (int i = 0; i < op->arg_count; i++)
        if (op->args[i] && place(plan, op->args[i])->replacement)
            op->args[i] = place(plan, op->args[i])->replacement;
}

static bool agree(const Layout *derived, const Layout *layout)
{
    return derived && layout_equal(derived, layout);
}

static void reconcile_relation(Plan *plan, Op *op)
{
    Context *c = plan->c;
    const Layout *from = place(plan, op->args[0])->layout,
                 *to = place(plan, op->results[0])->layout;
    if (op->code == OP_REDUCE) {
        const Layout *made = layout_forward(c, op, from);
        for (int i = 0; i < op->result_count && !layout_equal(made, to); i++)
            convert_result(plan, op->results[i], made, -1);
    } else if (!agree(layout_backward(c, op, to), from) &&
               !agree(layout_forward(c, op, from), to)) {
        op->args[0] = shared_copy(plan, op->args[0]);
    }
}

/* Worth a trip through shared memory: lanes cross an access's rows, and could lie along them. */
static bool is_uncoalesced(const Plan *plan, const Op *op)
{
    const Value *tile = access_tile(op);
    const Layout *layout = place(plan, tile)->layout;
    int axis = access_contiguous_axis(plan, op), lanes = layout_lane_axis(layout);
    if (plan->config.minimal_shared || plan->config.cluster > 1 || op->code == OP_ATOMIC ||
        axis < 0 || lanes == axis || lanes == COPY || layout_span(layout, LEVEL_LANE, axis) >= 8 ||
        tile->type.shape.dims[axis] * elem_size(tile->type.elem) < 32)
        return false;
    for (int i = 0; i < op->arg_count; i++)
        if (op->args[i] != tile && is_distributed(plan, op->args[i]))
            return false;
    return true;
}

static void reconcile_access(Plan *plan, Op *op)
{
    Value *tile = access_tile(op);
    const Layout *layout = place(plan, tile)->layout;
    if (is_uncoalesced(plan, op)) {
        int axis = access_contiguous_axis(plan, op);
        const Layout *along = layout_along(plan, tile, axis, plan->warps);
        if (op->code == OP_LOAD) {
            convert_result(plan, tile, along, axis);
        } else {
            Value *shared = insert_to_shared(plan, tile, layout_lane_axis(layout));
            op->args[ARG_VALUE] = insert_conversion(plan, op, shared, along);
        }
    } else if (op->code != OP_STORE && !access_is_stable(plan, op) && layout_has_copies(layout) &&
               place(plan, tile)->uses) {
        /* Two reads of memory that may change could differ, so one thread tells the others. */
        convert_result(plan, tile, layout, -1);
    }
}

/* A shifted layout exists once its dominant access's scalars do, and only for ops that need no
 * order. */
static bool suits_peel(const Plan *plan, const Op *op, const Value *value)
{
    const Layout *layout = place(plan, value)->layout;
    const Op *dominant = layout->peel->dominant;
    if (place(plan, access_tile(dominant))->layout->peel != layout->peel)
        return false;
    if (op->code == OP_REDUCE)
        return op->axis == layout->peel_axis &&
               shape_size(value->type.shape) == shape_size(dominant->access.shape);
    if (op->block_count || op->code == OP_YIELD || op->code == OP_SCAN || op->code == OP_MMA)
        return false;
    /* A thread's shift is that of its row of the dominant, and aligns no other row. */
    if (op_is(op, READS | WRITES) && access_follows(plan, op, layout->peel) &&
        !layout_equal(layout, place(plan, access_tile(dominant))->layout))
        return false;
    for (int i = ARG_FIRST_AXIS; i < dominant->arg_count; i++) {
        const Value *scalar = dominant->args[i];
        if (scalar && !defined_by(scalar, OP_CONST) &&
            (!ancestor_in(scalar->block, op) ||
             (scalar->op && scalar->op->position > op->position)))
            return false;
    }
    return true;
}

static void check_config(Plan *plan, const Op *op, Value *const *values, int count)
{
    for (int i = 0; i < count; i++) {
        if (!is_distributed(plan, values[i]))
            continue;
        const Layout *layout = place(plan, values[i])->layout;
        if (layout->peel && !suits_peel(plan, op, values[i]))
            plan->bad_peel = true;
        if (layout_is_split(layout) && (op->code == OP_TO_SHARED || op->code == OP_SCAN))
            plan->bad_cluster = true;
    }
    /* The blocks of a cluster would each need the one result. */
    if (plan->config.cluster > 1 &&
        (op->code == OP_MMA || (op->code == OP_ATOMIC && place(plan, op->results[0])->uses)))
        plan->bad_cluster = true;
}

void reconcile_layouts(Plan *plan)
{
    EACH_PLANNED(op, plan) {
        replace_operands(plan, op);
        if (relates_layouts(op) && is_distributed(plan, op->args[0]) && !is_uniform(op->results[0]))
            reconcile_relation(plan, op);
        else if (op_is(op, READS | WRITES) && op->code != OP_ASYNC_LOAD)
            reconcile_access(plan, op);
    }
    number_ops(plan);
    count_uses(plan);
    EACH_PLANNED(op, plan) {
        check_config(plan, op, op->args, op->arg_count);
        check_config(plan, op, op->results, op->result_count);
    }
}
