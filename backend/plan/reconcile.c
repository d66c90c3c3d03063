/* Layouts were chosen a group at a time. Where two choices meet and differ, or one does not suit a
 * memory op, the tile is converted. */
#include "backend/plan/plan.h"

enum { SECTOR_BYTES = 32 };

/* If shared memory is needed, the tile's rows there lie along `inner`. */
static void grade_conversion(Plan *plan, Op *conversion, int inner)
{
    if (!convert_in_warps(plan, conversion, 0))
        conversion->args[0] = insert_to_shared(plan, conversion->args[0], inner);
}

/* `value` comes out in the layout `made`, and its users go on seeing the one that it has now.
 * Returns the conversion, which is still to be graded. */
static Op *convert_result(Plan *plan, Value *value, const Layout *made)
{
    Placement *old = place(plan, value);
    old->replacement = insert_conversion(plan, value->op->next, value, old->layout);
    old->layout = made;
    return old->replacement->op;
}

static bool agree(const Layout *derived, const Layout *layout)
{
    return derived && layout_equal(derived, layout);
}

static void reconcile_reduction(Plan *plan, Op *op)
{
    const Layout *made = layout_forward(plan->c, op, place(plan, op->args[0])->layout);
    for (int i = 0; i < op->result_count; i++)
        if (!layout_equal(made, place(plan, op->results[i])->layout))
            grade_conversion(plan, convert_result(plan, op->results[i], made), -1);
}

static void convert_operands(Plan *plan, Op *op, const Layout *layout)
{
    for (int i = 0; i < op->arg_count; i++)
        if (is_distributed(plan, op->args[i])) {
            op->args[i] = insert_conversion(plan, op, op->args[i], layout);
            grade_conversion(plan, op->args[i]->op, -1);
        }
}

/* A sort's code is as long as its registers are many, which the shared memory of a block limits as
 * well as anything. */
static void reconcile_sort(Plan *plan, Op *op)
{
    int64_t bytes = 4L * shape_size(op->args[0]->type.shape);
    if (bytes > plan->target->shared_per_block)
        fail_to_fit(plan, op->args[0], bytes, plan->target->shared_per_block, "shared memory");
    if (!layout_sorted(plan->c, op, place(plan, op->args[0])->layout))
        convert_operands(plan, op, layout_for_sort(plan, op));
    reconcile_reduction(plan, op);
}

/* A group has one layout, and may have met two pins, or a pin and a product. */
static void reconcile_pin(Plan *plan, Op *op)
{
    const Layout *pinned = pinned_layout(plan, op);
    if (!pinned || layout_equal(pinned, place(plan, op->args[0])->layout))
        return;
    convert_operands(plan, op, pinned);
    for (int i = 0; op->code == OP_SCAN && i < op->result_count; i++)
        grade_conversion(plan, convert_result(plan, op->results[i], pinned), -1);
}

/* A view moves nothing itself, so its operand is brought into the layout that it needs. */
static void reconcile_view(Plan *plan, Op *op)
{
    Value *tile = op->args[0];
    Placement *result = place(plan, op->results[0]);
    const Layout *from = place(plan, tile)->layout;
    const Layout *needed = layout_backward(plan->c, op, 0, result->layout);
    if (agree(needed, from) || agree(layout_forward(plan->c, op, from), result->layout))
        return;
    op->args[0] = insert_conversion(plan, op, tile, needed);
    if (convert_in_warps(plan, op->args[0]->op, 0))
        return;
    result->conversion = place(plan, op->args[0])->conversion;
    ir_remove(op->args[0]->op);
    op->args[0] = shared_copy(plan, tile);
}

/* The wide elements are the fewer, so they move if the pieces lie together. */
static void reconcile_repacking(Plan *plan, Op *op)
{
    const Layout *from = place(plan, op->args[0])->layout,
                 *to = place(plan, op->results[0])->layout;
    const Layout *needed = layout_backward(plan->c, op, 0, to);
    const Layout *made = layout_forward(plan->c, op, from);
    if (from->peel || to->peel)
        plan->bad_peel = true;
    else if (agree(needed, from) || agree(made, to))
        return;
    else if (op->code == OP_UNPACK ? needed != NULL : !made || is_uniform(op->results[0]))
        convert_operands(plan, op, needed);
    else
        grade_conversion(plan, convert_result(plan, op->results[0], made), -1);
}

