/* From which op to which each buffer is in use, and which writes need a barrier first. A lazy value
 * keeps its operands alive until its own last use. */
#include "backend/split/split.h"

int end_of(const Op *op)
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

void find_last_uses(Plan *plan)
{
    for (int i = 0; i < plan->places.count; i++)
        plan->places.items[i]->last_use = 0;
    for (int at = plan->ops.count - 1; at >= 0; at--) {
        const Op *op = plan->ops.items[at];
        bool lazy = op->result_count && is_lazy(plan, op->results[0]);
        int when = lazy ? place(plan, op->results[0])->last_use : at;
        for (int i = 0; i < op->arg_count; i++) {
            const Value *arg = op->args[i];
            if (arg)
                place(plan, arg)->last_use =
                    MAX(place(plan, arg)->last_use, end_of_use(arg, op, when));
        }
    }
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
        if (!result->load && !result->tied && !(result->buffer && result->buffer->alternates))
            add_buffer(plan, result->buffer, op->position, last);
        if (i == 0)
            add_buffer(plan, result->scratch, op->position,
                       result->storage == STORAGE_REMAT ? last : end_of(op));
    }
}

void collect_buffers(Plan *plan)
{
    find_last_uses(plan);
    /* Other warps and other blocks write these at times of their own. */
    add_buffer(plan, plan->epilogue, 0, INT32_MAX);
    for (int i = 0; i < plan->loads.count; i++)
        add_buffer(plan, plan->loads.items[i]->span, 0, INT32_MAX);
    EACH_PLANNED(op, plan) {
        add_buffer(plan, cluster_buffer_of(plan, op), 0, INT32_MAX);
        Buffer *filled = fills_shared(op) ? place(plan, op->results[0])->buffer : NULL;
        if (filled && filled->alternates && filled->tile == op->results[0])
            add_buffer(plan, filled, 0, INT32_MAX);
    }
    const Op *exchange = plan->split.overlays_stages ? NULL : exchange_start(plan);
    EACH_PLANNED(op, plan) {
        add_buffers(plan, op);
        if (op == exchange)
            add_buffer(plan, plan->split.buffer, op->position, INT32_MAX);
    }
}

/* Whether an op of `block`, from `first` up to `end`, has a barrier after reading `buffer`. */
static bool has_barrier(const Plan *plan, const Block *block, const Buffer *buffer, int first,
                        int end)
{
    EACH_OP(op, block) {
        const Placement *result = op->result_count ? place(plan, op->results[0]) : NULL;
        bool is_share = fills_shared(op);
        bool waits = (is_share && !result->leaves_barrier) ||
                     (result && result->scratch && result->storage != STORAGE_REMAT);
        /* One that is known to need a barrier first has it before it reads anything. */
        waits |= is_share && result->buffer->contended && op->position > first;
        if (waits && op->position >= first && op->position < end && op->position != buffer->first)
            return true;
    }
    return false;
}

/* Whether threads may still be using `other` when `buffer` is written. They may be the same. */
static bool contends(const Plan *plan, const Buffer *buffer, const Buffer *other)
{
    const Op *op = plan->ops.items[buffer->first];
    if (buffer->offset >= other->offset + other->size ||
        other->offset >= buffer->offset + buffer->size ||
        (buffer == other && is_private_buffer(plan, buffer)))
        return false;
    if (other->first < buffer->first)
        return !has_barrier(plan, op->parent, other, other->last, op->position);
    return (plan->scheduler.persistent || in_loop(op)) &&
           !has_barrier(plan, op->parent, other, 0, op->position) &&
           !has_barrier(plan, op->parent, other, other->last, INT32_MAX);
}

void find_contention(Plan *plan)
{
    plan->buffers.count = 0;
    collect_buffers(plan);
    int count = plan->buffers.count;
    for (int i = 0; i < count; i++) {
        Buffer *buffer = plan->buffers.items[i];
        if (buffer->alternates)
            continue;
        buffer->contended = count > FEW_BUFFERS || !is_enabled(plan, OPT_ELIDED_BARRIERS);
        for (int j = 0; j < count && !buffer->contended; j++)
            buffer->contended = contends(plan, buffer, plan->buffers.items[j]);
    }
}
