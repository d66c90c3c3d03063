/* Lets the launches of a sequence overlap. An entry that *leads* gives a signal, after which the
 * GPU may start the next launch beside it. An entry that *follows* waits for the launch before it
 * to end, and since that one has waited too, for all the earlier ones. Until then it may only read
 * arrays that none of them writes, which its facts call constant.
 *
 *     roles {                       } and {
 *         for {                         launch.wait                 # but for the early warp
 *             s = pipeline.wait         for {
 *             ...                           s = pipeline.acquire
 *         }                                 async_copy x[...]
 *         launch.wait                       async_copy weight[...]  # by the early warp
 *         store y[...]                  }
 *                                       launch.signal
 *
 * A stage often holds a constant tile beside one that is not. The producer then has two warps,
 * which run the same loops and each copy their own tiles. So the weights fill the whole ring while
 * the launch before still runs, and no prologue is peeled. */
#include "backend/gpu/gpu.h"

/* A store waits too: an earlier launch may still be reading those bytes. */
static bool must_wait(const Plan *plan, const Op *op, bool counts_copies)
{
    if (op_is(op, WRITES | REPORTS) || (op_is(op, READS) && !access_is_constant(plan, op) &&
                                        (counts_copies || op->code != OP_ASYNC_COPY)))
        return true;
    for (int i = 0; i < op->block_count; i++)
        EACH_OP(inner, op->blocks[i])
            if (must_wait(plan, inner, counts_copies))
                return true;
    return false;
}

Op *first_to_wait(const Plan *plan, const Block *block)
{
    Op *op = block->first;
    while (op != block->last && !must_wait(plan, op, true))
        op = op->next;
    return op;
}

static Op *find_roles(const Plan *plan)
{
    Op *op = plan->f->body->first;
    while (op && op->code != OP_ROLES)
        op = op->next;
    return op;
}

static bool may_be_early(const Plan *plan, const AsyncLoad *load)
{
    return !load->is_side && access_is_constant(plan, load->copy);
}

/* The early warp works out every position, so none may come from an array that is not constant. */
void choose_early_copies(Plan *plan)
{
    if (!(plan->facts->link & LINK_FOLLOWS) || !plan->loads.count ||
        plan->producer.copies_vectors || !is_enabled(plan, OPT_EARLY_LOADS))
        return;
    const Op *roles = find_roles(plan);
    EACH_OP(op, roles->blocks[1])
        if (must_wait(plan, op, false))
            return;
    int constants = 0;
    for (int i = 0; i < plan->loads.count; i++)
        constants += may_be_early(plan, plan->loads.items[i]);
    plan->producer.starts_early = 0 < constants && constants < plan->loads.count &&
                                  first_to_wait(plan, plan->f->body) == roles;
    for (int i = 0; plan->producer.starts_early && i < plan->loads.count; i++)
        plan->loads.items[i]->is_early = may_be_early(plan, plan->loads.items[i]);
}

static void insert_waits(Plan *plan)
{
    Op *first = first_to_wait(plan, plan->f->body);
    if (first->code != OP_ROLES) {
        insert_op(plan, first, OP_LAUNCH_WAIT, NULL, WAITERS_ALL);
        return;
    }
    insert_op(plan, first_to_wait(plan, first->blocks[0]), OP_LAUNCH_WAIT, NULL, WAITERS_ALL);
    Op *produces = first_to_wait(plan, first->blocks[1]);
    if (produces->code != OP_YIELD)
        insert_op(plan, produces, OP_LAUNCH_WAIT, NULL,
                  plan->producer.starts_early ? WAITERS_LATE : WAITERS_ALL);
}

/* A pipeline keeps memory busy by itself until its last copy. If the next launch came sooner, its
 * blocks would crowd onto whichever SMs had room at the time. */
static void insert_signal(Plan *plan)
{
    const Op *roles = find_roles(plan);
    insert_op(plan, roles ? roles->blocks[1]->last : plan->f->body->first, OP_LAUNCH_SIGNAL, NULL,
              0);
}

void link_launches(Plan *plan)
{
    if (plan->facts->link & LINK_FOLLOWS)
        insert_waits(plan);
    if (plan->facts->link & LINK_LEADS)
        insert_signal(plan);
}

bool precedes_wait(const Plan *plan, const Op *access)
{
    if (access->code == OP_ASYNC_COPY && place(plan, access->args[ARG_VALUE])->load->is_early)
        return true;
    for (const Op *op = access; op; op = op->prev ? op->prev : op->parent->owner)
        if (op->code == OP_LAUNCH_WAIT)
            return false;
    return plan->facts->link & LINK_FOLLOWS && !runs_at_uses(plan, access);
}