/* Every other column of a 16-bit accumulator, say, has a quarter of a sector of each of 8 rows. */
static bool is_thinned_fragment(const Plan *plan, const Op *op)
{
    const Value *tile = access_tile(op);
    const Layout *layout = place(plan, tile)->layout;
    int rank = tile->type.shape.rank;
    return plan->has_products && has_fragment_lanes(layout, rank) &&
           layout_run(layout, rank - 1) == 1 && elem_size(tile->type.elem) <= 2 &&
           access_width(plan, op) > 1;
}

/* Worth a conversion: lanes cross an access's rows or lie far apart, and could lie side by side. */
static bool is_uncoalesced(const Plan *plan, const Op *op)
{
    const Value *tile = access_tile(op);
    const Layout *layout = place(plan, tile)->layout;
    int axis = access_contiguous_axis(plan, op), lanes = layout_lane_axis(layout);
    if (plan->config.minimal_shared || plan->config.cluster > 1 || op->code == OP_ATOMIC ||
        axis < 0 || lanes == COPY ||
        tile->type.shape.dims[axis] * elem_size(tile->type.elem) < SECTOR_BYTES)
        return false;
    int span = layout_span(layout, LEVEL_LANE, axis);
    int bytes = span * layout_run(layout, axis) * elem_size(tile->type.elem);
    bool crosses = (lanes != axis || is_thinned_fragment(plan, op)) &&
                   (span < 8 || (!plan->has_products && bytes < SECTOR_BYTES));
    if (!crosses && !(layout_is_plain(layout) && is_scattered(plan, op, layout)))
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
        const Layout *along = is_scattered(plan, op, layout)
                                  ? layout_for_access(plan, op)
                                  : layout_along(plan, tile, axis, plan->warps);
        if (op->code == OP_LOAD) {
            grade_conversion(plan, convert_result(plan, tile, along), axis);
        } else {
            op->args[ARG_VALUE] = insert_conversion(plan, op, tile, along);
            grade_conversion(plan, op->args[ARG_VALUE]->op, layout_lane_axis(layout));
        }
    } else if (op->code != OP_STORE && !access_is_stable(plan, op) && layout_has_copies(layout) &&
               place(plan, tile)->uses) {
        Op *conversion = convert_result(plan, tile, layout);
        conversion->args[0] = insert_to_shared(plan, tile, -1);
        place(plan, conversion->results[0])->conversion = (Conversion){
            .grade = GRADE_SHARED,
            .why = "two reads of memory that may change could differ, so one thread tells the rest",
        };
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
    if (op_is(op, READS | WRITES) && access_is_like(plan, op, dominant) &&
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
        if (layout_is_split(layout) && fills_shared(op))
            plan->bad_cluster = true;
    }
    /* The blocks of a cluster would each need the one result. */
    if (plan->config.cluster > 1 &&
        (op->code == OP_MMA || (op->code == OP_ATOMIC && place(plan, op->results[0])->uses)))
        plan->bad_cluster = true;
}

void reconcile_layouts(Plan *plan)
{
    route_rearrangements(plan);
    EACH_PLANNED(op, plan) {
        replace_operands(plan, op);
        reconcile_pin(plan, op);
        if (op->code == OP_SORT)
            reconcile_sort(plan, op);
        else if ((op->code == OP_REDUCE || is_view(op)) && is_distributed(plan, op->args[0]) &&
                 !is_uniform(op->results[0]))
            (op->code == OP_REDUCE ? reconcile_reduction : reconcile_view)(plan, op);
        else if (is_repacking(op) && is_distributed(plan, op->args[0]))
            reconcile_repacking(plan, op);
        else if (op->code == OP_CONVERT_LAYOUT && is_distributed(plan, op->args[0]))
            grade_conversion(plan, op, -1);
        else if (op_is(op, READS | WRITES) && op->code != OP_ASYNC_COPY &&
                 (op->code == OP_ATOMIC || !exchange_of(plan, op)))
            reconcile_access(plan, op);
    }
    number_ops(plan);
    count_uses(plan);
    EACH_PLANNED(op, plan) {
        check_config(plan, op, op->args, op->arg_count);
        check_config(plan, op, op->results, op->result_count);
    }
}
