/* Keeps the tensor cores busy across the iterations of a loop. A product whose result only the next
 * iteration needs accumulates in the carried registers themselves, and with wgmma need not be
 * waited for:
 *
 *     in flight:  issue P(j); wait for P(j - 1)
 *     late:       issue Q(j); issue P(j - 1); wait for Q(j); ...work on Q(j)...; wait for P(j - 1)
 *
 * The second is for a loop with an earlier product Q, and work between the two. */
#include "backend/plan/plan.h"

/* Of a thread's registers, those that accumulators and fragments must leave for the rest. */
enum { SPARE_REGISTERS = 32 };

static Product *product_of(const Plan *plan, const Op *mma)
{
    return place(plan, mma->results[0])->product;
}

static Ring *ring_under(const Plan *plan, Value *operand)
{
    return place(plan, operand_root(operand, &(int){COPY}))->ring;
}

/* Whether nothing reads `param` but the working out of the product's accumulator. */
static bool is_read_only_for(const Plan *plan, const Value *param, const Value *start)
{
    const Placement *at = place(plan, start);
    if (start == param || at->uses != 1 || at->storage != STORAGE_REMAT)
        return start == param && at->uses == 1;
    for (int i = 0; op_is(start->op, ELEMENTWISE) && i < start->op->arg_count; i++)
        if (is_read_only_for(plan, param, start->op->args[i]))
            return true;
    return false;
}

static const Value *carried_by(const Plan *plan, const Op *mma)
{
    const Op *loop = mma->parent->owner;
    const Placement *result = place(plan, mma->results[0]);
    if (!loop || loop->code != OP_FOR || result->uses != 1 ||
        !layout_equal(result->layout, result->product->fragments))
        return NULL;
    for (int i = 0; i < loop->result_count; i++) {
        const Value *param = mma->parent->params[i + 1];
        if (mma->parent->last->args[i] == mma->results[0] &&
            is_read_only_for(plan, param, mma->args[2]))
            return param;
    }
    return NULL;
}

static bool can_lag(const Ring *ring, const Op *mma, int stages)
{
    return ring && ring->op->parent == mma->parent && ring->last_use == mma &&
           ring->stages >= stages;
}

/* The loop's one other product, if it comes first; `mma` itself if there is none; else NULL. */
static const Op *leader_of(const Plan *plan, const Op *mma)
{
    const Op *leader = mma, *loop = mma->parent->owner;
    for (int at = loop->position + 1; at < mma->parent->last->position; at++) {
        const Op *op = plan->ops.items[at];
        bool other = op->code == OP_MMA && op != mma;
        if (is_loop(op) || op_is(op, REPORTS) ||
            (other && (leader != mma || at > mma->position || op->parent != mma->parent)))
            return NULL;
        leader = other ? op : leader;
    }
    return leader;
}

static bool can_be_late(const Plan *plan, const Op *mma, const Op *leader)
{
    const Product *first = product_of(plan, leader);
    const Ring *ring = ring_under(plan, mma->args[1]);
    if (first->kind != PRODUCT_WARPGROUP || is_promoted(leader) ||
        !is_distributed(plan, mma->args[0]) || !can_lag(ring, mma, 2) ||
        place(plan, ring->op->results[0])->uses != 1 || place(plan, mma->args[1])->uses != 1)
        return false;
    int registers = layout_size(first->fragments, LEVEL_REG) +
                    layout_size(product_of(plan, mma)->fragments, LEVEL_REG) +
                    layout_words(place(plan, mma->args[0])->layout, mma->args[0]->type.elem);
    return registers + SPARE_REGISTERS <= plan->registers;
}

static void pace_product(Plan *plan, const Op *mma)
{
    Product *product = product_of(plan, mma);
    product->carried = carried_by(plan, mma);
    if (!product->carried || product->kind != PRODUCT_WARPGROUP || is_promoted(mma))
        return;
    const Op *leader = leader_of(plan, mma);
    Ring *left = ring_under(plan, mma->args[0]), *right = ring_under(plan, mma->args[1]);
    if (leader == mma && mma->args[2] == product->carried && can_lag(left, mma, 3) &&
        can_lag(right, mma, 3)) {
        product->pace = left->pace = right->pace = PACE_IN_FLIGHT;
    } else if (leader && leader != mma && can_be_late(plan, mma, leader)) {
        product->pace = right->pace = PACE_LATE;
        product_of(plan, leader)->follower = mma;
    }
}

void pace_products(Plan *plan)
{
    EACH_PLANNED(op, plan)
        if (op->code == OP_MMA)
            pace_product(plan, op);
}
