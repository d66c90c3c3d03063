/* Keeps of each `ptx` either its instructions or, on a target that lacks one of them, its meaning.
 */
#include "ir/inline_ptx.h"
#include "backend/plan/plan.h"
#include "ir/passes.h"

static bool resolve_in(const Target *target, const Block *block)
{
    bool found = false;
    EACH_OP(op, block) {
        for (int i = 0; i < op->block_count; i++)
            found |= resolve_in(target, op->blocks[i]);
        if (op->code != OP_PTX)
            continue;
        found = true;
        op->is_emulated = op->ptx->capability > target->capability;
        if (op->is_emulated)
            op->args[0] = op->args[op->arg_count - 1];
        op->arg_count = op->is_emulated ? 1 : op->ptx->operand_count;
    }
    return found;
}

void resolve_inline_ptx(const Plan *plan)
{
    if (resolve_in(plan->target, plan->f->body))
        remove_dead_code(plan->f);
}
