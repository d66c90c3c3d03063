/* Starts each wgmma of a loop as soon as its operands are ready, so that the threads' work on
 * earlier results has a product to run beside, in whatever order the source put them.
 *
 *     s = mma(k, q)                        s = mma(k, q)
 *     p = exp(s)                           dp = mma(v, do)
 *     dv = mma(p, do, dv)       becomes    p = exp(s)
 *     dp = mma(v, do)                      dv = mma(p, do, dv)
 *     ds = p * dp                          ds = p * dp
 *
 * Of two that are ready together, one whose result the iteration needs goes before one that only
 * accumulates. A result that comes early holds its registers for longer, so there must be room. */
#include "backend/plan/plan.h"

enum { RESULT_REGISTERS = 192 }; /* a thread */

static bool is_accumulated(const Op *mma)
{
    const Value *start = mma->args[2];
    return !start->op || (start->op->code == OP_MMA && is_accumulated(start->op));
}

/* Whether the op only fetches or presents an operand, and so can go along with the product. */
static bool prepares_operand(const Plan *plan, const Op *op)
{
    if (op->code == OP_LOAD)
        return access_is_stable(plan, op);
    return op->result_count == 1 && !op->block_count && !op_is(op, ACCESSES | EFFECTS) &&
           (is_view(op) || op->code == OP_CONVERT || !op->results[0]->type.shape.rank);
}

static bool can_overtake(const Op *mma, const Op *op)
{
    if (op->code == OP_MMA)
        return is_accumulated(op) || is_accumulated(mma);
    for (int i = 0; i < op->block_count; i++)
        if (block_contains(op->blocks[i], OP_MMA))
            return false;
    return true;
}

static void need_operands(const Op *op, const Op *mma, const Op **needed_by)
{
    for (int i = 0; i < op->arg_count; i++)
        if (op->args[i])
            needed_by[op->args[i]->id] = mma;
}

static bool is_needed(const Op *op, const Op *mma, const Op *const *needed_by)
{
    for (int i = 0; i < op->result_count; i++)
        if (needed_by[op->results[i]->id] == mma)
            return true;
    return false;
}

/* The first op that the product should go before; NULL if it would pass no work on a tile. */
static Op *earliest_place(const Plan *plan, const Op *mma, const Op **needed_by)
{
    Op *place = NULL;
    need_operands(mma, mma, needed_by);
    for (Op *op = mma->prev; op; op = op->prev) {
        bool is_taken = is_needed(op, mma, needed_by);
        if (is_taken ? !prepares_operand(plan, op) : !can_overtake(mma, op))
            return place;
        if (is_taken)
            need_operands(op, mma, needed_by);
        else if (op->code == OP_MMA ? !is_accumulated(mma) : !prepares_operand(plan, op))
            place = op;
    }
    return NULL;
}

static void hoist(Plan *plan, Op *mma, const Op **needed_by)
{
    Op *place = earliest_place(plan, mma, needed_by);
    if (!place)
        return;
    Builder before = ir_builder_before(plan->f, place);
    for (Op *op = place, *next = NULL; op != mma; op = next) {
        next = op->next;
        if (is_needed(op, mma, needed_by))
            ir_move(&before, op);
    }
    ir_move(&before, mma);
}

/* Whether the threads work on some result, and have room for the two largest such beside the
 * accumulators. */
static bool is_worth_ordering(const Plan *plan, const Block *body)
{
    int carried = 0, largest = 0, second = 0;
    for (int i = 0; i < body->param_count; i++)
        carried += shape_size(body->params[i]->type.shape) * (body->params[i]->type.shape.rank > 1);
    EACH_OP(op, body)
        if (op->code == OP_MMA && !is_accumulated(op)) {
            int size = shape_size(op->results[0]->type.shape);
            second = MAX(second, MIN(largest, size));
            largest = MAX(largest, size);
        }
    int warps = plan->f->hints.warps ? plan->f->hints.warps : product_warps(plan);
    return largest && carried + largest + second <= RESULT_REGISTERS * warps * WARP_SIZE;
}

static bool suits_wgmma(const Op *mma)
{
    Shape shape = mma->results[0]->type.shape;
    return shape.rank == 2 && elem_size(mma->args[0]->type.elem) == 2 &&
           fits_wgmma(mma->args[0]->type.elem, shape.dims[0], shape.dims[1]);
}

/* A block's first product has no earlier result's work to run beside. */
static bool follows_product(const Op *op)
{
    do
        op = op->prev;
    while (op && op->code != OP_MMA);
    return op != NULL;
}

void hoist_products(Plan *plan)
{
    if (!plan->has_products || !target_has(plan, HAS_WGMMA) ||
        !is_enabled(plan, OPT_EARLY_PRODUCTS))
        return;
    const Op **needed_by = NEW_ARRAY(plan->c, const Op *, plan->f->value_count);
    EACH_PLANNED(op, plan)
        if (op->code == OP_MMA && in_loop(op) && follows_product(op) && suits_wgmma(op) &&
            is_worth_ordering(plan, op->parent))
            hoist(plan, op, needed_by);
}
