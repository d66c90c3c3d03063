/* Moves loads above the first reduction, so that a block with little else to do waits for memory
 * once. ptxas would not: it moves nothing across a barrier, or across the call in a division. */
#include "backend/plan/plan.h"

enum { MAX_DEPTH = 8 };

/* Whether the value is made before `limit`, or is a scalar that could be. */
static bool is_available(const Value *value, const Op *limit, int depth)
{
    const Op *op = value ? value->op : NULL;
    if (!op || op->position < limit->position)
        return true;
    bool available = depth && is_uniform(value) && (op_is(op, ELEMENTWISE) || !op->arg_count) &&
                     !op_is(op, EFFECTS);
    for (int i = 0; available && i < op->arg_count; i++)
        available = is_available(op->args[i], limit, depth - 1);
    return available;
}

static void move_before(Plan *plan, Op *op, Op *limit)
{
    if (!op || op->position < limit->position)
        return;
    for (int i = 0; i < op->arg_count; i++)
        move_before(plan, op->args[i] ? op->args[i]->op : NULL, limit);
    Builder before = ir_builder_before(plan->f, limit);
    ir_move(&before, op);
    op->position = limit->position - 1;
}

void issue_loads_early(Plan *plan)
{
    if (!plan->packing.is_brief || !is_enabled(plan, OPT_EARLY_LOADS))
        return;
    Op *reduction = NULL;
    EACH_PLANNED(op, plan) {
        if (op->parent != plan->f->body)
            continue;
        reduction = !reduction && op->code == OP_REDUCE ? op : reduction;
        bool moves = reduction && op->code == OP_LOAD && access_is_stable(plan, op);
        for (int i = 0; moves && i < op->arg_count; i++)
            moves = is_available(op->args[i], reduction, MAX_DEPTH);
        if (moves)
            move_before(plan, op, reduction);
    }
}
