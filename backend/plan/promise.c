/* Refuses a kernel that no order of sums can make reproducible, where its code shows that: it adds
 * floats atomically, or the number of SMs decides which terms a running float takes. */
#include "backend/plan/plan.h"

static noreturn void refuse(const Function *f, const Op *op, const char *why, const char *remedy)
{
    error_at(f->c, op->loc.source ? op->loc : f->loc, "`%s` cannot be reproducible: %s",
             f->signature->kernel, why);
    note_at(f->c, (Loc){0}, "%s", remedy);
    unwind(f->c, FAILURE_SOURCE);
}

static bool carries_floats(const Op *loop)
{
    for (int i = 0; i < loop->result_count; i++)
        if (elem_is_float(loop->results[i]->type.elem))
            return true;
    return false;
}

/* `by_sms` is, by id, whether a value is worked out from `num_sms`. A loop's counter is not: blocks
 * that stride over the work do the same for each piece, however many they are. */
static void check_block(const Function *f, const Block *block, bool *by_sms)
{
    EACH_OP(op, block) {
        bool depends = op->code == OP_NUM_SMS;
        int operands = op->code == OP_FOR ? 3 : op_is(op, ELEMENTWISE) ? op->arg_count : 0;
        for (int i = 0; i < operands; i++)
            depends |= by_sms[op->args[i]->id];
        if (op->code == OP_FOR && depends && carries_floats(op))
            refuse(f, op, "this loop carries a float, and its range depends on the number of SMs",
                   "divide the work by a constant, in place of `num_sms`");
        if (op->code == OP_ATOMIC && op->access.atomic == ATOMIC_ADD &&
            elem_is_float(f->signature->params[op->access.param].elem))
            refuse(f, op, "atomics add floats in the order in which threads arrive",
                   "store each block's part and sum the parts in a second kernel, or add integers");
        if (op->result_count && !op->block_count)
            by_sms[op->results[0]->id] = depends;
        for (int i = 0; i < op->block_count; i++)
            check_block(f, op->blocks[i], by_sms);
    }
}

void check_reproducible(const Function *f)
{
    check_block(f, f->body, NEW_ARRAY(f->c, bool, f->value_count));
}
