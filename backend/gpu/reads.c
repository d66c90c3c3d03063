/* What an op reads when it runs. That is not its list of operands: a lazy value is worked out at
 * the op that uses it, which therefore reads whatever the value is made from. */
#include "backend/gpu/gpu.h"

typedef struct {
    const Plan *plan;
    Values stored, lazy;
} Search;

static bool add_once(Context *c, Values *values, Value *value)
{
    for (int i = 0; i < values->count; i++)
        if (values->items[i] == value)
            return false;
    PUSH(c, *values, value);
    return true;
}

static void visit(Search *s, Value *value)
{
    if (!value || defined_by(value, OP_CONST))
        return;
    if (!is_lazy(s->plan, value))
        PUSH(s->plan->c, s->stored, value);
    else if (add_once(s->plan->c, &s->lazy, value))
        for (int i = 0; i < value->op->arg_count; i++)
            visit(s, value->op->args[i]);
}

/* The value to whose registers `op` moves an operand; NULL if it does anything else with it. */
static Value *destination(const Op *op, int arg)
{
    if (is_product(op))
        return arg == 2 ? op->results[0] : NULL;
    if (op->code == OP_ASSIGN)
        return op->results[arg];
    const Op *owner = op->code == OP_YIELD ? op->parent->owner : NULL;
    if (!owner || (owner->code != OP_IF && !is_loop(owner)))
        return NULL;
    int result = arg - (owner->code == OP_WHILE);
    return result >= 0 ? owner->results[result] : NULL;
}

Values thread_reads(const Plan *plan, const Op *op)
{
    Search s = {.plan = plan};
    for (int i = 0; i < op->arg_count && !runs_at_uses(plan, op); i++) {
        Value *to = destination(op, i);
        if (!wgmma_operand(plan, op, i) && !(op->code == OP_ASYNC_COPY && i == ARG_VALUE) &&
            !(op->code == OP_STAGE_PAD && i == 0) &&
            !(to && tied_root(plan, to) == tied_root(plan, op->args[i])))
            visit(&s, op->args[i]);
    }
    return s.stored;
}

Value *wgmma_operand(const Plan *plan, const Op *op, int which)
{
    if (!is_product(op) || which > 1 || product_of(plan, op)->kind != PRODUCT_WARPGROUP ||
        !is_layout_free(plan, op->args[which]))
        return NULL;
    return operand_root(op->args[which], &(int){COPY});
}

Value *stage_of(const Value *tile)
{
    return defined_by(tile, OP_STAGE_TILE) ? tile->op->args[0] : NULL;
}

bool is_inside(const Op *op, const Op *outer)
{
    while (op && op->parent->owner != outer)
        op = op->parent->owner;
    return op != NULL;
}

const Op *innermost_loop(const Op *op)
{
    do
        op = op->parent->owner;
    while (op && !is_loop(op));
    return op;
}
