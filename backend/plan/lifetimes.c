/* Finds from which op to which each buffer is in use. A value that is worked out at its uses keeps
 * its operands alive until the last of those. */
#include "backend/plan/plan.h"

static int end_of(const Op *op)
{
    return op->block_count ? op->blocks[op->block_count - 1]->last->position : op->position;
}

/* A use inside a loop that the value was made outside of lasts as long as the loop. */
static int end_of_use(const Value *value, const Op *user, int when)
{
    for (const Block *block = user->parent; block != value->block; block = block->owner->parent)
        if (is_loop(block->owner))
            when = MAX(when, end_of(block->owner));
    return when;
}

static void add_buffer(Plan *plan, Buffer *buffer, int first, int last)
{
    if (!buffer)
        return;
    buffer->first = first;
    buffer->last = last;
    PUSH(plan->c, plan->buffers, buffer);
}

static void add_buffers(Plan *plan, const Op *op)
{
    for (int i = 0; i < op->result_count; i++) {
        const Placement *result = place(plan, op->results[i]);
        int last = MAX(result->last_use, end_of(op));
        if (result->ring) {
            result->ring->last_use = ancestor_in(op->parent, plan->ops.items[last]);
            continue;
        }
        add_buffer(plan, result->buffer, op->position, last);
        if (i == 0)
            add_buffer(plan, result->scratch, op->position,
                       result->storage == STORAGE_REMAT ? last : end_of(op));
    }
}

void find_lifetimes(Plan *plan)
{
    for (int at = plan->ops.count - 1; at >= 0; at--) {
        const Op *op = plan->ops.items[at];
        if (is_dead(plan, op))
            continue;
        Storage storage =
            op->result_count ? place(plan, op->results[0])->storage : STORAGE_REGISTERS;
        bool waits = storage == STORAGE_REMAT || storage == STORAGE_FORMULA;
        int when = waits ? place(plan, op->results[0])->last_use : at;
        for (int i = 0; i < op->arg_count; i++) {
            const Value *arg = op->args[i];
            if (arg)
                place(plan, arg)->last_use =
                    MAX(place(plan, arg)->last_use, end_of_use(arg, op, when));
        }
    }

    /* Other blocks and the producer write these at times of their own. */
    add_buffer(plan, plan->epilogue, 0, INT32_MAX);
    EACH_PLANNED(op, plan)
        if (op->code == OP_REDUCE)
            add_buffer(plan, place(plan, op->results[0])->cluster_buffer, 0, INT32_MAX);
    EACH_PLANNED(op, plan)
        if (!is_dead(plan, op))
            add_buffers(plan, op);
}
